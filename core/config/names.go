package config

import (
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
	// unknown holds the keys that cannot follow a name, without that name.
	unknown []match
}

// newDirectory reads the section at the roots. takes says whether a key can follow a
// name, which decides where the name in a variable ends.
func newDirectory(s *store, roots []path, takes func(match) bool) directory {
	d := directory{matches: map[string][]match{}, spellings: map[string][]string{}, guesses: map[string]string{}}
	for _, m := range s.all.under(roots...) {
		if !m.loose && len(m.rest) > 0 {
			name, key := strings.ReplaceAll(m.rest[0].text, "|", ""), m.rest[0].squashed
			if !containsFold(d.spellings[key], name) {
				d.spellings[key] = append(d.spellings[key], name)
			}
		}
	}
	for _, m := range s.effective.under(roots...) {
		length := d.nameLength(m, takes)
		if length == 0 {
			if len(m.rest) > 1 {
				m.rest = m.rest[1:] // The first word stands for the name.
			}
			d.unknown = append(d.unknown, m)
			continue
		}
		key := m.rest[:length].squashed()
		d.matches[key] = append(d.matches[key], m.at(m.rest[length:]))
		if !takes(m.at(m.rest[length:])) {
			d.unknown = append(d.unknown, m.at(m.rest[length:]))
		}
		if guess := m.rest[:length].join("-"); len(guess) > len(d.guesses[key]) {
			d.guesses[key] = guess
		}
	}
	return d
}

// nameLength returns how many levels of m make up the name, preferring a name that a key declares.
func (d directory) nameLength(m match, takes func(match) bool) int {
	if !m.loose {
		return min(len(m.rest), 1)
	}
	shortest, declared := 0, 0
	for length := 1; length < len(m.rest); length++ {
		known, fits := d.spellings[m.rest[:length].squashed()] != nil, takes(m.at(m.rest[length:]))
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
			return !m.loose && m.above()[len(m.above())-1].folded != fold(name)
		})
	}
	return d.matches[key]
}

// namedAs is like named, but takes any spelling where that can mean no other of the declared names.
func (d directory) namedAs(name string, declared directory) []match {
	if key := squash(name); len(d.spellings[key]) == 1 && len(declared.spellings[key]) == 1 && declared.named(name) != nil {
		return d.matches[key]
	}
	return d.named(name)
}

func (d directory) names() []string {
	var names []string
	for key, guess := range d.guesses {
		if d.spellings[key] == nil {
			names = append(names, guess)
		}
	}
	for _, spellings := range d.spellings {
		names = append(names, spellings...)
	}
	slices.Sort(names)
	return names
}
