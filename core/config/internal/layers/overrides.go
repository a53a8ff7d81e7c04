package layers

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// Inputs says what to read.
type Inputs struct {
	Files, Texts, GivenProfiles, Environ []string
	Pairs                                []Override
	Sources                              []Source
	NoSearch                             bool
}

// An Override is key=value, with the flag that stands for its origin.
type Override struct{ Pair, Origin string }

const (
	environmentOrigin = "environment"
	jsonVariable      = "SPRING_APPLICATION_JSON"
)

// readOverrides reads the sources that beat every file, in rising order.
func (l *loader) readOverrides() error {
	var variables, pairs property.Document
	var inline []property.Document
	for _, pair := range l.Environ {
		name, text, _ := strings.Cut(pair, "=")
		if len(name) > maxKeyBytes {
			continue
		}
		e := property.NewEntry(name, text, environmentOrigin)
		if !strings.Contains(name, ".") {
			e.Path, e.Strict = property.ParseVariable(name).Expanded()
			e.Loose = true
		}
		variables = append(variables, e)
		if name == jsonVariable && strings.TrimSpace(text) != "" {
			var err error
			if inline, err = parseJSON(text, &l.budget); err != nil {
				return err
			}
		}
	}
	for i, o := range l.Pairs {
		key, text, ok := strings.Cut(o.Pair, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" || len(key) > maxKeyBytes {
			// The pair is not quoted, since it may be a password that lost its key.
			return fmt.Errorf("--set: want key=value in pair %d", i+1)
		}
		pairs = append(pairs, property.NewEntry(key, text, o.Origin))
	}
	l.overrides = slices.Concat([]property.Document{variables}, inline, []property.Document{pairs})
	if len(l.GivenProfiles) > 0 {
		l.overrides = append(l.overrides, property.Document{property.NewEntry("spring.profiles.active", strings.Join(l.GivenProfiles, ","), "--profile")})
	}
	return nil
}

// parseJSON writes the JSON out again, in the part of its syntax that YAML shares.
func parseJSON(text string, b *budget) ([]property.Document, error) {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&object); err != nil {
		return nil, fmt.Errorf("%s: want a JSON object: %w", jsonVariable, err)
	}
	plain, _ := json.Marshal(object) // it has just been decoded
	return parseYAML(jsonVariable, string(plain), b)
}
