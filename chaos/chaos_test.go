//go:build linux

package main

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// TestShortRuns has the kinds of fault that take about a second, and a rolling upgrade from the
// release, on both brokers at once.
func TestShortRuns(t *testing.T) {
	bin := t.TempDir()
	build := sync.OnceValue(func() error { return current.build(t.Context(), bin) })
	buildReleased := sync.OnceValue(func() error {
		return errors.Join(released.build(t.Context(), bin), releasedPlugins.build(t.Context(), bin))
	})
	for _, binder := range testbroker.Binders {
		t.Run(binder, func(t *testing.T) {
			testbroker.Address(t, binder)
			t.Parallel()
			s, _ := setupNamed(binder)
			s.window = smallWindow
			o := options{setup: s, version: current, seed: 1, faults: 16, messages: 10_000, rate: 1000, bin: bin, only: []string{
				"kill-plugin", "pause-plugin", "kill-host", "stop-host", "rolling-restart", "rebalance-storm", "pause-input",
				"pause-output", "stuck-handler", "cut", "stall", "slow", check.DeleteQueue,
			}}
			need(t, build())
			t.Run("faults", func(t *testing.T) { plantLoss(t, shortRun(t, o, (*rig).chaos)) })
			t.Run("upgrade", func(t *testing.T) {
				need(t, buildReleased())
				shortRun(t, o, (*rig).rollingUpgrade)
			})
		})
	}
}

// shortRun returns the folder with the journals.
func shortRun(t *testing.T, o options, mode func(*rig, context.Context) error) string {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	o.dir, o.out = t.TempDir(), t.Output()
	need(t, withRig(ctx, o, mode))
	return o.dir
}

// need skips the test for want of a broker or of the release, except in CI, and fails it for any other error.
func need(t *testing.T, err error) {
	t.Helper()
	if (errors.Is(err, testbroker.ErrUnavailable) || errors.Is(err, testbuild.ErrNoHistory)) && !testbroker.InCI() {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryFaultIsPlanned(t *testing.T) {
	planned := map[string]bool{"upgrade": true}
	for _, s := range setups {
		dealt := map[string]int{}
		for _, kind := range (options{setup: s}).plan(rand.New(rand.NewPCG(1, 0))) {
			planned[kind] = true
			dealt[kind]++
		}
		if !maps.Equal(dealt, s.faults) {
			t.Errorf("%s gets %v, want %v", s.name, dealt, s.faults)
		}
	}
	all := maps.Clone(injectors)
	maps.Copy(all, transactionFaults)
	got, want := slices.Sorted(maps.Keys(planned)), slices.Sorted(maps.Keys(all))
	if !slices.Equal(got, want) {
		t.Errorf("the set-ups have %v, want %v", got, want)
	}
}

// plantLoss shows that the checker misses no single message among a real run's.
func plantLoss(t *testing.T, dir string) {
	run, err := check.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	victim := run.Entries[slices.IndexFunc(run.Entries, func(e journal.Entry) bool { return e.Event == journal.Confirmed })].ID
	run.Entries = slices.DeleteFunc(run.Entries, func(e journal.Entry) bool { return e.ID == victim && e.Event == journal.Handled })
	if report := check.Judge(run); report.OK() || !slices.Equal(report.Lost, []journal.ID{victim}) {
		t.Errorf("the planted loss of message %d went unnoticed:\n%v", victim.Sequence(), report)
	}
}
