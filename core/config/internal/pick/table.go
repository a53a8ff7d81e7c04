package pick

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/internal/suggest"
	"github.com/streamhost/streamhost/sdk"
)

// A Table finds declared options by any spelling of their names and aliases.
type Table struct {
	names []declaredName
}

type declaredName struct {
	key    property.Path
	option *sdk.Option
}

// NewTable makes a table. keysOf gives the keys at which a declared name is
// read; if it is nil, that is the name itself.
func NewTable(options []sdk.Option, keysOf func(name string) []string) *Table {
	t := &Table{}
	if keysOf == nil {
		keysOf = func(name string) []string { return []string{name} }
	}
	for i := range options {
		for _, name := range slices.Concat([]string{options[i].Name}, options[i].Aliases) {
			for _, key := range keysOf(name) {
				p, _ := property.Parse(key).Expanded()
				t.names = append(t.names, declaredName{p, &options[i]})
			}
		}
	}
	return t
}

// find returns the option with the longest name that accepts m, and what of m lies below it.
func (t *Table) find(m property.Match) (option *sdk.Option, below property.Match) {
	for _, name := range t.names {
		rest, ok := m.Cut(name.key)
		if ok && (option == nil || len(rest.Rest) <= len(below.Rest)) &&
			(len(rest.Rest) == 0 || takesKeys(name.option) || rest.IsItem() && (!m.Loose || name.option.Type == sdk.TypeList)) {
			option, below = name.option, rest
		}
	}
	return option, below
}

// Takes reports whether an option accepts m.
func (t *Table) Takes(m property.Match) bool {
	option, _ := t.find(m)
	return option != nil
}

func takesKeys(option *sdk.Option) bool {
	return option.Type == sdk.TypeMap || option.Type == sdk.TypeIgnored || option.Type == sdk.TypeRefused
}

// Hint names the key that m was probably meant to be, as the end of a message, or returns "".
func (t *Table) Hint(m property.Match, r *property.Report) string {
	if r.IsLong() {
		return ""
	}
	rest, _ := m.Rest.List()
	name := t.misspelt(rest, m.Loose)
	// A right name may be at the wrong level.
	for _, other := range t.names {
		if name == nil && len(rest) > 0 && other.key[len(other.key)-1].Folded == rest[len(rest)-1].Folded && !takesKeys(other.option) {
			name = other.key
		}
	}
	if name == nil {
		return ""
	}
	return "; did you mean " + m.Spell(slices.Concat(m.Above(), name)) + "?"
}

// misspelt compares only the part in which rest differs from each name, so that
// a long common start does not make unlike names look close.
func (t *Table) misspelt(rest property.Path, loose bool) property.Path {
	for shared := len(rest) - 1; shared >= 0; shared-- {
		var tails []string
		var names []property.Path
		for _, name := range t.names {
			if name.key.HasPrefix(rest[:shared]) {
				tails, names = append(tails, name.key[shared:].Squashed()), append(names, name.key)
			}
		}
		if tail, ok := suggest.Nearest(rest[shared:].Squashed(), tails); ok {
			return names[slices.Index(tails, tail)]
		}
		if len(tails) > 0 && !loose {
			break
		}
	}
	return nil
}

// Unknown reports a key that t lacks, unless it is a section left empty.
func (t *Table) Unknown(m property.Match, r *property.Report) {
	switch isSection := slices.ContainsFunc(t.names, func(name declaredName) bool { return name.key.HasPrefix(m.Rest) }); {
	case !isSection && len(m.Rest) > 0:
		r.Object(m.Entry, "unknown key%s", t.Hint(m, r))
	case strings.TrimSpace(m.Text) != "":
		r.Fail(m.Entry, "want keys below it, not a value; check the indentation, and that each colon has a space after it")
	}
}
