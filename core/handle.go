package core

import (
	"context"
	"fmt"

	"github.com/streamhost/streamhost/sdk"
)

// singleForm calls a handler for one message at a time, in as many workers as the concurrency.
type singleForm struct{ handle stage }

func (f *singleForm) start(r *run) {
	for range r.input.concurrency {
		r.workers.Go(func() {
			var h hand
			for r.queue.take(context.Background(), &h, 1, 0) {
				r.handle(&h, f.handle)
			}
		})
	}
}

// handle tries a hand's delivery until it succeeds or is given up. It reports
// whether the handler was called at all.
func (r *run) handle(h *hand, handle stage) (called bool) {
	d, started := h.deliveries[0], h.clock
	for h.clock = 0; r.due(d); {
		if started == 0 || d.failure != nil {
			started = now()
		}
		a := r.try(d, handle)
		ended := now()
		r.input.stats.observe(ended.since(started))
		if called = true; a != nil {
			a.succeed()
			h.clock = ended
			break
		}
	}
	return called
}

// try makes one attempt. It returns it still open, or nil after recording its failure.
func (r *run) try(d *delivery, handle stage) *attempt {
	a := d.begin(r.handlers)
	span := r.input.traceAttempt(a)
	err := a.call(handle)
	if skipped(err) {
		err = nil
	}
	if span != nil {
		endSpan(span, err)
	}
	if err != nil {
		a.takeOver()
		d.fail(err)
		return nil
	}
	return a
}

// collector passes single messages through the middleware and decodes them,
// for handlers that get them some other way. It serves one goroutine.
type collector[T any] struct {
	stage   stage
	message Message[T]
	reached bool
}

func newCollector[T any](h *Host) *collector[T] {
	c := &collector[T]{}
	c.stage = h.withMiddleware(func(_ context.Context, a *attempt, d *sdk.Delivery, _ any) (err error) {
		c.message.Metadata, c.reached = metadataOf(d, a), true
		c.message.Payload, err = decode[T](h.converters, d)
		return err
	})
	return c
}

// collect returns an open attempt and its message, or nil if the delivery has been dealt with.
func (c *collector[T]) collect(r *run, d *delivery) (*attempt, Message[T]) {
	for r.due(d) {
		c.reached = false
		if a := r.try(d, c.stage); a != nil && c.reached {
			return a, c.message
		} else if a != nil {
			a.done(nil)
			break
		}
	}
	return nil, Message[T]{}
}

// pollForm leaves the taking of messages to the application.
type pollForm struct{ input *input }

func (*pollForm) start(*run) {}

// Poller receives from an input at the application's own pace. It is safe for concurrent use.
type Poller[T any] struct {
	host *Host
	name string
	form pollForm
}

// Polled returns a poller for an input, which is named as for [Consume]. Where
// members compete for messages it fetches one ahead, unless consumer.window says
// more. Where each has its own partitions, it fetches the usual window.
func Polled[T any](h *Host, name string) *Poller[T] {
	p := &Poller[T]{host: h, name: name}
	h.addFunction(&function{name: name, input: name, form: func(in *input, _ *output) form {
		p.form.input = in
		return &p.form
	}})
	return p
}

// Poll waits for a message until the context ends, and reports whether there
// was one. It calls the handler as [Consume] would, with the same retries, and
// with a context that does not depend on the one given.
func (p *Poller[T]) Poll(ctx context.Context, handler func(context.Context, Message[T]) error) (bool, error) {
	var r *run
	if p.host.isRunning() && p.form.input != nil {
		r = p.form.input.run.Load()
	}
	if r == nil {
		return false, fmt.Errorf("input %q is not running", p.name)
	}
	handle := p.host.withMiddleware(decoding(p.host, func(ctx context.Context, _ *attempt, _ *sdk.Delivery, m Message[T]) error {
		return handler(ctx, m)
	}))
	var h hand
	defer r.queue.finish(&h)
	for r.queue.take(ctx, &h, 1, 0) {
		if r.handle(&h, handle) {
			return true, nil
		}
	}
	if r.stopping.Load() {
		return false, fmt.Errorf("input %q is not running", p.name)
	}
	return false, nil
}
