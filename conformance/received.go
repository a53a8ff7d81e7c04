package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// The id of a numbered message starts with a mark.
const (
	// subjectMark is for the messages that a case is about.
	subjectMark = "#"
	// sentinelMark is for those that only show how far a subscription has come.
	// Members ack them unasked, and checks pass over them.
	sentinelMark = "~"
)

// delivery is a received message, and what has become of it.
type delivery struct {
	sdk.Delivery
	// id is empty unless the message is a numbered one.
	id     string
	member *member
	// action is set once the suite has decided how to settle the delivery.
	action sdk.Action
	// acked says that an Ack was sent, and that the binder did not turn it down.
	acked bool
	// recalled says that the binder took the delivery back, so that another
	// delivery of the message is due.
	recalled bool
}

// held reports whether a live member may still be working on the delivery.
func (d *delivery) held() bool {
	return d.action == 0 && !d.member.leaving && !d.member.process.ended.Load()
}

func (d *delivery) sentinel() bool { return strings.HasPrefix(d.id, sentinelMark) }

// received lists what a member or a group has received.
type received struct {
	p     *probe
	label string
	all   []*delivery
	byID  map[string][]*delivery
}

func newReceived(p *probe, label string) received {
	return received{p: p, label: label, byID: map[string][]*delivery{}}
}

func (in *received) add(d *delivery) {
	in.all = append(in.all, d)
	in.byID[d.id] = append(in.byID[d.id], d)
}

// match pairs ids with deliveries. An id that is listed twice needs two.
func (in *received) match(ids []string) (found []*delivery, missing []string) {
	used := make(map[string]int, len(ids))
	for _, id := range ids {
		rest := in.byID[id][used[id]:]
		if i := slices.IndexFunc(rest, func(d *delivery) bool { return !d.recalled }); i >= 0 {
			found = append(found, rest[i])
			used[id] += i + 1
		} else {
			missing = append(missing, id)
		}
	}
	return found, missing
}

// gets waits for the messages, and returns their deliveries in the order of the ids.
func (in *received) gets(ids ...string) (found []*delivery) {
	in.p.await(func() string {
		var missing []string
		found, missing = in.match(ids)
		if len(missing) == 0 {
			return ""
		}
		return fmt.Sprintf("%s got %d of %d deliveries, and still lacks %s", in.label, len(found), len(ids), list(missing))
	})
	return found
}

// getsAny waits for n deliveries of whichever messages, and returns the first n.
func (in *received) getsAny(n int) (found []*delivery) {
	in.p.await(func() string {
		found = in.subjects()
		if len(found) >= n {
			return ""
		}
		return fmt.Sprintf("%s got %d deliveries, where %d were due", in.label, len(found), n)
	})
	return found[:n]
}

// getsOnly is gets, and then uses sentinels to show that nothing else came.
func (in *received) getsOnly(out *producer, ids ...string) []*delivery {
	in.gets(ids...)
	in.gets(out.sentinels()...)
	return in.hasOnly(ids...)
}

// hasOnly checks that just these messages have come so far.
func (in *received) hasOnly(ids ...string) (found []*delivery) {
	in.p.verify(func() string {
		var missing, surplus []string
		found, missing = in.match(ids)
		if len(missing) > 0 {
			return fmt.Sprintf("%s lacks %s", in.label, list(missing))
		}
		for _, d := range in.subjects() {
			if !slices.Contains(found, d) {
				surplus = append(surplus, describe(d.Payload))
			}
		}
		if len(surplus) == 0 {
			return ""
		}
		return fmt.Sprintf("%s got %d deliveries beyond the %d that were due: %s", in.label, len(surplus), len(ids), list(surplus))
	})
	return found
}

// acks waits until each of the messages has been acked.
func (in *received) acks(ids ...string) {
	in.p.await(func() string { return in.unacked(ids) })
}

func (in *received) unacked(ids []string) string {
	missing := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return slices.ContainsFunc(in.byID[id], func(d *delivery) bool { return d.acked })
	})
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d messages never came to %s to be acked: %s", len(missing), len(ids), in.label, list(missing))
}

// subjects lists the deliveries that checks look at.
func (in *received) subjects() []*delivery {
	return slices.DeleteFunc(slices.Clone(in.all), func(d *delivery) bool { return d.sentinel() || d.recalled })
}

// lane is a run of messages whose order must be kept.
type lane struct {
	producer  *producer
	partition int
}

func (p *probe) laneOf(d *delivery) lane {
	from := p.sent[d.id]
	if from.producer != nil && !from.producer.spec.Partitioned && from.producer.partitions > 1 {
		return lane{from.producer, d.Partition}
	}
	return lane{from.producer, from.partition}
}

// inOrder checks that messages first came in the order in which they were sent.
func (in *received) inOrder() {
	in.p.verify(func() string {
		latest := map[lane]string{}
		for _, d := range in.all {
			if d.id == "" || d.sentinel() || in.byID[d.id][0] != d {
				continue
			}
			its := in.p.laneOf(d)
			if in.p.sent[latest[its]].serial > in.p.sent[d.id].serial {
				return fmt.Sprintf("%s got %s after %s, which was sent later", in.label, d.id, latest[its])
			}
			latest[its] = d.id
		}
		return ""
	})
}

// idOf returns the id at the start of a numbered payload, and "" for any other.
func idOf(payload []byte) string {
	id, _, _ := bytes.Cut(payload[:min(len(payload), 12)], []byte(" "))
	if len(id) < 2 || strings.IndexByte(subjectMark+sentinelMark, id[0]) < 0 {
		return ""
	}
	return string(id)
}

func idsOf(messages []sdk.Message) []string {
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = idOf(message.Payload)
	}
	return ids
}

// describe names a payload or key in a few characters.
func describe(data []byte) string {
	switch id := idOf(data); {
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

// list shows the first few of many names.
func list(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// noise returns bytes that compression cannot shrink.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}
