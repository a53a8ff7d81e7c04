package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

// The longest that a partition may stand still when it moves, after a clean stop and after a kill.
const (
	cleanHandover  = 2 * time.Second
	killedHandover = 5 * time.Second
)

// Scaling is a run of one sender, and of instances that come and go.
type Scaling struct {
	Confirmed []journal.ID
	Handled   []Handling
	// Killed has when each instance was killed, if it was.
	Killed map[int]int64
}

// Handling is an instance's entry for a message that it has finished with.
type Handling struct {
	journal.Entry
	Instance int
}

// ScalingReport is the verdict on a [Scaling].
type ScalingReport struct {
	Confirmed, Lost, Reordered int
	// Repeated counts the duplicates of what a killed instance had handled, and Duplicates all others.
	Repeated, Duplicates int
	// Clean and AfterKill have how long each handover took.
	Clean, AfterKill []time.Duration
}

// JudgeScaling follows each partition from instance to instance.
func JudgeScaling(run Scaling) ScalingReport {
	r := ScalingReport{Confirmed: len(run.Confirmed)}
	handledBy, last, highest := map[journal.ID]int{}, map[int]Handling{}, map[int]journal.ID{}
	for _, h := range slices.SortedStableFunc(slices.Values(run.Handled), func(a, b Handling) int { return cmp.Compare(a.At, b.At) }) {
		before, follows := last[h.Partition]
		killedAt, killed := run.Killed[before.Instance]
		moved := follows && before.Instance != h.Instance
		// An instance that was killed later on has handed this partition over cleanly.
		orphaned := moved && killed && killedAt < h.At
		if orphaned {
			r.AfterKill = append(r.AfterKill, time.Duration(h.At-killedAt))
		} else if moved {
			r.Clean = append(r.Clean, time.Duration(h.At-before.At))
		}
		earlier, again := handledBy[h.ID]
		if at, died := run.Killed[earlier]; again && died && at < h.At {
			r.Repeated++
		} else if again {
			r.Duplicates++
		}
		// Only the successor of a killed instance may go back, and only to what has been handled.
		if !again && h.ID < highest[h.Partition] || again && !orphaned && h.ID < before.ID {
			r.Reordered++
		}
		handledBy[h.ID], last[h.Partition], highest[h.Partition] = h.Instance, h, max(highest[h.Partition], h.ID)
	}
	for _, id := range run.Confirmed {
		if _, handled := handledBy[id]; !handled {
			r.Lost++
		}
	}
	return r
}

// OK also wants handovers of both kinds, without which the run has shown nothing.
func (r ScalingReport) OK() bool {
	return r.Lost+r.Reordered+r.Duplicates == 0 && len(r.Clean) > 0 && len(r.AfterKill) > 0 &&
		slices.Max(r.Clean) <= cleanHandover && slices.Max(r.AfterKill) <= killedHandover
}

func (r ScalingReport) String() string {
	longest := func(all []time.Duration) time.Duration {
		return slices.Max(append([]time.Duration{0}, all...)).Round(time.Millisecond)
	}
	return fmt.Sprintf("%d confirmed, %d lost, %d reordered, %d duplicates, and %d repeated after kills\n"+
		"%d clean handovers, the longest in %v (limit %v)\n%d after kills, the longest in %v (limit %v)",
		r.Confirmed, r.Lost, r.Reordered, r.Duplicates, r.Repeated,
		len(r.Clean), longest(r.Clean), cleanHandover, len(r.AfterKill), longest(r.AfterKill), killedHandover)
}
