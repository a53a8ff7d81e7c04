package sdk

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/streamhost/streamhost/sdk/internal/tokens"
)

// lastToken is shared by all ledgers, so that a token which strays from one
// consumer to another matches nothing there.
var lastToken atomic.Uint64

// Ledger issues a consumer's tokens, and keeps what the binder needs to settle
// each delivery. The zero value is ready, and is safe for concurrent use.
type Ledger[T any] struct {
	mu   sync.Mutex
	held tokens.Table[T]
}

// Add records a delivery and returns its token.
func (l *Ledger[T]) Add(delivery T) Token {
	l.mu.Lock()
	token := lastToken.Add(1)
	*l.held.Add(token) = delivery
	l.mu.Unlock()
	return Token(token)
}

// Get returns a delivery and leaves it unsettled. It reports false for a stale token.
func (l *Ledger[T]) Get(token Token) (delivery T, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.held.Find(uint64(token)); held != nil {
		return *held, true
	}
	return delivery, false
}

// Take returns a delivery and ends its token. It reports false for a stale token.
func (l *Ledger[T]) Take(token Token) (delivery T, ok bool) {
	l.mu.Lock()
	if held := l.held.Find(uint64(token)); held != nil {
		delivery, ok = *held, true
		l.held.Remove(uint64(token))
	}
	l.mu.Unlock()
	return delivery, ok
}

// Len counts the unsettled deliveries.
func (l *Ledger[T]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held.Len()
}

// All yields the deliveries that are unsettled now, oldest first. The loop may
// call the ledger's other methods.
func (l *Ledger[T]) All() iter.Seq2[Token, T] {
	return func(yield func(Token, T) bool) {
		var order []Token
		var held []T
		l.mu.Lock()
		for token, delivery := range l.held.All() {
			order, held = append(order, Token(token)), append(held, delivery)
		}
		l.mu.Unlock()
		for i, token := range order {
			if !yield(token, held[i]) {
				return
			}
		}
	}
}
