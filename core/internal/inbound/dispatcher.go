package inbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
)

// Dispatcher is a handler form: a way to take an input's messages and make units of work of them.
type Dispatcher struct {
	// Batches is set if the settings for batches apply.
	Batches bool
	polled  bool
	// work runs in as many workers as the concurrency, or in one if alone is set.
	work  func(*worker)
	alone bool
}

func (d Dispatcher) start(r *run) {
	for i := 0; d.work != nil && i < r.input.concurrency && (i == 0 || !d.alone); i++ {
		r.workers.Go(func() {
			w := &worker{run: r}
			defer r.queue.join(w)()
			d.work(w)
		})
	}
}

// Single calls a handler for one message at a time.
func Single(handler message.Handler) Dispatcher {
	return Dispatcher{work: func(w *worker) {
		for w.run.queue.take(context.Background(), w, 1, 0) {
			w.handle(w.deliveries[0], handler)
		}
	}}
}

// Polled leaves the taking of messages to [Input.Poll].
func Polled() Dispatcher { return Dispatcher{polled: true} }

// ErrNotRunning is the error of a poll on an input that is stopped.
var ErrNotRunning = errors.New("not running")

// Poll handles one message, and reports whether there was one before the context ended.
func (in *Input) Poll(ctx context.Context, handler message.Handler) (bool, error) {
	r := in.run.Load()
	if r == nil {
		return false, ErrNotRunning
	}
	w := &worker{run: r}
	defer r.queue.join(w)()
	for r.queue.take(ctx, w, 1, 0) {
		if w.handle(w.deliveries[0], handler) {
			return true, nil
		}
	}
	if r.stopping.Load() {
		return false, ErrNotRunning
	}
	return false, nil
}

// Decoder returns a handler that passes each message through the middleware, and
// gives yield what it decodes to: nothing, one M, or the elements of an array.
type Decoder[M any] func(yield func(context.Context, M) error) message.Handler

// collector decodes messages for handlers that get them some other way. It serves one worker.
type collector[M any] struct {
	worker   *worker
	handler  message.Handler
	messages []M
}

func newCollector[M any](w *worker, decoder Decoder[M]) *collector[M] {
	c := &collector[M]{worker: w}
	c.handler = decoder(func(_ context.Context, m M) error {
		c.messages = append(c.messages, m)
		return nil
	})
	return c
}

// collect appends to the messages and returns an open unit, or nil if the delivery has been dealt with.
func (c *collector[M]) collect(d *delivery) *work.Unit {
	for before := len(c.messages); c.worker.due(d); {
		unit, err := c.worker.call(d, c.handler)
		if err == nil && len(c.messages) > before {
			return unit
		}
		c.messages = c.messages[:before]
		if c.worker.end(d, unit, err) {
			break
		}
	}
	return nil
}

// BatchHandler returns an error for the whole batch, or else any for single messages, by index.
type BatchHandler[M any] func(context.Context, []M) (map[int]error, error)

// Batches calls a handler for whatever is ready. Messages that fail are retried together.
func Batches[M any](decoder Decoder[M], handler BatchHandler[M]) Dispatcher {
	return Dispatcher{Batches: true, work: func(w *worker) {
		c, in := newCollector(w, decoder), w.run.input
		for w.run.queue.take(context.Background(), w, in.batchSize, in.batchWait) {
			for pending := w.deliveries; len(pending) > 0; {
				pending = c.tryBatch(pending, handler)
			}
		}
	}}
}

// tryBatch calls the handler once, and returns the deliveries that failed.
func (c *collector[M]) tryBatch(pending []*delivery, handler BatchHandler[M]) (failed []*delivery) {
	w, observer := c.worker, c.worker.run.input.Observer
	c.messages = make([]M, 0, len(pending))
	deliveries, parts := make([]*delivery, 0, len(pending)), make([]*work.Unit, 0, len(pending))
	partOf := make([]int, 0, len(pending)) // by message
	for i, d := range pending {
		w.behind = pending[i+1:]
		if d == nil {
			continue
		}
		if part := c.collect(d); part != nil {
			for len(partOf) < len(c.messages) {
				partOf = append(partOf, len(parts))
			}
			deliveries, parts = append(deliveries, d), append(parts, part)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	ctx, span := telemetry.StartBatch(w.run.handlers, observer, parts)
	batch, started := work.Join(ctx, parts), telemetry.Now()
	var single map[int]error
	err := message.Timed(batch, w.run.input.Binding.Consumer.HandlerTimeout, func(ctx context.Context) (err error) {
		single, err = handler.call(ctx, c.messages)
		return err
	})
	observer.Took(telemetry.Now().Since(started))
	c.messages = nil

	results := make([]error, len(parts))
	var first error
	for i, part := range partOf {
		if result := failure.UnlessSkip(cmp.Or(err, single[i])); results[part] == nil {
			results[part] = result
		} else if result != nil && err == nil {
			results[part] = errors.Join(results[part], result)
		}
		first = cmp.Or(first, results[part])
	}
	span.End(first)
	for i, d := range deliveries {
		if batch.Deferred() || parts[i].Deferred() {
			d.detach()
		}
	}
	w.phase.Store(sending)
	batch.EndParts(results)
	w.phase.Store(handling)
	for i, d := range deliveries {
		if results[i] != nil {
			d.fail(results[i])
			failed = append(failed, d)
		}
	}
	return failed
}

func (handler BatchHandler[M]) call(ctx context.Context, messages []M) (single map[int]error, err error) {
	defer failure.Catch(&err)
	single, err = handler(ctx, messages)
	for index := range single {
		if index < 0 || index >= len(messages) {
			return nil, fmt.Errorf("core.BatchErrors has index %d, in a batch of %d", index, len(messages))
		}
	}
	return single, err
}

// ErrUnfinished fails the messages that a stream still has when it ends, or when their partition moves.
var ErrUnfinished = failure.Mark(errors.New("the stream did not finish with it"), failure.Requeue)

// Stream gives a pipeline the sequence of the input's messages. Each comes with a
// reference to its unit, which the pipeline must resolve.
func Stream[M any](decoder Decoder[M], pipeline func(context.Context, iter.Seq2[M, *work.Unit])) Dispatcher {
	return Dispatcher{alone: true, work: func(w *worker) {
		r := w.run
		err := func() (err error) {
			defer failure.Catch(&err)
			pipeline(r.handlers, source(r, decoder))
			return nil
		}()
		if err != nil || !r.stopping.Load() {
			err = cmp.Or(err, errors.New("the pipeline ended before its input"))
			r.input.Observer.Log.Error("the stream has stopped, and its messages stay unacked", "error", err)
			r.abort(err)
		}
	}}
}

// source has a worker of its own, since an operator may read it in another goroutine.
func source[M any](r *run, decoder Decoder[M]) iter.Seq2[M, *work.Unit] {
	return func(yield func(M, *work.Unit) bool) {
		w := &worker{run: r}
		defer r.queue.join(w)()
		c := newCollector(w, decoder)
		for open := true; open && r.queue.take(context.Background(), w, 1, 0); {
			unit := c.collectDeferred(w.deliveries[0])
			for _, m := range c.messages {
				if open {
					open = yield(m, unit)
				} else {
					unit.Resolve(ErrUnfinished)
				}
			}
		}
	}
}

// collectDeferred replaces the messages, and ends their attempt with a reference left for each.
func (c *collector[M]) collectDeferred(d *delivery) *work.Unit {
	for {
		c.messages = c.messages[:0]
		unit := c.collect(d)
		for range c.messages {
			unit.Defer()
		}
		if unit == nil || c.worker.end(d, unit, nil) {
			return unit
		}
	}
}
