// Package probe drives a binder as the host would, for one case of the conformance suite.
package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Probe is the state of one running case. Its helpers end the case at the
// first broken rule, so that a case reads as a plain list of steps.
type Probe struct {
	Rig  *Rig
	Caps sdk.Capabilities
	// Name starts every destination, group and member of the case.
	Name string
	// Ctx ends with the case. Its cause is the verdict, if there is one.
	Ctx context.Context
	End context.CancelCauseFunc
	// Home is the binder that producers and members use unless told otherwise.
	Home *Process
	// crashed and outage say that the case has killed a program or disturbed the
	// broker. After an outage, errors from producers and consumers are in order.
	crashed, outage atomic.Bool
	Note            string

	// mu guards what follows, and all state of the case's producers and members.
	mu sync.Mutex
	// changed is raised whenever that state changes.
	changed wake.Broadcast
	// progress grows with each message that is resolved or seen for the first time.
	progress int
	// These count what the case has made, to name it.
	Serial, members, names int

	Sent         map[string]Origin
	Duplicates   int
	processes    []*Process
	destinations []*Destination
	closers      []func(context.Context) error
	// Epilogue adds to the text of a failure. It is called with mu held.
	Epilogue func() string
}

// stopped is the panic that unwinds a case once it has a verdict.
type stopped struct{}

func New(ctx context.Context, r *Rig, name string) *Probe {
	p := &Probe{Rig: r, Caps: r.Spec.Capabilities, Name: name, Sent: map[string]Origin{}}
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

// Together runs step(0) to step(n-1) at the same time.
func (p *Probe) Together(n int, step func(i int)) {
	var steps sync.WaitGroup
	for i := range n {
		steps.Go(func() { p.catch(func() { step(i) }) })
	}
	steps.Wait()
	p.stopIfEnded()
}

func (p *Probe) Verdict() *Verdict {
	v, _ := errors.AsType[*Verdict](context.Cause(p.Ctx))
	return v
}

func (p *Probe) stopIfEnded() {
	if p.Ctx.Err() != nil {
		panic(stopped{})
	}
}

func (p *Probe) Stop(v *Verdict) {
	p.End(v)
	panic(stopped{})
}

// Failf ends the case: its own rule is broken.
func (p *Probe) Failf(format string, args ...any) {
	p.Stop(&Verdict{Seen: fmt.Sprintf(format, args...)})
}

// Must ends the case if a call failed.
func (p *Probe) Must(what string, err error) {
	if err != nil {
		p.Failf("%s: %v", what, err)
	}
}

// Optional is must for a method of an optional interface.
func (p *Probe) Optional(method string, call func(context.Context) error) {
	err := p.Call(call)
	if errors.Is(err, errors.ErrUnsupported) {
		p.Stop(&Verdict{Skip: true, Seen: "the binder does not implement " + method})
	}
	p.Must(method, err)
}

func (p *Probe) Patience() time.Duration {
	if p.crashed.Load() || p.outage.Load() {
		return 3 * p.Rig.Patience
	}
	return p.Rig.Patience
}

// Call makes one call to the binder.
func (p *Probe) Call(call func(context.Context) error) error {
	err := bounded(p.Ctx, p.Patience(), call)
	p.stopIfEnded()
	return err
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
	for {
		var complaint string
		before := Read(p, func() int { return p.progress })
		moved := p.WatchFor(p.Patience(), func() bool {
			complaint = lacking()
			return complaint == "" || p.progress != before
		})
		p.stopIfEnded()
		if complaint == "" {
			return
		}
		if !moved {
			p.Failf("%s (waited %v)", complaint, p.Patience())
		}
	}
}

// AwaitThat is await, with a complaint that is known beforehand.
func (p *Probe) AwaitThat(holds func() bool, complaint string) {
	p.Await(func() string {
		if holds() {
			return ""
		}
		return complaint
	})
}

// Verify fails the case if wrong, which looks at the guarded state, has a complaint.
func (p *Probe) Verify(wrong func() string) {
	if complaint := Read(p, wrong); complaint != "" {
		p.Failf("%s", complaint)
	}
}

// Eventually repeats an attempt until it has nothing to complain of.
func (p *Probe) Eventually(attempt func() string) {
	deadline := time.Now().Add(p.Patience())
	pauses := backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	for complaint := attempt(); complaint != ""; complaint = attempt() {
		if time.Now().After(deadline) {
			p.Failf("%s (tried for %v)", complaint, p.Patience())
		}
		p.Pause(pauses.NextBackOff())
	}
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
func (p *Probe) Start() *Process {
	started, err := p.Rig.Start(p.Ctx)
	if err != nil {
		p.Stop(&Verdict{Rule: "1.2", Seen: "the binder did not start: " + err.Error(),
			Cause: "It holds a lock, port or file that a second copy of it needs too."})
	}
	p.Update(func() { p.processes = append(p.processes, started) })
	return started
}

// Kill ends a program with no chance to clean up.
func (p *Probe) Kill(victim *Process) {
	p.crashed.Store(true)
	victim.ended.Store(true)
	victim.Kill()
}

// Crash kills the case's binder and starts another in its place.
func (p *Probe) Crash() {
	p.Kill(p.Home)
	p.Home = p.Start()
}

func (p *Probe) OnCleanUp(closer func(context.Context) error) {
	p.Update(func() { p.closers = append(p.closers, closer) })
}

// cleanUp closes what the case left open and removes its topology, also after
// a failure or an interrupt.
func (p *Probe) cleanUp() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(p.Ctx))
	defer cancel()
	var closing sync.WaitGroup
	for _, closer := range Read(p, func() []func(context.Context) error { return slices.Clone(p.closers) }) {
		closing.Go(func() {
			if err := bounded(ctx, p.Patience(), closer); err != nil && !p.outage.Load() {
				p.End(&Verdict{Rule: "1.4", Seen: "Close, at the end of the case: " + err.Error(),
					Cause: "Close waits for something that has already ended, or reports its own cancellation."})
			}
		})
	}
	closing.Wait()
	if err := p.removeTopology(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		p.Note = fmt.Sprintf("destinations that start with %s may be left on the broker: %v", p.Name, err)
	}
	for _, used := range p.processes {
		if used == p.Home && !used.ended.Load() && p.Ctx.Err() == nil && !p.outage.Load() {
			p.Rig.Idle <- used
		} else {
			_ = used.Stop(ctx, p.Patience()) // The case binder/close judges what Close returns.
		}
	}
}

func (p *Probe) removeTopology(ctx context.Context) error {
	if len(p.destinations) == 0 {
		return nil
	}
	if p.Home.ended.Load() {
		fresh, err := p.Rig.Start(ctx)
		if err != nil {
			return err
		}
		p.Home, p.processes = fresh, append(p.processes, fresh)
	}
	var errs []error
	for _, d := range p.destinations {
		errs = append(errs, bounded(ctx, p.Patience(), d.Remove))
	}
	return errors.Join(errs...)
}
