// Package check judges a chaos run by its journals. It shares no code with the host or the binders.
package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

// The stages at which messages are delivered.
const (
	Processor = iota
	Members
	stages
)

// Fault is one fault, as its injector saw it.
type Fault struct {
	Kind, Target string
	// Healed is when nothing kept the applications from working any longer, and End when they did.
	Start, Healed, End int64
	// Allowed is how many duplicates the windows that the fault touched can explain, by stage.
	Allowed [stages]int
	// Orphaned is how long a killed host's plugin and socket outlived it.
	Orphaned time.Duration `json:",omitempty"`
}

func (f Fault) tookQueueFrom(e journal.Entry) bool {
	return f.Kind == "delete-queue" && f.Start <= e.Sent && e.Sent <= f.End
}

// Run is all that the checker is told.
type Run struct {
	Entries []journal.Entry `json:"-"`
	// Faults are in order, and do not overlap.
	Faults []Fault
	// Unordered lists the partitions for which members compete, and which so have no order there.
	Unordered []int
}

// Report is the verdict on a run.
type Report struct {
	Confirmed, NotSent, Handled, Parked, Duplicates int
	// Lost messages were confirmed, and neither handled nor parked.
	Lost []journal.ID
	// Reordered deliveries were a message's first, and came after that of a later message.
	Reordered []journal.Entry
	// Excess deliveries are duplicates that no fault's windows explain.
	Excess []journal.Entry
	// Misparked messages were parked although no handler had rejected them, and their queue was there.
	Misparked []journal.ID
	Faults    []Outcome
}

// Outcome is what one fault cost.
type Outcome struct {
	Fault
	Duplicates [stages]int
	// Recovery is the time from Healed until a message sent after that had been handled in every
	// partition. It is negative if that never happened.
	Recovery time.Duration
}

// OK reports whether every guarantee held, in a run that did something.
func (r *Report) OK() bool {
	stuck := slices.ContainsFunc(r.Faults, func(o Outcome) bool { return o.Recovery < 0 })
	return r.Confirmed > 0 && !stuck && len(r.Lost)+len(r.Reordered)+len(r.Excess)+len(r.Misparked) == 0
}

// Judge compares what was confirmed with what was handled or parked.
func Judge(run Run) *Report {
	slices.SortStableFunc(run.Entries, func(a, b journal.Entry) int { return cmp.Compare(a.At, b.At) })
	r := new(Report)
	for _, f := range run.Faults {
		r.Faults = append(r.Faults, Outcome{Fault: f, Recovery: recovery(run.Entries, f.Healed)})
	}
	type lane struct{ stage, sender, partition int }
	latest := map[lane]journal.ID{}
	histories := map[journal.ID]history{}
	for _, e := range run.Entries {
		if e.Event == journal.Overtaken && !slices.ContainsFunc(run.Faults, func(f Fault) bool { return f.tookQueueFrom(e) }) {
			continue
		}
		before := histories[e.ID]
		histories[e.ID] = before | 1<<e.Event
		stage, again := Members, before.has(journal.Handled) || before.has(journal.Rejected)
		switch e.Event {
		case journal.Processed:
			stage, again = Processor, before.has(journal.Processed)
		case journal.Handled, journal.Rejected:
		default:
			continue
		}
		switch l := (lane{stage, e.ID.Sender(), e.ID.Partition()}); {
		case again:
			r.charge(stage, e)
		case stage == Members && slices.Contains(run.Unordered, l.partition):
		case e.ID < latest[l]:
			r.Reordered = append(r.Reordered, e)
		default:
			latest[l] = e.ID
		}
	}
	for id, h := range histories {
		r.tally(id, h)
	}
	slices.Sort(r.Lost)
	slices.Sort(r.Misparked)
	return r
}

// history is the set of a message's events.
type history uint8

func (h history) has(e journal.Event) bool { return h&(1<<e) != 0 }

func (r *Report) tally(id journal.ID, h history) {
	if h.has(journal.Parked) && !h.has(journal.Rejected) && !h.has(journal.Overtaken) {
		r.Misparked = append(r.Misparked, id)
	}
	if h.has(journal.NotSent) {
		r.NotSent++
	}
	if !h.has(journal.Confirmed) {
		return
	}
	switch r.Confirmed++; {
	case h.has(journal.Handled):
		r.Handled++
	case h.has(journal.Parked):
		r.Parked++
	default:
		r.Lost = append(r.Lost, id)
	}
}

// charge puts a duplicate down to a fault during which its message was under way.
func (r *Report) charge(stage int, e journal.Entry) {
	r.Duplicates++
	for i := range r.Faults {
		if f := &r.Faults[i]; e.Sent <= f.End && f.Start <= e.At && f.Duplicates[stage] < f.Allowed[stage] {
			f.Duplicates[stage]++
			return
		}
	}
	r.Excess = append(r.Excess, e)
}

func recovery(entries []journal.Entry, healed int64) time.Duration {
	from, _ := slices.BinarySearchFunc(entries, healed, func(e journal.Entry, t int64) int { return cmp.Compare(e.At, t) })
	flowing := map[int]bool{}
	for _, e := range entries[from:] {
		if e.Event == journal.Handled && e.Sent >= healed {
			if flowing[e.ID.Partition()] = true; len(flowing) == journal.Partitions {
				return time.Duration(e.At - healed)
			}
		}
	}
	return -1
}
