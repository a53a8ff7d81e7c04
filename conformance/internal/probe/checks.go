package probe

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// These checks apply to every call and delivery of every case, so each rule that
// they cover is tried at every size. All run with the probe's lock held.

// OwnHeader starts the names of headers that must arrive on no message but their own.
const OwnHeader = "only-"

// checkLimit looks at what one Receive returned.
func (m *Member) checkLimit(batch []sdk.Delivery, limit sdk.Limit) {
	before := 0
	for i := range len(batch) - 1 {
		before += batch[i].Size()
	}
	if len(batch) > limit.Messages || before >= limit.Bytes {
		m.p.End(&verdict.Verdict{Rule: "7.2", Symptom: verdict.OverLimit, Seen: fmt.Sprintf(
			"with a limit of %d messages and %d bytes, Receive returned %d, with %d bytes before the last", limit.Messages, limit.Bytes, len(batch), before)})
	}
}

// checkToken looks at a delivery before it is added to the member's.
func (m *Member) checkToken(d *Delivery) {
	var last sdk.Token
	if len(m.All) > 0 {
		last = m.All[len(m.All)-1].Token
	}
	if d.Token <= last {
		m.p.End(&verdict.Verdict{Rule: "6.4", Symptom: verdict.BadToken, Seen: fmt.Sprintf("%s came with token %d, which is not above %d", sample.Describe(d.Payload), d.Token, last)})
	}
}

// checkContent compares a numbered delivery with what was sent.
func (m *Member) checkContent(d *Delivery) {
	from := m.p.Sent[d.ID]
	if from.message == nil || from.producer.Spec.HeaderMode != m.Spec.HeaderMode {
		return
	}
	if to := cmp.Or(from.message.Route, from.producer.destination.Name); to != m.Spec.Destination {
		m.p.End(&verdict.Verdict{Rule: "1.5", Symptom: verdict.Surplus, Seen: fmt.Sprintf("%s was sent to %.90q, and came to %s of %.90q", d.ID, to, m.Label, m.Spec.Destination)})
		return
	}
	want := from.message
	if m.Spec.HeaderMode == sdk.NoHeaders {
		want = &sdk.Message{Payload: want.Payload, Key: want.Key}
	}
	if v := verdict.Difference(want, &d.Delivery); v != nil {
		v.Seen += fmt.Sprintf(", when %s got %s", m.Label, d.ID)
		m.p.End(v)
	}
	if strings.Count(d.Headers.Packed(), OwnHeader) > strings.Count(want.Headers.Packed(), OwnHeader) {
		m.p.End(&verdict.Verdict{Rule: "3.4", Symptom: verdict.Changed, Seen: fmt.Sprintf("%s got %s with a header that it should not have: %.200s", m.Label, d.ID, d.Headers)})
	}
	if !from.producer.Spec.Partitioned || !m.Spec.Partitioned && !m.p.Caps.Rebalances || m.Spec.Parked || m.Spec.Returned {
		return
	}
	switch want := from.message.Partition; {
	case from.replayed && m.p.Caps.Rebalances && !m.p.Caps.Parks: // The host's copy names no partition.
	case d.Partition != want:
		m.p.End(&verdict.Verdict{Rule: "5.1", Symptom: verdict.Misplaced, Seen: fmt.Sprintf("%s was sent to partition %d, and came from partition %d", d.ID, want, d.Partition)})
	case !m.p.Caps.Rebalances && m.Spec.InstanceIndex != want && m.Spec.InstanceCount == from.producer.Partitions:
		m.p.End(&verdict.Verdict{Rule: "5.3", Symptom: verdict.Misplaced, Seen: fmt.Sprintf("%s of partition %d went to instance %d", d.ID, want, m.Spec.InstanceIndex)})
	}
}

// checkAllAgain looks at every delivery once more, since its bytes must outlast its settlement.
func (p *Probe) checkAllAgain() {
	for _, d := range p.deliveries {
		if from := p.Sent[d.ID]; from.message != nil && d.Member.Spec.HeaderMode == from.producer.Spec.HeaderMode &&
			(!bytes.Equal(from.message.Payload, d.Payload) || !bytes.Equal(from.message.Key, d.Key)) {
			p.End(&verdict.Verdict{Rule: "3.6", Symptom: verdict.Changed, Seen: fmt.Sprintf("%s later read %s, with the key %s", d.ID, sample.Describe(d.Payload), sample.Describe(d.Key))})
		}
	}
}

// checkUntouched looks at a resolved batch, which the binder must have left as it was.
func (p *Probe) checkUntouched(messages, copies []sdk.Message) {
	for i := range messages {
		if !reflect.DeepEqual(&messages[i], &copies[i]) {
			p.End(&verdict.Verdict{Rule: "3.6", Symptom: verdict.Changed, Seen: "the binder changed " + sample.Describe(copies[i].Payload) + " in the batch that it was given"})
		}
	}
}
