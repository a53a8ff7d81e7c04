package main

import (
	"go/types"
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func module(t *testing.T, public, internal string) map[string]*types.Package {
	t.Helper()
	folder := t.TempDir()
	err := os.CopyFS(folder, fstest.MapFS{
		"go.mod":          {Data: []byte("module m\ngo 1.26\n")},
		"p/p.go":          {Data: []byte("package p\n" + public)},
		"q/q.go":          {Data: []byte("package q\nimport \"m/p\"\nfunc Use(p.Plain, p.Box[int]) {}")},
		"internal/i/i.go": {Data: []byte("package i\n" + internal)},
	})
	if err != nil {
		t.Fatal(err)
	}
	loaded, err := load(folder)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestAMovedTypeIsComparedByItsMembers(t *testing.T) {
	const function = "\nfunc F[T any](Box[T]) *Plain { return nil }"
	const old = "type Plain struct{ A int }\nfunc (Plain) M() {}\ntype Box[T any] struct{ V T; P Plain }" + function
	const aliases = "import \"m/internal/i\"\ntype Plain = i.Renamed\ntype Box[T any] = i.Box[T]" + function
	for internal, want := range map[string][]string{
		"type Renamed struct{ A, B int }\nfunc (Renamed) M() {}\ntype Box[T any] struct{ V T; P Renamed }": nil,
		"type Renamed struct{ A int }\ntype Box[T any] struct{ P Renamed }":                                {"p.Box.V: removed", "p.Plain.M: removed"},
	} {
		if got := breaks(module(t, old, ""), module(t, aliases, internal)); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
