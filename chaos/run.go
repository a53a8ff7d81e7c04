//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

// plan deals the faults: one of each kind, then more by their shares, all shuffled.
func (r *rig) plan(random *rand.Rand) ([]kind, error) {
	for _, name := range r.only {
		if !slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name && k.fits(r.broker) }) {
			return nil, fmt.Errorf("there is no fault %q for %d %s nodes", name, r.nodes, r.kind)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool {
		return !k.fits(r.broker) || len(r.only) > 0 && !slices.Contains(r.only, k.name)
	})
	dealt := map[string]int{}
	plan := make([]kind, r.faults)
	for i := range plan {
		plan[i] = slices.MinFunc(chosen, func(a, b kind) int { return cmp.Compare(dealt[a.name]*b.share, dealt[b.name]*a.share) })
		dealt[plan[i].name]++
	}
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan, nil
}

// chaos injects the planned faults into a running pipeline, and has the journals judged.
func (r *rig) chaos(ctx context.Context) error {
	random := rand.New(rand.NewPCG(r.seed, 0))
	plan, err := r.plan(random)
	if err != nil {
		return err
	}
	if err := r.startPipeline(ctx); err != nil {
		return err
	}
	var faults []check.Fault
	turns := map[string]int{}
	for i, k := range plan {
		f := &fault{rig: r, random: random, turn: int(r.seed%4) + turns[k.name]}
		turns[k.name]++
		if err = f.run(ctx, k); f.Healed > 0 {
			faults = append(faults, f.Fault)
		}
		r.printf("%s %3d %-15s %-9s %6.2fs %8d confirmed", time.Now().Format("15:04:05.000"), i+1, f.Kind, f.Target,
			time.Duration(f.End-f.Start).Seconds(), r.confirmed)
		if err != nil {
			return errors.Join(fmt.Errorf("fault %d, %s: %w", i+1, k.name, err), r.run(faults).Save(r.dir))
		}
	}
	for err == nil && r.confirmed < r.messages {
		err = errors.Join(sleep(ctx, 500*time.Millisecond), r.awaitFlow(ctx, journal.Now()))
	}
	return errors.Join(err, r.conclude(ctx, faults))
}

// run injects the fault, and waits until messages flow again.
func (f *fault) run(ctx context.Context, k kind) error {
	f.Kind = k.name
	defer func() { f.End = journal.Now() }()
	if err := sleep(ctx, f.gap+f.upTo(100*time.Millisecond)); err != nil {
		return err
	}
	f.Start = journal.Now()
	if err := k.inject(f, ctx); err != nil {
		return err
	}
	f.Healed = cmp.Or(f.Healed, journal.Now())
	return f.awaitFlow(ctx, journal.Now())
}

func (r *rig) run(faults []check.Fault) check.Run {
	if r.kind == rabbit {
		return check.Run{Faults: faults, Unordered: []int{contested}}
	}
	return check.Run{Faults: faults}
}

func (r *rig) conclude(ctx context.Context, faults []check.Fault) error {
	return errors.Join(r.stopPipeline(ctx), r.run(faults).Save(r.dir), judge(r.options))
}

func judge(o options) error {
	run, err := check.Load(o.dir)
	if err != nil {
		return err
	}
	report := check.Judge(run)
	fmt.Fprintf(o.out, "\n%v\n", report)
	if !report.OK() {
		return errors.New("a guarantee did not hold")
	}
	return nil
}
