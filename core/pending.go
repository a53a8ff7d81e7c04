package core

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/sdk"
)

// sendTerms is what is known of a send when it is accepted. Every message has
// them, so what few need stands apart.
type sendTerms struct {
	tied     *attempt
	extras   *sendExtras
	started  instant
	deadline instant // zero for none
}

type sendExtras struct {
	// origin is the output that was sent to, if [To] chose another.
	origin *output
	span   trace.Span
	// message is kept only for a send callback.
	message *sdk.Message
}

func (t *sendTerms) extend() *sendExtras {
	if t.extras == nil {
		t.extras = new(sendExtras)
	}
	return t.extras
}

// origin returns the output that the application sent to, given the one that has the message.
func (t *sendTerms) origin(target *output) *output {
	if t.extras == nil || t.extras.origin == nil {
		return target
	}
	return t.extras.origin
}

func (t *sendTerms) endSpan(err error) {
	if t.extras != nil && t.extras.span != nil {
		endSpan(t.extras.span, err)
	}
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
	// state is nil until someone waits or the outcome is known.
	state atomic.Pointer[sendState]
	// claimed is set by whoever gives the outcome.
	claimed atomic.Bool
	async   bool
}

// sendState is an outcome or else, if it has a channel, the wait for one.
type sendState struct {
	err   error
	known chan struct{}
}

var confirmed = new(sendState)

func failedPending(err error) *Pending {
	p := &Pending{}
	p.announce(err)
	return p
}

func (p *Pending) announce(outcome error) {
	state := confirmed
	if outcome != nil {
		state = &sendState{err: outcome}
	}
	if waiting := p.state.Swap(state); waiting != nil {
		close(waiting.known)
	}
}

func (p *Pending) finished() bool {
	state := p.state.Load()
	return state != nil && state.known == nil
}

// Err returns the send's failure without waiting: nil while its outcome is not
// known, and once it is confirmed.
func (p *Pending) Err() error {
	if state := p.state.Load(); state != nil {
		return state.err
	}
	return nil
}

// Wait returns the send's outcome, as [Sender.Send] would. If the context ends
// first the error wraps [ErrUnconfirmed], and the send goes on.
func (p *Pending) Wait(ctx context.Context) error {
	if p.state.Load() == nil {
		p.state.CompareAndSwap(nil, &sendState{known: make(chan struct{})})
	}
	switch known := p.state.Load().known; {
	case known == nil:
	case ctx.Done() == nil:
		<-known
	default:
		select {
		case <-known:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnconfirmed, ctx.Err())
		}
	}
	return p.Err()
}
