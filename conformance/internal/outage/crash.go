// Package outage has the cases that kill a binder's program, restart its broker or break the network between them.
package outage

import (
	"errors"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Cases lists them.
func Cases() []probe.Case {
	return slices.Concat(crashCases, killCases, brokerCases, networkCases, callCases, settingCases, repeatedCases)
}

var killable = []rig.Need{rig.Durable, rig.Killable}

var killCases = []probe.Case{
	{
		ID: "kill/order", Rule: "5.4", Needs: append(slices.Clip(killable), rig.KeepsPlace, rig.Partitions),
		Cause: "The next owner reads new messages while those of the dead one wait for a lease to end.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			members := g.Instances(out, probe.Window(15))
			g.Steady(out, members...)
			ids := out.Send(100 * out.Partitions)
			// The first time the host binds the members again, and then a new application starts.
			for _, sameID := range []bool{true, false} {
				for _, m := range members {
					m.GetsAny(15)
				}
				p.Crash()
				g = g.Afresh()
				p.Together(len(members), func(i int) {
					if sameID {
						members[i] = g.Join(probe.Replacing(members[i]))
					} else {
						members[i] = g.Join(probe.Instance(i, len(members)), probe.Acking)
					}
				})
			}
			g.Gets(ids...)
			g.InOrder()
		},
	},
	{
		ID: "kill/released-survives", Rule: "10.1", Needs: killable,
		Cause: "What is released, or fetched ahead, is acked at the broker and kept in the binder's memory.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(30)
			m := g.Join(probe.Manual)
			m.Settle(sdk.Release, m.Take(sdk.Limit{Messages: 5, Bytes: 1 << 20})...)
			p.Crash()
			g.Join(probe.Acking).Gets(ids...)
		},
	},
	{
		ID: "kill/groups-survive", Rule: "10.1", Needs: killable,
		Cause: "The list of groups, or of their partitions, lives in the binder's memory.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, required := p.Pipe()
			d := required.Destination
			joined := d.Group("b")
			joined.Join()
			ids := out.Put(out.Specimens()...)
			p.Crash()
			ids = append(ids, d.Producer().Send(3)...)
			p.Together(2, func(i int) { []*probe.Group{required, joined}[i].Join().Gets(ids...) })
		},
	},
	{
		ID: "kill/replayed-survives", Rule: "10.1", Needs: killable,
		Cause: "A listing takes parked messages into memory, or a replay removes one before its copy is confirmed.",
		Run: func(p *probe.Probe) {
			h := p.Holding(6)
			returns := h.WithReturns()
			h.Park(h.Got...)
			h.Leave()
			returns.Leave()
			listing := h.Group.Parked()
			listing.Settle(sdk.Return, listing.HasOnly(h.IDs...)[:3]...)
			p.Crash()
			g := h.Group.Afresh()
			g.Join().WithReturns()
			g.Gets(h.IDs[:3]...)
			// What the dead listing held may wait for its lease to end.
			p.Eventually(func() string {
				listing = g.Parked()
				listing.Leave()
				return probe.Read(p, func() string {
					if i := slices.IndexFunc(h.IDs[3:], func(id string) bool { return len(listing.ByID[id]) == 0 }); i >= 0 {
						return h.IDs[3+i] + " was listed before the kill, and is no longer parked"
					}
					return ""
				})
			})
		},
	},
	{
		ID: "kill/delayed-survives", Rule: "10.1", Needs: append(slices.Clip(killable), rig.Delays),
		Cause: "Delayed messages wait on a timer in the binder's process.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			delays := []time.Duration{time.Hour, 2 * time.Second, 900 * time.Millisecond, 200 * time.Millisecond, 40 * time.Millisecond}
			messages := out.Numbered(len(delays))
			for i := range messages {
				messages[i].Delay = delays[i]
			}
			ids := out.Put(messages...)
			p.Crash()
			g.Join().GetsOnly(out.Again(), ids[1:]...)
		},
	},
	{
		ID: "kill/anonymous-goes", Rule: "4.3", Needs: append(slices.Clip(killable), rig.Unwaived("Retains"), rig.Unwaived("DropsUnroutable")),
		Cause: "Only Close removes an anonymous subscription.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			d.Anonymous().Join().Gets(d.Producer().Send(1)...)
			p.Crash()
			out := d.Producer()
			p.Eventually(func() string {
				if outcome := p.Outcomes(out.Post(out.Numbered(1)...))[0]; !errors.Is(outcome, sdk.ErrUnroutable) {
					return "after the only consumer was killed, a message was " + sample.Fate(outcome)
				}
				return ""
			})
		},
	},
}
