package probe

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"strings"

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
		m.p.End(&Verdict{Rule: "7.2", Symptom: OverLimit, Seen: fmt.Sprintf(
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
		m.p.End(&Verdict{Rule: "6.4", Symptom: BadToken, Seen: fmt.Sprintf("%s came with token %d, which is not above %d", Describe(d.Payload), d.Token, last)})
	}
}

// checkContent compares a numbered delivery with what was sent.
func (m *Member) checkContent(d *Delivery) {
	from := m.p.Sent[d.ID]
	if from.message == nil || from.producer.Spec.HeaderMode != m.Spec.HeaderMode {
		return
	}
	if to := cmp.Or(from.message.Route, from.producer.destination.Name); to != m.Spec.Destination {
		m.p.End(&Verdict{Rule: "1.5", Symptom: Surplus, Seen: fmt.Sprintf("%s was sent to %.90q, and came to %s of %.90q", d.ID, to, m.Label, m.Spec.Destination)})
		return
	}
	want := from.message
	if m.Spec.HeaderMode == sdk.NoHeaders {
		want = &sdk.Message{Payload: want.Payload, Key: want.Key}
	}
	if v := difference(want, d); v != nil {
		v.Seen += fmt.Sprintf(", when %s got %s", m.Label, d.ID)
		m.p.End(v)
	}
	if strings.Count(d.Headers.Packed(), OwnHeader) > strings.Count(want.Headers.Packed(), OwnHeader) {
		m.p.End(&Verdict{Rule: "3.4", Symptom: Changed, Seen: fmt.Sprintf("%s got %s with a header that it should not have: %.200s", m.Label, d.ID, d.Headers)})
	}
	if !from.producer.Spec.Partitioned || !m.Spec.Partitioned && !m.p.Caps.Rebalances || m.Spec.Parked || m.Spec.Returned {
		return
	}
	switch want := from.message.Partition; {
	case from.replayed && m.p.Caps.Rebalances && !m.p.Caps.Parks: // The host's copy names no partition.
	case d.Partition != want:
		m.p.End(&Verdict{Rule: "5.1", Symptom: Misplaced, Seen: fmt.Sprintf("%s was sent to partition %d, and came from partition %d", d.ID, want, d.Partition)})
	case !m.p.Caps.Rebalances && m.Spec.InstanceIndex != want && m.Spec.InstanceCount == from.producer.Partitions:
		m.p.End(&Verdict{Rule: "5.3", Symptom: Misplaced, Seen: fmt.Sprintf("%s of partition %d went to instance %d", d.ID, want, m.Spec.InstanceIndex)})
	}
}

// checkAllAgain looks at every delivery once more, since its bytes must outlast its settlement.
func (p *Probe) checkAllAgain() {
	for _, d := range p.deliveries {
		if from := p.Sent[d.ID]; from.message != nil && d.Member.Spec.HeaderMode == from.producer.Spec.HeaderMode &&
			(!bytes.Equal(from.message.Payload, d.Payload) || !bytes.Equal(from.message.Key, d.Key)) {
			p.End(&Verdict{Rule: "3.6", Symptom: Changed, Seen: fmt.Sprintf("%s later read %s, with the key %s", d.ID, Describe(d.Payload), Describe(d.Key))})
		}
	}
}

// checkUntouched looks at a resolved batch, which the binder must have left as it was.
func (p *Probe) checkUntouched(messages, copies []sdk.Message) {
	for i := range messages {
		if !reflect.DeepEqual(&messages[i], &copies[i]) {
			p.End(&Verdict{Rule: "3.6", Symptom: Changed, Seen: "the binder changed " + Describe(copies[i].Payload) + " in the batch that it was given"})
		}
	}
}

// difference is nil if the delivery is the message that was sent.
func difference(sent *sdk.Message, got *Delivery) *Verdict {
	changed := func(rule, format string, args ...any) *Verdict {
		return &Verdict{Rule: rule, Symptom: Changed, Seen: fmt.Sprintf(format, args...)}
	}
	differ := func(a, b []byte) bool { return !bytes.Equal(a, b) || (a == nil) != (b == nil) }
	switch {
	case got.Fault != "":
		return changed("3.1", "the binder could not read its own message: %s", got.Fault)
	case differ(sent.Payload, got.Payload):
		return changed("3.1", "the payload %s came as %s", Describe(sent.Payload), Describe(got.Payload))
	case differ(sent.Key, got.Key):
		return changed("3.2", "the key %s came as %s", Describe(sent.Key), Describe(got.Key))
	case sent.ContentType != "" && sent.ContentType != got.ContentType:
		return changed("3.3", "the content type %.80q came as %.80q", sent.ContentType, got.ContentType)
	case sent.Headers.Packed() == "" || sent.Headers == got.Headers:
		return nil
	}
	values := got.Headers.Map()
	for name, want := range sent.Headers.All() {
		value, ok := values[name]
		if name == sdk.ReplayHeader { // which the host removes
			continue
		}
		if !ok {
			return changed("3.4", "the header %.40q is missing", name)
		}
		// Their wire forms also tell NaN from a number, and zero from its negative.
		if HeadersOf(map[string]any{name: value}) != HeadersOf(map[string]any{name: want}) {
			return changed("3.4", "the header %.40q, %s, came as %s", name, typed(want), typed(value))
		}
	}
	return nil
}

func typed(value any) string { return fmt.Sprintf("%T %.60q", value, fmt.Sprint(value)) }
