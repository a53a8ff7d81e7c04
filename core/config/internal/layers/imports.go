package layers

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// importKind matches the configserver: of an import, but not a drive letter.
var importKind = regexp.MustCompile(`^[a-zA-Z][\w+-]+:`)

// addImports follows a list such as spring.config.import.
func (l *loader) addImports(matches []property.Match, specific bool) error {
	items, source := l.items(matches)
	for _, item := range property.SplitList(strings.Join(items, ";"), ";") {
		target, optional := strings.CutPrefix(item, "optional:")
		kind := importKind.FindString(target)
		target = strings.TrimPrefix(target, kind)
		// A Spring application's class path is the folder of its application.yml.
		if kind == "classpath:" || kind == "" && !filepath.IsAbs(target) {
			target = filepath.Join(cmp.Or(source.Dir, "."), target)
		}
		var err error
		switch {
		case kind == "" || kind == "file:" || kind == "classpath:" || kind == "configtree:":
			err = l.addImport(target, kind == "configtree:", specific)
		case optional:
			l.report.Warn(source, "skipped a %s import, since only files can be imported", strings.TrimSuffix(kind, ":"))
		default:
			l.report.Fail(source, "only files can be imported, not %s; put those settings in a file or the environment, or write optional: before it",
				strings.TrimSuffix(kind, ":"))
		}
		switch missing := errors.Is(err, fs.ErrNotExist); {
		case missing && !optional:
			l.report.Fail(source, "%v; write optional: before it if it may be missing", err)
		case err != nil && !missing:
			return err
		}
	}
	return nil
}

func (l *loader) addImport(target string, tree, specific bool) error {
	names := []string{target}
	if strings.Contains(target, "*") {
		if found, _ := filepath.Glob(filepath.Clean(target)); len(found) > 0 {
			names = found
		}
	}
	for _, name := range names {
		if tree {
			entries, err := readTree(name, "", 0, &l.budget)
			if err != nil {
				return err
			}
			l.documents = append(l.documents, entries)
			continue
		}
		place, err := locate(name, l.baseName)
		if err != nil {
			return err
		}
		if err := l.addLocation(place, specific); err != nil {
			return err
		}
	}
	return nil
}
