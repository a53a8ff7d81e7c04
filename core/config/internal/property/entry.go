// Package property holds one key and its value, in any of the spellings that Spring
// allows, and the report of what is wrong with such entries.
package property

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/internal/redact"
)

// An Entry is one key with its value, as one source gives it.
type Entry struct {
	// Key is as the user wrote it.
	Key  string
	Path Path
	Text string
	// Origin is a file and line, or the name of another source.
	Origin string
	// Dir is the folder of the file, and empty for other sources.
	Dir string
	// Loose entries come from variables, whose words do not tell where a level ends.
	Loose bool
	// Strict entries were written under the short root, where an unknown key is an error.
	Strict bool
	Secret bool
	// Final entries are taken as they stand, with no placeholders to fill in.
	Final bool
	// Disputed lists the entries behind a final one that Spring reads otherwise.
	Disputed []*Entry
	// Flaw says why text cannot be trusted. It matters only if the entry is used.
	Flaw string
	// KeyFlaw says that Spring reads another key. It does not matter to the placeholders of strict entries.
	KeyFlaw string
	// InSpring is the text as Spring reads it, if that is another, and Remedy says how to make the two agree.
	InSpring, Remedy string

	// Of two entries, the one with the higher rank wins. All items of a list come from one layer.
	Layer, Rank int
}

// NewEntry parses the key.
func NewEntry(key, text, origin string) *Entry {
	e := &Entry{Key: key, Text: text, Origin: origin}
	e.Path, e.Strict = Parse(key).Expanded()
	return e
}

// ID is the same for the entries that override each other.
func (e *Entry) ID() string {
	if e.Loose {
		return e.Key
	}
	return e.Path.ID()
}

// IsSecret goes by the source and the key, not by placeholders.
func (e *Entry) IsSecret() bool {
	return e.Secret || redact.IsSecretName(e.Key)
}

// Describe puts the origin and the key before a message.
func (e *Entry) Describe(format string, args ...any) string {
	return e.Origin + ": " + e.Key + ": " + fmt.Sprintf(format, args...)
}

// Spell writes a key with the root, and in the form, that e has.
func (e *Entry) Spell(key Path) string {
	if e.Strict && key.HasPrefix(StreamRoot) {
		key = slices.Concat(ShortRoot, key[len(StreamRoot):])
	}
	if e.Loose {
		return strings.ToUpper(strings.ReplaceAll(key.Join("_"), "-", "_"))
	}
	return key.String()
}

// A Document is a run of entries that is active or inactive as a whole.
type Document []*Entry

// Under returns the entries at and below any of the prefixes, in order.
func (d Document) Under(prefixes ...Path) (matches []Match) {
	for _, e := range d {
		if m, ok := e.Whole().Cut(prefixes...); ok {
			matches = append(matches, m)
		}
	}
	return matches
}

// Whole is like under, but leaves the keys whole.
func (d Document) Whole(prefixes ...Path) []Match {
	matches := d.Under(prefixes...)
	for i, m := range matches {
		matches[i] = m.Whole()
	}
	return matches
}

// A Match is an entry that lies below some prefix, with the rest of its key.
type Match struct {
	*Entry
	Rest Path
}

// Whole returns the entry with all of its key left.
func (e *Entry) Whole() Match { return Match{e, e.Path} }

// At returns the entry with another rest of its key.
func (e *Entry) At(rest Path) Match { return Match{e, rest} }

// Above returns the part of the key that has been matched.
func (m Match) Above() Path { return m.Path[:len(m.Path)-len(m.Rest)] }

// Cut returns what is left of m below the first of the prefixes that it lies under.
func (m Match) Cut(prefixes ...Path) (Match, bool) {
	for _, prefix := range prefixes {
		if m.Loose {
			if rest, ok := m.Rest.CutWords(prefix); ok {
				return m.At(rest), true
			}
		} else if m.Rest.HasPrefix(prefix) {
			return m.At(m.Rest[len(prefix):]), true
		}
	}
	return m, false
}

// LiesUnder reports whether cut would succeed.
func (m Match) LiesUnder(prefixes ...Path) bool {
	_, ok := m.Cut(prefixes...)
	return ok
}

// IsItem reports whether all that is left of m is a position in a list.
func (m Match) IsItem() bool {
	if len(m.Rest) != 1 {
		return false
	}
	_, ok := m.Rest[0].Index()
	return ok
}

// Beyond maxHints messages nobody reads the suggestions.
const maxErrors, maxHints = 20, 200

// A Report collects what is wrong, each thing once.
type Report struct {
	Warnings, faults []string
	seen             map[string]bool
}

// Note adds a message that belongs to no one entry.
func (r *Report) Note(fault bool, message string) {
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	switch {
	case r.seen[message]:
	case fault:
		r.faults = append(r.faults, message)
	default:
		r.Warnings = append(r.Warnings, message)
	}
	r.seen[message] = true
}

// Warn adds a warning.
func (r *Report) Warn(e *Entry, format string, args ...any) {
	r.Note(false, e.Describe(format, args...))
}

// Fail adds a fault.
func (r *Report) Fail(e *Entry, format string, args ...any) {
	r.Note(true, e.Describe(format, args...))
}

// Object fails for a key under the short root, and warns for one under Spring's.
func (r *Report) Object(e *Entry, format string, args ...any) {
	r.Note(e.Strict, e.Describe(format, args...))
}

// IsLong is true once nobody will read further hints.
func (r *Report) IsLong() bool { return len(r.seen) >= maxHints }

// Err returns the faults, a line each, or nil.
func (r *Report) Err() error {
	if len(r.faults) == 0 {
		return nil
	}
	lines := r.faults
	if more := len(lines) - maxErrors; more > 0 {
		lines = append(slices.Clone(lines[:maxErrors]), fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// SplitList splits at a separator, trims the items and drops the empty ones.
func SplitList(text, separators string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if strings.TrimSpace(item) != "" {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}
