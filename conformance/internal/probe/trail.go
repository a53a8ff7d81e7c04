package probe

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// clockMargin is for a broker that rounds its clock.
const clockMargin = 100 * time.Millisecond

// trail is what has happened to a numbered message, by which each of its deliveries is judged.
type trail struct {
	sent time.Time
	// copied says that it was handed over twice, so that the broker may have two.
	copied bool
	// parkedBy lists groups, and replayed says that one has sent it to its source again.
	parkedBy []string
	replayed bool
	// brokerID and offset are as they first came.
	brokerID string
	offset   *int64
}

func (t *trail) note(m *Member, action sdk.Action) {
	if group := cmp.Or(m.Spec.Group, sdk.AnonymousGroup); action == sdk.Park && !slices.Contains(t.parkedBy, group) {
		t.parkedBy = append(t.parkedBy, group)
	}
	t.replayed = t.replayed || action == sdk.Replay
}

// checkTrail looks at when a delivery comes, and at what the binder says of it.
func (m *Member) checkTrail(d *Delivery) {
	from := m.p.Sent[d.ID]
	if from.trail == nil || from.producer.Spec.ReturnTo+from.producer.Spec.Waiting != "" {
		return
	}
	wrong := func(rule string, symptom verdict.Symptom, format string, args ...any) {
		m.p.End(&verdict.Verdict{Rule: rule, Symptom: symptom, Seen: fmt.Sprintf("%s got %s ", m.Label, d.ID) + fmt.Sprintf(format, args...)})
	}
	parked := from.replayed || slices.Contains(from.parkedBy, cmp.Or(m.Spec.Group, sdk.AnonymousGroup))
	switch took := time.Since(from.sent); {
	case took < from.message.Delay-clockMargin:
		wrong("9.4", verdict.Surplus, "after %v, although its delay is %v", took, from.message.Delay)
	case d.Source != "" && d.Source != m.Spec.Destination && !m.Spec.Replies:
		wrong("1.5", verdict.Changed, "with the Source %.90q", d.Source)
	case !parked && (d.Rounds != 0 || d.Reason != ""):
		wrong("8.5", verdict.Changed, "with Rounds=%d and Reason=%.40q, although the group has never parked it", d.Rounds, d.Reason)
	}

	if m.p.Caps.Seeks && !parked && !from.copied {
		if from.offset = cmp.Or(from.offset, &d.Offset); *from.offset != d.Offset {
			wrong("14.1", verdict.Changed, "with the offset %d, and it has had %d", d.Offset, *from.offset)
		}
	}

	// A copy may carry the id as that of its message.
	id := cmp.Or(d.Message.ID(), d.BrokerID)
	if id == "" || from.message.ID() != "" {
		return
	}
	owners := m.Group.Destination.owners
	owners[id], from.brokerID = cmp.Or(owners[id], d.ID), cmp.Or(from.brokerID, id)
	switch {
	case owners[id] != d.ID:
		wrong("3.8", verdict.Changed, "with the id %q, which %s has too", id, owners[id])
	case from.brokerID != id && !from.copied:
		wrong("3.8", verdict.Changed, "with the id %q, and it has had %q", id, from.brokerID)
	}
}
