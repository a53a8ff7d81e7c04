package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// inputs says what to read.
type inputs struct {
	files, texts, givenProfiles, environ []string
	pairs                                []override
	noSearch                             bool
}

// An override is key=value, with the flag that stands for its origin.
type override struct{ pair, origin string }

const (
	environmentOrigin = "environment"
	jsonVariable      = "SPRING_APPLICATION_JSON"
)

// readOverrides reads the sources that beat every file, in rising order.
func (l *loader) readOverrides() error {
	var variables, pairs document
	var inline []document
	for _, pair := range l.environ {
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
			if inline, err = parseJSON(text, &l.budget); err != nil {
				return err
			}
		}
	}
	for i, o := range l.pairs {
		key, text, ok := strings.Cut(o.pair, "=")
		if key = strings.TrimSpace(key); !ok || key == "" || len(key) > maxKeyBytes {
			// The pair is not quoted, since it may be a password that lost its key.
			return fmt.Errorf("--set: want key=value in pair %d", i+1)
		}
		pairs = append(pairs, newEntry(key, text, o.origin))
	}
	l.overrides = slices.Concat([]document{variables}, inline, []document{pairs})
	if len(l.givenProfiles) > 0 {
		l.overrides = append(l.overrides, document{newEntry("spring.profiles.active", strings.Join(l.givenProfiles, ","), "--profile")})
	}
	return nil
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
