// Package journey takes messages of every shape, in every state, and in every way of
// binding, through one event. An oracle judges each delivery before and after it.
package journey

import (
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

// Effect is what an event does to the bindings.
type Effect int

const (
	// Stay leaves them as they are.
	Stay Effect = iota
	// Close has them closed before the event, and bound again after it.
	Close
	// Die ends the case's own binder, and not the second of a pair of members.
	Die
	// Break disturbs the broker, which each consumer rides out or reports.
	Break
)

// Event is what happens in the middle of a journey.
type Event struct {
	// Name completes "before" and "after".
	Name   string
	Effect Effect
	// Happen is given the time since which messages have been held, and the producers.
	Happen func(held time.Time, outs []*probe.Producer)
}

// Through makes the journey.
func Through(p *probe.Probe, event Event) {
	p.Exacting = true
	when := "before"
	p.Epilogue = func() string { return fmt.Sprintf("\nThat was %s %s.", when, event.Name) }
	settings, remote := Settings(p), p.Elsewhere()
	trips, checks := make([]*trip, len(settings)), make([]func(), len(asides))
	p.Together(len(trips)+len(asides), func(i int) {
		if at := i - len(trips); at >= 0 {
			checks[at] = asides[at](p, event.Effect)
		} else if s := newScene(p, settings[i], remote, i); s != nil {
			trips[i] = &trip{scene: s}
			trips[i].fill()
		}
	})
	trips = slices.DeleteFunc(trips, func(t *trip) bool { return t == nil })
	held := time.Now()
	checks = slices.DeleteFunc(checks, func(check func()) bool { return check == nil })
	p.Together(len(trips), func(i int) { trips[i].scatter() })
	outs := make([]*probe.Producer, len(trips))
	p.Together(len(trips), func(i int) {
		outs[i] = trips[i].out
		trips[i].startTimers()
		if event.Effect == Close {
			trips[i].close()
		}
	})
	event.Happen(held, outs)
	p.Update(func() { when = "after" })
	p.Together(len(trips), func(i int) { trips[i].recover(event.Effect) })
	p.Together(len(trips)+len(checks), func(i int) {
		if i < len(trips) {
			trips[i].finish()
		} else {
			checks[i-len(trips)]()
		}
	})
}

// trip is a scene on its journey. It has a set of messages, one of each shape, for each state.
type trip struct {
	*scene
	acked, parked, returned, returning, heldAgain, held, ackedAhead, released []*entry
	// expired is when the short lives are over.
	expired time.Time
}

// fill sends the sets, and has them all in hand.
func (t *trip) fill() {
	var batches [][]sdk.Message
	var refusable []string
	for i, set := range []*[]*entry{&t.acked, &t.parked, &t.returned, &t.returning, &t.heldAgain, &t.held, &t.ackedAhead, &t.released} {
		kinds, odd := t.Kinds(t.p, t.out), t.refusable(t.p, t.out)
		batch := slices.Concat(kinds, odd, t.out.Numbered(i%2))
		*set, batches, refusable = t.expect(batch, nil), append(batches, batch), append(refusable, sample.IDsOf(odd)...)
	}
	// What a broker makes for this delay is then not brand new at the event.
	first := t.delayed(t.p, t.out, shortly)
	t.expect(first[:min(1, len(first))], nil)
	t.put(refusable, append(batches, first[:min(1, len(first))])...)
	t.catchUp()
	t.audit()
}

// scatter brings each set into its state, and leaves the consumers without a call of Receive.
func (t *trip) scatter() {
	// It gets nothing that is released or sent back. It also shows that the broker has published a
	// transaction, which may come after the confirm, and whose loss in that moment is not the binder's fault.
	witness := t.group.Destination.Anonymous().Join(t.consuming, probe.Acking)
	actions := assign(map[*entry]sdk.Action{}, sdk.Ack, t.acked, t.ackedAhead)
	assign(actions, sdk.Park, t.parked, t.returned, t.returning)
	t.settle(assign(actions, sdk.Release, t.heldAgain))
	parked := t.list()
	parked.settle(sdk.Return, t.returned)
	t.catchUp()
	t.audit()

	for _, m := range t.consumers() {
		m.Suspend()
	}
	t.settle(assign(map[*entry]sdk.Action{}, sdk.Release, t.released))
	parked.settle(sdk.Return, t.returning)
	parked.Leave()
	waiting := t.send()
	witness.Gets(waiting...)
	witness.HasOnly(waiting...)
	witness.Leave()
	t.audit()
	t.auditAbsent()
}

// startTimers sends messages whose delays and lives end during the event, or long after it.
func (t *trip) startTimers() {
	soon, farOff := t.delayed(t.p, t.out, shortly), t.delayed(t.p, t.out, never)
	t.expect(soon, nil)
	var doomed []sdk.Message
	var refusable []string
	if t.p.Caps.Expiry {
		doomed = t.Shapes(t.p, t.out)
		if len(soon) > 0 && !t.transactional { // A broker may have one field for both.
			doomed[0].Delay, refusable = brief, sample.IDsOf(doomed[:1])
		}
		for i := range doomed {
			doomed[i].TTL = time.Second
		}
	}
	// The group's binder may fetch them in time, and the absent group's cannot.
	t.expect(doomed, func(e *entry) { e.due, e.mayCome = false, true })
	t.p.Update(func() {
		for _, id := range sample.IDsOf(doomed) {
			t.owedAbsent.forget(id)
		}
	})
	if len(soon)+len(doomed) > 0 {
		t.put(refusable, farOff[:min(2, len(farOff))], soon, doomed)
		t.expired = time.Now().Add(2 * time.Second)
	}
}

func (t *trip) close() {
	t.unbind(true, true)
	t.out.Close()
	if t.feeder != nil {
		t.feeder.Leave()
	}
}

// recover has consumers and a producer at work again. The groups are not required again, so they must have lasted.
func (t *trip) recover(effect Effect) {
	p := t.p
	if effect == Stay {
		t.resume()
		t.send()
		return
	}
	t.feeder, t.out.Spec.RequiredGroups = nil, nil
	switch effect {
	case Die:
		t.unbind(false, p.Caps.Shared)
	case Break:
		t.rideOut()
		t.unbind(false, false)
		p.Update(func() { t.owed.adrift = false })
		_ = p.Call(t.out.Shut) // It may be broken.
	}
	t.resume()
	t.out = t.out.Again()
	// A subscription that is just dying, or has yet to come back, may turn a message away.
	messages := t.Shapes(p, t.out)
	missed := t.expect(messages, nil)
	t.out.Persist(t.out.Post(messages...))
	replacing, resent := effect == Break || effect == Die && !t.ownPartitions(), t.out.Successor != nil
	t.out = t.out.Latest()
	p.Update(func() {
		for _, e := range missed {
			e.due = t.reading != anonymous
			for _, each := range []*entry{e, t.owedAbsent.byID[e.id]} {
				each.mayCome, each.unordered = resent && each.due, resent
			}
		}
		for _, e := range t.owed.entries {
			e.mayCome = e.mayCome || t.reading == anonymous && replacing && p.Caps.Retains
		}
	})
	t.bind(replacing)
}

// resume has the consumers that are still bound receive again.
func (t *trip) resume() {
	for _, m := range t.consumers() {
		if _, live := t.watches[m]; live {
			m.Resume()
		}
	}
}

// send puts one more set.
func (t *trip) send() []string {
	messages := t.Shapes(t.p, t.out)
	t.expect(messages, nil)
	t.put(nil, messages)
	return sample.IDsOf(messages)
}

// rideOut checks that each consumer works on or reports the outage, and waits for the broker to be back.
func (t *trip) rideOut() {
	p, before := t.p, map[*probe.Member]int{}
	t.outage = true
	p.Update(func() {
		t.owed.adrift, t.owedAbsent.upset = true, true
		for _, m := range t.consumers() {
			before[m] = len(m.All)
		}
	})
	t.out.Persist(t.out.Post(t.out.Marked(sample.SentinelMark, t.out.Partitions)...))
	t.out = t.out.Latest()
	t.resume()
	for _, m := range t.consumers() {
		if t.reading == pair && !m.Spec.Returned {
			continue // The other may have got everything.
		}
		p.AwaitThat(func() bool { return m.Broken || len(m.All) > before[m] }, m.Label+" reports no error, and delivers nothing")
		if p.Caps.Watches && probe.Read(p, func() bool { return m.Broken }) {
			p.AwaitEnd(t.watches[m].lost, "Watch of "+m.Label+", which is broken")
		}
	}
}

// finish takes every message to its end, by each way that there is.
func (t *trip) finish() {
	t.catchUp()
	t.audit()
	dismiss := t.standBy()
	t.settle(t.all(sdk.Release))
	t.catchUp()
	dismiss()
	t.settle(assign(t.all(sdk.Ack), sdk.Park, t.returned, t.held, t.heldAgain))
	parked := t.list()
	parked.settle(sdk.Return, slices.Concat(t.returned, t.parked))
	parked.settle(sdk.Ack, t.heldAgain[:len(t.heldAgain)/2])
	t.catchUp()
	t.readAbsent()
	parked.settle(sdk.Replay, t.held)
	parked.Leave()
	t.catchUp()
	t.settle(t.all(sdk.Ack))
	t.fillWindows()
	t.audit()

	t.unbind(true, false)
	t.bind(false)
	t.list().Leave()
	t.catchUp()
	t.unbind(true, false)
}

// standBy binds a second consumer to a partition that follows a roster. It must get nothing until it is dismissed.
func (t *trip) standBy() (dismiss func()) {
	if t.reading != following {
		return func() {}
	}
	m := t.group.Afresh().Join(t.seat(0), probe.Within(t.remoteOrHome()))
	return func() {
		m.Leave()
		m.HasOnly()
	}
}

// readAbsent checks that the other group has all that was sent, whatever this one has done with it.
func (t *trip) readAbsent() {
	p := t.p
	p.Pause(time.Until(t.expired))
	members := make([]*probe.Member, 1)
	if t.ownPartitions() {
		members = make([]*probe.Member, len(t.members))
	}
	p.Together(len(members), func(i int) { members[i] = t.absent.Join(t.seat(i)) })
	p.Await(func() string {
		if waiting := t.owedAbsent.waiting(); len(waiting) > 0 {
			return fmt.Sprintf("%s lacks %s", t.absent.Label, sample.List(waiting))
		}
		return ""
	})
	t.absent.Gets(t.out.Sentinels()...)
	p.LeaveAll(members)
}

// fillWindows checks that all those settlements have given their room back.
func (t *trip) fillWindows() {
	count := window * len(t.members)
	if t.reading == pair || t.p.Caps.Duplicates {
		count = window / 2
	}
	messages := t.out.Numbered(count)
	t.expect(messages, nil)
	t.put(nil, messages)
	t.arrive()
	t.settle(t.all(sdk.Ack))
}
