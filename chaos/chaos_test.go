//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// TestShortRun has the kinds of fault that take about a second, on both brokers at once.
func TestShortRun(t *testing.T) {
	for kind, required := range map[string]func(testing.TB) string{rabbit: testbroker.Rabbit, kafka: testbroker.Kafka} {
		t.Run(kind, func(t *testing.T) {
			required(t)
			t.Parallel()
			o := options{
				kind: kind, nodes: 1, seed: 1, faults: 20, messages: 10_000, rate: 1000,
				bin: t.TempDir(), dir: t.TempDir(), out: t.Output(),
				only: []string{"kill-plugin", "pause-plugin", "kill-host", "stop-host", "rebalance-storm", "cut", "stall", "slow", "delete-queue"},
			}
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			if err := build(ctx, o.bin); err != nil {
				t.Fatal(err)
			}
			if err := withRig(ctx, o, (*rig).chaos); errors.Is(err, testbroker.ErrUnavailable) && !testbroker.InCI() {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			plantLoss(t, o.dir)
		})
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
