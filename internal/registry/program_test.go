//go:build unix

package registry

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestBareCommandIsSoughtBesideTheHostAndThenOnPath(t *testing.T) {
	host, err := os.Executable()
	check(t, err)
	host, err = filepath.EvalSymlinks(host)
	check(t, err)
	folder := t.TempDir()
	t.Setenv("PATH", folder)
	write(t, folder, filepath.Base(host), "")
	for _, want := range []string{host, write(t, folder, "only-on-path", "")} {
		if got, err := (Manifest{Command: filepath.Base(want)}).Program(); got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	t.Chdir(folder)
	t.Setenv("PATH", ".")
	_, err = Manifest{Command: "only-on-path", Origin: "own.yaml"}.Program()
	wantError(t, err, "nor on PATH", filepath.Dir(host), "own.yaml")
}

func TestUnusablePrograms(t *testing.T) {
	path := write(t, t.TempDir(), "binder", "")
	_, err := Manifest{Command: path + "2", Origin: "own.yaml"}.Program()
	wantError(t, err, path+"2 does not exist", "own.yaml")
	check(t, os.Chmod(path, 0o644))
	_, err = Manifest{Command: path}.Program()
	wantError(t, err, "chmod +x")
}

func TestLinkThatAnyoneMayRedirectIsRefused(t *testing.T) {
	root := t.TempDir()
	write(t, root, "opt/binder", "")
	check(t, os.Mkdir(filepath.Join(root, "releases"), 0o755))
	check(t, os.Symlink("../opt", filepath.Join(root, "releases/current")))
	m := Manifest{Command: filepath.Join(root, "link")}
	check(t, os.Symlink("releases/current/binder", m.Command))
	_, err := m.Program()
	check(t, err)
	check(t, os.Chmod(filepath.Join(root, "releases"), 0o777))
	_, err = m.Program()
	wantError(t, err, "releases is world-writable")
}

func TestWhatAnyoneMayChangeIsRefused(t *testing.T) {
	isolate(t)
	for _, c := range []struct {
		path    string
		mode    os.FileMode
		foreign bool
		want    string
	}{
		{"etc/binders.d/own.yaml", 0o646, false, "own.yaml is world-writable"},
		{"etc/binders.d", 0o777, false, "binders.d is world-writable"},
		{"etc", 0o777, false, "etc is world-writable"},
		{"opt/binder", 0o757, false, "link is world-writable"},
		{"opt", 0o777, false, "opt is world-writable"},
		{"bin", 0o777, false, "bin is world-writable"},
		{"etc", 0o777 | os.ModeSticky, true, "belongs to another user"},
		{"etc", 0o777 | os.ModeSticky, false, ""},
		{"opt/binder", 0o775, false, ""},
	} {
		root := t.TempDir()
		folder := filepath.Dir(write(t, root, "etc/binders.d/own.yaml", "types: [kafka]\ncommand: ../../bin/link\n"))
		check(t, os.Mkdir(filepath.Join(root, "bin"), 0o755))
		check(t, os.Symlink(write(t, root, "opt/binder", ""), filepath.Join(root, "bin/link")))
		check(t, os.Chmod(filepath.Join(root, c.path), c.mode))
		if c.foreign && os.Chown(folder, 65534, 65534) != nil {
			t.Log("only root can give a folder to another user")
			continue
		}
		m, err := load(t, folder).Lookup("kafka")
		if err == nil {
			_, err = m.Program()
		}
		if c.want == "" {
			check(t, err)
		} else {
			wantError(t, err, c.want)
		}
	}
}

func TestAdd(t *testing.T) {
	isolate(t)
	root := t.TempDir()
	t.Chdir(root)
	program := write(t, root, "my: binder", "abc")
	path, err := Add("binders.d", "my: binder", []string{"NATS", "jetstream"}, "")
	check(t, err)
	m, err := load(t, "binders.d").Lookup("jetstream")
	want := Manifest{
		Types: []string{"nats", "jetstream"}, Command: program, Origin: path,
		SHA256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
	}
	check(t, err)
	if !reflect.DeepEqual(m, want) {
		t.Errorf("got %+v", m)
	}

	write(t, root, "my: binder", "changed")
	_, err = m.Program()
	wantError(t, err, "checksum", path)

	write(t, root, "binders.d/nats.yaml", "types: [nats]\ncommand: old\nenv: [KEPT]\n")
	_, err = Add("binders.d", program, []string{"nats"}, "")
	check(t, err)
	m, _ = load(t, "binders.d").Lookup("nats")
	if _, err = m.Program(); err != nil || !reflect.DeepEqual(m.Env, []string{"KEPT"}) {
		t.Errorf("got %+v, %v", m, err)
	}

	_, err = Add("binders.d", program, []string{"other", "nats"}, "")
	wantError(t, err, `already has the type "nats"`)
	_, err = Add("binders.d", program, []string{"../escape"}, "")
	wantError(t, err, "cannot be a binder type")
}
