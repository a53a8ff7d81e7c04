package conformance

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

var defaultWindow = sdk.Limit{Messages: 256, Bytes: 16 << 20}

// member drives one consumer as the host would: it receives while its window
// has room, and gives back at once what the binder recalls. It holds all else
// until the case or its policy settles it.
type member struct {
	received
	group   *group
	process *process
	spec    sdk.ConsumerSpec
	bound   sdk.Consumer
	// beyondWindow is how many more messages than its window the member takes.
	beyondWindow int
	// manual members leave Receive to the case.
	manual bool
	// stubborn members do not answer a recall; the case does.
	stubborn            bool
	receiving, settling gate
	stopReceiving       context.CancelFunc
	loops               sync.WaitGroup

	// policy says how to settle a new delivery, or zero to hold it.
	policy sdk.Action
	// due lists the deliveries whose action is waiting to be sent.
	due       []*delivery
	unsettled sdk.Limit
	recalls   map[int]sdk.Token
	// drained is set when a listing of parked messages has ended.
	drained, broken, leaving bool
}

type memberOption func(*member)

func acking(m *member) { m.policy = sdk.Ack }

func manual(m *member) { m.manual = true }

func window(messages int) memberOption {
	return func(m *member) { m.spec.Window.Messages = messages }
}

func instance(index, count int) memberOption {
	return func(m *member) { m.spec.Partitioned, m.spec.InstanceIndex, m.spec.InstanceCount = true, index, count }
}

func within(other *process) memberOption { return func(m *member) { m.process = other } }

// replacing binds a member again under its old identity, as the host does after a failure.
func replacing(old *member) memberOption {
	return func(m *member) { m.spec = old.spec }
}

func (g *group) join(options ...memberOption) *member {
	p := g.p
	number := p.next(&p.members)
	m := &member{
		received: newReceived(p, fmt.Sprintf("member %d of %s", number, g.label)), group: g, process: p.home,
		receiving: newGate(), settling: newGate(), recalls: map[int]sdk.Token{},
		spec: sdk.ConsumerSpec{
			Binding: "conformance-in", Destination: g.destination.name, Group: g.name,
			MemberID: fmt.Sprintf("%s-m%d", p.name, number), InstanceCount: 1, Concurrency: 1,
			Window: defaultWindow, Options: p.runner.ConsumerOptions,
		},
	}
	for _, option := range options {
		option(m)
	}
	m.spec.Recall = m.recall
	p.bind("BindConsumer", func() error {
		return p.call(func(ctx context.Context) (err error) {
			m.bound, err = m.process.binder.BindConsumer(ctx, m.spec)
			return err
		})
	})
	ctx, cancel := context.WithCancel(p.ctx)
	m.stopReceiving = cancel
	if !m.manual {
		m.loops.Go(func() { m.receiveLoop(ctx) })
	}
	m.loops.Go(m.settleLoop)
	p.onCleanUp(m.shut)
	return m
}

// instances binds a member for each of the producer's partitions.
func (g *group) instances(out *producer, options ...memberOption) []*member {
	members := make([]*member, out.partitions)
	g.p.together(len(members), func(i int) {
		members[i] = g.join(append(slices.Clip(options), instance(i, len(members)))...)
	})
	return members
}

func (m *member) receiveLoop(ctx context.Context) {
	var room sdk.Limit
	hasRoom := func() bool {
		room = sdk.Limit{Messages: m.spec.Window.Messages + m.beyondWindow - m.unsettled.Messages, Bytes: m.spec.Window.Bytes - m.unsettled.Bytes}
		return room.Messages > 0 && room.Bytes > 0
	}
	for ctx.Err() == nil && m.p.watch(ctx, hasRoom) {
		got, err := m.receive(ctx, room)
		switch {
		case ctx.Err() != nil:
		case m.spec.Parked && errors.Is(err, io.EOF):
			m.p.update(func() { m.drained = true })
			return
		case err != nil:
			m.breaks("Receive", err)
			return
		case len(got) == 0:
			m.p.end(&verdict{rule: "7.1", seen: "Receive returned neither a message nor an error",
				cause: "An empty poll of the broker is passed on instead of being repeated."})
		}
	}
}

// receive makes one call to Receive, and records what it returns.
func (m *member) receive(ctx context.Context, limit sdk.Limit) (got []*delivery, err error) {
	var batch []sdk.Delivery
	err = m.receiving.pass(m.p.ctx, func() (err error) {
		batch, err = m.bound.Receive(ctx, limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.p.update(func() {
		for _, each := range batch {
			if m.process.reusesPayloads {
				each.Payload = bytes.Clone(each.Payload)
			}
			parking.Keep(m.bound, &each)
			got = append(got, m.record(each))
		}
	})
	return got, nil
}

func (m *member) record(received sdk.Delivery) *delivery {
	d := &delivery{Delivery: received, id: idOf(received.Payload), member: m}
	earlier := m.group.byID[d.id]
	switch {
	case len(earlier) == 0:
		m.p.progress++
	case d.id == "" || d.sentinel():
	case slices.ContainsFunc(earlier, func(e *delivery) bool { return e.held() || e.acked }):
		m.p.duplicates++
	}
	m.add(d)
	m.group.add(d)
	m.unsettled.Messages++
	m.unsettled.Bytes += d.Size()
	if len(m.group.all) > floodLimit {
		m.p.end(&verdict{seen: fmt.Sprintf("%s got more than %d deliveries of %d messages", m.group.label, floodLimit, len(m.group.byID))})
	}
	switch {
	case m.giveBack(d):
	case d.sentinel():
		m.decide(d, sdk.Ack)
	default:
		m.decide(d, m.policy)
	}
	if m.group.observe != nil {
		m.group.observe(d)
	}
	return d
}

func (m *member) decide(d *delivery, action sdk.Action) {
	if action != 0 {
		d.action = action
		m.due = append(m.due, d)
	}
}

func (m *member) recall(partition int, through sdk.Token) {
	m.p.update(func() {
		m.recalls[partition] = max(m.recalls[partition], through)
		for _, d := range m.all {
			m.giveBack(d)
		}
	})
}

// giveBack releases a delivery if a recall covers it.
func (m *member) giveBack(d *delivery) bool {
	through, recalled := m.recalls[d.Partition]
	if !recalled || d.Token > through || d.action != 0 || m.stubborn {
		return false
	}
	d.recalled = true
	m.decide(d, sdk.Release)
	return true
}

// ackAll acks what the member holds, and all that it gets from now on.
func (m *member) ackAll() {
	m.p.update(func() {
		acking(m)
		m.decideHeld(m.all, sdk.Ack)
	})
}

func (m *member) decideHeld(deliveries []*delivery, action sdk.Action) {
	for _, d := range deliveries {
		if d.action == 0 {
			m.decide(d, action)
		}
	}
}

func (m *member) settleLoop() {
	var due []*delivery
	takeDue := func() bool {
		due, m.due = m.due, nil
		return len(due) > 0 || m.leaving
	}
	for m.p.watch(m.p.ctx, takeDue) && len(due) > 0 {
		failures, err := m.submit(m.p.ctx, due, "")
		for _, failure := range failures {
			// A binder that moves partitions may revoke a token at any time.
			if !errors.Is(failure.Err, sdk.ErrStale) || !m.p.caps.Rebalances {
				err = fmt.Errorf("token %d: %w", failure.Token, failure.Err)
			}
		}
		if err != nil {
			m.breaks("Settle", err)
		}
	}
}

// submit settles deliveries with the actions decided for them, and records the answer.
func (m *member) submit(ctx context.Context, deliveries []*delivery, reason string) ([]sdk.Failure, error) {
	settlements := make([]sdk.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = sdk.Settlement{Token: d.Token, Action: d.action, Reason: reason}
	}
	failures, err := m.settleTokens(ctx, settlements)
	m.p.update(func() {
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

func (m *member) settleTokens(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	err = m.settling.pass(ctx, func() (err error) {
		failures, err = m.bound.Settle(ctx, settlements)
		return err
	})
	return failures, err
}

// settle ends deliveries in one call, which must succeed.
func (m *member) settle(action sdk.Action, deliveries ...*delivery) {
	m.settleBecause("", action, deliveries...)
}

func (m *member) settleBecause(reason string, action sdk.Action, deliveries ...*delivery) {
	m.p.update(func() {
		for _, d := range deliveries {
			d.action = action
		}
	})
	m.p.must("Settle", m.p.call(func(ctx context.Context) error {
		failures, err := m.submit(ctx, deliveries, reason)
		if err == nil && len(failures) > 0 {
			return fmt.Errorf("%d of %d live tokens failed, the first with: %w", len(failures), len(deliveries), failures[0].Err)
		}
		return err
	}))
}

// breaks reports an error of the consumer, which fails the case unless it caused the error.
func (m *member) breaks(method string, err error) {
	m.p.update(func() { m.broken = true })
	if !m.process.ended.Load() && !m.p.outage.Load() {
		m.p.end(&verdict{seen: fmt.Sprintf("%s of %s: %v", method, m.label, err)})
	}
}

// leave closes the consumer, once it has settled what was due.
func (m *member) leave() {
	err := m.p.call(m.shut)
	if !m.p.outage.Load() || errors.Is(err, errHung) {
		m.p.must("stopping Receive and closing the consumer", err)
	}
}

func (m *member) shut(ctx context.Context) error {
	var left bool
	m.p.update(func() { left, m.leaving = m.leaving, true })
	if left {
		return nil
	}
	m.stopReceiving()
	m.loops.Wait()
	err := m.receiving.pass(ctx, func() error {
		return m.settling.pass(ctx, func() error { return m.bound.Close(ctx) })
	})
	if m.process.ended.Load() {
		return nil
	}
	return err
}

// steady sends sentinels until each of the members has had some, which shows
// that the group has finished dividing its work among them.
func (g *group) steady(out *producer, members ...*member) {
	served := map[*member]bool{}
	g.p.eventually(func() string {
		if g.p.caps.Rebalances && out.spec.Partitioned {
			// One round covers every partition, so it must reach every member.
			clear(served)
		}
		for _, d := range g.gets(out.put(out.marked(sentinelMark, 2*max(out.partitions, len(members)))...)...) {
			served[d.member] = true
		}
		for _, m := range members {
			if !served[m] {
				return m.label + " gets nothing, while others get everything"
			}
		}
		return ""
	})
}
