// Package testkit holds what the tests of several packages need.
package testkit

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Patience bounds a wait for something that should come soon, even on a busy machine.
const Patience = 2 * time.Minute

// The command line is parsed later, so -rapid.seed can still choose other cases.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// Property checks a property, on the same cases in every run.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}

// Eventually waits for a condition, and ends the test if it does not come about.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Await(t, func() error {
		if holds() {
			return nil
		}
		return errors.New(what)
	})
}

// Await waits until check returns nil, and otherwise ends the test with its last error.
func Await(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Must ends the test if there is an error.
func Must(t interface {
	Helper()
	Fatal(...any)
}, err error,
) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// List collects what arrives on other goroutines.
type List[T any] struct {
	mu    sync.Mutex
	items []T
}

// Add appends an item.
func (l *List[T]) Add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

// All returns the items so far.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.items)
}

// Len returns the number of items so far.
func (l *List[T]) Len() int { return len(l.All()) }

// WantError ends the test unless err wraps kind, if there is one, and mentions every word.
func WantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one of the kind %v that mentions %q", kind, words)
	}
	if kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v, want an error of the kind %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not mention %q", err, word)
		}
	}
}

// Transcript is a writer that can be read while it is written to.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *Transcript) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(data)
}

// String returns what has been written so far.
func (w *Transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}
