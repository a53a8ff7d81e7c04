package probe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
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
	return d.action == 0 && !d.repeated && !d.Member.leaving && !d.Member.Process.Ended.Load()
}

// Repeats reports whether its member has had the message before.
func (d *Delivery) Repeats() bool { return d.Member.ByID[d.ID][0] != d }

func (d *Delivery) counts() bool { return !d.recalled && !d.repeated }

// Sentinel reports whether the message only shows how far its subscription has come.
func (d *Delivery) Sentinel() bool { return strings.HasPrefix(d.ID, sample.SentinelMark) }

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
func (in *Received) Gets(ids ...string) []*Delivery { return in.gets(verdict.Missing, ids) }

func (in *Received) gets(symptom verdict.Symptom, ids []string) (found []*Delivery) {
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
		return fmt.Sprintf("%s got %d of %d deliveries, and still lacks %s", in.Label, len(found), len(ids), sample.List(missing))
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
	in.p.await(verdict.Missing, func() bool {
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
	in.p.verify(verdict.Missing, func() string {
		var missing []string
		if found, missing = in.match(ids); len(missing) > 0 {
			return fmt.Sprintf("%s lacks %s", in.Label, sample.List(missing))
		}
		return ""
	})
	due := make(map[*Delivery]bool, len(found))
	for _, d := range found {
		due[d] = true
	}
	in.p.verify(verdict.Surplus, func() string {
		var surplus []string
		for _, d := range in.Subjects() {
			if !due[d] {
				surplus = append(surplus, sample.Describe(d.Payload))
			}
		}
		if len(surplus) == 0 {
			return ""
		}
		return fmt.Sprintf("%s got %d deliveries beyond the %d that were due: %s", in.Label, len(surplus), len(ids), sample.List(surplus))
	})
	return found
}

// Acks waits until each of the messages has been acked.
func (in *Received) Acks(ids ...string) {
	in.p.await(verdict.Missing, each(ids, in.isAcked), func() string { return in.Unacked(ids) })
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
	return fmt.Sprintf("%d of %d messages never came to %s to be acked: %s", len(missing), len(ids), in.Label, sample.List(missing))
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
	in.p.verify(verdict.Disorder, func() string {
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
