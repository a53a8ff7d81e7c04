package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// run is an input from one start to the next stop.
type run struct {
	input         *input
	queue         *queue
	subscriptions []*subscription
	// returns read the group's return path. Their failures are only logged.
	returns []*subscription
	// change is announced when deliveries are recalled, a session ends, or the input resumes.
	change event

	// A run stops in three steps: intake ends first, handlers when the grace
	// period is over, and closing shortly after that.
	intake, handlers, closing             context.Context
	stopIntake, stopHandlers, stopClosing context.CancelFunc

	stopping atomic.Bool
	// done counts the deliveries that handlers have taken and are finished with.
	done atomic.Int64
	idle wake.Signal
	// drained is closed by endSessions, when no more settlements will come.
	drained     chan struct{}
	endSessions func()
	// fault is what ended a stream before its time.
	fault problem

	workers, sessions sync.WaitGroup
}

// subscription is one destination and instance index of an input.
type subscription struct {
	spec     sdk.ConsumerSpec
	link     link[*session]
	current  atomic.Pointer[session]
	settling problem
	closeErr error
}

func newRun(in *input) *run {
	r := &run{input: in, queue: newQueue(in.concurrency), idle: wake.NewSignal(), drained: make(chan struct{})}
	r.endSessions = sync.OnceFunc(func() { close(r.drained) })
	r.intake, r.stopIntake = context.WithCancel(context.Background())
	r.handlers, r.stopHandlers = context.WithCancel(in.host.values)
	r.closing, r.stopClosing = context.WithCancel(context.Background())
	for _, spec := range in.specs {
		spec.MemberID = rand.Text()
		r.subscriptions = append(r.subscriptions, r.newSubscription(spec))
		if !in.binder.spec.Capabilities.ReplaysToGroup {
			spec.Returned = true
			r.returns = append(r.returns, r.newSubscription(spec))
		}
	}
	return r
}

func (r *run) newSubscription(spec sdk.ConsumerSpec) *subscription {
	in, sub := r.input, &subscription{spec: spec}
	sub.link.log, sub.link.maxWait = in.log.With("destination", spec.Destination), in.rebindInterval
	if spec.Returned {
		sub.link.log = sub.link.log.With("path", "return")
	}
	sub.link.problem.set(errNotBound)
	sub.link.bind = func(ctx context.Context) (s *session, err error) {
		s = newSession(r, sub)
		spec := sub.spec
		spec.Recall = s.recall
		s.consumer, err = in.binder.BindConsumer(ctx, spec)
		return s, err
	}
	return sub
}

var errNotBound = errors.New("not bound yet")

// start binds the subscriptions, and leaves the queue paused.
func (r *run) start(ctx context.Context) error {
	err := bindAll(ctx, r.subscriptions, func(sub *subscription, ctx context.Context) error {
		s, bound, err := sub.link.first(ctx, r.input.host.config.BindingRetryInterval)
		if err == nil {
			r.sessions.Go(func() { r.keepBound(sub, s, bound) })
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, sub := range r.returns {
		r.sessions.Go(func() {
			s, err := sub.link.try(r.intake)
			r.keepBound(sub, s, err == nil)
		})
	}
	r.input.form.start(r)
	return nil
}

func (r *run) keepBound(sub *subscription, s *session, bound bool) {
	for ; ; bound = false {
		if !bound {
			if s, bound = sub.link.again(r.intake); !bound {
				return
			}
		}
		sub.current.Store(s)
		err := s.serve()
		sub.current.Store(nil)
		sub.settling.set(nil)
		if r.stopping.Load() {
			sub.closeErr = err
			return
		}
		sub.link.lost(err)
	}
}

// finished counts a delivery out of the handlers' hands.
func (r *run) finished() {
	if r.done.Add(1); r.stopping.Load() {
		r.idle.Raise()
	}
}

// active counts the deliveries in the handlers' hands, once the queue is closed.
func (r *run) active() int64 { return r.queue.takenSoFar() - r.done.Load() }

func (r *run) endIntake() {
	r.stopping.Store(true)
	r.queue.close()
	r.stopIntake()
}

// abort gives the run's messages back to the group when nothing is left to handle them.
func (r *run) abort() {
	r.endIntake()
	r.endSessions()
	r.idle.Raise()
}

// stop drains the run. Its context is the grace period.
func (r *run) stop(ctx context.Context) error {
	r.endIntake()
	for r.active() > 0 && ctx.Err() == nil && r.fault.get() == nil {
		select {
		case <-r.idle:
		case <-ctx.Done():
		}
	}
	errs := []error{r.fault.get()}
	if unfinished := r.active(); unfinished > 0 && errs[0] == nil {
		errs = append(errs, fmt.Errorf("%d messages were unfinished at the end of the grace period, and go back to their group", unfinished))
	}
	r.stopHandlers()
	r.endSessions()

	last, cancel := lingering(ctx)
	defer cancel()
	defer context.AfterFunc(last, r.stopClosing)()
	r.sessions.Wait()
	r.stopClosing()
	wait(last, &r.workers)
	for _, sub := range r.subscriptions {
		errs = append(errs, sub.closeErr)
	}
	return errors.Join(errs...)
}

func (r *run) problem() error {
	errs := []error{r.fault.get()}
	for _, sub := range r.subscriptions {
		errs = append(errs, sub.link.problem.get(), sub.settling.get())
	}
	return errors.Join(errs...)
}
