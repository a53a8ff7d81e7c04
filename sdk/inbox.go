package sdk

import (
	"context"
	"sync"

	"github.com/streamhost/streamhost/sdk/wake"
)

// Inbox does the bookkeeping of a consumer that fetches ahead: the window, the
// limit of each Receive, and the tokens. T is what the binder needs to settle a
// message. It is safe for concurrent use, but neither Room nor Receive may
// overlap itself.
type Inbox[T any] struct {
	window         Limit
	arrived, freed wake.Signal
	failed         chan struct{}

	mu      sync.Mutex
	waiting []fetched[T]
	held    Ledger[receipt[T]]
	used    Limit
	broken  error
	taken   []Delivery // what Receive last returned
}

type fetched[T any] struct {
	delivery Delivery
	receipt[T]
}

type receipt[T any] struct {
	handle T
	size   int
}

// NewInbox returns an inbox for a consumer with the given [ConsumerSpec.Window].
func NewInbox[T any](window Limit) *Inbox[T] {
	return &Inbox[T]{window: window, arrived: wake.NewSignal(), freed: wake.NewSignal(), failed: make(chan struct{})}
}

// Room waits until the unsettled messages, received or not, leave room in the
// window, and returns how much more to fetch. Its only error is the context's.
func (b *Inbox[T]) Room(ctx context.Context) (Limit, error) {
	for ctx.Err() == nil {
		b.mu.Lock()
		room := Limit{Messages: b.window.Messages - b.used.Messages, Bytes: b.window.Bytes - b.used.Bytes}
		b.mu.Unlock()
		if room.Messages > 0 && room.Bytes > 0 {
			return room, nil
		}
		b.freed.Wait(ctx, nil)
	}
	return Limit{}, ctx.Err()
}

// Put adds a fetched message, which gets its token when it is received. It never
// blocks, even past the window.
func (b *Inbox[T]) Put(delivery Delivery, handle T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	size := delivery.Size()
	b.waiting = append(b.waiting, fetched[T]{delivery, receipt[T]{handle, size}})
	b.used.Messages++
	b.used.Bytes += size
	b.arrived.Raise()
}

// Fail marks the consumer as broken: from now on Receive returns the first such
// error, instead of any message that still waits.
func (b *Inbox[T]) Fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken == nil && err != nil {
		b.broken = err
		close(b.failed)
	}
	b.arrived.Raise()
}

// Watch implements [Watcher].
func (b *Inbox[T]) Watch(ctx context.Context) error {
	select {
	case <-b.failed:
		return b.broken
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Waiting counts the fetched messages that Receive has not returned, for [Backlogger].
func (b *Inbox[T]) Waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting)
}

// Receive implements [Consumer.Receive].
func (b *Inbox[T]) Receive(ctx context.Context, limit Limit) ([]Delivery, error) {
	for ctx.Err() == nil {
		if deliveries, err := b.take(limit); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		b.arrived.Wait(ctx, nil)
	}
	return nil, ctx.Err()
}

func (b *Inbox[T]) take(limit Limit) ([]Delivery, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken != nil {
		return nil, b.broken
	}
	clear(b.taken)
	deliveries := b.taken[:0]
	for bytes := 0; len(deliveries) < min(len(b.waiting), limit.Messages) && bytes < limit.Bytes; {
		next := b.waiting[len(deliveries)]
		next.delivery.Token = b.held.Add(next.receipt)
		deliveries = append(deliveries, next.delivery)
		bytes += next.size
	}
	clear(b.waiting[:len(deliveries)])
	b.waiting, b.taken = b.waiting[len(deliveries):], deliveries
	return deliveries, nil
}

// SettleEach calls settle for each live token, and returns the failures for
// [Consumer.Settle]: [ErrStale] for any other token, and the errors of settle,
// whose deliveries stay unsettled. Calls must not overlap.
func (b *Inbox[T]) SettleEach(settlements []Settlement, settle func(T, Settlement) error) []Failure {
	var (
		failures []Failure
		freed    Limit
	)
	for _, s := range settlements {
		held, live := b.held.Get(s.Token)
		if !live {
			failures = append(failures, Failure{Token: s.Token, Err: ErrStale})
		} else if err := settle(held.handle, s); err != nil {
			failures = append(failures, Failure{Token: s.Token, Err: err})
		} else {
			b.held.Take(s.Token)
			freed.Messages++
			freed.Bytes += held.size
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used.Messages -= freed.Messages
	b.used.Bytes -= freed.Bytes
	b.freed.Raise()
	return failures
}

// Unsettled returns the handles of all unsettled messages, received or not, in
// the order of Put: those whose leases to renew, and to give back on Close.
func (b *Inbox[T]) Unsettled() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	handles := make([]T, 0, b.used.Messages)
	for _, held := range b.held.All() {
		handles = append(handles, held.handle)
	}
	for i := range b.waiting {
		handles = append(handles, b.waiting[i].handle)
	}
	return handles
}
