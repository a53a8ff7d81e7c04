package registry

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	binders "github.com/streamhost/streamhost/binders.d"
)

// isolate hides this machine's own manifests, and returns the folders that stand in.
var builtIn, _ = binders.Manifests.ReadDir(".")

func isolate(t *testing.T) (user, system string) {
	home, system := t.TempDir(), t.TempDir()
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, home)
	}
	old := systemFolder
	systemFolder = func() string { return system }
	t.Cleanup(func() { systemFolder = old })
	user, err := UserFolder()
	check(t, err)
	return user, system
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got error %v, want one with %q", err, text)
		}
	}
}

func write(t *testing.T, folder, name, text string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

func load(t *testing.T, folders ...string) *Registry {
	t.Helper()
	r, err := Load(folders, nil)
	check(t, err)
	return r
}

func TestEmbeddedManifests(t *testing.T) {
	isolate(t)
	r := load(t)
	if got, want := r.Types(), [][]string{{"kafka"}, {"memory"}, {"nats", "jetstream"}, {"rabbit", "rabbitmq"}, {"redis", "valkey"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got types %v", got)
	}
	m, err := r.Lookup("RabbitMQ")
	check(t, err)
	if m.Command != "streamhost-rabbit" || !reflect.DeepEqual(m.Env, []string{"VCAP_SERVICES"}) {
		t.Errorf("got %+v", m)
	}
	_, err = r.Lookup("pulsar")
	wantError(t, err, `unknown binder type "pulsar"`, "kafka, memory", "rabbit, rabbitmq", "streamhost binders add")
	t.Setenv("PATH", t.TempDir())
	_, err = m.Program()
	wantError(t, err, "streamhost-rabbit is neither beside this program", "make build")
}

func TestSearchOrder(t *testing.T) {
	user, system := isolate(t)
	first, second, config := t.TempDir(), t.TempDir(), t.TempDir()
	var paths []string
	for _, folder := range []string{first, second, filepath.Join(config, "binders.d"), user, system} {
		paths = append(paths, write(t, folder, "own.yml", "types: [rabbit]\ncommand: own\n"))
	}
	for i, want := range append(paths, "built-in rabbit.yaml") {
		r, err := Load([]string{first, second, first}, []string{t.TempDir(), config})
		check(t, err)
		rabbit, _ := r.Lookup("rabbit")
		rabbitmq, _ := r.Lookup("rabbitmq")
		if rabbit.Origin != want || rabbitmq.Origin != "built-in rabbit.yaml" || len(r.Entries()) != len(paths)-i+len(builtIn) {
			t.Fatalf("got %s and %s among %d entries, want %s", rabbit.Origin, rabbitmq.Origin, len(r.Entries()), want)
		}
		if i < len(paths) {
			if shadowed := r.Entries()[len(r.Entries())-2].Shadowed; !reflect.DeepEqual(shadowed, map[string]string{"rabbit": want}) {
				t.Errorf("the embedded manifest is shadowed by %v", shadowed)
			}
			check(t, os.Remove(want))
		}
	}
	_, err := Load([]string{filepath.Join(first, "missing")}, nil)
	wantError(t, err, "streamhost.registry", "missing")
}

func TestManifestAsPeopleSaveIt(t *testing.T) {
	isolate(t)
	folder := t.TempDir()
	write(t, folder, "README.md", "Not a manifest.")
	write(t, folder, ".#nats.yaml", "An editor's lock.")
	path := write(t, folder, "nats.YAML", "\ufeff---\r\n# NATS\r\ntypes:\r\n  - NATS\r\ncommand: ../bin/nats\r\n"+
		"args: [0123, yes, 1.10]\r\nenv:\r\nsha256: "+strings.Repeat("AB", 32)+"\r\n---\r\n")
	r := load(t, folder)
	got, err := r.Lookup("nats")
	want := Manifest{
		Types: []string{"nats"}, Command: filepath.Join(filepath.Dir(folder), "bin", "nats"),
		Args: []string{"0123", "yes", "1.10"}, SHA256: strings.Repeat("ab", 32), Origin: path,
	}
	check(t, err)
	if !reflect.DeepEqual(got, want) || len(r.Entries()) != 1+len(builtIn) {
		t.Errorf("got %+v among %d entries", got, len(r.Entries()))
	}
}

var brokenManifests = map[string]string{
	"types: [kafka]\ncomand: x\n":                   `own.yaml:2: unknown key "comand"`,
	"types: [kafka]\n":                              "own.yaml:1: command is missing",
	"types: kafka\ncommand: x\n":                    "own.yaml:1: types is a list",
	"types: [a b, kafka]\ncommand: x\n":             `own.yaml:1: "a b" cannot be a binder type`,
	"types: [kafka]\ncommand: [x, y]\n":             "own.yaml:2: command is one path",
	"types: [kafka]\ncommand: x\ncommand: y\n":      "own.yaml:3: command is set twice",
	"types: [kafka]\ncommand: x\nsha256:\n":         "own.yaml:3: sha256 is 64 hex digits",
	"types: [kafka]\ncommand: x\nenv: [$HOME]\n":    "own.yaml:3: an item of env",
	"types: [kafka]\ncommand: x\nargs: [[a]]\n":     "own.yaml:3: args is a list",
	"types: [kafka] # not rabbit\n\tcommand: x\n":   "own.yaml:2: found character",
	"types: [a]\ncommand: x\n---\ntypes: [kafka]\n": "own.yaml:3: a file holds one manifest",
	"- kafka\n": "own.yaml:1: a manifest needs",
	"types: [kafka]\n#" + strings.Repeat("x", 64<<10): "at most 64 KiB",
}

func TestBrokenManifestBlocksOnlyItsOwnTypes(t *testing.T) {
	isolate(t)
	for text, want := range brokenManifests {
		folder := t.TempDir()
		write(t, folder, "own.yaml", text)
		r := load(t, folder)
		_, err := r.Lookup("kafka")
		wantError(t, err, want)
		wantError(t, r.Entries()[0].Err, want)
		_, err = r.Lookup("rabbit")
		check(t, err)
	}
	folder := t.TempDir()
	write(t, folder, "kafka.yaml", "")
	_, err := load(t, folder).Lookup("kafka")
	wantError(t, err, "kafka.yaml:1")
}

func FuzzParse(f *testing.F) {
	for text := range brokenManifests {
		f.Add([]byte(text[:min(len(text), 100)]))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if entry := parse("origin", "own.yaml", text); len(entry.Types) == 0 || (entry.Err == nil) == (entry.Command == "") {
			t.Errorf("got %+v", entry)
		}
	})
}
