package outbound

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/partitioner"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

// Payload is a value to encode, or else a body.
type Payload struct {
	Value any
	Body  []byte
}

// PayloadOf takes bytes as a body.
func PayloadOf(value any) Payload {
	if body, ok := value.([]byte); ok {
		return Payload{Body: body}
	}
	return Payload{Value: value}
}

// mode says who waits for a send.
type mode uint8

const (
	// waiting sends have a caller and a deadline.
	waiting mode = iota
	// async sends have a deadline, and report their failure to Flush.
	async
	// result sends have no deadline: an input or a supplier waits for them.
	result
	// stored messages are only built, and storedUnbound ones before their output is bound.
	stored
	storedUnbound
)

// entry is one send, from the time that it is built.
type entry struct {
	Outcome
	output *Output
	unit   *work.Unit
	extras *entryExtras
	// deadline is zero for none.
	started, deadline telemetry.Instant
	// claimed is set by whoever gives the outcome.
	claimed atomic.Bool
	mode    mode
	routed  bool
	relayed bool
	// choice is zero unless the output is partitioned.
	choice partitioner.Choice

	// Once it is in the buffer, these need the buffer's lock.
	buffered, unroutable bool
	size                 int
	sequence             uint64
	message              sdk.Message
}

// entryExtras is what few sends need.
type entryExtras struct {
	// origin is the output that was sent to, if an option chose another.
	origin      *Output
	span        telemetry.Span
	forCallback *sdk.Delivery
}

func (e *entry) extend() *entryExtras {
	if e.extras == nil {
		e.extras = new(entryExtras)
	}
	return e.extras
}

func (e *entry) origin() *Output {
	if e.extras == nil || e.extras.origin == nil {
		return e.output
	}
	return e.extras.origin
}

func (e *entry) finished() bool { return e.claimed.Load() }

// Send returns the message's outcome.
func (o *Output) Send(ctx context.Context, payload Payload, options []Option) error {
	return o.start(ctx, payload, options, waiting).await(ctx)
}

// SendAsync returns once the message is in the buffer.
func (o *Output) SendAsync(ctx context.Context, payload Payload, options []Option) *Outcome {
	return &o.start(ctx, payload, options, async).Outcome
}

// SendResult sends a function's result. One that has no input is sent without a
// deadline, since no broker would deliver it again.
func (o *Output) SendResult(ctx context.Context, payload Payload, options []Option) error {
	if work.From(ctx) != nil {
		return o.Emit(ctx, payload, options)
	}
	return o.start(ctx, payload, options, result).await(ctx)
}

func (o *Output) start(ctx context.Context, payload Payload, options []Option, mode mode) *entry {
	e := &entry{output: o, mode: mode, started: telemetry.Now()}
	if mode != result {
		timeout := o.set.Config.SendTimeout
		if deadline, ok := ctx.Deadline(); ok {
			timeout = time.Until(deadline)
		}
		e.deadline = e.started + telemetry.Instant(min(timeout, 1<<62))
	}
	if err := e.prepare(ctx, payload, options); err != nil {
		e.fail(err)
	} else {
		e.enqueue(ctx)
	}
	return e
}

func (e *entry) await(ctx context.Context) error {
	if err := e.Wait(ctx); err == nil || ctx.Err() == nil {
		return err
	}
	e.fail(e.output.unconfirmed(ctx.Err()))
	return e.Wait(context.WithoutCancel(ctx))
}

// Emit gives a message to the unit of work in the context, whose inputs wait for its confirm.
func (o *Output) Emit(ctx context.Context, payload Payload, options []Option) error {
	if emit := o.set.emitter(ctx); emit != nil {
		return emit(ctx, o, payload, options)
	}
	unit := work.From(ctx)
	if unit == nil {
		return fmt.Errorf("%w: Emit needs the context of a handler; elsewhere, use Send", sdk.ErrRefused)
	}
	e := &entry{output: o, mode: result, unit: unit}
	err := e.prepare(ctx, payload, options)
	if err == nil {
		return unit.Emit(e)
	}
	e.unit = nil // it has no reference to end
	e.fail(err)
	err = inputFailure(err)
	unit.Refuse(err)
	return err
}

// Send implements [work.Output].
func (e *entry) Send() {
	e.started = telemetry.Now()
	e.enqueue(e.unit)
}

// Discard implements [work.Output].
func (e *entry) Discard(why error) {
	if e.extras != nil {
		e.extras.span.End(fmt.Errorf("not sent, since its handler failed: %w", why))
	}
	e.leave()
}

// Window implements [work.Output].
func (e *entry) Window() (*sdk.Limit, int) { return &e.output.buffer.window, e.message.Size() }

// leave lets a dynamic destination that an option chose be evicted.
func (e *entry) leave() {
	if e.extras != nil && e.extras.origin != nil {
		e.output.release()
	}
}

// prepare chooses the output and builds the message. After success, enqueue or Discard must follow.
func (e *entry) prepare(ctx context.Context, payload Payload, options []Option) error {
	if name, ok := redirect(options); ok {
		target, err := e.output.set.acquire(name, e.output.Binding.Binder)
		if err != nil {
			return err
		}
		e.extend().origin, e.output = e.output, target
	}
	err := e.awaitReady(ctx)
	if err == nil {
		err = e.build(ctx, payload, options)
	}
	if err == nil {
		err = e.announceDelay(ctx)
	}
	if err != nil {
		e.leave()
	}
	return err
}

// awaitReady waits for the host to start, and binds an output that was made after that.
func (e *entry) awaitReady(ctx context.Context) error {
	o := e.output
	if err := ctx.Err(); err != nil {
		return o.unconfirmed(err)
	} else if o.ready.Load() {
		return nil
	} else if e.mode == stored && o.buildsUnbound() {
		e.mode = storedUnbound
		return nil
	}
	ctx, cancel := e.limit(ctx)
	defer cancel()
	select {
	case <-o.set.Started:
	case <-o.set.closed:
		return o.wrap(errShutDown)
	case <-ctx.Done():
		return o.refused(fmt.Errorf("the host has not started: %w", ctx.Err()))
	}
	loop := o.startUnlessControlled(binders.MaxRebindWait)
	failed := func() bool { return loop != nil && isClosed(loop.bound) && loop.bindErr != nil }
	o.buffer.mu.Lock()
	defer o.buffer.mu.Unlock()
	err := e.waitFor(ctx, func() bool { return o.ready.Load() || failed() && o.buffer.state == running })
	if err == nil && !o.ready.Load() {
		return fmt.Errorf("%w: %w", sdk.ErrRefused, loop.bindErr)
	}
	return err
}

// limit ends a context at the send's deadline.
func (e *entry) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if e.deadline == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, e.deadline.Since(telemetry.Now()))
}

// enqueue waits for room in the window.
func (e *entry) enqueue(ctx context.Context) {
	defer e.leave()
	o, b := e.output, &e.output.buffer
	var err error
	b.mu.Lock()
	if !b.hasRoom() {
		ctx, cancel := e.limit(ctx)
		err = e.waitFor(ctx, b.hasRoom)
		cancel()
	}
	if err == nil && e.unit.Withdrawn() {
		e.unit.Withdraw() // its other inputs too, or their partitions' later results would overtake
		err = o.withdrawn()
	}
	if err == nil {
		if o.callback != nil {
			e.extend().forCallback = &sdk.Delivery{Message: e.message, Source: o.Binding.Destination}
		}
		b.add(e)
		o.sweepLater()
	}
	b.mu.Unlock()
	if err != nil {
		e.fail(err)
	}
}

// waitFor is called, tests the condition, and returns with the buffer's lock
// held. A stopped output refuses a send, except that a result waits for it.
func (e *entry) waitFor(ctx context.Context, holds func() bool) error {
	o, b := e.output, &e.output.buffer
	for {
		changed := b.changed.Next()
		switch {
		case holds():
			return nil
		case b.state == closed:
			return o.wrap(errShutDown)
		case b.state == stopped && e.mode != result:
			return o.wrap(ErrStopped)
		case ctx.Err() != nil:
			e.unit.Withdraw() // when a stop's grace period ends, no later result may overtake this one
			return o.unconfirmed(ctx.Err())
		case e.unit != nil && e.unit.Over(), o.blocked() && e.unit.Withdraw():
			return o.withdrawn()
		}
		b.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(sweepInterval): // nothing announces that an input is revoked
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
}

func (o *Output) withdrawn() error {
	return failure.Mark(o.unconfirmed(work.ErrWithdrawn), failure.Requeue)
}

// Flush waits for the sends so far that were made through this output, and
// returns the first asynchronous failure since the last Flush.
func (o *Output) Flush(ctx context.Context) error {
	var entries []*entry
	for _, each := range o.set.All() {
		entries = append(entries, each.buffer.unfinished()...)
	}
	for _, e := range entries {
		if e.origin() == o && e.Wait(ctx) != nil && ctx.Err() != nil {
			return o.unconfirmed(ctx.Err())
		}
	}
	if failure := o.asyncFailure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}
