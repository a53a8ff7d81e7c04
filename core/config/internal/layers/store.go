package layers

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// A Store holds the sources, merged.
type Store struct {
	// Effective holds the entries that no other overrides, and all every one, both in rising order of rank.
	Effective, All property.Document
	// latest holds the last entry for each key as it was written, and for each id that is not a variable's.
	latest map[string]*property.Entry
	// variables holds each variable with its words, by their squashed form.
	variables map[string][]property.Match
}

// NewStore merges layers, of which later ones win.
func NewStore(layers []property.Document) *Store {
	s := &Store{latest: map[string]*property.Entry{}, variables: map[string][]property.Match{}}
	layers = slices.Clone(layers)
	for i, d := range layers {
		for _, shared := range d {
			e := new(*shared)
			e.Layer, e.Rank = i, len(s.All)
			s.All, s.latest[e.Key], s.latest[e.ID()] = append(s.All, e), e, e
			if e.Loose {
				s.variables[e.Path.Squashed()] = append(s.variables[e.Path.Squashed()], e.Whole())
			}
		}
		layers[i] = s.All[len(s.All)-len(d):]
	}
	s.adoptSpellings()
	merged := merge(layers)
	for _, id := range merged.Keys() {
		for _, rank := range merged.Ints(id) {
			s.Effective = append(s.Effective, s.All[rank])
		}
	}
	slices.SortFunc(s.Effective, func(a, b *property.Entry) int { return a.Rank - b.Rank })
	return s
}

// merge goes by halves, since koanf indexes all that it holds again for each layer that it is given.
func merge(layers []property.Document) *koanf.Koanf {
	const few = 16
	half := len(layers) / 2
	if len(layers) > few {
		merged := merge(layers[:half])
		_ = merged.Merge(merge(layers[half:])) // only a strict merge can fail
		return merged
	}
	merged := koanf.New("\x01")
	for _, d := range layers {
		_ = merged.Load(provider(d), nil) // Read cannot fail
	}
	return merged
}

// provider is one layer, for koanf. It gives ids, since koanf compares keys by
// their case, and ranks, since koanf copies what it holds. The items of a list
// are one value, which a later layer replaces whole.
type provider property.Document

func (provider) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

func (layer provider) Read() (map[string]any, error) {
	values := map[string]any{}
	for _, e := range layer {
		id, ranks := e.ID(), []int(nil)
		if list, isItem := e.Path.List(); isItem {
			id = list.ID()
			ranks, _ = values[id].([]int)
		}
		values[id] = append(ranks, e.Rank)
	}
	return values, nil
}

// adoptSpellings gives each variable the key that it overrides, where another
// source has that key, since only there are its dashes, case and levels known.
func (s *Store) adoptSpellings() {
	for _, e := range slices.DeleteFunc(slices.Clone(s.All), func(e *property.Entry) bool { return e.Loose }) {
		list, _ := e.Path.List()
		for _, p := range []property.Path{e.Path, list} {
			for _, variable := range s.variablesFor(p) {
				variable.Path, variable.Loose = p, false
			}
		}
	}
}

func (s *Store) variablesFor(p property.Path) (variables property.Document) {
	for _, m := range s.variables[p.Squashed()] {
		if _, ok := m.Rest.CutWords(p); ok {
			variables = append(variables, m.Entry)
		}
	}
	return variables
}

var (
	kebabCase    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*|\[[^]]*\])*$`)
	variableForm = strings.NewReplacer(".", "_", "-", "_", "[", "_", "]", "")
)

// Lookup finds what Spring takes a placeholder to name: a variable, the key as
// it is spelled or, for a name in kebab-case, the key in any spelling.
func (s *Store) Lookup(name string) *property.Entry {
	found, variables := s.latest[name], []string{variableForm.Replace(name)}
	if kebabCase.MatchString(name) {
		p, _ := property.Parse(name).Expanded()
		found, variables = s.latest[p.ID()], append(variables, variableForm.Replace(strings.ReplaceAll(name, "-", "")))
	}
	for _, variable := range variables {
		for _, spelling := range []string{variable, strings.ToUpper(variable), strings.ToUpper(variable) + "_"} {
			if e := s.latest[spelling]; e != nil && e.Origin == environmentOrigin && (found == nil || e.Rank > found.Rank) {
				found = e
			}
		}
	}
	return found
}

// lookupRelaxed finds a key in any spelling, as a reader would.
func (s *Store) lookupRelaxed(name string) *property.Entry {
	// A name such as RABBIT_HOST does not stand for the key rabbit-host, which may well be defined by it.
	if !strings.Contains(name, ".") && (strings.Contains(name, "_") || name != strings.ToLower(name)) {
		return nil
	}
	p, _ := property.Parse(name).Expanded()
	found := s.latest[p.ID()]
	for _, e := range s.variablesFor(p) {
		if found == nil || e.Rank > found.Rank {
			found = e
		}
	}
	return found
}
