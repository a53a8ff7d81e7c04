// Package tokens finds deliveries by their tokens. Every message passes through
// such a table, so it uses the order of tokens instead of a map.
package tokens

import (
	"iter"
	"slices"
	"sort"
)

// Table holds a value for each token. The zero value is empty. It is not safe for concurrent use.
type Table[T any] struct {
	entries []entry[T] // by token; those before first are removed
	first   int
	removed int
	// next is where the last removal ended, and so where the next is likely to be.
	next int
}

type entry[T any] struct {
	token   uint64
	removed bool
	value   T
}

// Add stores a value under a token that is greater than all before.
func (t *Table[T]) Add(token uint64) *T {
	if len(t.entries) == cap(t.entries) && t.removed > len(t.entries)/2 {
		t.compact()
	}
	// Spare entries are zero, so growing the slice spares a copy.
	t.entries = slices.Grow(t.entries, 1)[:len(t.entries)+1]
	added := &t.entries[len(t.entries)-1]
	added.token = token
	return &added.value
}

func (t *Table[T]) compact() {
	t.entries = slices.DeleteFunc(t.entries, func(e entry[T]) bool { return e.removed })
	t.first, t.removed, t.next = 0, 0, 0
}

func (t *Table[T]) index(token uint64) (int, bool) {
	at := t.next
	if at >= len(t.entries) || t.entries[at].token != token {
		at = t.first + sort.Search(len(t.entries)-t.first, func(i int) bool { return t.entries[t.first+i].token >= token })
	}
	return at, at < len(t.entries) && t.entries[at].token == token && !t.entries[at].removed
}

// Find returns a token's value, which is valid until the table changes, or nil.
func (t *Table[T]) Find(token uint64) *T {
	at, ok := t.index(token)
	if !ok {
		return nil
	}
	t.next = at
	return &t.entries[at].value
}

// Remove forgets a token, if it is there.
func (t *Table[T]) Remove(token uint64) {
	at, ok := t.index(token)
	if !ok {
		return
	}
	var zero T
	t.entries[at].value, t.entries[at].removed = zero, true
	t.next = at + 1
	t.removed++
	if at == t.first {
		t.first++
	}
}

// Len counts the tokens.
func (t *Table[T]) Len() int { return len(t.entries) - t.removed }

// All yields the tokens and their values in order. The loop must not change the table.
func (t *Table[T]) All() iter.Seq2[uint64, T] {
	return func(yield func(uint64, T) bool) {
		for i := t.first; i < len(t.entries); i++ {
			if e := &t.entries[i]; !e.removed && !yield(e.token, e.value) {
				return
			}
		}
	}
}
