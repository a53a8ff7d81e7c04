package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// errReplaceable marks a file in a folder where any user could replace it.
var errReplaceable = errors.New("any user could run code as this application")

// Program returns the absolute path of the binder's program, once it has checked
// its checksum and who may change it. A bare command is sought beside the host's
// own program, and then on PATH.
func (m Manifest) Program() (string, error) {
	path, private, err := m.check()
	_ = private.Close()
	return path, err
}

// Cmd returns the command that runs the program which [Manifest.Program] checks.
// The caller closes its ExtraFiles once it has started.
func (m Manifest) Cmd() (*exec.Cmd, error) {
	path, private, err := m.check()
	if err != nil {
		_ = private.Close()
		return nil, err
	}
	cmd := exec.Command(path, m.Args...) //nolint:noctx // The process outlives any context.
	if private != nil {
		cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", []*os.File{private}
	}
	return cmd, nil
}

// check also returns a private copy of a program that others could replace, so
// that the bytes which are checked are those that run.
func (m Manifest) check() (path string, private *os.File, err error) {
	if path, err = m.locate(); err != nil {
		return "", nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	copyTo := io.Discard
	err = checkWriters(path)
	switch replaceable := errors.Is(err, errReplaceable) && runtime.GOOS == "linux"; {
	case replaceable && m.SHA256 == "":
		err = fmt.Errorf("%w, or give the program's sha256 in %s", err, m.where())
	case replaceable:
		private, err = newPrivateFile(filepath.Base(path))
		copyTo = private
	}
	if err != nil || m.SHA256 == "" {
		return path, nil, err
	}
	sum, err := checksum(path, copyTo)
	switch {
	case err != nil || strings.EqualFold(sum, m.SHA256):
	case m.Origin == "":
		err = fmt.Errorf("the checksum of %s is %s, not the given %s, so it was not run", path, sum, m.SHA256)
	default:
		err = fmt.Errorf("the checksum of %s is %s, not the sha256 in %s; if you changed the program yourself, "+
			"update the manifest or run \"streamhost binders add\" again", path, sum, m.where())
	}
	return path, private, err
}

func (m Manifest) where() string {
	if m.Origin == "" {
		return "its manifest"
	}
	return m.Origin
}

func (m Manifest) locate() (string, error) {
	if !isBare(m.Command) {
		path, err := findProgram(m.Command)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("the binder program %s does not exist; install it there, or correct the command in %s", m.Command, m.where())
		}
		return path, err
	}
	host, err := os.Executable()
	if err == nil {
		host, err = filepath.EvalSymlinks(host)
	}
	if err == nil {
		if path, err := findProgram(filepath.Join(filepath.Dir(host), m.Command)); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	if path, err := exec.LookPath(m.Command); err == nil {
		return path, nil
	}
	advice := "put it in one of those places, or give its path as the command in " + m.where()
	if strings.HasPrefix(m.Origin, BuiltIn) {
		advice = "run \"make build\" in a clone of streamhost, and copy bin/" + m.Command + " to one of those places"
	}
	return "", fmt.Errorf("the binder program %s is neither beside this program (in %s) nor on PATH; %s", m.Command, filepath.Dir(host), advice)
}

// findProgram checks a path, and adds .exe on Windows.
func findProgram(path string) (string, error) {
	found, err := exec.LookPath(path)
	if err == nil {
		return found, nil
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", err
	case info.IsDir():
		return "", fmt.Errorf("%s is a folder, not a program: %w", path, fs.ErrNotExist)
	default:
		return "", fmt.Errorf("the binder program %s is not executable; allow that with chmod +x", path)
	}
}

func checksum(path string, copyTo io.Writer) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(hash, copyTo), file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Add writes a manifest for a program, with its absolute path and checksum, to a
// file named after the first type. If that file exists, it keeps its args and env.
// A sum that is not empty is the checksum that the program must have.
func Add(folder, programPath string, types []string, sum string) (manifestPath string, err error) {
	m := Manifest{SHA256: strings.ToLower(sum)}
	for _, name := range types {
		name = strings.ToLower(name)
		if err := checkType(name); err != nil {
			return "", err
		}
		m.Types = append(m.Types, name)
	}
	if len(m.Types) == 0 {
		return "", errors.New("a binder needs at least one type name")
	}
	if m.Command, err = filepath.Abs(programPath); err != nil {
		return "", err
	}
	if m.Command, err = m.Program(); err != nil {
		return "", err
	}
	if m.SHA256 == "" {
		if m.SHA256, err = checksum(m.Command, io.Discard); err != nil {
			return "", err
		}
	}
	if folder, err = filepath.Abs(folder); err != nil {
		return "", err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	manifestPath = filepath.Join(folder, m.Types[0]+".yaml")
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(manifestPath); err == nil {
		old := readManifest(manifestPath)
		if old.Err != nil {
			return "", fmt.Errorf("correct or remove the existing manifest first: %w", old.Err)
		}
		m.Args, m.Env, mode = old.Args, old.Env, info.Mode().Perm()
	}
	if err := checkNoRival(folder, manifestPath, m.Types); err != nil {
		return "", err
	}
	return manifestPath, writeManifest(manifestPath, m, mode)
}

// checkNoRival refuses types that another manifest in the same folder has.
func checkNoRival(folder, manifestPath string, types []string) error {
	var existing Registry
	if err := existing.readFolder(folder); err != nil {
		return err
	}
	for _, entry := range existing.entries {
		if i := slices.IndexFunc(types, entry.claims); i >= 0 && entry.Origin != manifestPath {
			return fmt.Errorf("%s already has the type %q; change or remove that file first", entry.Origin, types[i])
		}
	}
	return nil
}

// writeManifest replaces the file in one step, so that no host reads half of it.
func writeManifest(path string, m Manifest, mode fs.FileMode) error {
	text, err := yaml.Marshal(m)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".manifest")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(text)
	if err := errors.Join(err, file.Chmod(mode), file.Close(), checkWriters(file.Name())); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
