package core

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// sweepInterval is how late a deadline may be noticed by a send that nobody waits for.
const sweepInterval = 50 * time.Millisecond

type outboxState int

const (
	outboxRunning outboxState = iota
	outboxStopped
	outboxClosed
)

// outbox holds an output's messages, in order, until their outcomes are known.
type outbox struct {
	window sdk.Limit
	work   wake.Signal
	// changed is announced when there is more room, or the state changes.
	changed event

	mu     sync.Mutex
	state  outboxState
	paused bool
	held   sdk.Limit
	// flights[:sent] are with the binder.
	flights  []*flight
	sent     int
	lastSize int
	sweeping bool
	shelf    shelf
	// spent are flights for the pump to recycle, since only it knows that no Send is reading them.
	spent []*flight
	// notices wait for the send callback, and count against the window.
	notices []notice
}

func (b *outbox) init(window sdk.Limit) { b.window, b.work = window, wake.NewSignal() }

func (b *outbox) setState(state outboxState) {
	b.mu.Lock()
	if b.paused = false; b.state != outboxClosed {
		b.state = state
	}
	b.mu.Unlock()
	b.changed.announce()
	b.work.Raise()
}

func (b *outbox) setPaused(paused bool) {
	b.mu.Lock()
	b.paused = paused && b.state == outboxRunning
	b.mu.Unlock()
	b.work.Raise()
}

// beginShutdown keeps the results of the last handlers from waiting for a resume
// or start that will not come.
func (b *outbox) beginShutdown() {
	b.mu.Lock()
	stopped := b.state == outboxStopped
	b.mu.Unlock()
	if b.setPaused(false); stopped {
		b.setState(outboxClosed)
	}
}

// admits refuses a send to a stopped output, except that one which has no
// deadline waits for it to start again.
func (b *outbox) admits(terms *sendTerms) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusal(terms)
}

func (b *outbox) refusal(terms *sendTerms) error {
	switch {
	case b.state == outboxClosed:
		return errShutDown
	case b.state == outboxStopped && terms.deadline != 0:
		return ErrStopped
	default:
		return nil
	}
}

func (b *outbox) hasRoom() bool {
	return b.state == outboxRunning && b.held.Messages < b.window.Messages && b.held.Bytes < b.window.Bytes
}

func (o *output) enqueue(ctx context.Context, m *sdk.Message, terms *sendTerms, async bool) (*Pending, error) {
	b := &o.outbox
	var loan wire.Loan
	small := isSmall(m.Payload)
	if !small {
		loan = b.shelf.keepAlone(m)
	}
	b.mu.Lock()
	if !b.hasRoom() {
		if err := o.awaitRoom(ctx, terms); err != nil {
			b.mu.Unlock()
			return nil, err
		}
	}
	f, fresh := b.openFlight()
	at := len(f.pendings)
	f.messages, f.pendings = append(f.messages, *m), f.pendings[:at+1]
	if f.owe(loan); small {
		f.messages[at].Payload = b.shelf.keepSmall(m.Payload, f)
	}
	p := &f.pendings[at]
	p.sendTerms, p.async = *terms, async
	size := m.Size()
	f.bytes += size
	b.held.Messages++
	b.held.Bytes += size
	if terms.deadline != 0 && !b.sweeping {
		b.sweeping = true
		time.AfterFunc(sweepInterval, o.sweep)
	}
	b.mu.Unlock()
	if fresh {
		b.work.Raise()
	}
	return p, nil
}

// awaitRoom is called, and returns, with the lock held.
func (o *output) awaitRoom(ctx context.Context, terms *sendTerms) error {
	b := &o.outbox
	ctx, cancel := terms.limit(ctx)
	defer cancel()
	for !b.hasRoom() {
		if err := b.refusal(terms); err != nil {
			return o.wrap(err)
		}
		if ctx.Err() != nil {
			return o.unconfirmed(ctx.Err())
		}
		changed := b.changed.next()
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return nil
}

// openFlight returns the flight that takes the next message. A flight is at most
// a quarter of the window, so that several are always under way.
func (b *outbox) openFlight() (f *flight, fresh bool) {
	if len(b.flights) > b.sent {
		if f = b.flights[len(b.flights)-1]; !f.sealed && !f.full() && f.bytes < b.window.Bytes/4 {
			return f, false
		}
		b.lastSize = 2 * len(f.messages)
	}
	f = newFlight(max(1, min(b.lastSize, b.window.Messages/4, maxFlight)))
	b.flights = append(b.flights, f)
	return f, true
}

// crowded reports whether the pump was woken by one of several senders that wait
// for their confirms. They get to share a flight if the pump lets them run first.
// A lone or pipelined sender would only be held up.
func (b *outbox) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sent == len(b.flights) {
		return false
	}
	first := &b.flights[b.sent].pendings[0]
	return !first.async && first.tied == nil && (b.sent > 0 || b.lastSize > 1)
}

// nextFlight returns the oldest flight that is not with the binder, if any.
func (b *outbox) nextFlight() *flight {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.spent {
		f.recycle()
	}
	b.spent = slices.Delete(b.spent, 0, len(b.spent))
	if b.paused || b.sent == len(b.flights) {
		return nil
	}
	f := b.flights[b.sent]
	if b.sent++; b.sent == len(b.flights) {
		b.lastSize = max(len(f.messages)+len(f.messages)/2, b.lastSize*7/8)
	}
	f.sealed = true
	return f
}

// retire forgets a flight whose sends have all ended, once those before it have
// too. Until then it shows which messages may have overtaken theirs.
func (b *outbox) retire(f *flight) {
	b.mu.Lock()
	for f.landed = true; len(b.flights) > 0 && b.flights[0].landed; {
		first := b.flights[0]
		if first.recyclable() {
			b.spent = append(b.spent, first)
			b.work.Raise()
		}
		b.remove(0)
		b.shelf.release(first, len(b.flights) == 0)
	}
	b.mu.Unlock()
	b.changed.announce()
}

func (b *outbox) remove(at int) {
	f := b.flights[at]
	b.flights = slices.Delete(b.flights, at, at+1)
	if at < b.sent {
		b.sent--
	}
	b.held.Messages -= len(f.messages)
	b.held.Bytes -= f.bytes
}

// unfinished returns the sends that have no outcome yet.
func (b *outbox) unfinished() (pendings []*Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.flights {
		for i := range f.pendings {
			if p := &f.pendings[i]; !p.finished() {
				pendings = append(pendings, p)
			}
		}
	}
	return pendings
}

// pendings returns the unfinished sends that were made through origin.
func (o *output) pendings(origin *output) []*Pending {
	return slices.DeleteFunc(o.outbox.unfinished(), func(p *Pending) bool { return p.origin(o) != origin })
}

// sweep ends the sends whose deadline has passed, and frees the room of those
// that never reached the binder.
func (o *output) sweep() {
	b, moment := &o.outbox, now()
	var expired error
	for _, p := range b.unfinished() {
		if p.deadline != 0 && p.deadline <= moment {
			if expired == nil {
				expired = o.unconfirmed(context.DeadlineExceeded)
			}
			o.fail(p, expired)
		}
	}
	defer b.changed.announce()
	b.mu.Lock()
	defer b.mu.Unlock()
	for at := len(b.flights) - 1; at >= b.sent; at-- {
		if b.flights[at].ended() {
			b.remove(at)
		}
	}
	if b.sweeping = len(b.flights) > 0; b.sweeping {
		time.AfterFunc(sweepInterval, o.sweep)
	}
}

// abandonAll ends every send that is left, and counts them.
func (o *output) abandonAll(why error) int {
	left := o.outbox.unfinished()
	for _, p := range left {
		o.fail(p, why)
	}
	o.outbox.mu.Lock()
	defer o.outbox.mu.Unlock()
	for len(o.outbox.flights) > 0 {
		o.outbox.remove(len(o.outbox.flights) - 1)
	}
	return len(left)
}

func (b *outbox) size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held.Messages
}

// waitEmpty returns once no send or callback is waiting for its turn.
func (b *outbox) waitEmpty(ctx context.Context) {
	for {
		changed := b.changed.next()
		if b.empty() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// empty reports whether every send has its outcome, and the callback has had it.
func (b *outbox) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.notices) == 0 && !slices.ContainsFunc(b.flights, func(f *flight) bool { return !f.ended() })
}
