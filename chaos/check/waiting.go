package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

// Waits is the verdict on a run in which every message is delayed, and some are then retried.
type Waits struct {
	Confirmed, Retries, Duplicates int
	// Lost messages were confirmed, and never handled with success.
	Lost []journal.ID
	// Early deliveries came before their delay or retry was due.
	Early []journal.Entry
	// Lateness has how long after that each other first delivery came, in order of length.
	Lateness []time.Duration
}

// JudgeWaits takes the sender's delay, and the members' two retry delays.
func JudgeWaits(entries []journal.Entry, delay time.Duration, retries [2]time.Duration) (w Waits) {
	slices.SortStableFunc(entries, func(a, b journal.Entry) int { return cmp.Compare(a.At, b.At) })
	type step struct {
		id    journal.ID
		event journal.Event
	}
	first, failures := map[step]int64{}, []journal.Event{journal.Failed, journal.FailedAgain}
	for _, e := range entries {
		_, again := first[step{e.ID, e.Event}]
		if !again {
			first[step{e.ID, e.Event}] = e.At
		}
		round := slices.Index(failures, e.Event)
		if e.Event == journal.Handled {
			round = e.ID.Failures()
		}
		if round < 0 {
			continue
		}
		due, known := e.Sent+int64(delay), true
		if round > 0 {
			due, known = first[step{e.ID, failures[round-1]}]
			due += int64(retries[round-1])
		}
		switch {
		case !known || e.At < due-int64(time.Millisecond): // times that are stored with a message are whole milliseconds
			w.Early = append(w.Early, e)
		case again:
			w.Duplicates++
		default:
			w.Retries, w.Lateness = w.Retries+min(round, 1), append(w.Lateness, time.Duration(e.At-due))
		}
	}
	slices.Sort(w.Lateness)
	for s := range first {
		if s.event != journal.Confirmed {
			continue
		}
		w.Confirmed++
		if _, handled := first[step{s.id, journal.Handled}]; !handled {
			w.Lost = append(w.Lost, s.id)
		}
	}
	return w
}

// OK reports whether nothing was lost or early, in a run that had retries.
func (w Waits) OK() bool { return w.Retries > 0 && len(w.Lost)+len(w.Early) == 0 }

func (w Waits) String() string {
	text := fmt.Sprintf("%d delayed messages confirmed, %d retries, %d duplicates; %d lost, %d early", w.Confirmed, w.Retries, w.Duplicates, len(w.Lost), len(w.Early))
	if len(w.Lateness) > 0 {
		text += fmt.Sprintf("; half were at most %s late, and all at most %s",
			w.Lateness[len(w.Lateness)/2].Round(time.Millisecond), w.Lateness[len(w.Lateness)-1].Round(time.Millisecond))
	}
	return text
}
