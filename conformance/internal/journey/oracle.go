package journey

import (
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// entry is what a subscription owes for one message. The probe's lock guards it.
type entry struct {
	id        string
	partition int
	// due says that the message is the subscription's to deliver, unless it is in hand.
	due    bool
	holder *probe.Delivery
	// onPath says that it is due on the return path.
	onPath bool
	// mayCome says that it may be delivered although it is not due, as after an ack that a crash can have lost.
	mayCome bool
	// behindGap says that it was settled while an earlier one was not.
	behindGap bool
	// unordered and delayed messages have no place in their partition's order.
	unordered, delayed bool
	seen, released     bool

	parked bool
	reason string
	rounds int
}

func (e *entry) inHand() bool { return e.holder != nil && e.holder.Held() }

func (e *entry) waits() bool { return e.due && !e.inHand() }

// state says what is special about a message that is due.
func (e *entry) state() string {
	switch {
	case e.rounds > 0:
		return " (replayed)"
	case e.seen:
		return " (delivered before)"
	case e.delayed:
		return " (delayed)"
	}
	return ""
}

// oracle judges each delivery to one subscription.
type oracle struct {
	p       *probe.Probe
	out     *probe.Producer
	entries []*entry
	byID    map[string]*entry
	latest  map[memberLane]string
	// upset says that messages have gone back, which a binder had fetched. While
	// adrift, consumers may have lost their connections, and nothing is judged.
	upset, adrift bool
	// shared says that the members have no partitions of their own.
	shared bool
}

type memberLane struct {
	member    *probe.Member
	partition int
}

func newOracle(p *probe.Probe, g *probe.Group) *oracle {
	o := &oracle{p: p, byID: map[string]*entry{}, latest: map[memberLane]string{}}
	g.Observe = o.observe
	return o
}

func (o *oracle) add(e entry) *entry {
	o.entries, o.byID[e.id] = append(o.entries, &e), &e
	return &e
}

func (o *oracle) observe(d *probe.Delivery) {
	if o.adrift || d.Sentinel() {
		return
	}
	wrong := func(rule string, symptom verdict.Symptom, format string, args ...any) {
		o.p.End(&verdict.Verdict{Rule: rule, Symptom: symptom, Seen: fmt.Sprintf("%s got %s", d.Member.Label, sample.Describe([]byte(d.ID))) + fmt.Sprintf(format, args...)})
	}
	e, can, returned := o.byID[d.ID], o.p.Caps, d.Member.Spec.Returned
	if e == nil {
		wrong("4.1", verdict.Surplus, ", which was refused, aborted, expired or not sent to it")
		return
	}
	first, expected := !e.seen, e.waits() && e.onPath == returned
	e.seen = true
	switch {
	case first && d.Redelivered && !o.upset && !can.Duplicates:
		wrong("6.6", verdict.Changed, " for the first time, marked as redelivered")
	case !d.Held():
	case expected:
		e.holder = d
	case e.mayCome || can.Duplicates && !first:
		d.Member.SetAside(d)
	case e.due && e.onPath != returned:
		wrong("8.4", verdict.Surplus, ", which is due on the group's other path")
	case e.due:
		wrong("6.6", verdict.Surplus, ", while %s held it", e.holder.Member.Label)
	default:
		wrong("6.1", verdict.Surplus, ", which is settled, or from before an anonymous consumer was bound")
	}
	switch {
	case !expected:
	case returned && d.Rounds != e.rounds:
		wrong("8.5", verdict.Changed, " with %d rounds, after %d replays", d.Rounds, e.rounds)
	case returned && d.Member.Spec.Partitioned && !can.Rebalances && (d.Partition != e.partition || d.Member.Spec.InstanceIndex != e.partition):
		wrong("8.3", verdict.Misplaced, " of partition %d back in partition %d, as instance %d", e.partition, d.Partition, d.Member.Spec.InstanceIndex)
	case e.unordered || e.delayed || d.Repeats() || o.shared && !first || can.Unordered || o.upset && (o.shared || can.ReleaseLosesPlace):
	default:
		lane := memberLane{d.Member, e.partition}
		if !o.out.Spec.Partitioned && o.out.Partitions > 1 {
			lane.partition = d.Partition
		}
		if latest := o.latest[lane]; o.p.Sent[latest].Serial > o.p.Sent[d.ID].Serial {
			wrong("5.2", verdict.Disorder, " after %s, which was sent later", latest)
		}
		o.latest[lane] = d.ID
	}
}

// waiting names the messages that are due and not in hand.
func (o *oracle) waiting() (ids []string) {
	for _, e := range o.entries {
		if e.waits() {
			ids = append(ids, e.id+e.state())
		}
	}
	return ids
}

// checkListing looks at the whole of a listing of the parked messages.
func (o *oracle) checkListing(listing *probe.Member, mayRepeat bool) (listed []*probe.Delivery) {
	var ids []string
	for _, e := range o.entries {
		if e.parked {
			ids = append(ids, e.id)
		}
	}
	if mayRepeat {
		listed = listing.Gets(ids...)
	} else {
		listed = listing.HasOnly(ids...)
	}
	for i, d := range listed {
		e := o.byID[d.ID]
		// An outage may have brought back an earlier copy.
		if at := slices.IndexFunc(listing.ByID[d.ID], func(copied *probe.Delivery) bool { return copied.Reason == e.reason }); at >= 0 && mayRepeat {
			listed[i] = listing.ByID[d.ID][at]
		} else if d.Reason != e.reason {
			o.p.Stop(&verdict.Verdict{Rule: "8.1", Symptom: verdict.Changed, Seen: fmt.Sprintf("%s was parked for the reason %q, and %s has %.200q", d.ID, e.reason, listing.Label, d.Reason)})
		}
	}
	return listed
}

// settled notes what a settlement does to a message.
func (e *entry) settled(action sdk.Action, can sdk.Capabilities) {
	switch action {
	case sdk.Release:
		e.released = true
	case sdk.Ack:
		e.due, e.parked = false, false
	case sdk.Park:
		e.due, e.parked = false, true
	case sdk.Return, sdk.Replay:
		e.due, e.parked, e.unordered, e.onPath = true, false, true, action == sdk.Return && !can.ReplaysToGroup
		e.rounds++
	}
}
