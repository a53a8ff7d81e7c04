package cases

import (
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var replayCases = []probe.Case{
	{
		ID: "park/replay", Rule: "8.3",
		Cause: "The parked message is removed without being published, or published without being removed.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			message, m := out.Dressed(), g.Join()
			m.WithReturns()
			id := out.Put(message)[0]
			m.Park(m.Gets(id)...)
			g.Replay(sdk.Return, id)
			again := g.GetsOnly(out, id, id)[1]
			p.Same(message, again)
			if again.Source != "" && again.Source != g.Destination.Name {
				p.Failf("the message came back from %q, not from its destination", again.Source)
			}
			g.Parked().HasOnly()
		},
	},
	{
		ID: "park/replay-partition", Rule: "8.3",
		Cause: "The parked copy does not record its partition.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			if p.Caps.Rebalances && !p.Caps.Returns && !p.Caps.ReplaysToGroup {
				p.Stop(&verdict.Verdict{Skip: true, Seen: "the host's return path has no fixed partitions on a binder that rebalances"})
			}
			out, g := p.Pipe(probe.Partitioned(2))
			members := g.Instances(out)
			g.Steady(out, members...)
			ids := out.Send(4)
			for _, d := range g.Gets(ids...) {
				d.Member.Park(d)
			}
			for _, m := range members {
				m.WithReturns()
			}
			g.Replay(sdk.Return, ids...)
			got := g.Gets(append(ids, ids...)...)
			for i, again := range got[len(ids):] {
				if again.Partition != got[i].Partition || !p.Caps.Rebalances && again.Member.Spec.InstanceIndex != got[i].Partition {
					p.Failf("%s was parked from partition %d, and came back in partition %d to instance %d",
						again.ID, got[i].Partition, again.Partition, again.Member.Spec.InstanceIndex)
				}
			}
		},
	},
	{
		ID: "park/replay-waits", Rule: "8.3",
		Cause: "The return path exists only while it is read, or is read from its end.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			returns := h.WithReturns()
			h.Park(h.Got...)
			h.Leave()
			returns.Leave()
			h.Group.Replay(sdk.Return, h.IDs...)
			h.Group.Join().WithReturns().Gets(h.IDs...)
		},
	},
	{
		ID: "park/replay-to-group", Rule: "8.4",
		Cause: "The message is published to the whole destination, or the groups share a return path.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			groups := []*probe.Group{d.Group("a"), d.Group("b")}
			out := d.Producer(probe.Requiring(groups...))
			ids := out.Send(2)
			p.Together(2, func(i int) {
				m := groups[i].Join()
				m.WithReturns()
				got := m.Gets(ids...)
				m.Settle(sdk.Ack, got[1-i])
				m.Park(got[i])
			})
			// Each group's own replay shows how far its return path has come.
			for i, g := range groups {
				g.Replay(sdk.Return, ids[i])
				g.Gets(ids[i], ids[i])
			}
			for i, g := range groups {
				g.GetsOnly(out, ids[0], ids[1], ids[i])
			}
		},
	},
	{
		ID: "park/no-header-hides", Rule: "8.4",
		Cause: "Messages that name another group in " + sdk.ReplayHeader + " are passed over.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			message := out.Numbered(1)[0]
			message.Headers = sample.HeadersOf(map[string]any{sdk.ReplayHeader: "upstream"})
			g.Join().Gets(out.Put(message)...)
		},
	},
	{
		ID: "park/replay-again", Rule: "8.5",
		Cause: "The return path parks under its own name, or the parked copy forgets its rounds.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			returns := h.WithReturns()
			last := h.Got[0]
			for round := 1; round <= 2; round++ {
				last.Member.Park(last)
				h.Group.Replay(sdk.Return, h.IDs...)
				last = h.Group.GetsAny(round + 1)[round]
				if returns.Spec.Returned && last.Rounds != round {
					p.Failf("after replay %d the message counts %d rounds", round, last.Rounds)
				}
			}
		},
	},
	{
		ID: "park/replay-to-source", Rule: "8.6",
		Cause: "Replay writes to the return path, which other software does not read.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.Park(h.Got...)
			h.Group.Replay(sdk.Replay, h.IDs...)
			h.GetsOnly(h.Out, h.IDs[0], h.IDs[0])
			h.Group.Parked().HasOnly()
		},
	},
}
