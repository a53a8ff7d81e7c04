// Package probe drives a binder as the host would, for one case of the conformance suite.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Probe is the state of one running case. Its helpers end the case at the
// first broken rule, so that a case reads as a plain list of steps.
type Probe struct {
	Rig  *rig.Rig
	Caps sdk.Capabilities
	// Name starts every destination, group and member of the case.
	Name string
	// Ctx ends with the case. Its cause is the verdict, if there is one.
	Ctx context.Context
	End context.CancelCauseFunc
	// Home is the binder that producers and members use unless told otherwise.
	Home *rig.Process
	// crashed and outage say that the case has killed a program or disturbed the
	// broker. After an outage, errors from producers and consumers are in order.
	crashed, outage atomic.Bool
	// noticed says that the binder has reported the outage.
	noticed atomic.Bool
	// options are those of the binders that the case starts, which lead through the proxy if there is one.
	options sdk.Options
	proxy   *faultproxy.Proxy
	// Slack adds to the case's patience. It is set while no other step runs.
	Slack time.Duration
	Note  string
	// Exacting does what few cases do, in every call: its context ends as soon as it
	// returns, and used tokens come among live ones. It is set before any binding.
	Exacting bool

	// mu guards what follows, and all state of the case's producers and members.
	mu sync.Mutex
	// changed is raised whenever that state changes.
	changed wake.Broadcast
	// progress grows with each message that is resolved or seen for the first time.
	progress int
	// These count what the case has made, to name it.
	Serial, members, names, pipes int

	deliveries   []*Delivery
	Sent         map[string]Origin
	Duplicates   int
	processes    []*rig.Process
	destinations []*Destination
	closers      []func(context.Context) error
	// Epilogue adds to the text of a failure. It is called with mu held.
	Epilogue func() string
}

// stopped is the panic that unwinds a case once it has a verdict.
type stopped struct{}

// New returns the state for one case, whose names start with the given one.
func New(ctx context.Context, r *rig.Rig, name string) *Probe {
	p := &Probe{Rig: r, Caps: r.Spec.Capabilities, Name: name, options: r.Options, Sent: map[string]Origin{}}
	p.Ctx, p.End = context.WithCancelCause(ctx)
	return p
}

// Perform runs the steps and cleans up after them.
func (p *Probe) Perform(steps func(*Probe)) {
	p.catch(func() {
		select {
		case p.Home = <-p.Rig.Idle:
			p.processes = append(p.processes, p.Home)
		default:
			p.Home = p.Start()
		}
		steps(p)
		p.Update(p.checkAllAgain)
	})
	if v := p.Verdict(); v != nil && p.Epilogue != nil {
		p.Update(func() { v.Seen += p.Epilogue() })
	}
	p.cleanUp()
	p.End(nil)
}

func (p *Probe) catch(steps func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != (stopped{}) {
			panic(cause)
		}
	}()
	steps()
}

// Try runs steps as a case of their own, with another patience, and returns their verdict.
func (p *Probe) Try(patience time.Duration, steps func(*Probe)) *verdict.Verdict {
	try := New(p.Ctx, p.Rig, fmt.Sprintf("%s-t%d", p.Name, p.next(&p.names)))
	try.Slack = patience - p.Rig.Patience
	try.Perform(steps)
	p.stopIfEnded()
	p.Duplicates, p.Note = p.Duplicates+try.Duplicates, cmp.Or(try.Note, p.Note)
	return try.Verdict()
}

// Together runs step(0) to step(n-1) at the same time.
func (p *Probe) Together(n int, step func(i int)) {
	var steps sync.WaitGroup
	for i := range n {
		steps.Go(func() { p.catch(func() { step(i) }) })
	}
	steps.Wait()
	p.stopIfEnded()
}

// Verdict is nil while the case has none, and after a pass.
func (p *Probe) Verdict() *verdict.Verdict {
	v, _ := errors.AsType[*verdict.Verdict](context.Cause(p.Ctx))
	return v
}

func (p *Probe) stopIfEnded() {
	if p.Ctx.Err() != nil {
		panic(stopped{})
	}
}

// Stop ends the case.
func (p *Probe) Stop(v *verdict.Verdict) {
	p.End(v)
	panic(stopped{})
}

// Failf ends the case: its own rule is broken.
func (p *Probe) Failf(format string, args ...any) {
	p.Stop(&verdict.Verdict{Seen: fmt.Sprintf(format, args...)})
}

// Skip ends a case that cannot be tried on this binder.
func (p *Probe) Skip(reason string) { p.Stop(&verdict.Verdict{Skip: true, Seen: reason}) }

// Must ends the case if a call failed.
func (p *Probe) Must(what string, err error) {
	if err != nil {
		p.Stop(&verdict.Verdict{Symptom: verdict.CallFailed, Seen: fmt.Sprintf("%s: %v", what, err)})
	}
}

// Optional is must for a method of an optional interface.
func (p *Probe) Optional(method string, call func(context.Context) error) {
	err := p.Call(call)
	if errors.Is(err, errors.ErrUnsupported) {
		p.Skip("the binder does not implement " + method)
	}
	p.Must(method, err)
}

// Patience is how long the case waits without progress.
func (p *Probe) Patience() time.Duration {
	if p.crashed.Load() || p.outage.Load() {
		return 3 * (p.Rig.Patience + p.Slack)
	}
	return p.Rig.Patience + p.Slack
}

// Call makes one call to the binder, which may take as long as the case makes progress.
func (p *Probe) Call(call func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- rig.Guarded(func() error { return p.within(p.Ctx, call) }) }()
	for {
		before := Read(p, func() int { return p.progress })
		var err error
		select {
		case err = <-done:
		case <-p.Ctx.Done():
		case <-time.After(p.Patience()):
			if Read(p, func() int { return p.progress }) != before {
				continue
			}
			err = fmt.Errorf("%w within %v", rig.ErrHung, p.Patience())
		}
		p.Inspect(err)
		p.stopIfEnded()
		return err
	}
}

// within makes a call under a context, which ends with the call if the case is exacting.
func (p *Probe) within(ctx context.Context, call func(context.Context) error) error {
	if !p.Exacting {
		return call(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return call(ctx)
}

// Update changes the guarded state, and wakes whatever waits on it.
func (p *Probe) Update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Raise()
}

// Read looks at the guarded state.
func Read[T any](p *Probe, look func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return look()
}

// watch waits until a condition on the guarded state holds. It gives up when the context ends.
func (p *Probe) watch(ctx context.Context, holds func() bool) bool {
	return p.changed.Until(ctx, func() bool { return Read(p, holds) })
}

// WatchFor is watch, for no longer than a timeout or the case.
func (p *Probe) WatchFor(timeout time.Duration, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(p.Ctx, timeout)
	defer cancel()
	return p.watch(ctx, holds)
}

// Await waits until lacking, which looks at the guarded state, has nothing to
// complain of. It fails the case when its patience passes with no progress.
func (p *Probe) Await(lacking func() string) {
	p.await(0, func() bool { return lacking() == "" }, lacking)
}

func (p *Probe) await(symptom verdict.Symptom, holds func() bool, complaint func() string) {
	for {
		var done bool
		before := Read(p, func() int { return p.progress })
		moved := p.WatchFor(p.Patience(), func() bool {
			done = holds()
			return done || p.progress != before
		})
		p.stopIfEnded()
		if done {
			return
		}
		if !moved {
			p.Stop(&verdict.Verdict{Symptom: symptom, Seen: fmt.Sprintf("%s (waited %v)", Read(p, complaint), p.Patience())})
		}
	}
}

// AwaitThat is Await, with a complaint that is known beforehand.
func (p *Probe) AwaitThat(holds func() bool, complaint string) {
	p.await(0, holds, func() string { return complaint })
}

// Verify fails the case if wrong, which looks at the guarded state, has a complaint.
func (p *Probe) Verify(wrong func() string) { p.verify(0, wrong) }

func (p *Probe) verify(symptom verdict.Symptom, wrong func() string) {
	if complaint := Read(p, wrong); complaint != "" {
		p.Stop(&verdict.Verdict{Symptom: symptom, Seen: complaint})
	}
}

// Eventually repeats an attempt until it has nothing to complain of.
func (p *Probe) Eventually(attempt func() string) { p.EventuallyUnder("", attempt) }

// EventuallyUnder is Eventually, for a rule other than the case's own.
func (p *Probe) EventuallyUnder(rule string, attempt func() string) {
	deadline := time.Now().Add(p.Patience())
	pauses := backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	for complaint := attempt(); complaint != ""; complaint = attempt() {
		if time.Now().After(deadline) {
			p.Stop(&verdict.Verdict{Rule: rule, Seen: fmt.Sprintf("%s (tried for %v)", complaint, p.Patience())})
		}
		p.Pause(pauses.NextBackOff())
	}
}

// AwaitEnd waits for a context that ends when a call returns.
func (p *Probe) AwaitEnd(returned context.Context, call string) {
	p.Must(call, p.Call(func(ctx context.Context) error {
		select {
		case <-returned.Done():
		case <-ctx.Done():
		}
		return nil
	}))
}

// Pause lets time pass, for the few rules that are about time.
func (p *Probe) Pause(duration time.Duration) {
	wake.Sleep(p.Ctx, duration)
	p.stopIfEnded()
}

// next advances one of the case's counters.
func (p *Probe) next(counter *int) int {
	return Read(p, func() int { *counter++; return *counter })
}

// Start opens another binder.
func (p *Probe) Start() *rig.Process {
	// The launcher's own deadline is short for a busy machine, where many programs start at once.
	started, err := backoff.Retry(p.Ctx, func() (*rig.Process, error) {
		return p.TryStart(p.options, &secret.Detector{Marks: p.Rig.Secrets})
	}, backoff.WithMaxTries(4))
	if err != nil {
		p.Stop(&verdict.Verdict{Rule: "1.2", Symptom: verdict.Incidental, Seen: "another copy of the binder did not start: " + err.Error()})
	}
	return started
}

// TryStart opens another binder with other options.
func (p *Probe) TryStart(options sdk.Options, log *secret.Detector) (*rig.Process, error) {
	started, err := p.Rig.Start(p.Ctx, options, log)
	p.Inspect(err)
	if err == nil {
		p.Update(func() { p.processes = append(p.processes, started) })
	}
	return started, err
}

// Kill ends a program with no chance to clean up.
func (p *Probe) Kill(victim *rig.Process) {
	p.crashed.Store(true)
	victim.Ended.Store(true)
	victim.Kill()
}

// Crash kills the case's binder and starts another in its place.
func (p *Probe) Crash() {
	p.Kill(p.Home)
	p.Home = p.Start()
}

// OnCleanUp adds something to close after the case.
func (p *Probe) OnCleanUp(closer func(context.Context) error) {
	p.Update(func() { p.closers = append(p.closers, closer) })
}
