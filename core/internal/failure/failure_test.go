package failure_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/internal/testkit"
)

var errBoom = errors.New("boom")

func TestDecide(t *testing.T) {
	permanent, requeue := failure.Mark(errBoom, failure.Permanent), failure.Mark(errBoom, failure.Requeue)
	for name, c := range map[string]struct {
		err      error
		attempt  int
		last     failure.Action
		recovers bool
		want     failure.Decision
	}{
		"first":                   {errBoom, 1, failure.Park, false, failure.Decision{Action: failure.Retry, Wait: time.Second}},
		"second":                  {errBoom, 2, failure.Drop, true, failure.Decision{Action: failure.Retry, Wait: 2 * time.Second}},
		"last":                    {errBoom, 3, failure.Park, false, failure.Decision{Action: failure.Park}},
		"last, dropped":           {errBoom, 3, failure.Drop, false, failure.Decision{Action: failure.Drop}},
		"last, released":          {errBoom, 3, failure.Release, false, failure.Decision{Action: failure.Release, Wait: 3 * time.Second}},
		"last, recovered":         {errBoom, 3, failure.Drop, true, failure.Decision{Action: failure.Recover}},
		"permanent":               {fmt.Errorf("in: %w", permanent), 1, failure.Park, false, failure.Decision{Action: failure.Park, Final: true}},
		"permanent, not released": {permanent, 1, failure.Release, false, failure.Decision{Action: failure.Park, Final: true}},
		"permanent, recovered":    {permanent, 1, failure.Park, true, failure.Decision{Action: failure.Recover, Final: true}},
		"requeue":                 {requeue, 9, failure.Drop, true, failure.Decision{Action: failure.Release, Wait: 3 * time.Second}},
		"both":                    {errors.Join(requeue, permanent), 1, failure.Park, false, failure.Decision{Action: failure.Park, Final: true}},
		"passing, by default permanent": {failure.MarkDefault(failure.Mark(errBoom, failure.Transient), failure.Permanent), 1, failure.Park, false,
			failure.Decision{Action: failure.Retry, Wait: time.Second}},
	} {
		policy := failure.Policy{MaxAttempts: 3, InitialWait: time.Second, MaxWait: 3 * time.Second, Multiplier: 2, Last: c.last, Recovers: c.recovers}
		if got := failure.Decide(c.err, c.attempt, 0, policy); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestWaitsGrowToTheirMaximumAndNoFurther(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		p := failure.Policy{
			InitialWait: time.Duration(rapid.Int64Range(0, 1e12).Draw(t, "initial")),
			MaxWait:     time.Duration(rapid.Int64Range(0, 1e15).Draw(t, "max")),
			Multiplier:  rapid.Float64Range(1, 100).Draw(t, "multiplier"),
		}
		attempt := rapid.IntRange(1, 2000).Draw(t, "attempt")
		if wait, next := p.Wait(attempt), p.Wait(attempt+1); wait < min(p.InitialWait, p.MaxWait) || next < wait || next > p.MaxWait {
			t.Fatalf("%v, and then %v", wait, next)
		}
	})
}

func TestOnlyABareSkipIsNoFailure(t *testing.T) {
	for i, c := range []struct {
		err     error
		skipped bool
	}{
		{failure.ErrSkip, true}, {fmt.Errorf("why: %w", errors.Join(failure.ErrSkip)), true},
		{errors.Join(failure.ErrSkip, errBoom), false}, {failure.Mark(failure.ErrSkip, failure.Permanent), false}, {errBoom, false},
	} {
		if got := failure.UnlessSkip(c.err); (got == nil) != c.skipped {
			t.Errorf("%d: %v gives %v", i, c.err, got)
		}
	}
}
