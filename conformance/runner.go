package conformance

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

const maxMessageBytes = 8 << 20

// testCase is one experiment on a binder.
type testCase struct {
	id   string
	rule string
	// needs is empty for a mandatory case.
	needs []need
	run   func(*probe)
	// cause is what is usually wrong with a binder that fails the case.
	cause string
}

// allCases lists the suite in the order of its reports.
func allCases() []testCase {
	return slices.Concat(binderCases, sendCases, messageCases, groupCases, partitionCases, settleCases,
		flowCases, parkCases, replayCases, featureCases, crashCases, modelCases)
}

// runner holds what the cases of one run share.
type runner struct {
	Target
	launch launchFunc
	// prefix makes this run's names differ from those of any other.
	prefix   string
	spec     sdk.Spec
	killable bool
	// idle holds binders that have passed their last case, to be used again.
	idle chan *process
}

// run checks the target. Each selected case goes through around, which may
// leave it out by not calling check.
func run(ctx context.Context, target Target, launch launchFunc, around func(id string, check func() Result)) (*Report, error) {
	selected, err := regexp.Compile(target.Run)
	if err != nil {
		return nil, fmt.Errorf("the filter for cases is not a regular expression: %w", err)
	}
	cases := allCases()
	if !slices.ContainsFunc(cases, func(c testCase) bool { return selected.MatchString(c.id) }) {
		return nil, fmt.Errorf("no case matches %q; ids look like %s", target.Run, cases[0].id)
	}
	if target.Patience < 0 || target.Parallel < 0 {
		return nil, fmt.Errorf("patience (%v) and parallel (%d) cannot be negative", target.Patience, target.Parallel)
	}
	target.Patience = cmp.Or(target.Patience, 30*time.Second)
	target.Parallel = min(cmp.Or(target.Parallel, 12), len(cases))
	target.Seed = cmp.Or(target.Seed, 1+rand.Uint64N(1e9))
	target.Logger = cmp.Or(target.Logger, slog.New(slog.DiscardHandler))
	r := &runner{
		Target: target, launch: launch,
		prefix: fmt.Sprintf("conformance-%08x", rand.Uint32()), idle: make(chan *process, target.Parallel),
	}
	defer r.stopIdle(context.WithoutCancel(ctx))

	started := time.Now()
	if err := r.preflight(ctx); err != nil {
		return nil, err
	}
	report := &Report{
		Binder: r.spec.Name, Version: r.spec.Version, Capabilities: capabilityNames(r.spec.Capabilities),
		Linked: !r.killable, Seed: r.Seed,
	}
	report.Cases, report.Complete = r.checkAll(ctx, cases, func(id string, check func() Result) {
		if selected.MatchString(id) {
			around(id, check)
		}
	})
	report.Seconds = secondsSince(started)
	return report, ctx.Err()
}

// preflight turns a missing program or broker into one error, instead of a
// failure of every case.
func (r *runner) preflight(ctx context.Context) error {
	first, err := r.start(ctx)
	if err != nil {
		return fmt.Errorf("start the binder: %w", err)
	}
	r.spec, r.killable = first.spec, first.kill != nil
	r.idle <- first
	p := newProbe(ctx, r, r.prefix+"-0")
	var bindErr error
	p.perform(func(p *probe) { _, bindErr = p.destination().tryProducer() })
	if bindErr != nil {
		return fmt.Errorf("the binder cannot bind a producer; check its options and that its broker is running: %w", bindErr)
	}
	return nil
}

func (r *runner) checkAll(ctx context.Context, cases []testCase, around func(string, func() Result)) (results []Result, complete bool) {
	results = make([]Result, len(cases))
	var mu sync.Mutex
	finished := 0
	checkOne := func(i int) {
		c := cases[i]
		results[i] = c.result(Skip, "not selected")
		around(c.id, func() Result {
			result := r.check(ctx, c, fmt.Sprintf("%s-%d", r.prefix, i+1))
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
				results[i] = c.result(Skip, "the run was interrupted")
				return results[i]
			}
			results[i] = result
			finished++
			if r.Progress != nil {
				r.Progress(result)
			}
			return result
		})
	}

	var workers sync.WaitGroup
	slots := make(chan struct{}, r.Parallel)
	// The slow cases come last in the list, so they start first.
	for i, c := range slices.Backward(cases) {
		if !c.disruptive() {
			slots <- struct{}{}
			workers.Go(func() {
				defer func() { <-slots }()
				checkOne(i)
			})
		}
	}
	workers.Wait()
	r.stopIdle(context.WithoutCancel(ctx))
	for i, c := range cases {
		if c.disruptive() {
			checkOne(i)
		}
	}
	return results, finished == len(cases)
}

func (r *runner) check(ctx context.Context, c testCase, name string) Result {
	for _, need := range c.needs {
		if !need.met(r) {
			return c.result(Skip, need.lacking)
		}
	}
	started := time.Now()
	p := newProbe(ctx, r, name)
	if ctx.Err() == nil {
		p.perform(c.run)
	}
	result := c.result(Pass, p.note)
	if v := p.verdict(); v != nil {
		result = v.result(c)
	}
	result.Duplicates, result.Seconds = p.duplicates, secondsSince(started)
	return result
}

func (c testCase) result(status Status, detail string) Result {
	return Result{ID: c.id, Status: status, Detail: detail, Rule: c.rule, Mandatory: len(c.needs) == 0}
}

func (c testCase) disruptive() bool {
	return slices.ContainsFunc(c.needs, func(n need) bool { return n.disruptive })
}

func (r *runner) start(ctx context.Context) (*process, error) {
	// The launcher gives up by itself when the context ends, and leaves no program behind.
	ctx, cancel := context.WithTimeout(ctx, 3*r.Patience)
	defer cancel()
	return r.launch(ctx, sdk.Config{Name: "conformance", Options: r.Options, MaxMessageBytes: maxMessageBytes, Logger: r.Logger})
}

func (r *runner) stopIdle(ctx context.Context) {
	var stopping sync.WaitGroup
	for len(r.idle) > 0 {
		idle := <-r.idle
		// The case binder/close judges what Close returns.
		stopping.Go(func() { _ = idle.stop(ctx, r.Patience) })
	}
	stopping.Wait()
}

func secondsSince(start time.Time) float64 {
	return float64(time.Since(start).Milliseconds()) / 1000
}
