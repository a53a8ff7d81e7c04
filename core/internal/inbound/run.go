package inbound

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/share"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// run is an input from one start to the next stop.
type run struct {
	input         *Input
	queue         *queue
	subscriptions []*subscription
	// returns read the group's return path. Their failures are only logged.
	returns []*subscription
	// shares say, by destination, which partitions are this member's.
	shares map[string]*share.Share
	// changed is raised when deliveries are revoked, a session ends, or the input is paused or resumed.
	changed wake.Broadcast

	// A run stops in three steps: intake ends first, handlers when the grace
	// period is over, and closing shortly after that.
	intake, handlers, closing             context.Context
	stopIntake, stopHandlers, stopClosing context.CancelFunc

	// bound is closed after the first binds, and stopped at the very end.
	bound, stopped   chan struct{}
	bindErr, stopErr error
	stopping         atomic.Bool
	stopOnce         sync.Once
	// done counts the deliveries that handlers have taken and are finished with.
	done     atomic.Int64
	progress progress
	idle     wake.Signal
	// drained is closed by endSessions, when no more settlements will come.
	drained     chan struct{}
	endSessions func()
	// fault is what ended a stream before its time.
	fault  binders.Problem
	pinned pinned

	workers, sessions sync.WaitGroup
}

// subscription is one destination and instance index of an input, or their return path.
type subscription struct {
	spec              sdk.ConsumerSpec
	reconnector       binders.Reconnector[*session]
	current           atomic.Pointer[session]
	problem, settling binders.Problem
	closeErr          error
	share             *share.Share
}

var errNotBound = errors.New("not bound yet")

func newRun(in *Input, paused bool) *run {
	r := &run{
		input: in, queue: newQueue(in.concurrency, paused), idle: wake.NewSignal(), shares: map[string]*share.Share{},
		bound: make(chan struct{}), stopped: make(chan struct{}), drained: make(chan struct{}),
	}
	r.endSessions = sync.OnceFunc(func() { close(r.drained) })
	r.intake, r.stopIntake = context.WithCancel(context.Background())
	r.handlers, r.stopHandlers = context.WithCancel(in.env.Values)
	r.closing, r.stopClosing = context.WithCancel(context.Background())
	for _, spec := range in.specs {
		spec.MemberID = rand.Text()
		r.subscriptions = append(r.subscriptions, r.newSubscription(spec))
		spec.Returned = true
		switch {
		case in.Binder().Spec.Capabilities.ReplaysToGroup, spec.Waiting != "":
		case len(in.policy.Delays) > 0: // the input does not work without it
			r.subscriptions = append(r.subscriptions, r.newSubscription(spec))
		default:
			r.returns = append(r.returns, r.newSubscription(spec))
		}
	}
	return r
}

func (r *run) newSubscription(spec sdk.ConsumerSpec) *subscription {
	in, sub := r.input, &subscription{spec: spec, share: r.shareOf(spec)}
	log := in.Observer.Log.With("destination", spec.Destination)
	if spec.Returned {
		log = log.With("path", "return")
	}
	sub.problem.Set(errNotBound)
	sub.spec.Stalled = func(reason string) { in.Observer.Stalled(sub, reason) }
	sub.reconnector = binders.Reconnector[*session]{Log: log, MaxWait: in.rebindInterval, Problem: &sub.problem, Bind: func(ctx context.Context) (_ *session, err error) {
		s, spec := newSession(r, sub), sub.spec
		spec.Recall, spec.FirstWindow = s.revoke, in.bounds.Least
		s.consumer, err = in.Binder().BindConsumer(ctx, spec)
		if err != nil {
			s.abort(err)
			spec.Stalled("")
		}
		return s, err
	}}
	return sub
}

// start binds the subscriptions and starts the workers, or else stops the run.
func (r *run) start(ctx context.Context) error {
	binding, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.intake, cancel)()
	bindFirst := func(sub *subscription, ctx context.Context) error {
		if sub.turn().Err() != nil {
			sub.problem.Set(nil)
			r.sessions.Go(func() { r.keepBound(sub, nil, false) })
			return nil
		}
		s, bound, err := sub.reconnector.First(ctx, r.input.env.Config.BindingRetryInterval)
		if err == nil {
			r.sessions.Go(func() { r.keepBound(sub, s, bound) })
		}
		return err
	}
	r.bindErr = r.startShares(binding)
	if r.bindErr == nil {
		r.bindErr = binders.BindAll(binding, r.subscriptions, bindFirst)
	}
	if r.bindErr != nil {
		close(r.bound)
		r.beginStop(ctx) // nothing has been handled
		<-r.stopped
		return r.bindErr
	}
	for _, sub := range r.returns {
		r.sessions.Go(func() { r.keepBound(sub, nil, false) })
	}
	r.input.Dispatcher.start(r)
	close(r.bound)
	return nil
}

func (r *run) awaitBind(ctx context.Context) error {
	select {
	case <-r.bound:
		return r.bindErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *run) keepBound(sub *subscription, s *session, bound bool) {
	for ; ; bound = false {
		if !bound {
			s, bound = sub.bindInTurn(r.intake)
		}
		if !bound {
			return
		}
		sub.current.Store(s)
		stop := context.AfterFunc(sub.turn(), s.handOver)
		err := s.serve()
		stop()
		sub.current.Store(nil)
		sub.settling.Set(nil)
		sub.spec.Stalled("")
		if r.stopping.Load() {
			sub.closeErr = err
			return
		}
		if err != nil || !s.leaving.Load() {
			sub.reconnector.Lost(err)
		}
	}
}

// finished counts a delivery that a worker took, and that is active no longer.
func (r *run) finished() {
	r.done.Add(1)
	if r.stopping.Load() {
		r.idle.Raise()
	}
}

// active counts the deliveries that workers or units have, once the queue is closed.
func (r *run) active() int64 { return r.queue.takenSoFar() - r.done.Load() }

func (r *run) endIntake() {
	r.queue.update(func() {
		r.queue.closed = true
		r.stopping.Store(true)
	})
	r.stopIntake()
}

// abort gives the run's messages back to the group when nothing is left to handle them.
func (r *run) abort(fault error) {
	r.fault.Set(fault)
	r.endIntake()
	r.endSessions()
	r.idle.Raise()
}

// beginStop drains the run in the background. The first caller's context is the grace period.
func (r *run) beginStop(ctx context.Context) {
	r.endIntake()
	r.stopOnce.Do(func() {
		go func() {
			<-r.bound
			r.stopErr = r.drain(ctx)
			r.input.run.Store(nil)
			close(r.stopped)
		}()
	})
}

func (r *run) drain(ctx context.Context) error {
	for r.active() > 0 && ctx.Err() == nil && r.fault.Get() == nil {
		select {
		case <-r.idle:
		case <-ctx.Done():
		}
	}
	errs := []error{r.fault.Get()}
	if unfinished := r.active(); unfinished > 0 && errs[0] == nil {
		errs = append(errs, fmt.Errorf("%d messages were unfinished at the end of the grace period, and go back to their group", unfinished))
	}
	r.stopHandlers()
	r.endSessions()

	last, cancel := binders.Lingering(ctx)
	defer cancel()
	defer context.AfterFunc(last, r.stopClosing)()
	r.sessions.Wait()
	r.stopClosing()
	binders.Wait(last, &r.workers)
	for _, sub := range r.subscriptions {
		errs = append(errs, sub.closeErr)
	}
	return errors.Join(errs...)
}
