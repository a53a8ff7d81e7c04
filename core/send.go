package core

import (
	"context"
	"fmt"

	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/sdk"
)

// Sender sends payloads of one type to an output. It is safe for concurrent
// use, and keeps the order of each goroutine's sends within a partition.
type Sender[T any] struct {
	output *outbound.Output
	err    error
}

// Output returns a sender for the binding name-out-0 if that is configured, and
// else for the binding of that name. Sends wait for the host to start. An output that is
// made after that is bound by its first send.
func Output[T any](h *Host, name string) *Sender[T] {
	out, err := h.inner.Output(name)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	} else {
		out.Expect(sentType[T]())
	}
	return &Sender[T]{out, err}
}

// Send returns nil once the broker has confirmed the message. Through lost
// connections and plugins it keeps trying until the context ends, or for
// streamhost.send-timeout if that has no deadline. Its error wraps [ErrRefused]
// or [ErrUnconfirmed].
func (s *Sender[T]) Send(ctx context.Context, payload T, options ...SendOption) error {
	if s.err != nil {
		return s.err
	}
	body, own := payloadOf(payload)
	return s.output.Send(ctx, body, concat(own, options))
}

// SendAsync is [Sender.Send] without waiting for the confirm, so that sends are
// pipelined. It blocks only while the output's window is full. The context's
// deadline applies to the message, but cancelling it later has no effect.
// Check the result, or call [Sender.Flush].
func (s *Sender[T]) SendAsync(ctx context.Context, payload T, options ...SendOption) *Pending {
	if s.err != nil {
		return (*Pending)(outbound.Failed(s.err))
	}
	body, own := payloadOf(payload)
	return (*Pending)(s.output.SendAsync(ctx, body, concat(own, options)))
}

// Flush waits for the output's sends so far, those to other destinations
// included. It returns the first failure of a [Sender.SendAsync] since the last Flush.
func (s *Sender[T]) Flush(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return s.output.Flush(ctx)
}

// Emit sends from inside a handler, whose context it needs, without waiting for the
// broker. The message is held until the handler returns, and is discarded if it
// fails, unless the attempt emits more than the output's window and so sends early.
// The handler's message is acked only once this one is confirmed, however long
// that takes, and is parked if this one is refused. A message that
// no subscription can get yet waits for one. Return Emit's error from
// the handler.
func (s *Sender[T]) Emit(ctx context.Context, payload T, options ...SendOption) error {
	if s.err != nil {
		return s.err
	}
	body, own := payloadOf(payload)
	return s.output.Emit(ctx, body, concat(own, options))
}

func payloadOf[T any](payload T) (outbound.Payload, []SendOption) {
	if body, ok := any(payload).([]byte); ok { // which spares it an allocation
		return outbound.Payload{Body: body}, nil
	}
	value, options := unwrap(payload)
	return outbound.PayloadOf(value), options
}

// Send is [Sender.Send] for a name that is known only at run time: a binding,
// or else a destination that dynamic-destinations allows.
func (h *Host) Send(ctx context.Context, name string, payload any, options ...SendOption) error {
	body, own := payloadOf(payload)
	return h.inner.Outputs.Send(ctx, name, body, concat(own, options))
}

// Pending is a send whose outcome may not be known yet.
type Pending outbound.Outcome

// Err returns the send's failure without waiting: nil while its outcome is not
// known, and once it is confirmed.
func (p *Pending) Err() error { return (*outbound.Outcome)(p).Err() }

// Wait returns the send's outcome, as [Sender.Send] would. If the context ends
// first the error wraps [ErrUnconfirmed], and the send goes on.
func (p *Pending) Wait(ctx context.Context) error { return (*outbound.Outcome)(p).Wait(ctx) }

// OnSend sets a callback for the outcome of each message that the named output
// has accepted: nil when it is confirmed. Calls come from one goroutine, and a
// slow callback slows the senders.
func OnSend(h *Host, name string, callback func(m Message[[]byte], outcome error)) {
	host.AddCallback(h.inner, &h.inner.Outputs.Callbacks, "send callback", plan.Callback{Registrar: "core.OnSend", Name: name}, func(d *sdk.Delivery, outcome error) {
		callback(rawMessage(message.Message{Raw: d, Identity: message.Identify(d), Attempt: 1}), outcome)
	})
}

// PartitionBy gives the partition key for the output of that name, and for those
// whose producer.partition-key-extractor-name names it. The key is hashed as
// Java hashes its type: a string, bool, float, UUID, int32 (Integer), int64
// (Long), or int (Integer where it fits).
func PartitionBy[T any](h *Host, name string, key func(Message[T]) any) {
	host.AddCallback(h.inner, &h.inner.Outputs.PartitionKeys, "partition key", plan.Callback{Registrar: "core.PartitionBy", Name: name}, func(from message.Message) (any, error) {
		m, err := decode[T](from)
		if err != nil {
			return nil, err
		}
		return key(m), nil
	})
}

// SelectPartition replaces the hash of the partition key for the output of that
// name, and for those whose producer.partition-selector-name names it. The
// result is taken modulo the count.
func SelectPartition(h *Host, name string, selector func(key any, count int) int) {
	host.AddCallback(h.inner, &h.inner.Outputs.Selectors, "partition selector", plan.Callback{Registrar: "core.SelectPartition", Name: name}, selector)
}
