package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"
)

// A store holds the entries that are in effect after all sources are merged.
type store struct {
	// merged maps the id of each key to the position of its entry in all. koanf
	// is given ids and positions, since it would compare names by their case and
	// copy anything larger than a number at every look-up.
	merged *koanf.Koanf
	all    []entry
	// effective is in rising order of rank.
	effective []*entry
	// byKey holds the last entry for each key exactly as it was written.
	byKey map[string]*entry
	// byID holds the last entry for each key, not counting variables.
	byID map[string]*entry
	// below lists, for each prefix of a key, the entries that start with it.
	below, belowLoose map[string][]match
}

// A match is an entry that lies below some prefix, with the rest of its key.
type match struct {
	*entry
	rest path
}

// newStore merges documents, of which later ones win.
func newStore(documents []document) *store {
	s := &store{
		merged: koanf.New("\x01"), all: slices.Concat(documents...), byKey: map[string]*entry{}, byID: map[string]*entry{},
		below: map[string][]match{}, belowLoose: map[string][]match{},
	}
	rank := 0
	for layer, d := range documents {
		for range d {
			s.all[rank].layer, s.all[rank].rank = layer, rank
			s.byKey[s.all[rank].key] = &s.all[rank]
			s.byID[s.all[rank].id()] = &s.all[rank]
			rank++
		}
	}
	s.adoptSpellings()
	_ = s.merged.Load(positions(s.all), nil) // positions.Read cannot fail

	listLayers := map[string]int{}
	for i := range s.all {
		if list, _ := s.all[i].path.list(); !s.all[i].loose {
			listLayers[list.id()] = s.all[i].layer
		}
	}
	for i := range s.all {
		e := &s.all[i]
		list, _ := e.path.list()
		switch winner := s.get(e.id()); {
		case winner == nil:
		case winner != e:
			winner.overridden = append(winner.overridden, e.path)
		case e.loose || listLayers[list.id()] == e.layer:
			s.add(e)
		}
	}
	return s
}

// adoptSpellings gives each variable the key that it overrides, where another
// source has that key, since only there are its dashes, case and levels known.
func (s *store) adoptSpellings() {
	variables := map[string][]*entry{}
	for i := range s.all {
		if e := &s.all[i]; e.loose {
			key := e.path.searchKey(true)
			variables[key] = append(variables[key], e)
		}
	}
	if len(variables) == 0 {
		return
	}
	var adopted []match
	for i := range s.all {
		if s.all[i].loose {
			continue
		}
		list, _ := s.all[i].path.list()
		for _, p := range []path{s.all[i].path, list} {
			for _, variable := range variables[p.searchKey(true)] {
				if p.spelledBy(variable.path) {
					adopted = append(adopted, match{variable, p})
				}
			}
		}
	}
	for _, m := range adopted {
		m.path, m.loose = m.rest, false
	}
}

func (e *entry) id() string {
	if e.loose {
		return e.key // no id of a path, which all end in levelEnd
	}
	return e.path.id()
}

// positions is the koanf provider for entries in rising order of rank.
type positions []entry

func (p positions) Read() (map[string]any, error) {
	values := make(map[string]any, len(p))
	for i := range p {
		if id := p[i].id(); id != "" {
			values[id] = i
		}
	}
	return values, nil
}

func (positions) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

func (s *store) get(id string) *entry {
	if id == "" || !s.merged.Exists(id) {
		return nil
	}
	return &s.all[s.merged.Int(id)]
}

func (s *store) add(e *entry) {
	s.effective = append(s.effective, e)
	index, key := s.below, ""
	if e.loose {
		index = s.belowLoose
	}
	for i, level := range e.path {
		key += level.searchKey(e.loose)
		index[key] = append(index[key], match{e, e.path[i+1:]})
	}
}

var (
	kebabCase    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*|\[[^]]*\])*$`)
	variableForm = strings.NewReplacer(".", "_", "-", "_", "[", "_", "]", "")
)

// lookup finds what Spring takes a placeholder to name: a variable, the key as
// it is spelled or, for a name in kebab-case, the key in any spelling.
func (s *store) lookup(name string) *entry {
	found, variables := s.byKey[name], []string{variableForm.Replace(name)}
	if kebabCase.MatchString(name) {
		p, _ := parsePath(name).expanded()
		found, variables = s.byID[p.id()], append(variables, variableForm.Replace(strings.ReplaceAll(name, "-", "")))
	}
	for _, variable := range variables {
		for _, spelling := range []string{variable, strings.ToUpper(variable), strings.ToUpper(variable) + "_"} {
			if e := s.byKey[spelling]; e != nil && e.origin == environmentOrigin && (found == nil || e.rank > found.rank) {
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
	found := s.get(p.id())
	for _, m := range s.belowLoose[p.searchKey(true)] {
		if (found == nil || m.rank > found.rank) && len(m.rest) == 0 && p.spelledBy(m.path) {
			found = m.entry
		}
	}
	return found
}

// under returns the entries at and below prefix, in rising order of rank.
func (s *store) under(prefix path) []match {
	matches := slices.Clone(s.below[prefix.searchKey(false)])
	for _, m := range s.belowLoose[prefix.searchKey(true)] {
		if prefix.spelledBy(m.path[:len(m.path)-len(m.rest)]) {
			matches = append(matches, m)
		}
	}
	slices.SortFunc(matches, byRank)
	return matches
}

func byRank(a, b match) int { return a.rank - b.rank }

// whole is like under for several prefixes, but leaves the keys whole.
func (s *store) whole(prefixes ...path) []match {
	var matches []match
	for _, prefix := range prefixes {
		for _, m := range s.under(prefix) {
			matches = append(matches, match{m.entry, m.path})
		}
	}
	slices.SortFunc(matches, byRank)
	return slices.CompactFunc(matches, func(a, b match) bool { return a.entry == b.entry })
}

// cut returns what is left of m below prefix, if it lies there.
func (m match) cut(prefix path) (match, bool) {
	if !m.loose {
		if m.rest.hasPrefix(prefix) {
			return match{m.entry, m.rest[len(prefix):]}, true
		}
		return m, false
	}
	for i := range m.rest {
		if prefix.spelledBy(m.rest[:i+1]) {
			return match{m.entry, m.rest[i+1:]}, true
		}
	}
	return m, false
}
