package core

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/sdk"
)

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
