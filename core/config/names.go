package config

import (
	"maps"
	"slices"
	"strings"
)

// A directory sorts the entries of a section such as bindings by the name that they lie under.
type directory struct {
	// matches and spellings are keyed by the squashed name.
	matches map[string][]match
	// spellings holds the names as keys spell them. Variables cannot tell.
	spellings map[string][]string
	guesses   map[string]string
}

// newDirectory reads the section. takes says whether a key can follow a name,
// which decides where the name in a variable ends. It returns the variables in
// which it finds no name.
func newDirectory(section []match, takes func(match) bool) (d directory, unnamed []match) {
	d = directory{matches: map[string][]match{}, spellings: map[string][]string{}, guesses: map[string]string{}}
	for _, m := range section {
		if m.loose || len(m.rest) == 0 {
			continue
		}
		for _, p := range append(slices.Clip(m.overridden), m.path) {
			written := p[max(len(p)-len(m.rest), 0)].text
			name, key := strings.ReplaceAll(written, "|", ""), squash(written)
			if !containsFold(d.spellings[key], name) {
				d.spellings[key] = append(d.spellings[key], name)
			}
		}
	}
	for _, m := range section {
		length := d.nameLength(m, takes)
		if length == 0 {
			unnamed = append(unnamed, m)
			continue
		}
		key := m.rest[:length].searchKey(true)
		d.matches[key] = append(d.matches[key], match{m.entry, m.rest[length:]})
		if guess := m.rest[:length].join("-"); len(guess) > len(d.guesses[key]) {
			d.guesses[key] = guess
		}
	}
	return d, unnamed
}

// nameLength returns how many levels of m make up the name, preferring a name that a key declares.
func (d directory) nameLength(m match, takes func(match) bool) int {
	if !m.loose {
		return min(len(m.rest), 1)
	}
	shortest, declared := 0, 0
	for length := 1; length < len(m.rest); length++ {
		known, fits := d.spellings[m.rest[:length].searchKey(true)] != nil, takes(match{m.entry, m.rest[length:]})
		switch {
		case known && fits:
			return length
		case known:
			declared = length
		case fits && shortest == 0:
			shortest = length
		}
	}
	if shortest == 0 {
		return declared
	}
	return shortest
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// named returns the entries for a name. As in Spring, names ignore only case:
// a send to order_created must not follow the binding order-created.
func (d directory) named(name string) []match {
	name = strings.ReplaceAll(name, "|", "")
	key := squash(name)
	switch spellings := d.spellings[key]; {
	case spellings != nil && !containsFold(spellings, name):
		return nil
	case len(spellings) > 1:
		return slices.DeleteFunc(slices.Clone(d.matches[key]), func(m match) bool {
			return !m.loose && m.path[len(m.path)-len(m.rest)-1].folded != fold(name)
		})
	}
	return d.matches[key]
}

func (d directory) names() []string {
	var names []string
	for key, guess := range d.guesses {
		if d.spellings[key] == nil {
			names = append(names, guess)
		}
	}
	for spellings := range maps.Values(d.spellings) {
		names = append(names, spellings...)
	}
	slices.Sort(names)
	return names
}

// readDirectory reads a section whose names hold the options of t, and returns the keys that t lacks.
func readDirectory(section []match, t *table) (d directory, unknown []match) {
	d, unnamed := newDirectory(section, func(m match) bool {
		option, _ := t.find(m)
		return option != nil
	})
	for _, m := range unnamed {
		if len(m.rest) > 1 {
			m.rest = m.rest[1:]
		}
		unknown = append(unknown, m)
	}
	for _, name := range d.names() {
		for _, m := range d.named(name) {
			if option, _ := t.find(m); option == nil {
				unknown = append(unknown, m)
			}
		}
	}
	return d, unknown
}
