package pick

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/property"
)

// A Directory sorts the entries of a section such as bindings by the name that they lie under.
type Directory struct {
	// matches and spellings are keyed by the squashed name.
	matches map[string][]property.Match
	// spellings holds the names as keys spell them. Variables cannot tell.
	spellings map[string][]string
	guesses   map[string]string
	// Unknown holds the keys that cannot follow a name, without that name.
	Unknown []property.Match
}

// NewDirectory reads the section at the roots. takes says whether a key can follow a
// name, which decides where the name in a variable ends.
func NewDirectory(s *layers.Store, roots []property.Path, takes func(property.Match) bool) Directory {
	d := Directory{matches: map[string][]property.Match{}, spellings: map[string][]string{}, guesses: map[string]string{}}
	for _, m := range s.All.Under(roots...) {
		if !m.Loose && len(m.Rest) > 0 {
			name, key := strings.ReplaceAll(m.Rest[0].Text, "|", ""), m.Rest[0].Squashed
			if !containsFold(d.spellings[key], name) {
				d.spellings[key] = append(d.spellings[key], name)
			}
		}
	}
	for _, m := range s.Effective.Under(roots...) {
		length := d.nameLength(m, takes)
		if length == 0 {
			if len(m.Rest) > 1 {
				m.Rest = m.Rest[1:] // The first word stands for the name.
			}
			d.Unknown = append(d.Unknown, m)
			continue
		}
		key := m.Rest[:length].Squashed()
		d.matches[key] = append(d.matches[key], m.At(m.Rest[length:]))
		if !takes(m.At(m.Rest[length:])) {
			d.Unknown = append(d.Unknown, m.At(m.Rest[length:]))
		}
		if guess := m.Rest[:length].Join("-"); len(guess) > len(d.guesses[key]) {
			d.guesses[key] = guess
		}
	}
	return d
}

// nameLength returns how many levels of m make up the name, preferring a name that a key declares.
func (d Directory) nameLength(m property.Match, takes func(property.Match) bool) int {
	if !m.Loose {
		return min(len(m.Rest), 1)
	}
	shortest, declared := 0, 0
	for length := 1; length < len(m.Rest); length++ {
		known, fits := d.spellings[m.Rest[:length].Squashed()] != nil, takes(m.At(m.Rest[length:]))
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

// Named returns the entries for a name. As in Spring, names ignore only case:
// a send to order_created must not follow the binding order-created.
func (d Directory) Named(name string) []property.Match {
	name = strings.ReplaceAll(name, "|", "")
	key := property.Squash(name)
	switch spellings := d.spellings[key]; {
	case spellings != nil && !containsFold(spellings, name):
		return nil
	case len(spellings) > 1:
		return slices.DeleteFunc(slices.Clone(d.matches[key]), func(m property.Match) bool {
			return !m.Loose && m.Above()[len(m.Above())-1].Folded != property.Fold(name)
		})
	}
	return d.matches[key]
}

// NamedAs is like named, but takes any spelling where that can mean no other of the declared names.
func (d Directory) NamedAs(name string, declared Directory) []property.Match {
	if key := property.Squash(name); len(d.spellings[key]) == 1 && len(declared.spellings[key]) == 1 && declared.Named(name) != nil {
		return d.matches[key]
	}
	return d.Named(name)
}

// Names returns all names, sorted.
func (d Directory) Names() []string {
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
