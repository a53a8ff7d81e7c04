package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/internal/redact"
)

// An entry is one key with its value, as one source gives it.
type entry struct {
	// key is as the user wrote it.
	key  string
	path path
	text string
	// origin is a file and line, or the name of another source.
	origin string
	// dir is the folder of the file, and empty for other sources.
	dir string
	// loose entries come from variables, whose words do not tell where a level ends.
	loose bool
	// strict entries were written under the short root, where an unknown key is an error.
	strict bool
	secret bool
	// final entries are taken as they stand, with no placeholders to fill in.
	final    bool
	disputed []*entry
	// flaw says why text cannot be trusted. It matters only if the entry is used.
	flaw string
	// inSpring is the text as Spring reads it, if that is another, and remedy says how to make the two agree.
	inSpring, remedy string

	// Of two entries, the one with the higher rank wins. All items of a list come from one layer.
	layer, rank int
}

func newEntry(key, text, origin string) *entry {
	e := &entry{key: key, text: text, origin: origin}
	e.path, e.strict = parsePath(key).expanded()
	return e
}

// id is the same for the entries that override each other.
func (e *entry) id() string {
	if e.loose {
		return e.key
	}
	return e.path.id()
}

func (e *entry) isSecret() bool {
	return e.secret || redact.IsSecretName(e.key)
}

func (e *entry) describe(format string, args ...any) string {
	return e.origin + ": " + e.key + ": " + fmt.Sprintf(format, args...)
}

// spell writes a key with the root, and in the form, that e has.
func (e *entry) spell(key path) string {
	if e.strict && key.hasPrefix(streamRoot) {
		key = slices.Concat(shortRoot, key[len(streamRoot):])
	}
	if e.loose {
		return strings.ToUpper(strings.ReplaceAll(key.join("_"), "-", "_"))
	}
	return key.String()
}

// A document is a run of entries that is active or inactive as a whole.
type document []*entry

// under returns the entries at and below any of the prefixes, in order.
func (d document) under(prefixes ...path) (matches []match) {
	for _, e := range d {
		if m, ok := e.whole().cut(prefixes...); ok {
			matches = append(matches, m)
		}
	}
	return matches
}

// whole is like under, but leaves the keys whole.
func (d document) whole(prefixes ...path) []match {
	matches := d.under(prefixes...)
	for i, m := range matches {
		matches[i] = m.whole()
	}
	return matches
}

// A match is an entry that lies below some prefix, with the rest of its key.
type match struct {
	*entry
	rest path
}

func (e *entry) whole() match { return match{e, e.path} }

// at returns the entry with another rest of its key.
func (e *entry) at(rest path) match { return match{e, rest} }

// above returns the part of the key that has been matched.
func (m match) above() path { return m.path[:len(m.path)-len(m.rest)] }

// cut returns what is left of m below the first of the prefixes that it lies under.
func (m match) cut(prefixes ...path) (match, bool) {
	for _, prefix := range prefixes {
		if !m.loose && m.rest.hasPrefix(prefix) {
			return m.at(m.rest[len(prefix):]), true
		}
		if !m.loose {
			continue
		}
		if rest, ok := m.rest.cutWords(prefix); ok {
			return m.at(rest), true
		}
	}
	return m, false
}

// liesUnder reports whether cut would succeed.
func (m match) liesUnder(prefixes ...path) bool {
	_, ok := m.cut(prefixes...)
	return ok
}

// isItem reports whether all that is left of m is a position in a list.
func (m match) isItem() bool {
	if len(m.rest) != 1 {
		return false
	}
	_, ok := m.rest[0].index()
	return ok
}

// Beyond maxHints messages nobody reads the suggestions.
const maxErrors, maxHints = 20, 200

// A report collects what is wrong, each thing once.
type report struct {
	warnings, faults []string
	seen             map[string]bool
}

// note adds a message that belongs to no one entry.
func (r *report) note(fault bool, message string) {
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	switch {
	case r.seen[message]:
	case fault:
		r.faults = append(r.faults, message)
	default:
		r.warnings = append(r.warnings, message)
	}
	r.seen[message] = true
}

func (r *report) warn(e *entry, format string, args ...any) {
	r.note(false, e.describe(format, args...))
}

func (r *report) fail(e *entry, format string, args ...any) {
	r.note(true, e.describe(format, args...))
}

// object fails for a key under the short root, and warns for one under Spring's.
func (r *report) object(e *entry, format string, args ...any) {
	r.note(e.strict, e.describe(format, args...))
}

// isLong is true once nobody will read further hints.
func (r *report) isLong() bool { return len(r.seen) >= maxHints }

func (r *report) err() error {
	if len(r.faults) == 0 {
		return nil
	}
	lines := r.faults
	if more := len(lines) - maxErrors; more > 0 {
		lines = append(slices.Clone(lines[:maxErrors]), fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// splitList splits at a separator, trims the items and drops the empty ones.
func splitList(text, separators string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if strings.TrimSpace(item) != "" {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}
