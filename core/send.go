package core

import (
	"context"
	"fmt"
)

// Sender sends payloads of one type to an output. It is safe for concurrent
// use, and keeps the order of each goroutine's sends within a partition.
type Sender[T any] struct {
	output *output
	err    error
}

// Output returns a sender for the binding name-out-0 if that is configured, and
// else for the binding of that name. Sends wait for the host to start. After that, the output
// is bound by its first send.
func Output[T any](h *Host, name string) *Sender[T] {
	out, err := h.output(name, ifConfigured)
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.phase == registering {
			h.registered.errs = append(h.registered.errs, err)
		}
		err = fmt.Errorf("%w: %w", ErrRefused, err)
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
	return s.output.sendAndWait(ctx, s.draft(payload, options))
}

// SendAsync is [Sender.Send] without waiting for the confirm, so that sends are
// pipelined. It blocks only while the output's window is full. The context's
// deadline applies to the message, but cancelling it later has no effect.
// Check the result, or call [Sender.Flush].
func (s *Sender[T]) SendAsync(ctx context.Context, payload T, options ...SendOption) *Pending {
	if s.err != nil {
		return failedPending(s.err)
	}
	d := s.draft(payload, options)
	d.async = true
	pending, err := s.output.send(ctx, &d)
	if err != nil {
		s.output.noteAsyncFailure(err)
		return failedPending(err)
	}
	return pending
}

// Flush waits for the output's sends so far, those to other destinations
// included. It returns the first failure of a [Sender.SendAsync] since the last Flush.
func (s *Sender[T]) Flush(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return s.output.flush(ctx)
}

// Emit sends from inside a handler, whose context it needs, without waiting.
// The handler's message is acked only once this one is confirmed, however long
// that takes, and is parked if this one is refused. A message that
// no subscription can get yet waits for one. Return Emit's error from
// the handler.
func (s *Sender[T]) Emit(ctx context.Context, payload T, options ...SendOption) error {
	if s.err != nil {
		return s.err
	}
	d := s.draft(payload, options)
	if d.tied = attemptOf(ctx); d.tied == nil {
		return fmt.Errorf("%w: Emit needs the context of a handler; elsewhere, use Send", ErrRefused)
	}
	return s.output.emit(ctx, d)
}

func (s *Sender[T]) draft(payload T, options []SendOption) draft {
	if body, ok := any(payload).([]byte); ok {
		return draft{body: body, options: options}
	}
	return draftOf(payload, options)
}

// Send is [Sender.Send] for a name that is known only at run time: a binding,
// or else a destination that dynamic-destinations allows.
func (h *Host) Send(ctx context.Context, name string, payload any, options ...SendOption) error {
	out, err := h.dynamic.acquire(h, name, "")
	if err != nil {
		return err
	}
	defer h.dynamic.release(out)
	return out.sendAndWait(ctx, draftOf(payload, options))
}

// OnSend sets a callback for the outcome of each message that the named output
// has accepted: nil when it is confirmed. Calls come from one goroutine, and a
// slow callback slows the senders.
func OnSend(h *Host, name string, callback func(m Message[[]byte], outcome error)) {
	h.register(func(r *registrations) { addNamed(r, &r.sendCallbacks, "send callback", name, callback) })
}
