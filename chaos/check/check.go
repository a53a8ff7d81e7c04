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
	// Progress is the work that had to go on while the fault lasted.
	Progress *Progress `json:",omitempty"`
	// Delay is that of all messages of the sender DelayedBy. They have no order.
	Delay     time.Duration `json:",omitempty"`
	DelayedBy int           `json:",omitempty"`
}

// The kinds of fault that change what is promised.
const (
	DeleteQueue     = "delete-queue"
	GrowTopic       = "grow-topic"
	UncleanElection = "unclean-election"
)

// Progress asks that messages which were sent after From be handled before Until, in at least
// so many Partitions, of which none is below First.
type Progress struct {
	From, Until       int64
	Partitions, First int
}

func (p Progress) madeIn(entries []journal.Entry) bool {
	flowing := map[int]bool{}
	for _, e := range entries {
		if e.Event == journal.Handled && e.Sent >= p.From && e.At <= p.Until && e.Partition >= p.First {
			flowing[e.Partition] = true
		}
	}
	return len(flowing) >= p.Partitions
}

// Run is all that the checker is told.
type Run struct {
	Entries []journal.Entry `json:"-"`
	// Faults are in order, and do not overlap.
	Faults []Fault
	// Unordered lists the partitions for which members compete, and which so have no order there.
	Unordered []int
}

// sentDuring reports whether a message was sent during a fault of the kind.
func (run Run) sentDuring(kind string, e journal.Entry) bool {
	return slices.ContainsFunc(run.Faults, func(f Fault) bool { return f.Kind == kind && f.Start <= e.Sent && e.Sent <= f.End })
}

// sequence is the messages of one sender and key that must keep their order at a stage.
type sequence struct{ stage, sender, key, partition int }

// sequenceOf tells the partitions of one key apart once the members' topic has grown, since
// Kafka has no order between what the key left in its old partition and what goes to its new one.
func (run Run) sequenceOf(stage int, e journal.Entry) sequence {
	s := sequence{stage, e.ID.Sender(), e.ID.Key(), e.ID.Partition()}
	if stage == Members && slices.ContainsFunc(run.Faults, func(f Fault) bool { return f.Kind == GrowTopic && f.Start <= e.At }) {
		s.partition = e.Partition
	}
	return s
}

// Report is the verdict on a run.
type Report struct {
	Confirmed, NotSent, Handled, Parked, Duplicates int
	// Truncated counts the messages that the broker itself lost before they were read.
	Truncated int
	// Lost messages were confirmed, and neither handled nor parked.
	Lost []journal.ID
	// Reordered deliveries were a message's first, and came after that of a later message.
	Reordered []journal.Entry
	// Excess deliveries are duplicates that no fault's windows explain.
	Excess []journal.Entry
	// Misparked messages were parked although no handler had rejected them, and their queue was there.
	Misparked []journal.ID
	// Early deliveries came before their delay was over.
	Early  []journal.Entry
	Faults []Outcome
}

// Outcome is what one fault cost.
type Outcome struct {
	Fault
	Duplicates [stages]int
	// Recovery is the time from Healed until a message sent after that had been handled in every
	// partition. It is negative if that never happened.
	Recovery time.Duration
	// Stalled means that the fault's Progress was not made.
	Stalled bool
}

// OK reports whether every guarantee held, in a run that did something.
func (r *Report) OK() bool {
	stuck := slices.ContainsFunc(r.Faults, func(o Outcome) bool { return o.Recovery < 0 || o.Stalled })
	return r.Confirmed > 0 && !stuck && len(r.Lost)+len(r.Reordered)+len(r.Excess)+len(r.Misparked)+len(r.Early) == 0
}

// Judge compares what was confirmed with what was handled or parked.
func Judge(run Run) *Report {
	slices.SortStableFunc(run.Entries, func(a, b journal.Entry) int { return cmp.Compare(a.At, b.At) })
	r := new(Report)
	delays := map[int]time.Duration{}
	for _, f := range run.Faults {
		stalled := f.Progress != nil && !f.Progress.madeIn(run.Entries)
		r.Faults = append(r.Faults, Outcome{Fault: f, Recovery: recovery(run.Entries, f.Healed), Stalled: stalled})
		delays[f.DelayedBy] = f.Delay
	}
	latest := map[sequence]journal.ID{}
	histories := map[journal.ID]history{}
	for _, e := range run.Entries {
		if e.Event == journal.Unroutable && !run.sentDuring(DeleteQueue, e) || e.Event == journal.Truncated && !run.sentDuring(UncleanElection, e) {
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
		s, delay := run.sequenceOf(stage, e), delays[e.ID.Sender()]
		switch {
		case again:
			r.charge(stage, e)
		case delay > 0:
			// Times that are stored with a message are whole milliseconds.
			if time.Duration(e.At-e.Sent) < delay-time.Millisecond {
				r.Early = append(r.Early, e)
			}
		case stage == Members && slices.Contains(run.Unordered, s.partition):
		case e.ID < latest[s]:
			r.Reordered = append(r.Reordered, e)
		default:
			latest[s] = e.ID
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
type history uint16

func (h history) has(e journal.Event) bool { return h&(1<<e) != 0 }

func (r *Report) tally(id journal.ID, h history) {
	if h.has(journal.Parked) && !h.has(journal.Rejected) && !h.has(journal.Unroutable) {
		r.Misparked = append(r.Misparked, id)
	}
	if h.has(journal.NotSent) {
		r.NotSent++
	}
	if !h.has(journal.Confirmed) {
		return
	}
	r.Confirmed++
	switch {
	case h.has(journal.Handled):
		r.Handled++
	case h.has(journal.Parked):
		r.Parked++
	case h.has(journal.Truncated) && !h.has(journal.Processed):
		r.Truncated++
	default:
		r.Lost = append(r.Lost, id)
	}
}

// charge puts a duplicate down to a fault during which its message was under way.
func (r *Report) charge(stage int, e journal.Entry) {
	r.Duplicates++
	for i := range r.Faults {
		f := &r.Faults[i]
		if e.Sent <= f.End && f.Start <= e.At && f.Duplicates[stage] < f.Allowed[stage] {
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
			flowing[e.ID.Partition()] = true
			if len(flowing) == journal.Partitions {
				return time.Duration(e.At - healed)
			}
		}
	}
	return -1
}
