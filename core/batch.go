package core

import (
	"context"
	"fmt"
)

// ConsumeBatch handles the messages of an input in batches: whatever is ready,
// up to consumer.batch-size, after waiting up to consumer.batch-wait for more.
// An error fails the whole batch, and [BatchErrors] single messages. Those that
// failed are retried together, before any later message of their partition.
func ConsumeBatch[T any](h *Host, name string, handler func(context.Context, []Message[T]) error) {
	h.addFunction(&function{name: name, input: name, form: func(*input, *output) form {
		return &batchForm{func(r *run) { batchWorker[T]{r, newCollector[T](h), handler}.work() }}
	}})
}

type batchForm struct{ work func(*run) }

func (f *batchForm) start(r *run) {
	for range r.input.concurrency {
		r.workers.Go(func() { f.work(r) })
	}
}

type batchWorker[T any] struct {
	run       *run
	collector *collector[T]
	handler   func(context.Context, []Message[T]) error
}

func (w batchWorker[T]) work() {
	var h hand
	for in := w.run.input; w.run.queue.take(context.Background(), &h, in.batchSize, in.batchWait); {
		for pending := h.deliveries; len(pending) > 0; {
			pending = w.try(pending)
		}
	}
}

// try calls the handler once, and returns the deliveries that failed.
func (w batchWorker[T]) try(deliveries []*delivery) (failed []*delivery) {
	parts, messages := make([]*attempt, 0, len(deliveries)), make([]Message[T], 0, len(deliveries))
	for _, d := range deliveries {
		if a, m := w.collector.collect(w.run, d); a != nil {
			parts, messages = append(parts, a), append(messages, m)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	batch := join(w.run.handlers, parts)
	err := w.call(batch, messages)
	single, partial := sole(err).(BatchErrors) //nolint:errorlint // an error that is joined to it fails the whole batch
	if skipped(err) {
		err = nil
	}
	for index := range single {
		if index < 0 || index >= len(parts) {
			partial, err = false, fmt.Errorf("core.BatchErrors has index %d, in a batch of %d", index, len(parts))
		}
	}
	for i, part := range parts {
		failure := err
		if partial {
			failure = single[i]
		}
		if failure != nil && part.takeOver() {
			part.delivery.fail(failure)
			failed = append(failed, part.delivery)
		}
	}
	if len(failed) > 0 {
		batch.refusal.Store(nil) // the handler has said which messages it concerns
	}
	batch.succeed()
	return failed
}

func (w batchWorker[T]) call(batch *attempt, messages []Message[T]) (err error) {
	in := w.run.input
	if in.host.tracer != nil {
		span := in.traceBatch(batch)
		defer func() { endSpan(span, err) }()
	}
	defer func(started instant) { in.stats.observe(now().since(started)) }(now())
	defer catch(&err)
	return w.handler(batch, messages)
}
