package layers

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// A location is a file, or the files of one name in a folder, with their
// profile-specific siblings.
type location struct {
	// stems are paths without their ending. Later ones win, as do later endings.
	stems, endings []string
	// format is the ending that tells the syntax, if the file's own does not.
	format string
}

var allEndings = []string{".yaml", ".yml", ".properties"}

// files returns the paths that may hold a profile's settings or, for "", the common ones.
func (l location) files(profile string) []string {
	if profile != "" {
		profile = "-" + profile
	}
	var files []string
	for _, stem := range l.stems {
		for _, ending := range l.endings {
			files = append(files, stem+profile+ending)
		}
	}
	return files
}

// locate makes the location for a file or folder that must exist.
func locate(name, baseName string) (location, error) {
	var l location
	if file, hint, ok := strings.Cut(name, "[."); ok && strings.HasSuffix(hint, "]") {
		name, l.format = file, "."+strings.TrimSuffix(hint, "]")
	}
	info, err := os.Stat(name)
	if err != nil {
		return l, describeFileError(name, err)
	}
	if info.IsDir() {
		return location{stems: []string{filepath.Join(name, baseName)}, endings: allEndings}, nil
	}
	ending := filepath.Ext(name)
	l.stems, l.endings = []string{strings.TrimSuffix(name, ending)}, []string{ending}
	return l, nil
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

func describeFileError(name string, err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if errors.Is(err, syscall.ENOTDIR) { // such as config/application.yml, where config is a program
		err = fs.ErrNotExist
	}
	return fmt.Errorf("cannot read the configuration in %s: %w", name, err)
}

func readText(name string) (string, error) {
	file, err := os.Open(name) //nolint:gosec // the user names the file
	if err != nil {
		return "", describeFileError(name, err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", describeFileError(name, err)
	}
	return string(data), checkSize(name, len(data))
}

func checkSize(name string, size int) error {
	if size > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB, the limit for a configuration file", name, maxFileBytes>>20)
	}
	return nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parseText parses a file's bytes in the syntax that its ending calls for.
func parseText(name, data, ending string, b *budget) ([]property.Document, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil || strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("%s is not text; save it as UTF-8", name)
	}
	text = lineEnds.Replace(text)
	if strings.EqualFold(ending, ".properties") {
		return parseProperties(name, text, b)
	}
	return parseYAML(name, text, b)
}

// readTree reads a folder in which each file is a key, as Kubernetes and Docker mount secrets.
func readTree(dir, prefix string, depth int, b *budget) (property.Document, error) {
	items, err := os.ReadDir(dir)
	if err != nil {
		return nil, describeFileError(dir, err)
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("%s: folders are nested more than %d deep", dir, maxDepth)
	}
	var entries property.Document
	for _, item := range items {
		name := filepath.Join(dir, item.Name())
		info, err := os.Stat(name)
		if err != nil || strings.HasPrefix(item.Name(), "..") {
			continue // Kubernetes keeps its own versions of the files under such names
		}
		if err := b.spend(int(info.Size())); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		var more property.Document
		if info.IsDir() {
			more, err = readTree(name, prefix+item.Name()+".", depth+1, b)
		} else if info.Mode().IsRegular() {
			var text string
			text, err = readText(name)
			more = property.Document{property.NewEntry(prefix+item.Name(), strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r"), name)}
			more[0].Secret, more[0].Final = true, true
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, more...)
	}
	return entries, nil
}
