package sdk_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestBatchKeepsTheFirstOutcomeOfEachMessage(t *testing.T) {
	outcomes := rapid.SampledFrom([]error{nil, nil, sdk.ErrRefused, errors.New("unknown")})
	testkit.Property(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 5).Draw(t, "size")
		var reports [][]error
		batch := sdk.NewBatch(make([]sdk.Message, size), func(outcomes []error) { reports = append(reports, outcomes) })
		want, resolved := make([]error, size), map[int]bool{}
		for range 10 {
			index, outcome := rapid.IntRange(0, size).Draw(t, "index, or the size for the rest"), outcomes.Draw(t, "outcome")
			if index == size {
				batch.ResolveRest(outcome)
			} else {
				batch.Resolve(index, outcome)
			}
			for i := range size {
				if !resolved[i] && (index == size || index == i) {
					want[i], resolved[i] = outcome, true
				}
			}
			if len(reports) != len(resolved)/size {
				t.Fatalf("%d reports with %d of %d resolved", len(reports), len(resolved), size)
			}
		}
		if errors.Join(want...) == nil {
			want = nil
		}
		if len(reports) == 1 && !slices.Equal(reports[0], want) {
			t.Fatalf("got %v, want %v", reports[0], want)
		}
	})
}

func TestBatchReportsOnceUnderContention(t *testing.T) {
	for range 200 {
		var reports atomic.Int32
		batch := sdk.NewBatch(make([]sdk.Message, 4), func([]error) { reports.Add(1) })
		var resolvers sync.WaitGroup
		for i := range 4 {
			resolvers.Go(func() { batch.Resolve(i, sdk.ErrRefused) })
		}
		batch.ResolveRest(sdk.ErrTooLarge)
		resolvers.Wait()
		if reports.Load() != 1 {
			t.Fatalf("%d reports", reports.Load())
		}
	}
}

func TestSendAndWaitKeepsWhatWasConfirmedBeforeTheContextEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	outcomes := sdk.SendAndWait(ctx, make([]sdk.Message, 2), func(_ context.Context, batch *sdk.Batch) error {
		batch.Resolve(0, nil)
		cancel()
		return nil
	})
	if outcomes[0] != nil || !errors.Is(outcomes[1], context.Canceled) {
		t.Errorf("the outcomes are %v", outcomes)
	}
}

func TestSendAndWaitReturnsAtOnceWithoutMessages(t *testing.T) {
	if outcomes := sdk.SendAndWait(t.Context(), nil, nil); len(outcomes) > 0 {
		t.Errorf("the outcomes are %v", outcomes)
	}
}
