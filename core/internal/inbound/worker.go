package inbound

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

// worker is one goroutine that takes deliveries and makes attempts at them.
type worker struct {
	run   *run
	phase atomic.Int32
	// clock is when the handler last returned, or zero if it has waited since.
	// It spares a busy handler one of two readings for each message.
	clock telemetry.Instant
	// behind is the rest of a batch that is being gathered, with nil for what has gone back.
	behind []*delivery

	// The queue changes these, under its lock.
	deliveries []*delivery
	lanes      []*lane
	turns      int64
	progress   progress
}

// What a worker is doing with its deliveries.
const (
	handling = iota
	backingOff
	sending
)

var phaseTexts = [...]string{handling: "been with a handler", backingOff: "been failing", sending: "waited for room in an output"}

// failed is why the last attempt failed, and what follows.
type failed struct {
	failure.Decision
	err error
	due time.Time
	// unrecovered is the error that the error handler was given, once it has had its turn.
	unrecovered error
	// postponed is the handler's error, once a copy has been made for a retry.
	postponed error
}

// handle makes attempts until one succeeds or the delivery is given up. It
// reports whether the handler was called at all.
func (w *worker) handle(d *delivery, handler message.Handler) (called bool) {
	started := w.clock
	for w.clock = 0; w.due(d); {
		if started == 0 || d.failure != nil {
			started = telemetry.Now()
		}
		unit, err := w.call(d, handler)
		ended := telemetry.Now()
		w.run.input.Observer.Took(ended.Since(started))
		called = true
		if w.end(d, unit, err) {
			w.clock = ended
			break
		}
	}
	return called
}

// call starts an attempt, and returns its unit still open, with the handler's result.
func (w *worker) call(d *delivery, handler message.Handler) (*work.Unit, error) {
	in, unit := w.run.input, &d.first
	d.attempts++
	if d.attempts > 1 {
		unit = new(work.Unit)
	}
	ctx, span := in.Observer.StartAttempt(w.run.handlers, &d.message, d.identity.ID, d.attempts)
	unit.Begin(ctx, d, d.session.committer)
	err := failure.UnlessSkip(guarded(unit, d, handler))
	span.End(err)
	return unit, err
}

func guarded(unit *work.Unit, d *delivery, handler message.Handler) (err error) {
	defer failure.Catch(&err)
	return message.Timed(unit, d.session.run.input.Binding.Consumer.HandlerTimeout, func(ctx context.Context) error {
		m := d.view()
		m.Context = ctx
		return handler(ctx, m)
	})
}

// end reports whether the attempt has succeeded. If so, the delivery is now its unit's.
func (w *worker) end(d *delivery, unit *work.Unit, result error) bool {
	if result == nil && unit.Deferred() {
		d.detach()
	}
	w.phase.Store(sending)
	result = unit.End(result)
	w.phase.Store(handling)
	if result != nil {
		d.fail(result)
	}
	return result == nil
}

// fail records a failed attempt and what follows. It logs a failure that is not dealt with at once.
func (d *delivery) fail(err error) {
	if d.transacted != nil {
		d.transacted.Fail()
	}
	in := d.session.run.input
	f := d.decide(err)
	if d.failure != nil && d.failure.unrecovered != nil {
		f.unrecovered, f.Decision = d.failure.unrecovered, failure.Decision{Action: failure.Park, Final: f.Final}
	}
	if !in.env.Mode.SkipBackOff {
		f.due = time.Now().Add(f.Wait)
	}
	d.failure = f
	switch revoked := d.Revoked() && !f.Final; {
	case revoked && failure.KindOf(err) == failure.Requeue: // the host's own doing, or the same as it
	case revoked || f.Action == failure.Release:
		d.log(slog.LevelWarn, "handler failed, and the message goes back to its group", err)
	case f.Action == failure.Retry:
		d.log(slog.LevelWarn, "handler failed, and will try again", err)
	case f.Action == failure.Delay:
		d.log(slog.LevelWarn, "handler failed, and the message comes back after "+f.Delay.String(), err)
	case f.Action == failure.Recover:
		d.log(slog.LevelWarn, "handler failed, and the error handler gets the message", err)
	}
}

// traced returns a context in the trace that all of the delivery's attempts share.
func (d *delivery) traced() context.Context {
	if d.attempts > 0 {
		return d.first.Context
	}
	return d.session.run.handlers
}

func (d *delivery) log(level slog.Level, event string, err error) {
	d.session.run.input.Observer.LogMessage(d.traced(), level, event, &d.message, d.identity.ID, d.attempts, failure.Reason(err))
}

// due reports whether a handler should try the delivery now. It first waits out
// the back-off, and ends the delivery itself when it reports false.
func (w *worker) due(d *delivery) bool {
	f, observer := d.failure, w.run.input.Observer
	if f != nil && (f.Action == failure.Retry || f.Wait > 0) {
		w.backOff(d)
	}
	switch {
	case d.Revoked() && (f == nil || !f.Final || d.Lost() || w.run.handlers.Err() != nil):
		d.abandon()
	case f == nil:
		return true
	case f.Action == failure.Retry:
		observer.Retried.Add(1)
		return true
	case f.Action == failure.Release:
		observer.Requeued.Add(1)
		d.requeue()
	case f.Action == failure.Delay:
		w.postpone(d)
	case f.Action == failure.Recover:
		w.recover(d)
	case f.Action == failure.Drop:
		observer.Dropped.Add(1)
		d.log(slog.LevelError, "message dropped, as consumer.on-failure says", f.err)
		d.settle(sdk.Settlement{Action: sdk.Ack})
	default:
		cause := f.err
		if f.unrecovered != nil && !errors.Is(cause, f.unrecovered) {
			cause = fmt.Errorf("%w; the error handler failed: %w", f.unrecovered, cause)
		}
		d.log(slog.LevelError, "parking message", cause)
		d.park(failure.Reason(cause))
	}
	return false
}

// backOff sleeps until a failed delivery is due and its input is not paused, or
// the binder revokes it, or its input stops. A lost connection does not cut it
// short, so that reconnecting cannot speed up retries. What is revoked behind it goes back meanwhile.
func (w *worker) backOff(d *delivery) {
	r := w.run
	w.phase.Store(backingOff)
	defer w.phase.Store(handling)
	revoked := func() bool {
		for i, other := range w.behind {
			if other != nil && other.session.revoked(&other.message) {
				other.abandon()
				w.behind[i] = nil
			}
		}
		return d.session.revoked(&d.message)
	}
	untilDue, cancel := context.WithDeadline(r.intake, d.failure.due)
	defer cancel()
	r.changed.Until(untilDue, revoked)
	r.changed.Until(r.intake, func() bool { return revoked() || !r.queue.isPaused() })
}

// recover offers a message that has failed for good to the error handler.
func (w *worker) recover(d *delivery) {
	in, cause, unit := w.run.input, d.failure.err, new(work.Unit)
	d.failure.unrecovered, d.failure.postponed = cause, nil
	unit.Begin(d.traced(), d, d.session.committer)
	err := guarded(unit, d, func(ctx context.Context, m message.Message) error { return in.ErrorHandler(ctx, m, cause) })
	if !w.end(d, unit, failure.UnlessSkip(err)) {
		w.due(d)
	}
}
