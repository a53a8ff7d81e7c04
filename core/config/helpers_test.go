package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core/config"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

func tryLoad(options ...config.Option) (*config.Config, error) {
	return config.Load(append([]config.Option{config.Environ(nil), config.NoSearch()}, options...)...)
}

func load(t tester, options ...config.Option) *config.Config {
	t.Helper()
	c, err := tryLoad(options...)
	if err != nil {
		t.Fatalf("Load: %v", err)
	}
	return c
}

func env(pairs ...string) config.Option { return config.Environ(pairs) }

func binding(t tester, c *config.Config, name string) config.Binding {
	t.Helper()
	b, err := c.Binding(name)
	if err != nil {
		t.Fatalf("Binding(%q): %v", name, err)
	}
	return b
}

func equal[T any](t tester, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func contains(t tester, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func fails(t tester, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("want an error with %q", parts)
	}
	contains(t, err.Error(), parts...)
}

type files = map[string]string

// inFolder makes a working folder with the given files.
func inFolder(t *testing.T, contents files) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range contents {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func absolute(t *testing.T, name string) string {
	t.Helper()
	name, err := filepath.Abs(name)
	if err != nil {
		t.Fatal(err)
	}
	return name
}
