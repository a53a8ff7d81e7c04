package check

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

// cleanRun has 100 messages, of which the nth is sent at time 10n and the 50th is parked. One fault
// lasts from 400 to 600, and explains three duplicates at the members.
func cleanRun() Run {
	run := Run{Faults: []Fault{{Kind: "cut", Start: 400, Healed: 500, End: 600, Allowed: [stages]int{Members: 3}}}}
	for n := 1; n <= 100; n++ {
		events := []journal.Event{journal.Confirmed, journal.Processed, journal.Handled}
		if n == 50 {
			events = append(events[:2], journal.Rejected, journal.Parked)
		}
		for i, event := range events {
			run.add(event, n, int64(10*n+i+1))
		}
	}
	return run
}

func (run *Run) add(event journal.Event, n int, at int64) {
	run.Entries = append(run.Entries, journal.Entry{Event: event, ID: journal.NewID(1, n), Sent: int64(10 * n), At: at, Partition: n % journal.Partitions})
}

func (run *Run) overtake(n int) {
	run.remove(journal.Handled, n)
	run.add(journal.Unroutable, n, 2000)
	run.add(journal.Parked, n, 2000)
}

func (run *Run) truncate(n int) {
	run.remove(journal.Processed, n)
	run.remove(journal.Handled, n)
	run.add(journal.Truncated, n, 2000)
}

// moveKey has the members get a message, and the later ones with its key, from a new partition.
func (run *Run) moveKey(n int) {
	for i, e := range run.Entries {
		if e.Event == journal.Handled && e.ID.Sequence() >= n && e.ID.Partition() == n%journal.Partitions {
			run.Entries[i].Partition = e.ID.Key()
		}
	}
}

// delay adds a message that was to wait for a second.
func (run *Run) delay(waited time.Duration) {
	run.Faults[0].Delay, run.Faults[0].DelayedBy = time.Second, 2
	run.Entries = append(run.Entries, journal.Entry{Event: journal.Handled, ID: journal.NewID(2, 1), Sent: 450, At: 450 + int64(waited)})
}

func (run *Run) remove(event journal.Event, n int) {
	run.Entries = slices.DeleteFunc(run.Entries, func(e journal.Entry) bool { return e.Event == event && e.ID.Sequence() == n })
}

func (run *Run) move(event journal.Event, n int, at int64) {
	run.remove(event, n)
	run.add(event, n, at)
}

func (run *Run) repeat(event journal.Event, at int64, messages ...int) {
	for _, n := range messages {
		run.add(event, n, at)
	}
}

func TestPlantedViolations(t *testing.T) {
	type counts struct{ lost, reordered, excess, misparked, early, stalled int }
	for name, c := range map[string]struct {
		plant func(*Run)
		want  counts
	}{
		"nothing":                            {func(*Run) {}, counts{}},
		"a loss":                             {func(r *Run) { r.remove(journal.Handled, 7) }, counts{lost: 1}},
		"rejected and not parked":            {func(r *Run) { r.remove(journal.Parked, 50) }, counts{lost: 1}},
		"an unconfirmed loss":                {func(r *Run) { r.remove(journal.Handled, 7); r.remove(journal.Confirmed, 7) }, counts{}},
		"a good message parked":              {func(r *Run) { r.remove(journal.Handled, 7); r.add(journal.Parked, 7, 2000) }, counts{misparked: 1}},
		"overtaken while its queue was gone": {func(r *Run) { r.Faults[0].Kind = "delete-queue"; r.overtake(45) }, counts{}},
		"overtaken at another time":          {func(r *Run) { r.Faults[0].Kind = "delete-queue"; r.overtake(7) }, counts{misparked: 1}},
		"overtaken in another fault":         {func(r *Run) { r.overtake(45) }, counts{misparked: 1}},
		"a swap at the processor":            {func(r *Run) { r.move(journal.Processed, 7, 115) }, counts{reordered: 1}},
		"a swap at a member":                 {func(r *Run) { r.move(journal.Handled, 7, 115) }, counts{reordered: 1}},
		"a swap across partitions":           {func(r *Run) { r.move(journal.Handled, 7, 105) }, counts{}},
		"a swap where members compete": {
			func(r *Run) { r.Unordered = []int{3}; r.move(journal.Handled, 7, 115) }, counts{}},
		"duplicates within the windows":        {func(r *Run) { r.repeat(journal.Handled, 550, 38, 39, 40) }, counts{}},
		"one duplicate more":                   {func(r *Run) { r.repeat(journal.Handled, 550, 37, 38, 39, 40) }, counts{excess: 1}},
		"a duplicate at another stage":         {func(r *Run) { r.repeat(journal.Processed, 550, 40) }, counts{excess: 1}},
		"a duplicate before the fault":         {func(r *Run) { r.repeat(journal.Handled, 300, 20) }, counts{excess: 1}},
		"a duplicate after the fault":          {func(r *Run) { r.repeat(journal.Handled, 900, 80) }, counts{excess: 1}},
		"truncated in an unclean election":     {func(r *Run) { r.Faults[0].Kind = UncleanElection; r.truncate(45) }, counts{}},
		"truncated, and sent before the fault": {func(r *Run) { r.Faults[0].Kind = UncleanElection; r.truncate(7) }, counts{lost: 1}},
		"truncated in another fault":           {func(r *Run) { r.truncate(45) }, counts{lost: 1}},
		"truncated, but lost after it was read": {
			func(r *Run) { r.Faults[0].Kind = UncleanElection; r.truncate(45); r.add(journal.Processed, 45, 452) }, counts{lost: 1}},
		"skipped beside a truncated message": {
			func(r *Run) { r.Faults[0].Kind = UncleanElection; r.truncate(45); r.remove(journal.Truncated, 45) }, counts{lost: 1}},
		"a key's new partition overtakes its old one": {
			func(r *Run) { r.Faults[0].Kind = GrowTopic; r.moveKey(49); r.move(journal.Handled, 45, 535) }, counts{}},
		"a key moves although nothing grew": {func(r *Run) { r.moveKey(49); r.move(journal.Handled, 45, 535) }, counts{reordered: 1}},
		"a swap within the new partition": {
			func(r *Run) { r.Faults[0].Kind = GrowTopic; r.move(journal.Handled, 49, 535); r.moveKey(49) }, counts{reordered: 1}},
		"the new partition is used": {
			func(r *Run) { r.Faults[0].Progress = &Progress{400, 600, 1, journal.Partitions}; r.moveKey(49) }, counts{}},
		"the new partition is not used": {func(r *Run) { r.Faults[0].Progress = &Progress{400, 600, 1, journal.Partitions} }, counts{stalled: 1}},
		"three partitions go on":        {func(r *Run) { r.Faults[0].Progress = &Progress{410, 435, 3, 0} }, counts{}},
		"only two go on":                {func(r *Run) { r.Faults[0].Progress = &Progress{410, 425, 3, 0} }, counts{stalled: 1}},
		"a delay that is kept":          {func(r *Run) { r.delay(time.Second) }, counts{}},
		"a delay that is cut short":     {func(r *Run) { r.delay(time.Second / 2) }, counts{early: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			run := cleanRun()
			c.plant(&run)
			r := Judge(run)
			got := counts{len(r.Lost), len(r.Reordered), len(r.Excess), len(r.Misparked), len(r.Early), strings.Count(r.String(), "stalled")}
			if got != c.want || r.OK() != (c.want == counts{}) {
				t.Errorf("got %+v and OK %v, want %+v\n%v", got, r.OK(), c.want, r)
			}
		})
	}
}

func TestRecoveryNeedsEveryPartition(t *testing.T) {
	// Message 50 is parked, so its partition next handles 54, at 543.
	if got := Judge(cleanRun()).Faults[0].Recovery; got != 43 {
		t.Errorf("recovery took %d, want 43", got)
	}
	run := cleanRun()
	run.Faults[0].Healed = 985
	if r := Judge(run); r.OK() || !strings.Contains(r.String(), "no recovery") {
		t.Errorf("a run that ended before it recovered passed:\n%v", r)
	}
}

func TestAnEmptyRunFails(t *testing.T) {
	if Judge(Run{}).OK() {
		t.Error("it passed")
	}
}
