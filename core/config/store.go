package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"
)

// A store holds the sources, merged.
type store struct {
	// effective holds the entries that no other overrides, and all every one, both in rising order of rank.
	effective, all document
	// latest holds the last entry for each key as it was written, and for each id that is not a variable's.
	latest map[string]*entry
	// variables holds each variable with its words, by their squashed form.
	variables map[string][]match
}

// newStore merges layers, of which later ones win.
func newStore(layers []document) *store {
	s := &store{latest: map[string]*entry{}, variables: map[string][]match{}}
	layers = slices.Clone(layers)
	for i, d := range layers {
		for _, shared := range d {
			e := new(*shared)
			e.layer, e.rank = i, len(s.all)
			s.all, s.latest[e.key], s.latest[e.id()] = append(s.all, e), e, e
			if e.loose {
				s.variables[e.path.squashed()] = append(s.variables[e.path.squashed()], e.whole())
			}
		}
		layers[i] = s.all[len(s.all)-len(d):]
	}
	s.adoptSpellings()
	merged := koanf.New("\x01")
	for _, d := range layers {
		_ = merged.Load(provider(d), nil) // Read cannot fail
	}
	for _, id := range merged.Keys() {
		for _, rank := range merged.Ints(id) {
			s.effective = append(s.effective, s.all[rank])
		}
	}
	slices.SortFunc(s.effective, func(a, b *entry) int { return a.rank - b.rank })
	return s
}

// provider is one layer, for koanf. It gives ids, since koanf compares keys by
// their case, and ranks, since koanf copies what it holds. The items of a list
// are one value, which a later layer replaces whole.
type provider document

func (provider) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

func (layer provider) Read() (map[string]any, error) {
	values := map[string]any{}
	for _, e := range layer {
		id, ranks := e.id(), []int(nil)
		if list, isItem := e.path.list(); isItem {
			id = list.id()
			ranks, _ = values[id].([]int)
		}
		values[id] = append(ranks, e.rank)
	}
	return values, nil
}

// adoptSpellings gives each variable the key that it overrides, where another
// source has that key, since only there are its dashes, case and levels known.
func (s *store) adoptSpellings() {
	for _, e := range slices.DeleteFunc(slices.Clone(s.all), func(e *entry) bool { return e.loose }) {
		list, _ := e.path.list()
		for _, p := range []path{e.path, list} {
			for _, variable := range s.variablesFor(p) {
				variable.path, variable.loose = p, false
			}
		}
	}
}

func (s *store) variablesFor(p path) (variables document) {
	for _, m := range s.variables[p.squashed()] {
		if _, ok := m.rest.cutWords(p); ok {
			variables = append(variables, m.entry)
		}
	}
	return variables
}

var (
	kebabCase    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*|\[[^]]*\])*$`)
	variableForm = strings.NewReplacer(".", "_", "-", "_", "[", "_", "]", "")
)

// lookup finds what Spring takes a placeholder to name: a variable, the key as
// it is spelled or, for a name in kebab-case, the key in any spelling.
func (s *store) lookup(name string) *entry {
	found, variables := s.latest[name], []string{variableForm.Replace(name)}
	if kebabCase.MatchString(name) {
		p, _ := parsePath(name).expanded()
		found, variables = s.latest[p.id()], append(variables, variableForm.Replace(strings.ReplaceAll(name, "-", "")))
	}
	for _, variable := range variables {
		for _, spelling := range []string{variable, strings.ToUpper(variable), strings.ToUpper(variable) + "_"} {
			if e := s.latest[spelling]; e != nil && e.origin == environmentOrigin && (found == nil || e.rank > found.rank) {
				found = e
			}
		}
	}
	return found
}

// lookupRelaxed finds a key in any spelling, as a reader would.
func (s *store) lookupRelaxed(name string) *entry {
	// A name such as RABBIT_HOST does not stand for the key rabbit-host, which may well be defined by it.
	if !strings.Contains(name, ".") && (strings.Contains(name, "_") || name != strings.ToLower(name)) {
		return nil
	}
	p, _ := parsePath(name).expanded()
	found := s.latest[p.id()]
	for _, e := range s.variablesFor(p) {
		if found == nil || e.rank > found.rank {
			found = e
		}
	}
	return found
}
