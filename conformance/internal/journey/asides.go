package journey

import (
	"errors"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

// aside prepares a state that no scene has. It returns what to check after the event, or nil.
type aside func(*probe.Probe, Effect) (check func())

var asides = []aside{emptyGroups, noGroup, lastAnonymous, openListing, otherRoster, waitingMessages}

// emptyGroups have never had a message, or have acked all of theirs and closed.
func emptyGroups(p *probe.Probe, _ Effect) func() {
	d := p.Destination()
	drained, required, joined := d.Group("drained"), d.Group("required"), d.Group("joined")
	out, m := d.Producer(), drained.Join(probe.Acking)
	old := out.Send(5)
	m.Acks(old...)
	m.Leave()
	out.Close()
	d.Producer(probe.Requiring(required)).Close()
	joined.Join(probe.Manual).Leave()
	if !p.Caps.Retains {
		old = nil
	}
	return func() {
		out := d.Producer()
		ids := out.Persist(out.Post(out.Numbered(2)...))
		p.Together(3, func(i int) {
			g, due := []*probe.Group{drained.Afresh(), required, joined}[i], slices.Concat(old[:min(i, 1)*len(old)], ids)
			m := g.Join().PersistUntilAcked(due)
			if out.Successor == nil && !p.Caps.Duplicates && m.First() {
				g.HasOnly(due...)
			}
		})
	}
}

// noGroup is a destination that retains messages for a group that is yet to come.
func noGroup(p *probe.Probe, _ Effect) func() {
	if !p.Caps.Retains {
		return nil
	}
	out := p.Destination().Producer(probe.PartitionedIfAble(2))
	ids := out.Put(out.Specimens()...)
	out.Close()
	return func() {
		g := out.Destination().Group("later")
		g.Join().PersistUntilAcked(ids)
		g.InOrder()
	}
}

// lastAnonymous is the only subscription of its destination, and holds a message.
func lastAnonymous(p *probe.Probe, effect Effect) func() {
	if p.Caps.Retains || p.Caps.DropsUnroutable {
		return nil
	}
	d := p.Destination()
	m, out := d.Anonymous().Join(), d.Producer()
	m.Gets(out.Send(1)...)
	out.Close()
	if effect == Close {
		m.Leave()
	}
	return func() {
		m.Leave()
		p.EventuallyUnder("4.3", func() string {
			out := d.Producer()
			outcome := p.Outcomes(out.Post(out.Numbered(1)...))[0]
			_ = p.Call(out.Shut) // After an outage it may be broken.
			if errors.Is(outcome, sdk.ErrUnroutable) {
				return ""
			}
			return "the only consumer was anonymous and has gone, and a message was " + sample.Fate(outcome)
		})
	}
}

// openListing has read only the first of the parked messages.
func openListing(p *probe.Probe, effect Effect) func() {
	h := p.Holding(12)
	h.Park(h.Got...)
	h.Leave()
	h.Out.Close()
	open := h.Group.Afresh().Join(probe.Manual, func(m *probe.Member) { m.Spec.Parked = true })
	open.Take(sdk.Limit{Messages: 3, Bytes: 1 << 20})
	if effect == Close {
		open.Leave()
	}
	return func() {
		open.Leave()
		// What a lost listing held may wait for its lease to end.
		p.EventuallyUnder("8.2", func() string {
			next := h.Group.Parked()
			next.Leave()
			return probe.Read(p, func() string {
				if i := slices.IndexFunc(h.IDs, func(id string) bool { return len(next.ByID[id]) == 0 }); i >= 0 {
					return h.IDs[i] + " was parked while a listing was open, and is no longer"
				}
				return ""
			})
		})
	}
}

// otherRoster is that of a group with a member in each of two processes, who must see each other again.
func otherRoster(p *probe.Probe, effect Effect) func() {
	if !p.Caps.Rosters {
		return nil
	}
	g, remote := p.Destination().Group("ranked"), p.Elsewhere()
	join := func() []*probe.Member {
		here, _ := g.JoinRoster(2)
		there, _ := g.JoinRoster(2, probe.Within(remote))
		members := []*probe.Member{here, there}
		p.AwaitRanks(members)
		return members
	}
	members := join()
	if effect == Close {
		p.LeaveAll(members)
	}
	return func() {
		p.LeaveAll(members)
		if !p.Caps.Shared {
			remote = p.Home
		}
		join()
	}
}

// waitingMessages are in a waiting destination, and on their way back to a group.
func waitingMessages(p *probe.Probe, _ Effect) func() {
	if !p.Caps.Waits {
		return nil
	}
	out, g := p.Pipe()
	out.Close()
	m := g.Join()
	p.LeaveAll([]*probe.Member{m, m.WithReturns()})
	back := g.Destination.Producer(probe.ForGroup(g, ""))
	retries := back.Put(g.Retried(0, back.Specimens()...)...)
	back.Close()
	var waits []string
	if !p.Caps.Delay {
		waiting := g.Destination.Producer(probe.ForGroup(g, "10s"))
		waits = waiting.Put(waiting.Specimens()...)
		waiting.Close()
	}
	return func() {
		g.Join().WithReturns().PersistUntilAcked(retries)
		if waits != nil {
			g.Afresh().Join(func(m *probe.Member) { m.Spec.Waiting = "10s" }).PersistUntilAcked(waits)
		}
	}
}
