package config

import (
	"flag"

	"github.com/knadh/koanf/v2"

	"github.com/streamhost/streamhost/core/config/internal/layers"
)

// Option tells [Load] where to look.
type Option func(*sources)

type sources struct{ layers.Inputs }

// Files names configuration files, or folders that hold application.yml. Later
// ones win. Without any, Load reads application.yml, .yaml and .properties from
// the working folder and from ./config, if they are there.
func Files(paths ...string) Option {
	return func(s *sources) { s.Files = append(s.Files, paths...) }
}

// NoSearch keeps Load from reading files that it was not given.
func NoSearch() Option {
	return func(s *sources) { s.NoSearch = true }
}

// YAML adds configuration text, which any file overrides. It implies [NoSearch].
func YAML(text string) Option {
	return func(s *sources) { s.Texts, s.NoSearch = append(s.Texts, text), true }
}

// Provider adds a koanf provider, such as Vault's, which overrides the files and earlier providers.
// The parser is nil if the provider needs none. Load reads it once. Its values count as secrets,
// and messages give the name as their origin.
func Provider(name string, provider koanf.Provider, parser koanf.Parser) Option {
	return func(s *sources) {
		s.Sources = append(s.Sources, layers.Source{Name: name, Provider: provider, Parser: parser})
	}
}

// Profiles activates profiles, in place of spring.profiles.active. Later ones win.
func Profiles(names ...string) Option {
	return func(s *sources) { s.GivenProfiles = append(s.GivenProfiles, names...) }
}

// Set adds key=value pairs, which override every other source.
func Set(pairs ...string) Option {
	return setBy("--set", pairs...)
}

func setBy(origin string, pairs ...string) Option {
	return func(s *sources) {
		for _, pair := range pairs {
			s.Pairs = append(s.Pairs, layers.Override{Pair: pair, Origin: origin})
		}
	}
}

// Environ replaces the process's environment with NAME=value pairs. Nil means an empty one.
func Environ(env []string) Option {
	return func(s *sources) { s.Environ = env }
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
