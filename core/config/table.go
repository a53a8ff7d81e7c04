package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/internal/suggest"
	"github.com/streamhost/streamhost/sdk"
)

// A table finds declared options by any spelling of their names and aliases.
type table struct {
	names []declaredName
}

type declaredName struct {
	key    path
	option *sdk.Option
}

// newTable makes a table. keysOf gives the keys at which a declared name is
// read; if it is nil, that is the name itself.
func newTable(options []sdk.Option, keysOf func(name string) []string) *table {
	t := &table{}
	if keysOf == nil {
		keysOf = func(name string) []string { return []string{name} }
	}
	for i := range options {
		for _, name := range slices.Concat([]string{options[i].Name}, options[i].Aliases) {
			for _, key := range keysOf(name) {
				p, _ := parsePath(key).expanded()
				t.names = append(t.names, declaredName{p, &options[i]})
			}
		}
	}
	return t
}

// find returns the option with the longest name that accepts m, and what of m lies below it.
func (t *table) find(m match) (option *sdk.Option, below match) {
	for _, name := range t.names {
		rest, ok := m.cut(name.key)
		if ok && (option == nil || len(rest.rest) <= len(below.rest)) &&
			(len(rest.rest) == 0 || takesKeys(name.option) || rest.isItem() && (!m.loose || name.option.Type == sdk.TypeList)) {
			option, below = name.option, rest
		}
	}
	return option, below
}

// takes reports whether an option accepts m.
func (t *table) takes(m match) bool {
	option, _ := t.find(m)
	return option != nil
}

func takesKeys(option *sdk.Option) bool {
	return option.Type == sdk.TypeMap || option.Type == sdk.TypeIgnored || option.Type == sdk.TypeRefused
}

// hint names the key that m was probably meant to be, as the end of a message, or returns "".
func (t *table) hint(m match, r *report) string {
	if r.isLong() {
		return ""
	}
	rest, _ := m.rest.list()
	name := t.misspelt(rest, m.loose)
	// A right name may be at the wrong level.
	for _, other := range t.names {
		if name == nil && len(rest) > 0 && other.key[len(other.key)-1].folded == rest[len(rest)-1].folded && !takesKeys(other.option) {
			name = other.key
		}
	}
	if name == nil {
		return ""
	}
	return "; did you mean " + m.spell(slices.Concat(m.above(), name)) + "?"
}

// misspelt compares only the part in which rest differs from each name, so that
// a long common start does not make unlike names look close.
func (t *table) misspelt(rest path, loose bool) path {
	for shared := len(rest) - 1; shared >= 0; shared-- {
		var tails []string
		var names []path
		for _, name := range t.names {
			if name.key.hasPrefix(rest[:shared]) {
				tails, names = append(tails, name.key[shared:].squashed()), append(names, name.key)
			}
		}
		if tail, ok := suggest.Nearest(rest[shared:].squashed(), tails); ok {
			return names[slices.Index(tails, tail)]
		}
		if len(tails) > 0 && !loose {
			break
		}
	}
	return nil
}

// unknown reports a key that t lacks, unless it is a section left empty.
func (t *table) unknown(m match, r *report) {
	switch isSection := slices.ContainsFunc(t.names, func(name declaredName) bool { return name.key.hasPrefix(m.rest) }); {
	case !isSection && len(m.rest) > 0:
		r.object(m.entry, "unknown key%s", t.hint(m, r))
	case strings.TrimSpace(m.text) != "":
		r.fail(m.entry, "want keys below it, not a value; check the indentation, and that each colon has a space after it")
	}
}
