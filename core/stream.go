package core

import (
	"context"
	"iter"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/window"
	"github.com/streamhost/streamhost/core/internal/work"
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
	units := make([]*work.Unit, 0, len(from))
	for _, source := range from {
		derived.Metadata = source.Metadata
		if source.receipt != nil {
			units = append(units, source.receipt.unit)
		}
	}
	if len(units) == 0 {
		return derived
	}
	if unit := work.Join(units[len(units)-1].Context, units); unit != nil {
		derived.receipt = &Receipt{unit: unit}
	}
	return derived
}

// unit is nil for an item that stands for no input.
func (i Item[T]) unit() *work.Unit {
	if i.receipt == nil {
		return nil
	}
	return i.receipt.unit
}

// Stream passes the messages of an input through a pipeline of iterators, in
// one goroutine, and sends what comes out as [Process] does. With an empty
// output name, what comes out is only acked. The sequence ends when the input
// stops, and the pipeline is made anew when it starts again.
func Stream[T, R any](h *Host, inputName, outputName string, pipeline func(iter.Seq[Item[T]]) iter.Seq[Item[R]]) {
	h.addFunction(inputName, inputName, outputName, function.Function{Results: sentType[R](), Dispatcher: func(_ *inbound.Input, next function.Sink) inbound.Dispatcher {
		return inbound.Stream(decoder[T](h), func(ctx context.Context, messages iter.Seq2[Message[T], *work.Unit]) {
			items := func(yield func(Item[T]) bool) {
				messages(func(m Message[T], unit *work.Unit) bool { return yield(Item[T]{m, &Receipt{unit: unit}}) })
			}
			for item := range pipeline(items) {
				var err error
				if next != nil {
					err = sendItem(ctx, next, item)
				}
				item.Done(err)
			}
		})
	}})
}

// sendItem makes one attempt of all that an item sends.
func sendItem[R any](ctx context.Context, next function.Sink, item Item[R]) error {
	if item.receipt == nil {
		return pass(ctx, message.Message{}, next, item.Payload)
	}
	attempt := Derive(item.Payload, item).unit()
	if attempt == nil {
		return ErrStale
	}
	if err := attempt.End(pass(attempt, message.Message{}, next, item.Payload)); err != nil {
		attempt.Finish(err)
	}
	return nil
}

// Map replaces each payload. An error or panic fails the item's inputs, which
// come through the stream again as the retry settings say; [ErrSkip] drops it.
func Map[T, R any](items iter.Seq[Item[T]], convert func(T) (R, error)) iter.Seq[Item[R]] {
	call := func(payload T) (_ R, err error) {
		defer failure.Catch(&err)
		return convert(payload)
	}
	return func(yield func(Item[R]) bool) {
		for item := range items {
			switch payload, err := call(item.Payload); {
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

// Window gathers items until there are count of them, or until wait has passed
// since the first. Zero turns either off. The inputs of a window that is still
// open when the input stops, or its partition moves, go back to their group.
//
// Gathered inputs are unacked, so a window cannot outgrow consumer.window.
func Window[T any](items iter.Seq[Item[T]], count int, wait time.Duration) iter.Seq[Item[[]T]] {
	if count <= 0 && wait <= 0 {
		panic("core.Window needs a count, a wait, or both")
	}
	return func(yield func(Item[[]T]) bool) {
		for gathered := range window.Gather(items, count, wait, Item[T].unit) {
			payloads := make([]T, len(gathered))
			for i, item := range gathered {
				payloads[i] = item.Payload
			}
			closed := Derive(payloads, gathered...)
			for _, item := range gathered {
				item.Done(nil)
			}
			if !yield(closed) {
				return
			}
		}
	}
}
