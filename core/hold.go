package core

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/work"
)

// Receipt settles a message after its handler has returned. See [Hold].
type Receipt struct {
	unit *work.Unit
	used atomic.Bool
}

// Hold keeps the message that a handler is working on unacked after the handler
// returns nil, until the receipt is settled, from any goroutine. The handler goes
// on to the next message meanwhile, as far as the input's window allows. If the
// handler returns an error instead, the receipt is void.
//
// Hold panics unless ctx is, or derives from, the context of a handler.
func Hold(ctx context.Context) *Receipt {
	r := &Receipt{unit: work.From(ctx)}
	if r.unit == nil {
		panic("core.Hold needs the context of a handler")
	}
	r.used.Store(!r.unit.Defer())
	return r
}

// Ack acks the message. It returns [ErrStale] if the receipt is used or void,
// or if the message has gone back to its group and so will be delivered again.
func (r *Receipt) Ack() error { return r.settle(nil) }

// Fail treats err as the handler's result: the message is retried, parked or
// requeued. It returns [ErrStale] as Ack does.
func (r *Receipt) Fail(err error) error {
	return r.settle(cmp.Or(err, errors.New("failed without a reason")))
}

func (r *Receipt) settle(result error) (err error) {
	if r.used.Swap(true) || r.unit.Over() {
		return ErrStale
	}
	if r.unit.Any(work.Input.Lost) {
		err = ErrStale
	}
	r.unit.Resolve(failure.UnlessSkip(result))
	return err
}
