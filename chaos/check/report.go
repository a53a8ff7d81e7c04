package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/chaos/journal"
)

const faultsFile = "faults.json"

// Save writes the run's faults beside its journals.
func (run Run) Save(dir string) error {
	text, err := json.MarshalIndent(run, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, faultsFile), text, 0o600)
}

// Load reads the faults and journals in a run's folder.
func Load(dir string) (run Run, err error) {
	text, err := os.ReadFile(filepath.Join(dir, faultsFile))
	if err != nil {
		return run, err
	}
	if err := json.Unmarshal(text, &run); err != nil {
		return run, err
	}
	paths, err := filepath.Glob(filepath.Join(dir, "*.journal"))
	for _, path := range paths {
		entries, err := journal.Read(path, 0)
		if err != nil {
			return run, err
		}
		run.Entries = append(run.Entries, entries...)
	}
	return run, err
}

// String gives the totals, a Markdown table by kind of fault, and the first few of each violation.
func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d faults; %d confirmed = %d handled + %d parked + %d truncated by the broker + %d lost; %d sends failed\n",
		len(r.Faults), r.Confirmed, r.Handled, r.Parked, r.Truncated, len(r.Lost), r.NotSent)
	fmt.Fprintf(&b, "%d out of order; %d parked without cause; %d early; %d duplicates, %d beyond the windows\n\n",
		len(r.Reordered), len(r.Misparked), len(r.Early), r.Duplicates, len(r.Excess))
	b.WriteString("| Fault | Count | Median recovery | Longest | Most duplicates | Allowed | Plugin gone within |\n|---|---|---|---|---|---|---|\n")
	kinds := map[string][]Outcome{}
	for _, o := range r.Faults {
		kind := strings.TrimSpace(o.Kind + " " + o.Target)
		kinds[kind] = append(kinds[kind], o)
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		var times []time.Duration
		var duplicates, allowed int
		var orphaned time.Duration
		for _, o := range kinds[kind] {
			times = append(times, o.Recovery.Round(time.Millisecond))
			duplicates, allowed = max(duplicates, o.Duplicates[Members]), max(allowed, o.Allowed[Members])
			orphaned = max(orphaned, o.Orphaned)
		}
		slices.Sort(times)
		gone := ""
		if orphaned > 0 {
			gone = orphaned.Round(time.Millisecond).String()
		}
		fmt.Fprintf(&b, "| %s | %d | %v | %v | %d | %d | %s |\n", kind, len(times), times[len(times)/2], slices.Max(times),
			duplicates, allowed, gone)
	}
	for i, o := range r.Faults {
		if o.Recovery < 0 {
			fmt.Fprintf(&b, "no recovery from fault %d, %s\n", i+1, o.Kind)
		}
		if o.Stalled {
			fmt.Fprintf(&b, "stalled in fault %d, %s: fewer than %d partitions from %d on had work done\n",
				i+1, o.Kind, o.Progress.Partitions, o.Progress.First)
		}
	}
	listIDs(&b, "lost", r.Lost)
	listIDs(&b, "parked without cause", r.Misparked)
	r.listByFault(&b, "out of order", r.Reordered)
	r.listByFault(&b, "early", r.Early)
	r.listByFault(&b, "excess duplicates", r.Excess)
	return b.String()
}

func listIDs(b *strings.Builder, what string, ids []journal.ID) {
	for _, id := range ids[:min(len(ids), 10)] {
		fmt.Fprintf(b, "%s: message %d of sender %d\n", what, id.Sequence(), id.Sender())
	}
}

// listByFault counts deliveries by the fault that came last before them.
func (r *Report) listByFault(b *strings.Builder, what string, entries []journal.Entry) {
	for i, f := range r.Faults {
		var count [stages]int
		for _, e := range entries {
			if e.At < f.Start || i+1 < len(r.Faults) && e.At >= r.Faults[i+1].Start {
				continue
			}
			if e.Event == journal.Processed {
				count[Processor]++
			} else {
				count[Members]++
			}
		}
		if count != [stages]int{} {
			fmt.Fprintf(b, "%s after fault %d, %s %s: %d at the processor, %d at the members\n",
				what, i+1, f.Kind, f.Target, count[Processor], count[Members])
		}
	}
}
