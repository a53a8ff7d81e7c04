package core

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync/atomic"
)

// attempt is one call of a handler, and is that handler's context. Its message
// is acked when the handler has succeeded and everything tied to it is done:
// each output confirmed, and each receipt acked.
type attempt struct {
	context.Context
	// An attempt has either a delivery and a number or, for a batch or window, parts.
	delivery *delivery
	joined   *[]*attempt
	number   int32
	// ties is one less than the calls of done that the ack waits for, the handler's
	// included. Whoever makes it negative takes charge of the delivery.
	ties atomic.Int32
	// held is set once the application has a receipt.
	held atomic.Bool
	// failure is the first error of something tied to the attempt, and refusal the
	// first that Emit has returned, which fails it even if the handler ignores that.
	failure, refusal atomic.Pointer[error]
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if _, ok := key.(attemptKey); ok {
		return a
	}
	return a.Context.Value(key)
}

func attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

func (d *delivery) begin(ctx context.Context) *attempt {
	a := &d.first
	if d.attempts++; d.attempts > 1 {
		a = &attempt{}
	}
	a.start(ctx, d)
	return a
}

func (a *attempt) start(ctx context.Context, d *delivery) {
	a.Context, a.delivery, a.number = ctx, d, int32(d.attempts)
}

// join returns an attempt whose end calls done on each part.
func join(ctx context.Context, parts []*attempt) *attempt {
	return &attempt{Context: ctx, joined: &parts}
}

func (a *attempt) parts() []*attempt {
	if a.joined == nil {
		return nil
	}
	return *a.joined
}

// input is that of an attempt with a delivery.
func (a *attempt) input() *input { return a.delivery.session.run.input }

func (a *attempt) call(handler stage) (err error) {
	defer catch(&err)
	return handler(a, a, a.delivery.message, nil)
}

// succeed ends the handler's own part in the attempt.
func (a *attempt) succeed() {
	if a.held.Load() {
		for _, part := range a.parts() {
			if !part.over() {
				part.delivery.detach()
			}
		}
		if a.delivery != nil {
			a.delivery.detach()
		}
	}
	a.done(nil)
}

// tie makes the ack wait for one more call of done. It reports false when it is too late.
func (a *attempt) tie() bool { return a.count(1) >= 0 }

// count changes the ties unless the attempt is over, and returns what they were.
func (a *attempt) count(change int32) int32 {
	for {
		if ties := a.ties.Load(); ties < 0 || a.ties.CompareAndSwap(ties, ties+change) {
			return ties
		}
	}
}

// done ends one thing that the ack waits for. It never blocks.
func (a *attempt) done(err error) {
	if err != nil {
		first := err
		a.failure.CompareAndSwap(nil, &first)
	}
	if a.count(-1) != 0 {
		return
	}
	if first := cmp.Or(a.failure.Load(), a.refusal.Load()); first != nil {
		err = *first
	}
	switch {
	case a.delivery == nil:
		for _, part := range a.parts() {
			part.done(err)
		}
	case err == nil:
		a.delivery.ack()
	default:
		a.delivery.failLater(err)
	}
}

// takeOver ends the attempt, and reports whether its delivery is now the caller's.
func (a *attempt) takeOver() bool { return a.ties.Swap(-1) >= 0 }

func (a *attempt) over() bool { return a.ties.Load() < 0 }

// deliveries yields the messages that the attempt stands for.
func (a *attempt) deliveries() iter.Seq[*delivery] {
	return func(yield func(*delivery) bool) { a.walk(yield) }
}

func (a *attempt) walk(yield func(*delivery) bool) bool {
	for _, part := range a.parts() {
		if !part.walk(yield) {
			return false
		}
	}
	return a.delivery == nil || yield(a.delivery)
}

// Receipt settles a message after its handler has returned. See [Hold].
type Receipt struct {
	attempt *attempt
	used    atomic.Bool
}

// Hold keeps the message that a handler is working on unacked after the handler
// returns nil, until the receipt is settled, from any goroutine. The handler goes
// on to the next message meanwhile, as far as the input's window allows. If the
// handler returns an error instead, the receipt is void.
//
// Hold panics unless ctx is, or derives from, the context of a handler.
func Hold(ctx context.Context) *Receipt {
	a := attemptOf(ctx)
	if a == nil {
		panic("core.Hold needs the context of a handler")
	}
	a.held.Store(true)
	r := &Receipt{attempt: a}
	r.used.Store(!a.tie())
	return r
}

// Ack acks the message. It returns [ErrStale] if the receipt is used or void,
// or if the message has gone back to its group and so will be delivered again.
func (r *Receipt) Ack() error { return r.settle(nil) }

// Fail treats err as the handler's result: the message is retried, parked or
// requeued. It returns [ErrStale] as Ack does.
func (r *Receipt) Fail(err error) error {
	if err == nil {
		err = errors.New("failed without a reason")
	}
	return r.settle(err)
}

func (r *Receipt) settle(result error) (err error) {
	if r.used.Swap(true) || r.attempt.over() {
		return ErrStale
	}
	for d := range r.attempt.deliveries() {
		if d.session.ended.Load() {
			err = ErrStale
		}
	}
	r.attempt.done(result)
	return err
}
