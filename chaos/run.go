//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

func (r *rig) chaos(ctx context.Context) error {
	if r.setup.run != nil {
		return r.setup.run(r, ctx)
	}
	if r.setup.scales {
		return r.scale(ctx)
	}
	return r.inject(ctx, r.plan(rand.New(rand.NewPCG(r.seed, 0))))
}

// inject puts a running pipeline through the planned faults, and has the journals judged.
func (r *rig) inject(ctx context.Context, plan []string) (err error) {
	if err := r.startPipeline(ctx); err != nil {
		return err
	}
	var faults []check.Fault
	random, earlier := rand.New(rand.NewPCG(r.seed, 1)), map[string]int{}
	for i, kind := range plan {
		f := &fault{rig: r, random: random, earlier: earlier[kind], turn: int(r.seed%12) + earlier[kind]}
		earlier[kind]++
		err = f.run(ctx, kind)
		if f.Healed > 0 {
			faults = append(faults, f.Fault)
		}
		r.printf("%s %3d %-16s %-9s %6.2fs %8d confirmed", time.Now().Format("15:04:05.000"), i+1, f.Kind, f.Target,
			time.Duration(f.End-f.Start).Seconds(), r.confirmed)
		if err != nil {
			return errors.Join(fmt.Errorf("fault %d, %s: %w", i+1, kind, err), r.run(faults).Save(r.dir))
		}
	}
	for err == nil && r.confirmed < r.messages {
		err = errors.Join(sleep(ctx, 500*time.Millisecond), r.awaitFlow(ctx, journal.Now()))
	}
	return errors.Join(err, r.conclude(ctx, faults))
}

// run injects the fault, and waits until messages flow again.
func (f *fault) run(ctx context.Context, kind string) error {
	f.Kind = kind
	defer func() { f.End = journal.Now() }()
	if err := sleep(ctx, f.gap+f.upTo(100*time.Millisecond)); err != nil {
		return err
	}
	f.Start = journal.Now()
	if err := injectors[kind](f, ctx); err != nil {
		return err
	}
	f.Healed = cmp.Or(f.Healed, journal.Now())
	return f.awaitFlow(ctx, journal.Now())
}

func (r *rig) run(faults []check.Fault) check.Run {
	// Members take turns in a partition that they share. They compete for it in the release, and
	// once the node with its lock is lost.
	if r.setup.binder == rabbit && (r.version != current || r.setup.nodes > 1) {
		return check.Run{Faults: faults, Unordered: []int{shared}}
	}
	return check.Run{Faults: faults}
}

func (r *rig) conclude(ctx context.Context, faults []check.Fault) error {
	if r.setup.waits {
		return r.concludeWaiting(ctx, faults)
	}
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
