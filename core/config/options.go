package config

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
)

// Option tells [Load] where to look.
type Option func(*sources)

type sources struct {
	files, texts, profiles, environ []string
	pairs                           []override
	noSearch                        bool
}

// An override is key=value, with the flag that stands for its origin.
type override struct{ pair, origin string }

// Files names configuration files, or folders that hold application.yml. Later
// ones win. Without any, Load reads application.yml, .yaml and .properties from
// the working folder and from ./config, if they are there.
func Files(paths ...string) Option {
	return func(s *sources) { s.files = append(s.files, paths...) }
}

// NoSearch keeps Load from reading files that it was not given.
func NoSearch() Option {
	return func(s *sources) { s.noSearch = true }
}

// YAML adds configuration text, which any file overrides. It implies [NoSearch].
func YAML(text string) Option {
	return func(s *sources) { s.texts, s.noSearch = append(s.texts, text), true }
}

// Profiles activates profiles, in place of spring.profiles.active. Later ones win.
func Profiles(names ...string) Option {
	return func(s *sources) { s.profiles = append(s.profiles, names...) }
}

// Set adds key=value pairs, which override every other source.
func Set(pairs ...string) Option {
	return setBy("--set", pairs...)
}

func setBy(origin string, pairs ...string) Option {
	return func(s *sources) {
		for _, pair := range pairs {
			s.pairs = append(s.pairs, override{pair, origin})
		}
	}
}

// Environ replaces the process's environment with NAME=value pairs. Nil means an empty one.
func Environ(env []string) Option {
	return func(s *sources) { s.environ = env }
}

// DefaultBinder chooses the binder for bindings that name none. An empty name changes nothing.
func DefaultBinder(name string) Option {
	if name == "" {
		return Set()
	}
	return setBy("--binder", "streamhost.default-binder="+name)
}

// Flags registers -c, --profile, --set and --binder on fs. The option reads
// them when Load runs, so parse fs in between.
func Flags(fs *flag.FlagSet) Option {
	var options []Option
	register := func(name, usage string, option func(...string) Option) {
		fs.Func(name, usage, func(text string) error {
			options = append(options, option(text))
			return nil
		})
	}
	register("c", "read the configuration from `file` (repeatable)", Files)
	register("profile", "activate the profile `name` (repeatable)", Profiles)
	register("set", "override one setting with `key=value` (repeatable)", Set)
	binder := fs.String("binder", "", "use the binder `name` for bindings that name none")
	return func(s *sources) {
		for _, option := range options {
			option(s)
		}
		DefaultBinder(*binder)(s)
	}
}

const (
	environmentOrigin = "environment"
	jsonVariable      = "SPRING_APPLICATION_JSON"
)

// overrides returns the sources that beat every file, in rising order.
func (s *sources) overrides(b *budget) ([]document, error) {
	var variables, pairs document
	var inline []document
	for _, pair := range s.environ {
		name, text, _ := strings.Cut(pair, "=")
		if len(name) > maxKeyBytes {
			continue
		}
		e := newEntry(name, text, environmentOrigin)
		if !strings.Contains(name, ".") {
			e.path, e.strict = parseVariable(name).expanded()
			e.loose = true
		}
		variables = append(variables, e)
		if name == jsonVariable && strings.TrimSpace(text) != "" {
			var err error
			if inline, err = parseJSON(text, b); err != nil {
				return nil, err
			}
		}
	}
	for i, o := range s.pairs {
		key, text, ok := strings.Cut(o.pair, "=")
		if key = strings.TrimSpace(key); !ok || key == "" || len(key) > maxKeyBytes {
			// The pair is not quoted, since it may be a password that lost its key.
			return nil, fmt.Errorf("--set: want key=value in pair %d", i+1)
		}
		pairs = append(pairs, newEntry(key, text, o.origin))
	}
	documents := slices.Concat([]document{variables}, inline, []document{pairs})
	if len(s.profiles) > 0 {
		documents = append(documents, document{newEntry("spring.profiles.active", strings.Join(s.profiles, ","), "--profile")})
	}
	return documents, nil
}

// parseJSON writes the JSON out again, in the part of its syntax that YAML shares.
func parseJSON(text string, b *budget) ([]document, error) {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&object); err != nil {
		return nil, fmt.Errorf("%s: want a JSON object: %w", jsonVariable, err)
	}
	plain, _ := json.Marshal(object) // it has just been decoded
	return parseYAML(jsonVariable, string(plain), b)
}
