package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// minRequeueWait keeps a message that is requeued without back-off from spinning.
const minRequeueWait = 50 * time.Millisecond

// fail records a failed attempt, and when the message is to be dealt with next.
func (d *delivery) fail(err error) {
	in := d.session.run.input
	f := &failure{err: err}
	if d.failure != nil {
		f.unhandled = d.failure.unhandled
	}
	switch d.failure = f; {
	case f.unhandled != nil:
		f.err = Permanent(err)
	case is[requeueError](err) || in.onFailure == config.OnFailureRequeue && in.exhausted(d, err) && !is[permanentError](err):
		f.due = in.after(max(in.backOff(d.attempts), minRequeueWait))
	case !in.exhausted(d, err):
		f.due = in.after(in.backOff(d.attempts))
	}
}

func (in *input) exhausted(d *delivery, err error) bool {
	return d.attempts >= in.config.Consumer.MaxAttempts || is[permanentError](err)
}

func (in *input) backOff(attempts int) time.Duration {
	c := in.config.Consumer
	wait := float64(c.BackOffInitialInterval) * math.Pow(c.BackOffMultiplier, float64(max(attempts, 1)-1))
	if wait < float64(c.BackOffMaxInterval) {
		return time.Duration(wait)
	}
	return c.BackOffMaxInterval
}

func (in *input) after(wait time.Duration) time.Time {
	if in.host.mode.SkipBackOff {
		return time.Time{}
	}
	return time.Now().Add(wait)
}

// due reports whether a handler should try the delivery now. It first waits out
// the back-off, and ends the delivery itself when it reports false.
func (r *run) due(d *delivery) bool {
	f := d.failure
	if f != nil {
		r.await(d, f)
	}
	in := r.input
	switch {
	case f != nil && is[permanentError](f.err) && !d.session.ended.Load() && r.handlers.Err() == nil:
		r.giveUp(d, f.err)
	case d.lapsed() || r.stopping.Load():
		// A failure at such a time may well be the shutdown's doing, not the message's.
		d.abandon()
	case f == nil:
		return true
	case is[requeueError](f.err):
		in.stats.requeued.Add(1)
		d.release()
	case in.exhausted(d, f.err):
		r.giveUp(d, f.err)
	default:
		in.stats.retried.Add(1)
		in.log.Warn("handler failed, and will try again", "attempt", d.attempts, "error", reasonOf(f.err))
		return true
	}
	return false
}

// await sleeps until a failed delivery is due and its input is not paused, or it
// is recalled, or its input stops. A lost connection does not cut it short, so
// that reconnecting cannot speed up retries.
func (r *run) await(d *delivery, f *failure) {
	if r.input.exhausted(d, f.err) && f.due.IsZero() {
		return
	}
	timer := time.NewTimer(time.Until(f.due))
	defer timer.Stop()
	for due := false; ; {
		change := r.change.next()
		if d.session.recalled(d.partition, d.token) || due && !r.queue.isPaused() {
			return
		}
		select {
		case <-change:
		case <-timer.C:
			due = true
		case <-r.intake.Done():
			return
		}
	}
}

// giveUp offers a message that has failed for good to the error handler, and
// otherwise applies the input's failure policy.
func (r *run) giveUp(d *delivery, cause error) {
	in := r.input
	policy := in.onFailure
	if in.errorHandler != nil {
		policy = config.OnFailurePark
	}
	if in.errorHandler != nil && d.failure.unhandled == nil {
		d.failure.unhandled = cause
		a := &attempt{}
		a.start(r.handlers, d)
		err := a.call(func(ctx context.Context, a *attempt, raw *sdk.Delivery, _ any) error {
			return in.errorHandler(ctx, rawMessage(raw, a), cause)
		})
		if err == nil {
			a.succeed()
			return
		}
		if a.takeOver(); r.handlers.Err() != nil {
			d.abandon()
			return
		}
		cause = err
	}
	if d.failure.unhandled != nil && !errors.Is(cause, d.failure.unhandled) {
		cause = fmt.Errorf("%w; the error handler failed: %w", d.failure.unhandled, cause)
	}
	reason := reasonOf(cause)
	switch {
	case policy == config.OnFailureDrop:
		in.stats.dropped.Add(1)
		in.log.Error("message dropped, as consumer.on-failure says", "attempts", d.attempts, "error", reason)
		d.settle(sdk.Settlement{Action: sdk.Ack})
	case policy == config.OnFailureRequeue && !is[permanentError](cause):
		in.stats.requeued.Add(1)
		in.log.Warn("message requeued", "attempts", d.attempts, "error", reason)
		d.release()
	default:
		in.log.Error("parking message", "attempts", d.attempts, "error", reason)
		d.park(reason)
	}
}

func reasonOf(err error) string {
	reason := err.Error()
	if len(reason) > maxReasonBytes {
		reason = reason[:maxReasonBytes] + "…"
	}
	return strings.ToValidUTF8(reason, "\uFFFD")
}
