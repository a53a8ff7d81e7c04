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

	"github.com/streamhost/streamhost/conformance/internal/cases"
	"github.com/streamhost/streamhost/conformance/internal/interpose"
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
)

// runner holds what the cases of one run share.
type runner struct {
	rig    *rig.Rig
	target Target
	// prefix makes this run's names differ from those of any other.
	prefix string
}

// run checks the target. Each selected case goes through around, which may
// leave it out by not calling check.
func run(ctx context.Context, target Target, around func(id string, check func() Result)) (*Report, error) {
	selected, err := regexp.Compile(target.Run)
	if err != nil {
		return nil, fmt.Errorf("the filter for cases is not a regular expression: %w", err)
	}
	all := cases.All()
	if !slices.ContainsFunc(all, func(c probe.Case) bool { return selected.MatchString(c.ID) }) {
		return nil, fmt.Errorf("no case matches %q; ids look like %s", target.Run, all[0].ID)
	}
	if target.Patience < 0 || target.Parallel < 0 {
		return nil, fmt.Errorf("patience (%v) and parallel (%d) cannot be negative", target.Patience, target.Parallel)
	}
	target.Depth = cmp.Or(target.Depth, Default)
	if !slices.Contains([]Depth{Quick, Default, Thorough}, target.Depth) {
		return nil, fmt.Errorf("the depth is %q; want quick, default or thorough", target.Depth)
	}
	target.Patience = cmp.Or(target.Patience, 30*time.Second)
	target.Parallel = min(cmp.Or(target.Parallel, 12), len(all))
	target.Seed = cmp.Or(target.Seed, 1+rand.Uint64N(1e9))
	target.Logger = cmp.Or(target.Logger, slog.New(slog.DiscardHandler))
	r := &runner{
		target: target, prefix: fmt.Sprintf("conformance-%08x", rand.Uint32()),
		rig: &rig.Rig{
			Options: target.Options, ProducerOptions: target.ProducerOptions, ConsumerOptions: target.ConsumerOptions,
			RestartBroker: target.RestartBroker, CutConnections: target.CutConnections,
			Seed: target.Seed, Patience: target.Patience, Logger: target.Logger,
			Quick: target.Depth == Quick, Thorough: target.Depth == Thorough, ProxyOption: target.Proxy,
			Launch: target.launch, Idle: make(chan *rig.Process, target.Parallel),
		},
	}
	if target.Proxy != "" || target.ProxyAt != "" {
		proxy, options, err := interpose.Proxy(target.Options, target.Proxy, target.ProxyAt)
		if err != nil {
			return nil, err
		}
		defer proxy.Close()
		if target.ProxyAt != "" {
			r.rig.SharedProxy, r.rig.Options = proxy, options
		}
	}
	defer r.rig.StopIdle(context.WithoutCancel(ctx))

	started := time.Now()
	if err := r.preflight(ctx); err != nil {
		return nil, err
	}
	spec := r.rig.Spec
	report := &Report{
		Suite: suiteVersion(), Depth: target.Depth, Options: secret.Masked(target.Options, spec.BinderOptions),
		ProducerOptions: secret.Masked(target.ProducerOptions, spec.ProducerOptions), ConsumerOptions: secret.Masked(target.ConsumerOptions, spec.ConsumerOptions),
		Binder: r.rig.Spec.Name, Version: r.rig.Spec.Version, Capabilities: rig.CapabilityNames(r.rig.Spec.Capabilities),
		Linked: !r.rig.Killable, Seed: r.rig.Seed,
	}
	if report.SHA256, err = target.checksum(); err != nil {
		return nil, err
	}
	report.Cases, report.Complete = r.checkAll(ctx, all, func(id string, check func() Result) {
		if selected.MatchString(id) {
			around(id, check)
		}
	})
	for i, c := range all {
		if c.Outage(r.rig) && report.Cases[i].Status == Skip {
			report.OutagesSkipped++
		}
	}
	report.Seconds = secondsSince(started)
	return report, ctx.Err()
}

// preflight turns a missing program or broker into one error, instead of a
// failure of every case.
func (r *runner) preflight(ctx context.Context) error {
	first, err := r.rig.Start(ctx, r.rig.Options, &secret.Detector{})
	if err != nil {
		return fmt.Errorf("start the binder: %w", err)
	}
	r.rig.Spec, r.rig.Killable = first.Spec, first.Kill != nil
	r.rig.Proxied = r.target.Proxy != "" || first.Network != nil
	r.rig.Secrets = slices.Concat(secret.Marks(r.target.Options, first.Spec.BinderOptions),
		secret.Marks(r.target.ProducerOptions, first.Spec.ProducerOptions), secret.Marks(r.target.ConsumerOptions, first.Spec.ConsumerOptions))
	r.rig.Secrets = secret.WithEncodings(r.rig.Secrets...)
	r.rig.Idle <- first
	p := probe.New(ctx, r.rig, r.prefix+"-0")
	var bindErr error
	p.Perform(func(p *probe.Probe) { _, bindErr = p.Destination().TryProducer() })
	if bindErr != nil {
		return fmt.Errorf("the binder cannot bind a producer; check its options and that its broker is running: %w", bindErr)
	}
	// Its log was not searched, since only its spec has told what is secret.
	r.rig.StopIdle(ctx)
	return nil
}

func (r *runner) checkAll(ctx context.Context, all []probe.Case, around func(string, func() Result)) (results []Result, complete bool) {
	results = make([]Result, len(all))
	var mu sync.Mutex
	finished := 0
	checkOne := func(i int) {
		c := all[i]
		results[i] = resultOf(c, Skip, "not selected")
		around(c.ID, func() Result {
			result := r.check(ctx, c, fmt.Sprintf("%s-%d", r.prefix, i+1))
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
				results[i] = resultOf(c, Skip, "the run was interrupted")
				return results[i]
			}
			results[i] = result
			finished++
			if r.target.Progress != nil {
				r.target.Progress(result)
			}
			return result
		})
	}

	var workers sync.WaitGroup
	slots := make(chan struct{}, r.target.Parallel)
	for i, c := range all {
		if c.Slow && !c.Disruptive(r.rig) {
			workers.Go(func() { checkOne(i) })
		}
	}
	// The longer cases come last in the list, so they start first.
	for i, c := range slices.Backward(all) {
		if !c.Slow && !c.Disruptive(r.rig) {
			slots <- struct{}{}
			workers.Go(func() {
				defer func() { <-slots }()
				checkOne(i)
			})
		}
	}
	workers.Wait()
	r.rig.StopIdle(context.WithoutCancel(ctx))
	for i, c := range all {
		if c.Disruptive(r.rig) {
			checkOne(i)
		}
	}
	return results, finished == len(all)
}

func (r *runner) check(ctx context.Context, c probe.Case, name string) Result {
	for _, need := range c.Needs {
		if !need.Met(r.rig) {
			return resultOf(c, Skip, need.Lacking)
		}
	}
	started := time.Now()
	p := probe.New(ctx, r.rig, name)
	if ctx.Err() == nil {
		p.Perform(c.Run)
	}
	result := resultOf(c, Pass, p.Note)
	if v := p.Verdict(); v != nil {
		result = resultOfVerdict(c, v)
	}
	result.Detail = secret.Scrub(result.Detail, r.rig.Secrets)
	result.Duplicates, result.Seconds = p.Duplicates, secondsSince(started)
	return result
}

func resultOf(c probe.Case, status Status, detail string) Result {
	return Result{ID: c.ID, Status: status, Detail: detail, Rule: c.Rule, Mandatory: len(c.Needs) == 0}
}

func secondsSince(start time.Time) float64 {
	return float64(time.Since(start).Milliseconds()) / 1000
}
func resultOfVerdict(c probe.Case, v *verdict.Verdict) Result {
	if v.Skip {
		result := resultOf(c, Skip, v.Seen)
		result.Mandatory = false
		return result
	}
	var cause string
	c.Rule, cause = c.Explain(v)
	detail := fmt.Sprintf("Rule %s: %s\nSeen: %s", c.Rule, cases.RuleText(c.Rule), v.Seen)
	if cause != "" {
		detail += "\nUsual cause: " + cause
	}
	return resultOf(c, Fail, detail)
}
