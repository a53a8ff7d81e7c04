package outbound

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

// Outcome is the result of a send, which may not be known yet.
type Outcome struct {
	// state is nil until someone waits or the outcome is known.
	state atomic.Pointer[outcomeState]
}

// outcomeState is an outcome or else, if it has a channel, the wait for one.
type outcomeState struct {
	err   error
	known chan struct{}
}

var confirmed = new(outcomeState)

// Failed returns an outcome that is known.
func Failed(err error) *Outcome {
	o := new(Outcome)
	o.announce(err)
	return o
}

func (o *Outcome) announce(outcome error) {
	state := confirmed
	if outcome != nil {
		state = &outcomeState{err: outcome}
	}
	if waiting := o.state.Swap(state); waiting != nil {
		close(waiting.known)
	}
}

func (o *Outcome) known() bool {
	state := o.state.Load()
	return state != nil && state.known == nil
}

// Confirmed reports whether the broker has confirmed the message.
func (o *Outcome) Confirmed() bool { return o.state.Load() == confirmed }

// Err returns the failure, if one is known.
func (o *Outcome) Err() error {
	if state := o.state.Load(); state != nil {
		return state.err
	}
	return nil
}

// Wait returns the outcome, or an error that wraps [ErrUnconfirmed] if the context ends first.
func (o *Outcome) Wait(ctx context.Context) error {
	if o.state.Load() == nil {
		o.state.CompareAndSwap(nil, &outcomeState{known: make(chan struct{})})
	}
	switch known := o.state.Load().known; {
	case known == nil:
	case ctx.Done() == nil:
		<-known
	default:
		select {
		case <-known:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnconfirmed, ctx.Err())
		}
	}
	return o.Err()
}

// confirm ends the sends that have no outcome yet. It counts them in runs, and
// before any sender can look. It never blocks.
func (o *Output) confirm(entries []*entry) {
	const run = 32
	now := telemetry.Now()
	for part := range slices.Chunk(entries, run) {
		claimed, latencies := make([]*entry, 0, run), make([]time.Duration, 0, run)
		for _, e := range part {
			if !e.claimed.Swap(true) {
				claimed, latencies = append(claimed, e), append(latencies, now.Since(e.started))
			}
		}
		o.Observer.Confirmed.Add(int64(len(claimed)))
		o.Observer.Took(latencies...)
		for _, e := range claimed {
			e.conclude(nil)
		}
	}
}

// fail ends a send, unless it has an outcome. It never blocks.
func (e *entry) fail(err error) {
	if e.claimed.Swap(true) {
		return
	}
	e.output.Observer.Failed.Add(1)
	if e.mode == async {
		e.origin().noteAsyncFailure(err)
	}
	e.conclude(err)
}

// conclude tells all who wait for a claimed send.
func (e *entry) conclude(outcome error) {
	if e.extras != nil {
		e.extras.span.End(outcome)
		if e.extras.forCallback != nil {
			e.output.notify(notice{e.extras.forCallback, outcome})
		}
	}
	if e.unit != nil {
		e.unit.Resolve(inputFailure(outcome))
	}
	e.announce(outcome)
}

// inputFailure is what the failure of an output means for the input that it came from.
func inputFailure(err error) error {
	if errors.Is(err, sdk.ErrRefused) && !errors.Is(err, ErrStopped) {
		return failure.MarkDefault(err, failure.Permanent)
	}
	return err
}

func (o *Output) refused(err error) error {
	if !errors.Is(err, sdk.ErrRefused) {
		err = fmt.Errorf("%w: %w", sdk.ErrRefused, err)
	}
	return o.wrap(err)
}

// unconfirmed says why a send was given up, and what was wrong at the time.
func (o *Output) unconfirmed(why error) error {
	if errors.Is(why, sdk.ErrRefused) {
		why = errors.New(why.Error()) // so that this is never also a refusal
	}
	if problem := o.Problem.Get(); problem != nil {
		return o.wrap(fmt.Errorf("%w: %w (%s)", ErrUnconfirmed, why, problem.Error()))
	}
	return o.wrap(fmt.Errorf("%w: %w", ErrUnconfirmed, why))
}

func (o *Output) noteAsyncFailure(err error) {
	if o.asyncFailure.CompareAndSwap(nil, &err) {
		o.Observer.Log.Warn("a SendAsync failed; further failures are not logged until the next Flush", "reason", "async-send-failed", "error", err)
	}
}

// notice is an outcome for the send callback.
type notice struct {
	message *sdk.Delivery
	outcome error
}

func (o *Output) notify(n notice) {
	b := &o.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used.Messages++
	b.used.Bytes += n.message.Size()
	b.notices.PushBack(n)
	if b.notices.Len() == 1 {
		go o.callBack(n)
	}
}

// callBack works through the notices. Each stays listed until it is done, so
// that there is never a second such goroutine.
func (o *Output) callBack(n notice) {
	for b, more := &o.buffer, true; more; b.changed.Raise() {
		if err := o.callOnce(n); err != nil {
			o.Observer.Log.Error("send callback failed", "error", err)
		}
		b.mu.Lock()
		b.used.Messages--
		b.used.Bytes -= n.message.Size()
		b.notices.PopFront()
		more = b.notices.Len() > 0
		if more {
			n = b.notices.Front()
		}
		b.mu.Unlock()
	}
}

func (o *Output) callOnce(n notice) (err error) {
	defer failure.Catch(&err)
	o.callback(n.message, n.outcome)
	return nil
}
