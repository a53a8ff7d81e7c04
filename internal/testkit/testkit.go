// Package testkit holds what the tests of several packages need.
package testkit

import (
	"errors"
	"flag"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const patience = time.Minute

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
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}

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
