package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/sdk"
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
	pending, err := s.output.send(ctx, d)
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

// sendTerms is what is known of a send when it is accepted.
type sendTerms struct {
	// origin is the output that was sent to, and target the one that [To] chose.
	origin, target *output
	tied           *attempt
	span           trace.Span
	// message is kept only for a send callback.
	message  *sdk.Message
	started  instant
	deadline instant // zero for none
	async    bool
}

// limit ends a context at the send's deadline.
func (t *sendTerms) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if t.deadline == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, t.deadline.since(now()))
}

// Pending is a send whose outcome may not be known yet.
type Pending struct {
	sendTerms
	claimed atomic.Bool
	err     error
	// finished is nil until someone waits, and is closedSignal once err is set.
	finished atomic.Pointer[chan struct{}]
}

var closedSignal = func() *chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return &closed
}()

func failedPending(err error) *Pending {
	p := &Pending{err: err}
	p.finished.Store(closedSignal)
	return p
}

// Err returns the send's failure without waiting: nil while its outcome is not
// known, and once it is confirmed.
func (p *Pending) Err() error {
	if p.finished.Load() != closedSignal {
		return nil
	}
	return p.err
}

// Wait returns the send's outcome, as [Sender.Send] would. If the context ends
// first the error wraps [ErrUnconfirmed], and the send goes on.
func (p *Pending) Wait(ctx context.Context) error {
	if p.finished.Load() == closedSignal {
		return p.err
	}
	finished := make(chan struct{})
	p.finished.CompareAndSwap(nil, &finished)
	select {
	case <-*p.finished.Load():
		return p.err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnconfirmed, ctx.Err())
	}
}

func (o *output) sendAndWait(ctx context.Context, d draft) error {
	p, err := o.send(ctx, d)
	if err != nil {
		return err
	}
	if err = p.Wait(ctx); err == nil || ctx.Err() == nil {
		return err
	}
	p.target.finish(p, p.target.unconfirmed(ctx.Err()), now())
	return p.Wait(context.WithoutCancel(ctx))
}

// emit sends a message that the ack of d.tied waits for.
func (o *output) emit(ctx context.Context, d draft) error {
	if !d.tied.tie() {
		return ErrStale
	}
	_, err := o.send(ctx, d)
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
