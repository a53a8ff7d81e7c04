// Package testbuild compiles the project's programs for tests, as they are now or as they were released.
package testbuild

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Release is the commit whose stored data and running members later versions must get on with.
const Release = "f62e642"

// The packages of the programs, from the top of the repository.
const (
	Command = "./cmd/streamhost"
	Plugins = "./plugins/.../cmd/..."
)

// ErrNoHistory means that the source is not a git clone that has the [Release].
var ErrNoHistory = errors.New("the released source is not in this checkout's git history")

// Source is the top folder of one version's source.
type Source struct {
	dir string
	// current is set for the release, and is the top folder of the checkout.
	current string
}

// Current returns the checkout that has the working directory, in any of its modules.
func Current(ctx context.Context) (Source, error) {
	dir, err := run(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/streamhost/streamhost")
	return Source{dir: dir}, err
}

// Released returns the source of the [Release]. It stays in one place in the user's cache, so
// that Go's build cache serves later runs.
func Released(ctx context.Context) (Source, error) {
	current, err := Current(ctx)
	if err != nil {
		return Source{}, err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Source{}, err
	}
	s := Source{dir: filepath.Join(cache, "streamhost", "release-"+Release), current: current.dir}
	if !exists(s.dir) {
		err = s.extract(ctx)
	}
	return s, err
}

func (s Source) extract(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o700); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(s.dir), "extracting")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	archive := filepath.Join(scratch, "release.tar")
	if _, err := run(ctx, s.current, "git", "archive", "--prefix", "source/", "--output", archive, Release); err != nil {
		return fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	if _, err := run(ctx, scratch, "tar", "-xf", archive); err != nil {
		return err
	}
	// Another test may have been quicker.
	err = os.Rename(filepath.Join(scratch, "source"), s.dir)
	if !exists(s.dir) {
		return err
	}
	return nil
}

// Build compiles packages of the top module into bin, an absolute path.
func (s Source) Build(ctx context.Context, bin string, packages ...string) error {
	return s.build(ctx, ".", bin, packages...)
}

// BuildApplication compiles a program of the checkout against this version of the host, into bin.
// Its folder and those of its own imports are given within its module.
func (s Source) BuildApplication(ctx context.Context, bin, module, program string, imports ...string) error {
	if s.current == "" {
		return s.build(ctx, module, bin, program)
	}
	replace := map[string]string{}
	for _, folder := range append(imports, program) {
		// An overlay hides the release's files, and shows the checkout's in their place.
		released := filepath.Join(s.dir, module, folder)
		for _, file := range goFiles(released) {
			replace[file] = ""
		}
		for _, file := range goFiles(filepath.Join(s.current, module, folder)) {
			replace[filepath.Join(released, filepath.Base(file))] = file
		}
	}
	text, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return err
	}
	overlay := filepath.Join(bin, "overlay.json")
	if err := errors.Join(os.MkdirAll(bin, 0o700), os.WriteFile(overlay, text, 0o600)); err != nil {
		return err
	}
	defer os.Remove(overlay)
	return s.build(ctx, module, bin, "-overlay", overlay, program)
}

func (s Source) build(ctx context.Context, module, bin string, args ...string) error {
	_, err := run(ctx, filepath.Join(s.dir, module), "go", append([]string{"build", "-buildvcs=false", "-o", bin + "/"}, args...)...)
	return err
}

// Build compiles packages of the checkout's top module into bin, an absolute path.
func Build(ctx context.Context, bin string, packages ...string) error {
	s, err := Current(ctx)
	if err != nil {
		return err
	}
	return s.Build(ctx, bin, packages...)
}

// Main is the body of a TestMain. It compiles packages into a temporary folder, which it stores
// in bin and puts first on the PATH, and runs the tests.
func Main(m *testing.M, bin *string, packages ...string) {
	var err error
	if *bin, err = os.MkdirTemp("", "streamhost-programs"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(*bin)
	path := *bin + string(os.PathListSeparator) + os.Getenv("PATH")
	if err := errors.Join(Build(context.Background(), *bin, packages...), os.Setenv("PATH", path)); err != nil {
		panic(err)
	}
	m.Run()
}

func goFiles(dir string) (files []string) {
	entries, _ := os.ReadDir(dir) // the release lacks newer folders
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".go" {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// run returns what a tool has printed.
func run(ctx context.Context, dir, tool string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", tool, args[0], err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}
