// Package wake tells waiting goroutines that some state has changed, through
// channels, so that they can wait for a context too.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal wakes the one goroutine that receives from it.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks, and is remembered if nobody is waiting.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for the signal or a timeout, either of which may be nil. It reports false if the context has ended.
func (s Signal) Wait(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Broadcast wakes any number of goroutines. The zero value is ready.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Raise closes. Call it before looking at the state.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Raise never blocks.
func (b *Broadcast) Raise() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Until tests a condition now and after each Raise. It reports false if the context ends first.
func (b *Broadcast) Until(ctx context.Context, holds func() bool) bool {
	for {
		next := b.Next()
		if holds() {
			return true
		}
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
}

// Sleep reports false if the context ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
