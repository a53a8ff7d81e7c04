package probe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// floodLimit is far more repeated deliveries than any case causes.
const floodLimit = 20_000

// DefaultWindow is that of a member for which a case sets none.
var DefaultWindow = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// Member drives one consumer as the host would: it receives while its window
// has room, and gives back at once what the binder recalls. It holds all else
// until the case or its policy settles it.
type Member struct {
	Received
	Group   *Group
	Process *rig.Process
	Spec    sdk.ConsumerSpec
	Bound   sdk.Consumer
	// BeyondWindow is how many more messages than its window the member takes.
	BeyondWindow int
	// manual members leave Receive to the case.
	manual bool
	// Stubborn members do not answer a recall; the case does.
	Stubborn            bool
	Receiving, settling gate
	StopReceiving       context.CancelFunc
	receiver, settler   sync.WaitGroup
	// receives counts the calls of the member's own loop.
	receives int
	// used has the latest tokens that were settled.
	used []sdk.Token

	// policy says how to settle a new delivery, or zero to hold it.
	policy sdk.Action
	// due lists the deliveries whose action is waiting to be sent.
	due       []*Delivery
	unsettled sdk.Limit
	Recalls   map[int]sdk.Token
	// drained is set when a listing of parked messages has ended.
	drained, Broken, leaving bool
}

// MemberOption changes a member before it is bound.
type MemberOption func(*Member)

// Acking acks each delivery as it comes.
func Acking(m *Member) { m.policy = sdk.Ack }

// Holds leaves each delivery to the case, as a member does unless told otherwise.
func Holds(m *Member) { m.policy = 0 }

// Releasing releases each delivery as it comes.
func Releasing(m *Member) { m.policy = sdk.Release }

// Manual leaves Receive to the case.
func Manual(m *Member) { m.manual = true }

// Window sets the count of the window.
func Window(messages int) MemberOption {
	return func(m *Member) { m.Spec.Window.Messages = messages }
}

// Instance takes one partition.
func Instance(index, count int) MemberOption {
	return func(m *Member) { m.Spec.Partitioned, m.Spec.InstanceIndex, m.Spec.InstanceCount = true, index, count }
}

// Within binds in another process.
func Within(other *rig.Process) MemberOption { return func(m *Member) { m.Process = other } }

// Replacing binds a member again under its old identity, as the host does after a failure.
func Replacing(old *Member) MemberOption {
	return func(m *Member) { m.Spec = old.Spec }
}

// Join binds a member, which must succeed.
func (g *Group) Join(options ...MemberOption) *Member {
	m := g.newMember(options)
	g.p.bind("BindConsumer", m.start)
	return m
}

// TryJoin binds a member that may be refused.
func (g *Group) TryJoin(options ...MemberOption) (*Member, error) {
	m := g.newMember(options)
	return m, m.start()
}

func (g *Group) newMember(options []MemberOption) *Member {
	p := g.p
	number := p.next(&p.members)
	m := &Member{
		Received: newReceived(p, fmt.Sprintf("member %d of %s", number, g.Label)), Group: g, Process: p.Home,
		Receiving: newGate(), settling: newGate(), Recalls: map[int]sdk.Token{},
		Spec: sdk.ConsumerSpec{
			Binding: "conformance-in", Destination: g.Destination.Name, Group: g.Name,
			MemberID: fmt.Sprintf("%s-m%d", p.Name, number), InstanceCount: 1, Concurrency: 1,
			Window: DefaultWindow, Options: p.Rig.ConsumerOptions, Stalled: p.inspectStall,
		},
	}
	if p.Exacting {
		m.Spec.Binding += strconv.Itoa(number)
	}
	for _, option := range options {
		option(m)
	}
	m.Spec.Recall = m.recall
	return m
}

func (m *Member) start() error {
	p := m.p
	if err := p.Call(func(ctx context.Context) (err error) {
		m.Bound, err = m.Process.Binder.BindConsumer(ctx, m.Spec)
		return err
	}); err != nil {
		return err
	}
	m.Resume()
	m.settler.Go(m.settleLoop)
	p.Update(func() { m.Group.members = append(m.Group.members, m) })
	p.OnCleanUp(m.Shut)
	return nil
}

// Suspend ends the member's calls of Receive, and waits for the last.
func (m *Member) Suspend() {
	m.StopReceiving()
	m.p.Must("a cancelled Receive", m.p.Call(func(context.Context) error { m.receiver.Wait(); return nil }))
}

// Resume has a suspended member receive again.
func (m *Member) Resume() {
	ctx, cancel := context.WithCancel(m.p.Ctx)
	m.StopReceiving = cancel
	if !m.manual {
		m.receiver.Go(func() { m.receiveLoop(ctx) })
	}
}

// Instances binds a member for each of the producer's partitions.
func (g *Group) Instances(out *Producer, options ...MemberOption) []*Member {
	members := make([]*Member, out.Partitions)
	g.p.Together(len(members), func(i int) {
		members[i] = g.Join(append(slices.Clip(options), Instance(i, len(members)))...)
	})
	return members
}

func (m *Member) receiveLoop(ctx context.Context) {
	var room sdk.Limit
	hasRoom := func() bool {
		room = sdk.Limit{Messages: m.Spec.Window.Messages + m.BeyondWindow - m.unsettled.Messages, Bytes: m.Spec.Window.Bytes - m.unsettled.Bytes}
		return room.Messages > 0 && room.Bytes > 0
	}
	for ctx.Err() == nil && m.p.watch(ctx, hasRoom) {
		got, err := m.Receive(ctx, m.vary(room))
		switch {
		case m.Spec.Parked && errors.Is(err, io.EOF):
			m.p.Update(func() { m.drained = true })
			return
		case ctx.Err() != nil && (len(got) > 0 || errors.Is(err, ctx.Err())):
		case err != nil:
			m.breaks("Receive", err)
			return
		case len(got) == 0:
			m.p.End(&verdict.Verdict{Rule: "7.1", Symptom: verdict.Incidental, Seen: "Receive returned neither a message nor an error",
				Cause: "An empty poll of the broker is passed on instead of being repeated."})
		}
	}
}

// vary lowers the limits of some calls, so that every case tries them on its kind of consumer and message.
func (m *Member) vary(room sdk.Limit) sdk.Limit {
	m.receives++
	switch turn := m.receives / 5; m.receives % 5 {
	case 2:
		room.Messages = min(room.Messages, []int{2, 1, 7}[turn%3])
	case 3:
		room.Bytes = min(room.Bytes, []int{700, 1, 150, 5000}[turn%4])
	}
	return room
}

// Receive makes one call to Receive, and records what it returns.
func (m *Member) Receive(ctx context.Context, limit sdk.Limit) (got []*Delivery, err error) {
	var batch []sdk.Delivery
	err = m.Receiving.Pass(m.p.Ctx, func() error {
		return m.p.within(ctx, func(ctx context.Context) (err error) {
			batch, err = m.Bound.Receive(ctx, limit)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	m.p.Update(func() {
		m.checkLimit(batch, limit)
		for _, each := range batch {
			if m.Process.ReusesPayloads {
				each.Payload = bytes.Clone(each.Payload)
			}
			parking.Keep(m.Bound, &each)
			got = append(got, m.record(each))
		}
	})
	clear(batch) // The caller may change the slice.
	return got, nil
}

func (m *Member) record(received sdk.Delivery) *Delivery {
	d := &Delivery{Delivery: received, ID: sample.IDOfMessage(&received.Message), Member: m}
	m.checkToken(d)
	m.checkContent(d)
	m.checkTrail(d)
	earlier := m.Group.ByID[d.ID]
	original := slices.IndexFunc(earlier, func(e *Delivery) bool { return e.Held() || e.acked })
	switch {
	case len(earlier) == 0:
		m.p.progress++
	case d.ID == "" || d.Sentinel():
	case original >= 0:
		m.p.Duplicates++
	}
	if m.p.Caps.Duplicates && d.ID != "" {
		m.absorb(d, earlier)
	}
	m.add(d)
	m.Group.add(d)
	m.p.deliveries = append(m.p.deliveries, d)
	m.unsettled.Messages++
	m.unsettled.Bytes += d.Size()
	if len(m.Group.All) > floodLimit+3*len(m.Group.ByID) {
		m.p.End(&verdict.Verdict{Symptom: verdict.Surplus, Seen: fmt.Sprintf("%s got %d deliveries of %d messages", m.Group.Label, len(m.Group.All), len(m.Group.ByID))})
	}
	switch {
	case d.repeated, m.giveBack(d):
	case d.Sentinel():
		m.Decide(d, sdk.Ack)
	default:
		m.Decide(d, m.policy)
	}
	if m.Group.Observe != nil {
		m.Group.Observe(d)
	}
	return d
}

// absorb sets a delivery aside if it repeats one that is held or acked.
func (m *Member) absorb(d *Delivery, earlier []*Delivery) {
	for _, e := range earlier {
		if e.action == sdk.Ack && e.counts() {
			m.SetAside(d)
			return
		}
		if e.Held() {
			d.repeated, e.repeats = true, append(e.repeats, d)
			return
		}
	}
}

// SetAside acks a delivery that repeats another, and has checks pass over it. The probe's lock is held.
func (m *Member) SetAside(d *Delivery) {
	d.repeated = true
	m.Decide(d, sdk.Ack)
}

// breaks reports an error of the consumer, which fails the case unless it caused the error.
func (m *Member) breaks(method string, err error) {
	m.p.Inspect(err)
	m.p.Update(func() { m.Broken = true })
	if !m.Process.Ended.Load() && !m.p.outage.Load() {
		m.p.End(&verdict.Verdict{Symptom: verdict.CallFailed, Seen: fmt.Sprintf("%s of %s: %v", method, m.Label, err)})
	}
}

// Leave closes the consumer, once it has settled what was due.
func (m *Member) Leave() {
	err := m.p.Call(m.Shut)
	if !m.p.outage.Load() || errors.Is(err, rig.ErrHung) {
		m.p.Must("stopping Receive and closing the consumer", err)
	}
}

// Shut closes the consumer, unless it is closed.
func (m *Member) Shut(ctx context.Context) error {
	var left bool
	m.p.Update(func() { left, m.leaving = m.leaving, true })
	if left {
		return nil
	}
	m.StopReceiving()
	m.receiver.Wait()
	m.settler.Wait()
	err := m.Receiving.Pass(ctx, func() error {
		return m.settling.Pass(ctx, func() error { return m.Bound.Close(ctx) })
	})
	m.p.Inspect(err)
	if m.Process.Ended.Load() {
		return nil
	}
	return err
}

// Steady sends sentinels until each of the members has had some, which shows
// that the group has finished dividing its work among them.
func (g *Group) Steady(out *Producer, members ...*Member) {
	served := map[*Member]bool{}
	g.p.Eventually(func() string {
		if g.p.Caps.Rebalances && out.Spec.Partitioned {
			// One round covers every partition, so it must reach every member.
			clear(served)
		}
		for _, d := range g.Gets(out.Put(out.Marked(sample.SentinelMark, 2*max(out.Partitions, len(members)))...)...) {
			served[d.Member] = true
		}
		for _, m := range members {
			if !served[m] {
				return m.Label + " gets nothing, while others get everything"
			}
		}
		return ""
	})
}
