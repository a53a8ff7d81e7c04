package relay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/sdk/wake"
)

// The table is counted every countInterval, or less often if that would take over a countShare-th of the time.
const countInterval, countShare = 2 * time.Second, 50

// Status implements [host.Outbox].
func (r *Relay) Status() host.OutboxStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *Relay) watch() {
	var lastKey int64
	for pause := time.Duration(0); wake.Sleep(r.quit, pause); {
		began := time.Now()
		counts, err := r.Counts(r.grace)
		if err == nil && slices.ContainsFunc(counts, func(c store.Count) bool { return c.State == store.Behind }) {
			lastKey, err = r.findStranded(lastKey)
		}
		pause = countInterval
		if err != nil {
			r.noteFailure(err)
			continue
		}
		pause = min(max(pause, countShare*time.Since(began)), telemetry.StallTime)
		stalls := r.note(counts)
		for _, out := range r.outputs.All() {
			out.Observer.Stalled(r, stalls[out.Binding.Destination])
		}
	}
}

// findStranded leaves the keys that it finds to their destinations, which free them between scans.
func (r *Relay) findStranded(after int64) (next int64, _ error) {
	found, next, err := r.Stranded(r.grace, after)
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, keys := range found {
		r.destination(name).stranded = keys
	}
	return next, err
}

func (r *Relay) noteFailure(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.Err == nil {
		r.log.Warn("cannot read the outbox", "error", err)
	}
	r.status.Err = err
}

// note returns why each destination stalls. A reason has no figure that changes by itself, since each change is logged.
func (r *Relay) note(counts []store.Count) map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	status, stalls := host.OutboxStatus{Table: r.Name()}, map[string]string{}
	for _, c := range counts {
		status.Backlog, status.Oldest = status.Backlog+c.Rows, max(status.Oldest, c.Oldest)
		var reason string
		switch d := r.destinations[c.Destination]; {
		case c.State == store.SetAside:
			status.SetAside += c.Rows
			reason = "are set aside: " + c.Reason
		case c.State == store.Postponed && c.Reason != "":
			reason = "are postponed: " + c.Reason
		case c.State <= store.Postponed && d != nil && d.problem != nil:
			reason = "wait: " + d.problem.Error()
		default:
			continue
		}
		stalls[c.Destination] = strings.TrimPrefix(fmt.Sprintf("%s; outbox rows for %q %s", stalls[c.Destination], c.Destination, reason), "; ")
	}
	status.Stall = strings.Join(slices.Sorted(maps.Values(stalls)), "; ")
	r.status = status
	return stalls
}
