package sdk

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

// Inbox does the bookkeeping of a consumer that fetches ahead: the window, the
// limit of each Receive, and the tokens. T is what the binder needs to settle a
// message. It is safe for concurrent use, but neither Room nor Receive may
// overlap itself.
type Inbox[T any] struct {
	arrived, freed wake.Signal
	failed         chan struct{}

	mu      sync.Mutex
	window  Limit
	waiting []fetched[T]
	held    Ledger[fetched[T]]
	used    Limit
	puts    uint64
	broken  error
	taken   []Delivery // what Receive last returned
}

type fetched[T any] struct {
	delivery Delivery
	handle   T
	size     int
	place    uint64 // in the order of Put
}

func byPlace[T any](a, b fetched[T]) int { return cmp.Compare(a.place, b.place) }

// NewInbox returns an inbox for a consumer with the given [ConsumerSpec.Window].
func NewInbox[T any](window Limit) *Inbox[T] {
	return &Inbox[T]{window: window, arrived: wake.NewSignal(), freed: wake.NewSignal(), failed: make(chan struct{})}
}

// SetWindow changes the window's count, for a [Resizer].
func (b *Inbox[T]) SetWindow(messages int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window.Messages = messages
	b.freed.Raise()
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
	b.puts++
	b.waiting = append(b.waiting, fetched[T]{delivery, handle, size, b.puts})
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

// Received counts the unsettled messages that Receive has returned, for a broker whose backlog includes them.
func (b *Inbox[T]) Received() int { return b.held.Len() }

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
		next.delivery.Token = b.held.Add(next)
		deliveries = append(deliveries, next.delivery)
		bytes += next.size
	}
	clear(b.waiting[:len(deliveries)])
	if len(deliveries) == len(b.waiting) {
		b.waiting = b.waiting[:0] // its memory serves again
	} else {
		b.waiting = b.waiting[len(deliveries):]
	}
	b.taken = deliveries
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
	b.free(freed)
	return failures
}

// SettleBatch implements [Consumer.Settle] with at most one call of ack, whose
// error breaks the consumer. A released message stays leased to this consumer,
// and is received again in its old place, so the broker needs no way to release.
// Calls must not overlap.
func (b *Inbox[T]) SettleBatch(settlements []Settlement, ack func([]T) error) (failures []Failure, err error) {
	acked := make([]T, 0, len(settlements))
	var (
		released []fetched[T]
		freed    Limit
	)
	b.mu.Lock()
	for _, s := range settlements {
		switch held, live := b.held.Take(s.Token); {
		case !live:
			failures = append(failures, Failure{Token: s.Token, Err: ErrStale})
		case s.Action == Ack:
			acked = append(acked, held.handle)
			freed.Messages++
			freed.Bytes += held.size
		default:
			held.delivery.Redelivered = true
			released = append(released, held)
		}
	}
	if released != nil {
		b.waiting = append(released, b.waiting...)
		slices.SortFunc(b.waiting, byPlace)
		b.arrived.Raise()
	}
	b.mu.Unlock()
	if len(acked) > 0 {
		b.free(freed) // first, so that the next fetch overlaps the ack
		err = ack(acked)
		b.Fail(err)
	}
	return failures, err
}

func (b *Inbox[T]) free(freed Limit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used.Messages -= freed.Messages
	b.used.Bytes -= freed.Bytes
	b.freed.Raise()
}

// Renew calls renew with the [Inbox.Unsettled] messages, if need be none, four
// times in each lease, so that one late call loses nothing. It returns when the
// context ends, or when an error of renew has broken the consumer.
func (b *Inbox[T]) Renew(ctx context.Context, lease time.Duration, renew func(context.Context, []T) error) {
	ticker := time.NewTicker(lease / 4)
	defer ticker.Stop()
	for wake.Signal(nil).Wait(ctx, ticker.C) {
		if err := renew(ctx, b.Unsettled()); err != nil {
			b.Fail(err)
			return
		}
	}
}

// Unsettled returns the handles of all unsettled messages, received or not, in
// the order of Put: those whose leases to renew, and to give back on Close.
func (b *Inbox[T]) Unsettled() []T {
	b.mu.Lock()
	all := slices.Clone(b.waiting)
	for _, held := range b.held.All() {
		all = append(all, held)
	}
	b.mu.Unlock()
	slices.SortFunc(all, byPlace)
	handles := make([]T, len(all))
	for i := range all {
		handles[i] = all[i].handle
	}
	return handles
}
