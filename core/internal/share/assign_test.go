package share

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestSharesAreEvenAndOnlyTheNewcomersPartitionsMove(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		partitions, members := rapid.IntRange(1, 100).Draw(t, "partitions"), rapid.IntRange(1, 120).Draw(t, "members")
		before, after, counts := owners(partitions, members), owners(partitions, members+1), make([]int, members)
		for partition, rank := range before {
			counts[rank]++
			if after[partition] != rank && after[partition] != members {
				t.Fatalf("partition %d moved from member %d to %d, which was there already", partition, rank, after[partition])
			}
		}
		if slices.Max(counts)-slices.Min(counts) > 1 {
			t.Fatalf("the shares are %v", counts)
		}
	})
}

func TestAssignmentIsThatOfEveryRelease(t *testing.T) {
	if got, want := owners(12, 5), []int{0, 0, 4, 3, 2, 2, 2, 3, 3, 4, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
