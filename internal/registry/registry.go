// Package registry finds the program behind a binder type, by the manifests in
// binders.d folders.
package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	binders "github.com/streamhost/streamhost/binders.d"
)

// BuiltIn begins the Origin of an embedded manifest.
const BuiltIn = "built-in"

const folderName = "binders.d"

// Registry holds manifests in the order of search.
type Registry struct {
	entries  []Entry
	searched []string
}

// Entry is one manifest, whether or not it is in use.
type Entry struct {
	// Manifest has only Origin and Types if Err is set. If the types could not be
	// read either, the file's name stands for them.
	Manifest
	// Err says why the manifest cannot be used.
	Err error
	// Shadowed gives, for each of its types that an earlier manifest has taken,
	// the Origin of that one.
	Shadowed map[string]string

	// mentions holds the words of a manifest whose types could not be read.
	mentions []string
}

func (e Entry) claims(typeName string) bool {
	return slices.Contains(e.Types, typeName) || slices.Contains(e.mentions, typeName)
}

// Load reads the manifests in folders, which must exist; in binders.d within
// each of configDirs; in the user's and the system's folder; and last the
// embedded ones. A broken manifest fails only the lookup of its own types.
func Load(folders, configDirs []string) (*Registry, error) {
	r := &Registry{}
	for _, folder := range folders {
		if err := r.readFolder(folder); err != nil {
			return nil, fmt.Errorf("streamhost.registry names a folder that cannot be read: %w", err)
		}
	}
	var optional []string
	for _, dir := range configDirs {
		optional = append(optional, filepath.Join(dir, folderName))
	}
	userFolder, err := UserFolder()
	if err == nil {
		optional = append(optional, userFolder)
	}
	for _, folder := range append(optional, systemFolder()) {
		if info, err := os.Stat(folder); err != nil || !info.IsDir() {
			continue
		}
		// HOME often names another user's folder, as in a container or after sudo.
		if err := r.readFolder(folder); err != nil && (folder != userFolder || !errors.Is(err, fs.ErrPermission)) {
			return nil, fmt.Errorf("cannot read the binder manifests: %w", err)
		}
	}
	embedded, err := fs.Glob(binders.Manifests, "*")
	for _, name := range embedded {
		text, readErr := binders.Manifests.ReadFile(name)
		err = errors.Join(err, readErr)
		r.add(parse(BuiltIn+" "+name, name, text))
	}
	return r, err
}

// UserFolder returns the current user's own binders.d, which need not exist.
func UserFolder() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "streamhost", folderName), nil
}

var systemFolder = func() string {
	if runtime.GOOS == "windows" {
		// ProgramData will not do, since every user may create folders there.
		return filepath.Join(os.Getenv("ProgramFiles"), "streamhost", folderName)
	}
	return filepath.Join("/etc/streamhost", folderName)
}

func (r *Registry) readFolder(folder string) error {
	folder, err := filepath.Abs(folder)
	if err != nil || slices.Contains(r.searched, folder) {
		return err
	}
	files, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	r.searched = append(r.searched, folder)
	for _, file := range files {
		name := strings.ToLower(file.Name())
		if extension := filepath.Ext(name); name[0] != '.' && (extension == ".yaml" || extension == ".yml") {
			r.add(readManifest(filepath.Join(folder, file.Name())))
		}
	}
	return nil
}

func (r *Registry) add(entry Entry) {
	for _, typeName := range entry.Types {
		if earlier, taken := r.find(typeName); taken {
			if entry.Shadowed == nil {
				entry.Shadowed = map[string]string{}
			}
			entry.Shadowed[typeName] = earlier.Origin
		}
	}
	r.entries = append(r.entries, entry)
}

func (r *Registry) find(typeName string) (Entry, bool) {
	for _, entry := range r.entries {
		if entry.claims(typeName) {
			return entry, true
		}
	}
	return Entry{}, false
}

// Entries returns every manifest in the order of search, shadowed and broken ones too.
func (r *Registry) Entries() []Entry { return slices.Clone(r.entries) }

// Types returns the known type names, with those of one manifest together.
func (r *Registry) Types() [][]string {
	var types [][]string
	for _, entry := range r.entries {
		names := slices.DeleteFunc(slices.Clone(entry.Types), func(name string) bool {
			return slices.ContainsFunc(types, func(earlier []string) bool { return slices.Contains(earlier, name) })
		})
		if len(names) > 0 {
			types = append(types, names)
		}
	}
	return types
}

// Lookup returns the first manifest for a type, whose name can be in any case.
func (r *Registry) Lookup(typeName string) (Manifest, error) {
	entry, found := r.find(strings.ToLower(typeName))
	switch {
	case !found:
		where := ""
		if len(r.searched) > 0 {
			where = " (manifests were read from " + strings.Join(r.searched, ", ") + ")"
		}
		return Manifest{}, fmt.Errorf("unknown binder type %q: choose one of %s, or register its program with \"streamhost binders add\"%s",
			typeName, strings.Join(slices.Sorted(slices.Values(slices.Concat(r.Types()...))), ", "), where)
	case entry.Err != nil:
		return Manifest{}, fmt.Errorf("the manifest for binder type %q cannot be used: %w", typeName, entry.Err)
	}
	return entry.Manifest, nil
}
