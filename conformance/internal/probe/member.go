package probe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// floodLimit is far more deliveries than any case causes.
const floodLimit = 20_000

var DefaultWindow = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// Member drives one consumer as the host would: it receives while its window
// has room, and gives back at once what the binder recalls. It holds all else
// until the case or its policy settles it.
type Member struct {
	Received
	Group   *Group
	Process *Process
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
	loops               sync.WaitGroup

	// policy says how to settle a new delivery, or zero to hold it.
	policy sdk.Action
	// due lists the deliveries whose action is waiting to be sent.
	due       []*Delivery
	unsettled sdk.Limit
	Recalls   map[int]sdk.Token
	// drained is set when a listing of parked messages has ended.
	drained, Broken, leaving bool
}

type MemberOption func(*Member)

func Acking(m *Member) { m.policy = sdk.Ack }

func Manual(m *Member) { m.manual = true }

func Window(messages int) MemberOption {
	return func(m *Member) { m.Spec.Window.Messages = messages }
}

func Instance(index, count int) MemberOption {
	return func(m *Member) { m.Spec.Partitioned, m.Spec.InstanceIndex, m.Spec.InstanceCount = true, index, count }
}

func Within(other *Process) MemberOption { return func(m *Member) { m.Process = other } }

// Replacing binds a member again under its old identity, as the host does after a failure.
func Replacing(old *Member) MemberOption {
	return func(m *Member) { m.Spec = old.Spec }
}

func (g *Group) Join(options ...MemberOption) *Member {
	p := g.p
	number := p.next(&p.members)
	m := &Member{
		Received: newReceived(p, fmt.Sprintf("member %d of %s", number, g.Label)), Group: g, Process: p.Home,
		Receiving: newGate(), settling: newGate(), Recalls: map[int]sdk.Token{},
		Spec: sdk.ConsumerSpec{
			Binding: "conformance-in", Destination: g.Destination.Name, Group: g.Name,
			MemberID: fmt.Sprintf("%s-m%d", p.Name, number), InstanceCount: 1, Concurrency: 1,
			Window: DefaultWindow, Options: p.Rig.ConsumerOptions,
		},
	}
	for _, option := range options {
		option(m)
	}
	m.Spec.Recall = m.recall
	p.bind("BindConsumer", func() error {
		return p.Call(func(ctx context.Context) (err error) {
			m.Bound, err = m.Process.Binder.BindConsumer(ctx, m.Spec)
			return err
		})
	})
	ctx, cancel := context.WithCancel(p.Ctx)
	m.StopReceiving = cancel
	if !m.manual {
		m.loops.Go(func() { m.receiveLoop(ctx) })
	}
	m.loops.Go(m.settleLoop)
	p.OnCleanUp(m.Shut)
	return m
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
		got, err := m.Receive(ctx, room)
		switch {
		case ctx.Err() != nil:
		case m.Spec.Parked && errors.Is(err, io.EOF):
			m.p.Update(func() { m.drained = true })
			return
		case err != nil:
			m.breaks("Receive", err)
			return
		case len(got) == 0:
			m.p.End(&Verdict{Rule: "7.1", Seen: "Receive returned neither a message nor an error",
				Cause: "An empty poll of the broker is passed on instead of being repeated."})
		}
	}
}

// Receive makes one call to Receive, and records what it returns.
func (m *Member) Receive(ctx context.Context, limit sdk.Limit) (got []*Delivery, err error) {
	var batch []sdk.Delivery
	err = m.Receiving.Pass(m.p.Ctx, func() (err error) {
		batch, err = m.Bound.Receive(ctx, limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.p.Update(func() {
		for _, each := range batch {
			if m.Process.ReusesPayloads {
				each.Payload = bytes.Clone(each.Payload)
			}
			parking.Keep(m.Bound, &each)
			got = append(got, m.record(each))
		}
	})
	return got, nil
}

func (m *Member) record(received sdk.Delivery) *Delivery {
	d := &Delivery{Delivery: received, ID: IDOf(received.Payload), Member: m}
	earlier := m.Group.ByID[d.ID]
	switch {
	case len(earlier) == 0:
		m.p.progress++
	case d.ID == "" || d.sentinel():
	case slices.ContainsFunc(earlier, func(e *Delivery) bool { return e.Held() || e.acked }):
		m.p.Duplicates++
	}
	m.add(d)
	m.Group.add(d)
	m.unsettled.Messages++
	m.unsettled.Bytes += d.Size()
	if len(m.Group.All) > floodLimit {
		m.p.End(&Verdict{Seen: fmt.Sprintf("%s got more than %d deliveries of %d messages", m.Group.Label, floodLimit, len(m.Group.ByID))})
	}
	switch {
	case m.giveBack(d):
	case d.sentinel():
		m.Decide(d, sdk.Ack)
	default:
		m.Decide(d, m.policy)
	}
	if m.Group.Observe != nil {
		m.Group.Observe(d)
	}
	return d
}

func (m *Member) Decide(d *Delivery, action sdk.Action) {
	if action != 0 {
		d.action = action
		m.due = append(m.due, d)
	}
}

func (m *Member) recall(partition int, through sdk.Token) {
	m.p.Update(func() {
		m.Recalls[partition] = max(m.Recalls[partition], through)
		for _, d := range m.All {
			m.giveBack(d)
		}
	})
}

// giveBack releases a delivery if a recall covers it.
func (m *Member) giveBack(d *Delivery) bool {
	through, recalled := m.Recalls[d.Partition]
	if !recalled || d.Token > through || d.action != 0 || m.Stubborn {
		return false
	}
	d.recalled = true
	m.Decide(d, sdk.Release)
	return true
}

// AckAll acks what the member holds, and all that it gets from now on.
func (m *Member) AckAll() {
	m.p.Update(func() {
		Acking(m)
		m.decideHeld(m.All, sdk.Ack)
	})
}

func (m *Member) decideHeld(deliveries []*Delivery, action sdk.Action) {
	for _, d := range deliveries {
		if d.action == 0 {
			m.Decide(d, action)
		}
	}
}

func (m *Member) settleLoop() {
	var due []*Delivery
	takeDue := func() bool {
		due, m.due = m.due, nil
		return len(due) > 0 || m.leaving
	}
	for m.p.watch(m.p.Ctx, takeDue) && len(due) > 0 {
		failures, err := m.Submit(m.p.Ctx, due, "")
		for _, failure := range failures {
			// A binder that moves partitions may revoke a token at any time.
			if !errors.Is(failure.Err, sdk.ErrStale) || !m.p.Caps.Rebalances {
				err = fmt.Errorf("token %d: %w", failure.Token, failure.Err)
			}
		}
		if err != nil {
			m.breaks("Settle", err)
		}
	}
}

// Submit settles deliveries with the actions decided for them, and records the answer.
func (m *Member) Submit(ctx context.Context, deliveries []*Delivery, reason string) ([]sdk.Failure, error) {
	settlements := make([]sdk.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = sdk.Settlement{Token: d.Token, Action: d.action, Reason: reason}
	}
	failures, err := m.SettleTokens(ctx, settlements)
	m.p.Update(func() {
		for _, d := range deliveries {
			failed := slices.ContainsFunc(failures, func(f sdk.Failure) bool { return f.Token == d.Token })
			// An ack may have taken effect even though the consumer broke.
			d.recalled, d.acked = d.recalled || failed, !failed && d.action == sdk.Ack
			m.unsettled.Messages--
			m.unsettled.Bytes -= d.Size()
		}
	})
	return failures, err
}

func (m *Member) SettleTokens(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	err = m.settling.Pass(ctx, func() (err error) {
		failures, err = m.Bound.Settle(ctx, settlements)
		return err
	})
	return failures, err
}

// Settle ends deliveries in one call, which must succeed.
func (m *Member) Settle(action sdk.Action, deliveries ...*Delivery) {
	m.SettleBecause("", action, deliveries...)
}

func (m *Member) SettleBecause(reason string, action sdk.Action, deliveries ...*Delivery) {
	m.p.Update(func() {
		for _, d := range deliveries {
			d.action = action
		}
	})
	m.p.Must("Settle", m.p.Call(func(ctx context.Context) error {
		failures, err := m.Submit(ctx, deliveries, reason)
		if err == nil && len(failures) > 0 {
			return fmt.Errorf("%d of %d live tokens failed, the first with: %w", len(failures), len(deliveries), failures[0].Err)
		}
		return err
	}))
}

// breaks reports an error of the consumer, which fails the case unless it caused the error.
func (m *Member) breaks(method string, err error) {
	m.p.Update(func() { m.Broken = true })
	if !m.Process.ended.Load() && !m.p.outage.Load() {
		m.p.End(&Verdict{Seen: fmt.Sprintf("%s of %s: %v", method, m.Label, err)})
	}
}

// Leave closes the consumer, once it has settled what was due.
func (m *Member) Leave() {
	err := m.p.Call(m.Shut)
	if !m.p.outage.Load() || errors.Is(err, errHung) {
		m.p.Must("stopping Receive and closing the consumer", err)
	}
}

func (m *Member) Shut(ctx context.Context) error {
	var left bool
	m.p.Update(func() { left, m.leaving = m.leaving, true })
	if left {
		return nil
	}
	m.StopReceiving()
	m.loops.Wait()
	err := m.Receiving.Pass(ctx, func() error {
		return m.settling.Pass(ctx, func() error { return m.Bound.Close(ctx) })
	})
	if m.Process.ended.Load() {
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
		for _, d := range g.Gets(out.Put(out.Marked(SentinelMark, 2*max(out.Partitions, len(members)))...)...) {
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
