package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// sendLoop is an output from one start to the next stop. Its goroutine feeds the
// buffer to a producer, and to a new one whenever that breaks.
type sendLoop struct {
	*Output
	reconnector binders.Reconnector[sdk.Producer]
	// stop ends the binding and feeding, and abort the last producer's Close.
	stop, abort context.CancelFunc
	// stopping needs the output's lock.
	stopping bool

	// bound is closed after the first try at binding, and done at the end.
	bound, done       chan struct{}
	bindErr, closeErr error
}

// startLoop needs the lock. The first bind has no sender's deadline, so it can
// end even if every sender gives up.
func (o *Output) startLoop(retryInterval time.Duration) *sendLoop {
	l := &sendLoop{Output: o, bound: make(chan struct{}), done: make(chan struct{})}
	l.reconnector = binders.Reconnector[sdk.Producer]{Log: o.Observer.Log, Problem: &o.Problem, Bind: l.bind}
	ctx, stop := context.WithCancel(context.Background())
	closing, abort := context.WithCancel(context.Background())
	l.stop, l.abort = stop, abort
	go func() {
		producer, bound := l.bindFirst(ctx, retryInterval)
		if l.bindErr == nil {
			o.buffer.update(func(b *buffer) { b.served = true })
			l.closeErr = l.run(ctx, closing, producer, bound)
			o.buffer.update(func(b *buffer) { b.served = false })
		}
		o.mu.Lock()
		if l.stopping {
			o.Problem.Set(nil)
		}
		o.loop = nil
		o.mu.Unlock()
		if l.bindErr != nil {
			close(l.bound) // only now, so that the next send tries again
		}
		close(l.done)
		o.buffer.changed.Raise()
	}()
	return l
}

func (l *sendLoop) bindFirst(ctx context.Context, retryInterval time.Duration) (producer sdk.Producer, bound bool) {
	l.bindErr = l.Prepare(ctx)
	if l.bindErr == nil {
		l.bindErr = l.checkSchemas(ctx)
	}
	if l.bindErr != nil {
		return nil, false
	}
	producer, bound, err := l.reconnector.First(ctx, retryInterval)
	if err != nil {
		l.bindErr = l.wrap(err)
		return nil, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.controlled = true
	if !l.stopping {
		l.buffer.setState(running)
	}
	close(l.bound)
	return producer, bound
}

func (l *sendLoop) awaitBind(ctx context.Context) error {
	select {
	case <-l.bound:
		return l.bindErr
	case <-ctx.Done():
		return l.wrap(ctx.Err())
	}
}

func (l *sendLoop) bind(ctx context.Context) (sdk.Producer, error) {
	spec := l.spec
	spec.Stalled = func(reason string) { l.Observer.Stalled(l, reason) }
	producer, err := l.bindProducer(ctx, spec)
	if err != nil {
		spec.Stalled("")
		return nil, err
	}
	if counter, ok := producer.(sdk.PartitionCounter); ok {
		l.partitionsChanged(counter.PartitionCount())
	}
	l.ready.Store(true)
	l.buffer.changed.Raise()
	return producer, nil
}

// run lasts until ctx ends. closing bounds the last producer's Close.
func (l *sendLoop) run(ctx, closing context.Context, producer sdk.Producer, bound bool) error {
	for ; ; bound = false {
		if !bound {
			producer, bound = l.reconnector.Again(ctx)
		}
		if !bound {
			return nil
		}
		confirmed := l.Observer.Confirmed.Load()
		cause := l.feed(ctx, producer)
		if ctx.Err() != nil {
			err := producer.Close(closing)
			l.takeBack(cause)
			if l.buffer.empty() {
				return nil // an idle producer may have broken long ago, which cost nothing
			}
			return err
		}
		if errors.Is(cause, sdk.ErrFull) && l.Observer.Confirmed.Load() > confirmed {
			l.reconnector.Reset()
		}
		l.reconnector.Lost(cause)
		brief, cancel := context.WithTimeout(closing, binders.CloseTime)
		_ = producer.Close(brief) // it is broken, and cause says why
		cancel()
		l.takeBack(cause)
	}
}

// feed returns why the producer can be used no longer.
func (l *sendLoop) feed(ctx context.Context, producer sdk.Producer) error {
	ctx, broken := context.WithCancelCause(ctx)
	defer broken(nil)
	for ctx.Err() == nil {
		b := l.buffer.nextBatch(l.addressing.partitioner, func(b *batch, outcomes []error) { l.resolve(b, outcomes, broken) })
		if b != nil {
			if err := producer.Send(ctx, b.Batch); err != nil {
				broken(err)
			} else if pause := l.Pause.Load(); pause > 0 && len(b.Messages) < maxBatch {
				wake.Sleep(ctx, time.Duration(pause))
			}
			continue
		}
		select {
		case <-l.buffer.work:
			if l.buffer.crowded() {
				runtime.Gosched()
			}
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// resolve takes a batch's outcomes. A message that is to be sent again breaks the
// producer, since no later one may go before it.
func (l *sendLoop) resolve(b *batch, outcomes []error, broken func(error)) {
	if outcomes == nil {
		l.confirm(b.entries)
		l.buffer.finish(b)
		return
	}
	var again error
	for i, e := range b.entries {
		switch outcome := outcomes[i]; {
		case outcome == nil:
			l.confirm(b.entries[i : i+1])
		case e.finished():
		case e.waitsOut(outcome) && l.set.ending.Load() && !e.unit.Withdraw():
			// The sweep ends those that can be withdrawn, together with what follows them.
			e.fail(failure.Mark(l.final(outcome), failure.Requeue))
		case e.waitsOut(outcome):
			again = cmp.Or(again, outcome)
			l.buffer.turnAway(e, outcome)
		case errors.Is(outcome, sdk.ErrRefused), errors.Is(outcome, sdk.ErrFull):
			e.fail(l.final(outcome))
		default:
			again = cmp.Or(again, outcome)
		}
	}
	if again != nil {
		broken(again)
	}
	l.buffer.finish(b)
}

// waitsOut reports whether a result that was turned away is to be sent again. A
// processor would otherwise park its backlog while a queue is full, or before the
// groups downstream have started. An unroutable message with an address of its
// own is not, since that may be the one thing wrong with it.
func (e *entry) waitsOut(outcome error) bool {
	ownAddress := e.routed || e.origin() != e.output
	return e.deadline == 0 && (errors.Is(outcome, sdk.ErrFull) || errors.Is(outcome, sdk.ErrUnroutable) && !ownAddress)
}

// final is the error for a message that the broker has turned away.
func (o *Output) final(outcome error) error {
	if errors.Is(outcome, sdk.ErrFull) {
		outcome = fmt.Errorf("%w: %w", ErrUnconfirmed, outcome)
	}
	return o.wrap(outcome)
}

// takeBack queues the unconfirmed messages of a closed producer again, in their order.
func (l *sendLoop) takeBack(cause error) {
	l.Observer.Stalled(l, "")
	for _, b := range l.buffer.batches() {
		b.ResolveRest(errors.New(cause.Error())) // whatever the cause, it is no refusal of these
	}
	for _, e := range l.buffer.requeue() {
		e.fail(l.wrap(fmt.Errorf("overtaken by a later message while it had no subscription: %w", sdk.ErrUnroutable)))
	}
	l.CheckProgress()
}
