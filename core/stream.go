package core

import (
	"context"
	"errors"
	"iter"
)

// Item is a value in a stream. It stands for the inputs that it was made from,
// which are acked once every item made from them is done.
type Item[T any] struct {
	Message[T]
	receipt *Receipt
}

// Done ends an item that is not passed on, or that others were derived from. An
// error fails its inputs, as if their handler had returned it. [Map], [Filter]
// and [Window] call it; an operator of your own must too.
func (i Item[T]) Done(err error) {
	if i.receipt != nil {
		_ = i.receipt.settle(err) // a message that has gone back will come again
	}
}

// Derive returns an item that keeps the inputs of the given ones unacked until
// it is done. It must be called before they are done, and has the last one's metadata.
func Derive[R, T any](payload R, from ...Item[T]) Item[R] {
	derived := Item[R]{Message: Message[R]{Payload: payload}}
	parts := make([]*attempt, 0, len(from))
	for _, source := range from {
		derived.Metadata = source.Metadata
		if source.receipt != nil && source.receipt.attempt.tie() {
			parts = append(parts, source.receipt.attempt)
		}
	}
	if len(parts) > 0 {
		derived.receipt = &Receipt{attempt: join(parts[len(parts)-1].Context, parts)}
	}
	return derived
}

// Stream passes the messages of an input through a pipeline of iterators, in
// one goroutine, and sends what comes out as [Process] does. With an empty
// output name, what comes out is only acked. The sequence ends when the input
// stops, and the pipeline is made anew when it starts again.
func Stream[T, R any](h *Host, inputName, outputName string, pipeline func(iter.Seq[Item[T]]) iter.Seq[Item[R]]) {
	h.addFunction(&function{name: inputName, input: inputName, output: outputName, form: func(_ *input, out *output) form {
		return streamForm(func(r *run) (err error) {
			defer catch(&err)
			for item := range pipeline(source[T](r)) {
				item.Done(emitItem(r, out, item.receipt, item.Payload))
			}
			return nil
		})
	}})
}

type streamForm func(*run) error

func (f streamForm) start(r *run) {
	r.workers.Go(func() {
		err := f(r)
		if err == nil && r.stopping.Load() {
			return
		}
		if err == nil {
			err = errors.New("the pipeline ended before its input")
		}
		r.input.log.Error("the stream has stopped, and its messages stay unacked", "error", err)
		r.fault.set(err)
		r.abort()
	})
}

func source[T any](r *run) iter.Seq[Item[T]] {
	return func(yield func(Item[T]) bool) {
		c := newCollector[T](r.input.host)
		var h hand
		defer r.queue.finish(&h)
		for r.queue.take(context.Background(), &h, 1, 0) {
			h.deliveries[0].detach()
			if a, m := c.collect(r, h.deliveries[0]); a != nil && !yield(Item[T]{m, &Receipt{attempt: a}}) {
				return
			}
		}
	}
}

func emitItem(r *run, out *output, receipt *Receipt, payload any) error {
	switch {
	case out == nil:
		return nil
	case receipt == nil:
		return pass(r.handlers, nil, nil, out.sink, payload, nil)
	default:
		return pass(receipt.attempt, receipt.attempt, nil, out.sink, payload, nil)
	}
}

// Map replaces each payload. An error or panic fails the item's inputs, which
// come through the stream again as the retry settings say; [ErrSkip] drops it.
func Map[T, R any](items iter.Seq[Item[T]], convert func(T) (R, error)) iter.Seq[Item[R]] {
	call := func(payload T) (_ R, err error) {
		defer catch(&err)
		return convert(payload)
	}
	return func(yield func(Item[R]) bool) {
		for item := range items {
			switch payload, err := call(item.Payload); {
			case skipped(err):
				item.Done(nil)
			case err != nil:
				item.Done(err)
			case !yield(Item[R]{Message[R]{payload, item.Metadata}, item.receipt}):
				return
			}
		}
	}
}

// Filter drops the items that keep rejects, and so acks their inputs.
func Filter[T any](items iter.Seq[Item[T]], keep func(T) bool) iter.Seq[Item[T]] {
	return Map(items, func(payload T) (T, error) {
		if !keep(payload) {
			return payload, ErrSkip
		}
		return payload, nil
	})
}
