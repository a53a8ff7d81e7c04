// Package work has the unit of work that every handler form produces: the inputs
// of one attempt, the outputs that it emits, and a committer that ends both.
package work

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/streamhost/streamhost/sdk"
)

// Input is a received message. No method blocks.
type Input interface {
	Origin() Origin
	// Finish acks the message or, given an error, fails it as its handler could have.
	Finish(error)
	// Lost reports that the message has gone back to its group, and cannot be acked.
	Lost() bool
	// Revoked reports that the message is lost, or that a rebalance or a stop waits for it.
	Revoked() bool
	// Withdraw decides that the message goes back with its outputs unsent, and
	// for the sake of order so do the later ones of its partition.
	Withdraw()
	// Withdrawn reports that this has been decided.
	Withdrawn() bool
}

// Unit is one attempt, and is its handler's context. It counts references: one
// for the handler, and one for each output, receipt and unit derived from it.
// When the last is done, the committer ends it.
type Unit struct {
	context.Context
	committer Committer
	// A unit has either an input or, for a batch or window, parts.
	input Input
	parts []*Unit

	// refs is one less than the references. Whoever makes it negative takes charge of the inputs.
	refs atomic.Int32
	// deferred is set once the application has a receipt.
	deferred atomic.Bool
	// failure is the first error that a reference was done with.
	failure atomic.Pointer[error]
	// digest stands for the ids of the parts.
	digest atomic.Pointer[string]

	// mu guards what follows, and keeps outputs in order on their way out.
	mu       sync.Mutex
	returned bool
	held     heldOutputs
	results  resultCounts
}

// Begin readies a unit for an attempt at one input.
func (u *Unit) Begin(ctx context.Context, input Input, committer Committer) {
	u.Context, u.input, u.committer = ctx, input, committer
}

// Join returns a unit that keeps the given ones open until it is done. It leaves
// out those that are over, and is nil if all are.
func Join(ctx context.Context, units []*Unit) *Unit {
	parts := make([]*Unit, 0, len(units))
	for _, u := range units {
		if u.retain() {
			parts = append(parts, u)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return &Unit{Context: ctx, parts: parts, committer: parts[0].committer}
}

type unitKey struct{}

// Value implements [context.Context].
func (u *Unit) Value(key any) any {
	if _, ok := key.(unitKey); ok {
		return u
	}
	return u.Context.Value(key)
}

// From returns the unit that a handler's context derives from, or nil.
func From(ctx context.Context) *Unit {
	u, _ := ctx.Value(unitKey{}).(*Unit)
	return u
}

// End takes the handler's result. After success it sends the held outputs, which
// may block. Otherwise it discards them and returns why the attempt failed, and
// the input is the caller's again.
func (u *Unit) End(result error) error {
	if result != nil {
		u.refs.Store(-1) // first, so that an Emit which waits for room gives up
	}
	u.mu.Lock()
	if result == nil {
		result = u.failed(nil)
	}
	u.conclude(result)
	u.mu.Unlock()
	u.Resolve(nil)
	return result
}

// EndParts is [Unit.End] for a unit that joins the given parts, with a result for
// each. It replaces each result with why that part failed. The outputs are
// discarded only if all have.
func (u *Unit) EndParts(results []error) {
	u.mu.Lock()
	failure := u.failed(results)
	for i, part := range u.parts {
		results[i] = part.End(cmp.Or(results[i], failure))
	}
	if slices.Contains(results, nil) {
		u.conclude(nil)
	} else {
		u.conclude(results[0])
	}
	u.mu.Unlock()
	u.Resolve(nil)
}

// failed returns why the attempt has failed, whatever its handler returns. It needs the lock.
func (u *Unit) failed(results []error) error {
	if failure := u.failure.Load(); failure != nil {
		return *failure
	}
	return u.held.refusal(results)
}

// conclude sends the held outputs, or discards them after a failure. It needs the lock.
func (u *Unit) conclude(failure error) {
	u.returned = true
	if failure == nil {
		u.flush()
		return
	}
	u.refs.Store(-1)
	for _, output := range u.held.outputs {
		output.Discard(failure)
	}
	u.held = heldOutputs{}
}

// Defer adds a reference for the application to end. It reports false when it is too late.
func (u *Unit) Defer() bool {
	u.deferred.Store(true)
	return u.retain()
}

// Deferred reports whether the inputs may stay open for long after the handler has returned.
func (u *Unit) Deferred() bool { return u.deferred.Load() }

func (u *Unit) retain() bool { return u.count(1) >= 0 }

// count changes the references unless the unit is over, and returns what they were.
func (u *Unit) count(change int32) int32 {
	for {
		refs := u.refs.Load()
		if refs < 0 || u.refs.CompareAndSwap(refs, refs+change) {
			return refs
		}
	}
}

// Resolve ends one reference. It never blocks.
func (u *Unit) Resolve(err error) {
	if err != nil {
		u.failure.CompareAndSwap(nil, new(err))
	}
	if u.count(-1) != 0 {
		return
	}
	if failure := u.failure.Load(); failure != nil {
		u.Finish(*failure)
	} else {
		u.committer.Commit(u)
	}
}

// Finish acks or fails the inputs. It is for committers.
func (u *Unit) Finish(err error) {
	if u.input != nil {
		u.input.Finish(err)
	}
	for _, part := range u.parts {
		part.Resolve(err)
	}
}

// Over reports whether the unit has ended.
func (u *Unit) Over() bool { return u.refs.Load() < 0 }

// Inputs yields the messages that the unit stands for. A nil unit has none.
func (u *Unit) Inputs() iter.Seq[Input] {
	return func(yield func(Input) bool) {
		u.Any(func(input Input) bool { return !yield(input) })
	}
}

// Any reports whether something holds for one of the inputs.
func (u *Unit) Any(holds func(Input) bool) bool {
	if u == nil {
		return false
	}
	if u.input != nil {
		return holds(u.input)
	}
	return slices.ContainsFunc(u.parts, func(part *Unit) bool { return !part.Over() && part.Any(holds) })
}

// ErrWithdrawn ends an output whose inputs go back to their group instead.
var ErrWithdrawn = errors.New("withdrawn, since its input goes back to its group")

// Withdraw is for an output that cannot be sent now. If one of the unit's inputs
// is revoked it withdraws them all. It reports whether the output must not be
// sent, which also holds for what a failed attempt sent early.
func (u *Unit) Withdraw() bool {
	if u.Any(Input.Revoked) {
		for input := range u.Inputs() {
			input.Withdraw()
		}
	}
	return u != nil && u.Over() || u.Withdrawn()
}

// Withdrawn reports whether the unit's outputs must no longer be sent.
func (u *Unit) Withdrawn() bool { return u.Any(Input.Withdrawn) }

// Emit holds an output until the handler returns, and sends it at once after
// that. It takes the output even when it fails, with [sdk.ErrStale].
func (u *Unit) Emit(output Output) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.retain() {
		output.Discard(sdk.ErrStale)
		return sdk.ErrStale
	}
	overflows := u.held.add(output)
	if overflows || u.returned {
		u.flush()
	}
	return nil
}

// Refuse records an error that the handler was given in place of an output. It
// fails the attempt even if the handler ignores it.
func (u *Unit) Refuse(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.returned {
		u.failure.CompareAndSwap(nil, new(err))
	} else {
		u.held.refuse(err)
	}
}

// flush needs the lock. Each output has a reference, which the committer ends.
func (u *Unit) flush() {
	for _, output := range u.held.outputs {
		u.committer.Send(u, output)
	}
	u.held.clear()
}
