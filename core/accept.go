package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// send accepts a message for sending, or says why not.
func (o *output) send(ctx context.Context, d *draft) (*Pending, error) {
	terms := sendTerms{tied: d.tied, started: now()}
	target := o
	if name, ok := d.redirect(); ok {
		var err error
		if target, err = o.host.dynamic.acquire(o.host, name, o.config.Binder); err != nil {
			return nil, err
		}
		defer o.host.dynamic.release(target)
		terms.extend().origin = o
	}
	d.target = target
	if d.tied == nil && !d.patient {
		timeout := o.host.config.SendTimeout
		if deadline, ok := ctx.Deadline(); ok {
			timeout = time.Until(deadline)
		}
		terms.deadline = terms.started + instant(min(timeout, 1<<62))
	}
	p, err := target.accept(ctx, d, &terms)
	if err != nil {
		target.stats.failed.Add(1)
		terms.endSpan(err)
	}
	return p, err
}

func (o *output) accept(ctx context.Context, d *draft, terms *sendTerms) (*Pending, error) {
	if err := ctx.Err(); err != nil {
		return nil, o.unconfirmed(err)
	}
	if !o.ready.Load() {
		if err := o.awaitReady(ctx, terms); err != nil {
			return nil, err
		}
	}
	var m sdk.Message
	err := o.build(d, &m)
	if err == nil {
		o.propagate(ctx, &m, terms)
		if o.config.Producer.HeaderMode == sdk.NoHeaders && o.spec.HeaderMode != sdk.NoHeaders {
			m.Headers = Headers{}
		}
		err = o.host.checkLimits(&m)
	}
	if err != nil {
		return nil, o.refused(err)
	}
	if o.callback != nil {
		terms.extend().message = new(m.Clone())
	}
	return o.enqueue(ctx, &m, terms, d.async)
}

// awaitReady waits for the host to start, and binds an output that was made after that.
func (o *output) awaitReady(ctx context.Context, terms *sendTerms) error {
	ctx, cancel := terms.limit(ctx)
	defer cancel()
	select {
	case <-o.host.started:
	case <-o.host.quit.Done():
		if !o.host.isRunning() {
			return o.wrap(errShutDown)
		}
	case <-ctx.Done():
		return o.refused(fmt.Errorf("the host has not started: %w", ctx.Err()))
	}
	if err := o.startOnce(ctx, lastRebindWait); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	for {
		changed := o.outbox.changed.next()
		if err := o.outbox.admits(terms); err != nil {
			return o.wrap(err)
		}
		select {
		case <-o.bound:
			return nil
		case <-changed:
		case <-ctx.Done():
			return o.unconfirmed(ctx.Err())
		}
	}
}

func (o *output) refused(err error) error {
	if !errors.Is(err, ErrRefused) {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return o.wrap(err)
}

// unconfirmed says why a send was given up, and what was wrong at the time.
func (o *output) unconfirmed(why error) error {
	// Only a context's error keeps its identity, so that this is never also a refusal.
	if !errors.Is(why, context.Canceled) && !errors.Is(why, context.DeadlineExceeded) {
		why = errors.New(why.Error())
	}
	if problem := o.link.problem.get(); problem != nil {
		return o.wrap(fmt.Errorf("%w: %w (%s)", ErrUnconfirmed, why, problem.Error()))
	}
	return o.wrap(fmt.Errorf("%w: %w", ErrUnconfirmed, why))
}

func (o *output) noteAsyncFailure(err error) {
	if o.asyncFailure.CompareAndSwap(nil, &err) {
		o.log.Warn("a SendAsync failed; further failures are not logged until the next Flush", "error", err)
	}
}

func (o *output) flush(ctx context.Context) error {
	pendings := o.pendings(o)
	for _, other := range o.host.outputsWithDynamic() {
		if other != o {
			pendings = append(pendings, other.pendings(o)...)
		}
	}
	for _, p := range pendings {
		if err := p.Wait(ctx); err != nil && ctx.Err() != nil {
			return o.unconfirmed(ctx.Err())
		}
	}
	if failure := o.asyncFailure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}

func (o *output) sendAndWait(ctx context.Context, d draft) error {
	p, err := o.send(ctx, &d)
	if err != nil {
		return err
	}
	if err = p.Wait(ctx); err == nil || ctx.Err() == nil {
		return err
	}
	d.target.fail(p, d.target.unconfirmed(ctx.Err()))
	return p.Wait(context.WithoutCancel(ctx))
}

// emit sends a message that the ack of d.tied waits for.
func (o *output) emit(ctx context.Context, d draft) error {
	if !d.tied.tie() {
		return ErrStale
	}
	_, err := o.send(ctx, &d)
	if err != nil {
		refusal := tiedFailure(err)
		d.tied.refusal.CompareAndSwap(nil, &refusal)
		d.tied.done(nil)
		return refusal
	}
	return nil
}

// tiedFailure is what the failure of an output means for the input that it came from.
func tiedFailure(err error) error {
	if errors.Is(err, ErrRefused) && !errors.Is(err, ErrStopped) && !is[requeueError](err) {
		return Permanent(err)
	}
	return err
}

// sink sends a function's result.
func (o *output) sink(ctx context.Context, a *attempt, _ *sdk.Delivery, result Reply) error {
	d := draftOf(result.Payload, result.Options)
	if d.tied = a; a == nil {
		d.patient = true // no broker would deliver a supplied message again
		return o.sendAndWait(ctx, d)
	}
	return o.emit(ctx, d)
}
