package probe

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// The id of a numbered message starts with a mark.
const (
	// SubjectMark is for the messages that a case is about.
	SubjectMark = "#"
	// SentinelMark is for those that only show how far a subscription has come.
	// Members ack them unasked, and checks pass over them.
	SentinelMark = "~"
	// idHeader has the id of a message whose payload cannot.
	idHeader = "conformance-id"
)

// Delivery is a received message, and what has become of it.
type Delivery struct {
	sdk.Delivery
	// ID is empty unless the message is a numbered one.
	ID     string
	Member *Member
	// ParkReason, if set, replaces that of the call which parks the delivery.
	ParkReason string
	// action is set once the suite has decided how to settle the delivery.
	action sdk.Action
	// acked says that an Ack was sent, and that the binder did not turn it down.
	acked bool
	// recalled says that the binder took the delivery back, so that another
	// delivery of the message is due.
	recalled bool
	// repeated marks a duplicate from a binder that declares them. Checks pass over
	// it, and it is settled like the delivery among whose repeats it is.
	repeated bool
	repeats  []*Delivery
}

// Held reports whether a live member may still be working on the delivery.
func (d *Delivery) Held() bool {
	return d.action == 0 && !d.repeated && !d.Member.leaving && !d.Member.Process.ended.Load()
}

// Repeats reports whether its member has had the message before.
func (d *Delivery) Repeats() bool { return d.Member.ByID[d.ID][0] != d }

func (d *Delivery) counts() bool { return !d.recalled && !d.repeated }

// Sentinel reports whether the message only shows how far its subscription has come.
func (d *Delivery) Sentinel() bool { return strings.HasPrefix(d.ID, SentinelMark) }

// Received lists what a member or a group has received.
type Received struct {
	p     *Probe
	Label string
	All   []*Delivery
	ByID  map[string][]*Delivery
}

func newReceived(p *Probe, label string) Received {
	return Received{p: p, Label: label, ByID: map[string][]*Delivery{}}
}

func (in *Received) add(d *Delivery) {
	in.All = append(in.All, d)
	in.ByID[d.ID] = append(in.ByID[d.ID], d)
}

// match pairs ids with deliveries. An id that is listed twice needs two.
func (in *Received) match(ids []string) (found []*Delivery, missing []string) {
	used := make(map[string]int, len(ids))
	for _, id := range ids {
		rest := in.ByID[id][used[id]:]
		if i := slices.IndexFunc(rest, (*Delivery).counts); i >= 0 {
			found = append(found, rest[i])
			used[id] += i + 1
		} else {
			missing = append(missing, id)
		}
	}
	return found, missing
}

// Gets waits for the messages, and returns their deliveries in the order of the ids.
func (in *Received) Gets(ids ...string) []*Delivery { return in.gets(Missing, ids) }

func (in *Received) gets(symptom Symptom, ids []string) (found []*Delivery) {
	var missing []string
	arrived := each(ids, func(id string) bool { return len(in.ByID[id]) > 0 })
	in.p.await(symptom, func() bool {
		if !arrived() {
			return false
		}
		found, missing = in.match(ids)
		return len(missing) == 0
	}, func() string {
		found, missing = in.match(ids)
		return fmt.Sprintf("%s got %d of %d deliveries, and still lacks %s", in.Label, len(found), len(ids), List(missing))
	})
	return found
}

// each returns a test that something has come true of every id. It asks about none twice once it has.
func each(ids []string, holds func(id string) bool) func() bool {
	return func() bool {
		for len(ids) > 0 && holds(ids[0]) {
			ids = ids[1:]
		}
		return len(ids) == 0
	}
}

// GetsAny waits for n deliveries of whichever messages, and returns the first n.
func (in *Received) GetsAny(n int) (found []*Delivery) {
	in.p.await(Missing, func() bool {
		if len(in.All) >= n {
			found = in.Subjects()
		}
		return len(found) >= n
	}, func() string {
		return fmt.Sprintf("%s got %d deliveries, where %d were due", in.Label, len(in.Subjects()), n)
	})
	return found[:n]
}

// GetsOnly is gets, and then uses sentinels to show that nothing else came.
func (in *Received) GetsOnly(out *Producer, ids ...string) []*Delivery {
	in.Gets(ids...)
	in.Gets(out.Sentinels()...)
	return in.HasOnly(ids...)
}

// HasOnly checks that just these messages have come so far.
func (in *Received) HasOnly(ids ...string) (found []*Delivery) {
	in.p.verify(Missing, func() string {
		var missing []string
		if found, missing = in.match(ids); len(missing) > 0 {
			return fmt.Sprintf("%s lacks %s", in.Label, List(missing))
		}
		return ""
	})
	due := make(map[*Delivery]bool, len(found))
	for _, d := range found {
		due[d] = true
	}
	in.p.verify(Surplus, func() string {
		var surplus []string
		for _, d := range in.Subjects() {
			if !due[d] {
				surplus = append(surplus, Describe(d.Payload))
			}
		}
		if len(surplus) == 0 {
			return ""
		}
		return fmt.Sprintf("%s got %d deliveries beyond the %d that were due: %s", in.Label, len(surplus), len(ids), List(surplus))
	})
	return found
}

// Acks waits until each of the messages has been acked.
func (in *Received) Acks(ids ...string) {
	in.p.await(Missing, each(ids, in.isAcked), func() string { return in.Unacked(ids) })
}

func (in *Received) isAcked(id string) bool {
	return slices.ContainsFunc(in.ByID[id], func(d *Delivery) bool { return d.acked })
}

// Unacked complains of the messages that have not been acked, if there are any.
func (in *Received) Unacked(ids []string) string {
	missing := slices.DeleteFunc(slices.Clone(ids), in.isAcked)
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d messages never came to %s to be acked: %s", len(missing), len(ids), in.Label, List(missing))
}

// Subjects lists the deliveries that checks look at.
func (in *Received) Subjects() []*Delivery {
	return slices.DeleteFunc(slices.Clone(in.All), func(d *Delivery) bool { return d.Sentinel() || !d.counts() })
}

// Lane is a run of messages whose order must be kept.
type Lane struct {
	producer  *Producer
	partition int
}

// LaneOf returns the lane of a numbered delivery.
func (p *Probe) LaneOf(d *Delivery) Lane {
	from := p.Sent[d.ID]
	if from.producer != nil && !from.producer.Spec.Partitioned && from.producer.Partitions > 1 {
		return Lane{from.producer, d.Partition}
	}
	return Lane{from.producer, from.Partition}
}

// InOrder checks that messages first came in the order in which they were sent.
func (in *Received) InOrder() {
	if in.p.Caps.Unordered {
		return
	}
	in.p.verify(Disorder, func() string {
		latest := map[Lane]string{}
		for _, d := range in.All {
			if sent := in.p.Sent[d.ID].message; d.ID == "" || d.Sentinel() || in.ByID[d.ID][0] != d || sent != nil && sent.Delay > 0 {
				continue
			}
			its := in.p.LaneOf(d)
			if in.p.Sent[latest[its]].Serial > in.p.Sent[d.ID].Serial {
				return fmt.Sprintf("%s got %s after %s, which was sent later", in.Label, d.ID, latest[its])
			}
			latest[its] = d.ID
		}
		return ""
	})
}

// IDOf returns the id at the start of a numbered payload, and "" for any other.
func IDOf(payload []byte) string {
	id, _, _ := bytes.Cut(payload[:min(len(payload), 12)], []byte(" "))
	if len(id) < 2 || strings.IndexByte(SubjectMark+SentinelMark, id[0]) < 0 {
		return ""
	}
	return string(id)
}

func idOfMessage(message *sdk.Message) string {
	return cmp.Or(message.Headers.Text(idHeader), IDOf(message.Payload))
}

// IDsOf lists the ids of messages, with "" for one that is not numbered.
func IDsOf(messages []sdk.Message) []string {
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = idOfMessage(&message)
	}
	return ids
}

// Describe names a payload or key in a few characters.
func Describe(data []byte) string {
	switch id := IDOf(data); {
	case data == nil:
		return "null"
	case id == string(data) && id != "":
		return id
	case id != "":
		return fmt.Sprintf("%s (%d bytes)", id, len(data))
	default:
		return fmt.Sprintf("%.24q (%d bytes)", data, len(data))
	}
}

// List shows the first few of many names.
func List(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Noise returns bytes that compression cannot shrink.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}
