// Package layers reads files, variables and overrides in Spring Boot's order, merges
// them, and fills in placeholders. It knows no option.
package layers

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// The limits lie far above what real configurations need. docs/reference/limits.md lists them.
const (
	maxFileBytes  = 4 << 20
	maxFiles      = 256
	maxKeys       = 500_000 // keys and values in all files together, after aliases are expanded
	maxKeyBytes   = 1024
	maxDepth      = 64 // of YAML, of placeholders and of profile expressions
	maxValueBytes = 1 << 20
	maxExpansion  = 64 << 20 // bytes that aliases, or placeholders, may produce in all
	maxProfiles   = 256
)

// A loader puts the active documents of all files in order. As in Spring Boot,
// it goes through them twice: first without anything that depends on a profile,
// to learn the profiles, and then in full.
type loader struct {
	Inputs
	overrides []property.Document
	provided  []property.Document
	budget    budget
	parsed    map[string][]property.Document
	// profiles is nil during the first pass.
	profiles []string
	// includes holds spring.profiles.include from documents with the old selector.
	includes map[string][]string
	platform string
	baseName string

	pass
}

// A pass is what one walk through the files has found so far.
type pass struct {
	documents []property.Document
	dirs      []string
	visited   map[string]bool
	report    property.Report
}

// Loaded is what the sources hold.
type Loaded struct {
	Store    *Store
	Resolver *Resolver
	// Dirs lists the folders of the files, and profiles the active ones.
	Dirs, Profiles []string
	// Report holds the warnings.
	Report *property.Report
}

// Read reads all the sources.
func Read(s Inputs) (*Loaded, error) {
	l := &loader{Inputs: s, parsed: map[string][]property.Document{}, includes: map[string][]string{}}
	for _, step := range []func() error{l.readOverrides, l.readSources, l.walk, l.chooseProfiles, l.walk} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	merged := sync.OnceValue(l.store)
	return &Loaded{merged(), newResolver(merged), l.dirs, l.profiles, &l.report}, nil
}

func (l *loader) store() *Store {
	return NewStore(slices.Concat(l.documents, l.overrides))
}

// items returns the list that the matches set, with placeholders filled in from
// what has been read so far, and the entry that set it.
func (l *loader) items(matches []property.Match) ([]string, *property.Entry) {
	var items []string
	var source *property.Entry
	placeholders := newResolver(sync.OnceValue(l.store))
	for _, m := range matches {
		if len(m.Rest) > 0 && !m.IsItem() {
			continue
		}
		if source != nil && source.Layer != m.Layer {
			items = nil
		}
		source = m.Entry
		v := placeholders.Resolve(m.Entry)
		if err := cmp.Or(v.Err, v.Dispute(m.Entry, SameTrimmed)); err != nil {
			l.report.Fail(m.Entry, "%v", err)
		}
		items = append(items, property.SplitList(v.Text, ",")...)
	}
	return items, source
}

var (
	importKey     = property.Parse("spring.config.import")
	nameKey       = property.Parse("spring.config.name")
	locationKey   = property.Parse("spring.config.location")
	additionalKey = property.Parse("spring.config.additional-location")
)

func (l *loader) walk() error {
	l.pass = pass{visited: map[string]bool{}}
	outside := NewStore(l.overrides).Effective
	names, _ := l.items(outside.Under(nameKey))
	l.baseName = cmp.Or(append(names, "application")...)

	for i, text := range l.Texts {
		name := "YAML"
		if len(l.Texts) > 1 {
			name = fmt.Sprintf("YAML %d", i+1)
		}
		documents, err := l.parse(name, name, "", ".yml", func() (string, error) { return text, checkSize(name, len(text)) })
		if err := cmp.Or(err, l.addAll(documents, false)); err != nil {
			return err
		}
	}
	if len(l.Files) == 0 && !l.NoSearch && len(outside.Under(locationKey)) == 0 {
		usual := location{stems: []string{l.baseName, filepath.Join("config", l.baseName)}, endings: allEndings}
		if _, err := os.Stat("."); errors.Is(err, fs.ErrPermission) { // as after sudo -u, in another's home folder
			l.report.Note(false, "the working folder cannot be entered, so no configuration file is read from it")
		} else if err := l.addLocation(usual, false); err != nil {
			return err
		}
	}
	for _, name := range l.Files {
		place, err := locate(name, l.baseName)
		if err == nil && !slices.ContainsFunc(place.files(""), exists) {
			err = fmt.Errorf("the folder %s has no %s.yml, .yaml or .properties", name, l.baseName)
		}
		if err := cmp.Or(err, l.addLocation(place, false)); err != nil {
			return err
		}
	}
	keys := []property.Path{locationKey, additionalKey, importKey}
	for _, key := range keys[min(len(l.Files), 1):] { // files on the command line take the location's place
		if err := l.addImports(outside.Under(key), false); err != nil {
			return err
		}
	}
	if err := l.addAll(l.provided, false); err != nil {
		return err
	}
	return l.report.Err()
}

// addLocation adds the files that exist. A specific location is one that only a profile brought in.
func (l *loader) addLocation(place location, specific bool) error {
	for _, profile := range slices.Concat([]string{""}, l.profiles) {
		for _, name := range place.files(profile) {
			absolute, err := filepath.Abs(name)
			if err != nil {
				return describeFileError(name, err)
			}
			if l.visited[absolute] {
				continue // each file counts once, which also ends a cycle of imports
			}
			dir := filepath.Dir(absolute)
			documents, err := l.parse(absolute, name, dir, cmp.Or(place.format, filepath.Ext(name)), func() (string, error) { return readText(name) })
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return err
			}
			l.visited[absolute] = true
			if !slices.Contains(l.dirs, dir) {
				l.dirs = append(l.dirs, dir)
			}
			if err := l.addAll(documents, specific || profile != ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// parse reads a file only once, since it may be a pipe.
func (l *loader) parse(id, name, dir, ending string, read func() (string, error)) ([]property.Document, error) {
	if documents, ok := l.parsed[id]; ok {
		return documents, nil
	}
	data, err := read()
	if err != nil {
		return nil, err
	}
	if len(l.parsed) >= maxFiles {
		return nil, fmt.Errorf("%s: the configuration has more than %d files", name, maxFiles)
	}
	documents, err := parseText(name, data, ending, &l.budget)
	for _, d := range documents {
		for _, e := range d {
			e.Dir = cmp.Or(dir, ".")
		}
	}
	l.parsed[id] = documents
	return documents, err
}

func (l *loader) addAll(documents []property.Document, specific bool) error {
	for _, d := range documents {
		active, gated := l.isActive(d, specific)
		if !active {
			continue
		}
		l.documents = append(l.documents, d)
		l.checkRepeats(d)
		if err := l.addImports(d.Under(importKey), specific || gated); err != nil {
			return err
		}
	}
	return nil
}

// checkRepeats finds our keys that one document sets to two values.
func (l *loader) checkRepeats(d property.Document) {
	first := map[string]*property.Entry{}
	for _, m := range d.Under(property.OurRoots...) {
		e := m.Entry
		switch other := first[e.ID()]; {
		case other == nil || other.Text == e.Text:
		case other.Key == e.Key:
			l.report.Warn(e, "duplicate key, which overrides the one at %s", other.Origin)
		default:
			l.report.Fail(e, "duplicate key: %s at %s is another spelling of it, with another value; remove one", other.Key, other.Origin)
		}
		first[e.ID()] = e
	}
}
