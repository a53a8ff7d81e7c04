package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/internal/suggest"
	"github.com/streamhost/streamhost/sdk"
)

// A table finds declared options by any spelling of their names and aliases.
type table struct {
	exact, loose map[string]*sdk.Option
	names        []path
	// sections holds the levels above the names, which may stand empty in a file.
	sections map[string]bool
}

// newTable makes a table. keysOf gives the keys at which a declared name is
// read; if it is nil, that is the name itself.
func newTable(options []sdk.Option, keysOf func(name string) []string) *table {
	t := &table{exact: map[string]*sdk.Option{}, loose: map[string]*sdk.Option{}, sections: map[string]bool{"": true}}
	if keysOf == nil {
		keysOf = func(name string) []string { return []string{name} }
	}
	for i := range options {
		for _, name := range slices.Concat([]string{options[i].Name}, options[i].Aliases) {
			for _, key := range keysOf(name) {
				p, _ := parsePath(key).expanded()
				t.exact[p.searchKey(false)], t.loose[p.searchKey(true)] = &options[i], &options[i]
				t.names = append(t.names, p)
				for level := range p {
					t.sections[p[:level].searchKey(false)] = true
				}
			}
		}
	}
	return t
}

func tableOf[T any]() *table { return newTable(sdk.OptionsOf[T](), nil) }

// find returns the option with the longest name that accepts m, and what of m lies below it.
func (t *table) find(m match) (option *sdk.Option, below match) {
	index, key := t.exact, ""
	if m.loose {
		index = t.loose
	}
	for i, level := range m.rest {
		key += level.searchKey(m.loose)
		candidate, rest := index[key], match{m.entry, m.rest[i+1:]}
		if candidate != nil && (len(rest.rest) == 0 || takesKeys(candidate) || rest.isItem() && (!m.loose || candidate.Type == sdk.TypeList)) {
			option, below = candidate, rest
		}
	}
	return option, below
}

func takesKeys(option *sdk.Option) bool {
	return option.Type == sdk.TypeMap || option.Type == sdk.TypeIgnored || option.Type == sdk.TypeRefused
}

// isItem reports whether all that is left of m is a position in a list.
func (m match) isItem() bool {
	if len(m.rest) != 1 {
		return false
	}
	_, ok := m.rest[0].index()
	return ok
}

// nearest returns the declared name that m was probably meant to be, spelled
// from where m's own key starts.
func (t *table) nearest(m match) (string, bool) {
	rest, _ := m.rest.list()
	name, ok := t.misspelt(rest, m.loose)
	if !ok {
		name, ok = t.misplaced(rest)
	}
	if !ok {
		return "", false
	}
	return m.spell(slices.Concat(m.path[:len(m.path)-len(m.rest)], name)), true
}

// spell writes a key with the root, and in the form, that e has.
func (e *entry) spell(key path) string {
	if e.strict && key.hasPrefix(streamRoot) {
		key = slices.Concat(path{shortRoot}, key[len(streamRoot):])
	}
	if e.loose {
		return strings.ToUpper(strings.ReplaceAll(key.join("_"), "-", "_"))
	}
	return key.String()
}

// misspelt compares only the part in which rest differs from each name, so that
// a long common start does not make unlike names look close.
func (t *table) misspelt(rest path, loose bool) (path, bool) {
	for shared := len(rest) - 1; shared >= 0; shared-- {
		var tails []string
		var names []path
		for _, name := range t.names {
			if name.hasPrefix(rest[:shared]) {
				tails, names = append(tails, name[shared:].searchKey(true)), append(names, name)
			}
		}
		if tail, ok := suggest.Nearest(rest[shared:].searchKey(true), tails); ok {
			return names[slices.Index(tails, tail)], true
		}
		if len(tails) > 0 && !loose {
			break
		}
	}
	return nil, false
}

// misplaced finds a right name at the wrong level.
func (t *table) misplaced(rest path) (path, bool) {
	for _, p := range t.names {
		if len(rest) > 0 && p[len(p)-1].folded == rest[len(rest)-1].folded && !takesKeys(t.exact[p.searchKey(false)]) {
			return p, true
		}
	}
	return nil, false
}

// unknown reports a key that t lacks, unless it is a section left empty.
func (t *table) unknown(m match, r *report) {
	if t.sections[m.rest.searchKey(false)] {
		if strings.TrimSpace(m.text) != "" {
			r.fail(m.entry, "want keys below it, not a value; check the indentation, and that each colon has a space after it")
		}
		return
	}
	if len(r.seen) < maxHints {
		if key, ok := t.nearest(m); ok {
			r.object(m.entry, "unknown key; did you mean %s?", key)
			return
		}
	}
	r.object(m.entry, "unknown key")
}
