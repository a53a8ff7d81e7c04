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

	// overridden holds the keys of the entries that this one overrides.
	overridden []path
	// Of two entries, the one with the higher rank wins. All items of a list come from one layer.
	layer, rank int
}

func newEntry(key, text, origin string) entry {
	e := entry{key: key, text: text, origin: origin}
	e.path, e.strict = parsePath(key).expanded()
	return e
}

func (e *entry) isSecret() bool {
	return e.secret || redact.IsSecretName(e.key)
}

func (e *entry) describe(format string, args ...any) string {
	return e.origin + ": " + e.key + ": " + fmt.Sprintf(format, args...)
}

// A document is a run of entries that is active or inactive as a whole.
type document []entry

// A report collects what is wrong, each thing once.
type report struct {
	warnings, faults []string
	seen             map[string]bool
}

func (r *report) add(list *[]string, message string) {
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	if !r.seen[message] {
		r.seen[message] = true
		*list = append(*list, message)
	}
}

func (r *report) warn(e *entry, format string, args ...any) {
	r.add(&r.warnings, e.describe(format, args...))
}

func (r *report) fail(e *entry, format string, args ...any) {
	r.add(&r.faults, e.describe(format, args...))
}

// object fails for a key under the short root, and warns for one under Spring's.
func (r *report) object(e *entry, format string, args ...any) {
	if e.strict {
		r.fail(e, format, args...)
	} else {
		r.warn(e, format, args...)
	}
}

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
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
