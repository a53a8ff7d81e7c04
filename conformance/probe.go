package conformance

import (
	"cmp"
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

// probe is the state of one running case. Its helpers end the case at the
// first broken rule, so that a case reads as a plain list of steps.
type probe struct {
	runner *runner
	caps   sdk.Capabilities
	// name starts every destination, group and member of the case.
	name string
	// ctx ends with the case. Its cause is the verdict, if there is one.
	ctx context.Context
	end context.CancelCauseFunc
	// home is the binder that producers and members use unless told otherwise.
	home *process
	// crashed and outage say that the case has killed a program or disturbed the
	// broker. After an outage, errors from producers and consumers are in order.
	crashed, outage atomic.Bool
	note            string

	// mu guards what follows, and all state of the case's producers and members.
	mu sync.Mutex
	// changed is raised whenever that state changes.
	changed wake.Broadcast
	// progress grows with each message that is resolved or seen for the first time.
	progress int
	// These count what the case has made, to name it.
	serial, members, names int

	sent         map[string]origin
	duplicates   int
	processes    []*process
	destinations []*destination
	closers      []func(context.Context) error
	// epilogue adds to the text of a failure. It is called with mu held.
	epilogue func() string
}

// verdict ends a case with anything but a pass.
type verdict struct {
	skip bool
	seen string
	// rule and cause replace the case's own when a step on the way fails.
	rule, cause string
}

func (v *verdict) Error() string { return v.seen }

func (v *verdict) result(c testCase) Result {
	if v.skip {
		return c.result(Skip, v.seen)
	}
	c.rule, c.cause = cmp.Or(v.rule, c.rule), cmp.Or(v.cause, c.cause)
	return c.result(Fail, fmt.Sprintf("Rule %s: %s\nSeen: %s\nUsual cause: %s", c.rule, ruleText(c.rule), v.seen, c.cause))
}

// stopped is the panic that unwinds a case once it has a verdict.
type stopped struct{}

func newProbe(ctx context.Context, r *runner, name string) *probe {
	p := &probe{runner: r, caps: r.spec.Capabilities, name: name, sent: map[string]origin{}}
	p.ctx, p.end = context.WithCancelCause(ctx)
	return p
}

// perform runs the steps and cleans up after them.
func (p *probe) perform(steps func(*probe)) {
	p.catch(func() {
		select {
		case p.home = <-p.runner.idle:
			p.processes = append(p.processes, p.home)
		default:
			p.home = p.start()
		}
		steps(p)
	})
	if v := p.verdict(); v != nil && p.epilogue != nil {
		p.update(func() { v.seen += p.epilogue() })
	}
	p.cleanUp()
	p.end(nil)
}

func (p *probe) catch(steps func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != (stopped{}) {
			panic(cause)
		}
	}()
	steps()
}

// together runs step(0) to step(n-1) at the same time.
func (p *probe) together(n int, step func(i int)) {
	var steps sync.WaitGroup
	for i := range n {
		steps.Go(func() { p.catch(func() { step(i) }) })
	}
	steps.Wait()
	p.stopIfEnded()
}

func (p *probe) verdict() *verdict {
	v, _ := errors.AsType[*verdict](context.Cause(p.ctx))
	return v
}

func (p *probe) stopIfEnded() {
	if p.ctx.Err() != nil {
		panic(stopped{})
	}
}

func (p *probe) stop(v *verdict) {
	p.end(v)
	panic(stopped{})
}

// failf ends the case: its own rule is broken.
func (p *probe) failf(format string, args ...any) {
	p.stop(&verdict{seen: fmt.Sprintf(format, args...)})
}

// must ends the case if a call failed.
func (p *probe) must(what string, err error) {
	if err != nil {
		p.failf("%s: %v", what, err)
	}
}

// optional is must for a method of an optional interface.
func (p *probe) optional(method string, call func(context.Context) error) {
	err := p.call(call)
	if errors.Is(err, errors.ErrUnsupported) {
		p.stop(&verdict{skip: true, seen: "the binder does not implement " + method})
	}
	p.must(method, err)
}

func (p *probe) patience() time.Duration {
	if p.crashed.Load() || p.outage.Load() {
		return 3 * p.runner.Patience
	}
	return p.runner.Patience
}

// call makes one call to the binder.
func (p *probe) call(call func(context.Context) error) error {
	err := bounded(p.ctx, p.patience(), call)
	p.stopIfEnded()
	return err
}

// update changes the guarded state, and wakes whatever waits on it.
func (p *probe) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Raise()
}

// read looks at the guarded state.
func read[T any](p *probe, look func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return look()
}

// watch waits until a condition on the guarded state holds. It gives up when the context ends.
func (p *probe) watch(ctx context.Context, holds func() bool) bool {
	return p.changed.Until(ctx, func() bool { return read(p, holds) })
}

// watchFor is watch, for no longer than a timeout or the case.
func (p *probe) watchFor(timeout time.Duration, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	return p.watch(ctx, holds)
}

// await waits until lacking, which looks at the guarded state, has nothing to
// complain of. It fails the case when its patience passes with no progress.
func (p *probe) await(lacking func() string) {
	for {
		var complaint string
		before := read(p, func() int { return p.progress })
		moved := p.watchFor(p.patience(), func() bool {
			complaint = lacking()
			return complaint == "" || p.progress != before
		})
		p.stopIfEnded()
		if complaint == "" {
			return
		}
		if !moved {
			p.failf("%s (waited %v)", complaint, p.patience())
		}
	}
}

// awaitThat is await, with a complaint that is known beforehand.
func (p *probe) awaitThat(holds func() bool, complaint string) {
	p.await(func() string {
		if holds() {
			return ""
		}
		return complaint
	})
}

// verify fails the case if wrong, which looks at the guarded state, has a complaint.
func (p *probe) verify(wrong func() string) {
	if complaint := read(p, wrong); complaint != "" {
		p.failf("%s", complaint)
	}
}

// eventually repeats an attempt until it has nothing to complain of.
func (p *probe) eventually(attempt func() string) {
	deadline := time.Now().Add(p.patience())
	pauses := backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	for complaint := attempt(); complaint != ""; complaint = attempt() {
		if time.Now().After(deadline) {
			p.failf("%s (tried for %v)", complaint, p.patience())
		}
		p.pause(pauses.NextBackOff())
	}
}

// pause lets time pass, for the few rules that are about time.
func (p *probe) pause(duration time.Duration) {
	wake.Sleep(p.ctx, duration)
	p.stopIfEnded()
}

// next advances one of the case's counters.
func (p *probe) next(counter *int) int {
	return read(p, func() int { *counter++; return *counter })
}

// start opens another binder.
func (p *probe) start() *process {
	started, err := p.runner.start(p.ctx)
	if err != nil {
		p.stop(&verdict{rule: "1.2", seen: "the binder did not start: " + err.Error(),
			cause: "It holds a lock, port or file that a second copy of it needs too."})
	}
	p.update(func() { p.processes = append(p.processes, started) })
	return started
}

// kill ends a program with no chance to clean up.
func (p *probe) kill(victim *process) {
	p.crashed.Store(true)
	victim.ended.Store(true)
	victim.kill()
}

// crash kills the case's binder and starts another in its place.
func (p *probe) crash() {
	p.kill(p.home)
	p.home = p.start()
}

func (p *probe) onCleanUp(closer func(context.Context) error) {
	p.update(func() { p.closers = append(p.closers, closer) })
}

// cleanUp closes what the case left open and removes its topology, also after
// a failure or an interrupt.
func (p *probe) cleanUp() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(p.ctx))
	defer cancel()
	var closing sync.WaitGroup
	for _, closer := range read(p, func() []func(context.Context) error { return slices.Clone(p.closers) }) {
		closing.Go(func() {
			if err := bounded(ctx, p.patience(), closer); err != nil && !p.outage.Load() {
				p.end(&verdict{rule: "1.4", seen: "Close, at the end of the case: " + err.Error(),
					cause: "Close waits for something that has already ended, or reports its own cancellation."})
			}
		})
	}
	closing.Wait()
	if err := p.removeTopology(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		p.note = fmt.Sprintf("destinations that start with %s may be left on the broker: %v", p.name, err)
	}
	for _, used := range p.processes {
		if used == p.home && !used.ended.Load() && p.ctx.Err() == nil && !p.outage.Load() {
			p.runner.idle <- used
		} else {
			_ = used.stop(ctx, p.patience()) // The case binder/close judges what Close returns.
		}
	}
}

func (p *probe) removeTopology(ctx context.Context) error {
	if len(p.destinations) == 0 {
		return nil
	}
	if p.home.ended.Load() {
		fresh, err := p.runner.start(ctx)
		if err != nil {
			return err
		}
		p.home, p.processes = fresh, append(p.processes, fresh)
	}
	var errs []error
	for _, d := range p.destinations {
		errs = append(errs, bounded(ctx, p.patience(), d.remove))
	}
	return errors.Join(errs...)
}
