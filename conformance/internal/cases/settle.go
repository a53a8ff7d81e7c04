package cases

import (
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var settleCases = []probe.Case{
	{
		ID: "acks/acked-stays-gone", Rule: "6.1",
		Cause: "Acks are committed on a timer, and Close does not send the last ones.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(20)
			h.Settle(sdk.Ack, h.Got...)
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "acks/out-of-order", Rule: "6.1",
		Cause: "The offset of the latest ack is committed, instead of the end of the finished run.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			for _, i := range []int{9, 3, 4, 1, 8, 6, 7, 2, 5, 0} {
				h.Settle(sdk.Ack, h.Got[i])
			}
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "acks/resume", Rule: "6.1",
		Cause: "The committed offset is off by one.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Settle(sdk.Ack, h.Got[:6]...)
			h.Successor().GetsOnly(h.Out, h.IDs[6:]...)
		},
	},
	{
		ID: "acks/unacked-returns", Rule: "6.2",
		Cause: "Messages are acked on receipt, or the client commits by itself.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Successor().GetsOnly(h.Out, h.IDs...)
		},
	},
	{
		ID: "acks/fetched-ahead-returns", Rule: "6.2",
		Cause: "Close gives back what Receive returned, and forgets what is still in the binder's buffer.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(50)
			first := g.Join(probe.Manual)
			first.Settle(sdk.Ack, first.Take(sdk.Limit{Messages: 1, Bytes: 1 << 20})...)
			first.Leave()
			g.Join(probe.Acking)
			g.Acks(ids...)
		},
	},
	{
		ID: "acks/gap", Rule: "6.2",
		Cause: "An ack also covers earlier messages: an offset is committed past a gap, or AMQP's multiple flag is set.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Settle(sdk.Ack, h.Got[1:5]...)
			h.Settle(sdk.Ack, h.Got[6:]...)
			h.Successor().Gets(h.IDs[0], h.IDs[5])
		},
	},
	{
		ID: "release/redelivers", Rule: "6.3",
		Cause: "Release does nothing until the consumer closes, or rewinds to before the message.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(5)
			h.Settle(sdk.Release, h.Got[2])
			h.GetsOnly(h.Out, append(h.IDs, h.IDs[2])...)
		},
	},
	{
		ID: "release/unchanged", Rule: "6.3",
		Cause: "The message is published again, without its key or headers.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			message, m := out.Dressed(), g.Join()
			id := out.Put(message)[0]
			m.Settle(sdk.Release, m.Gets(id)...)
			p.Same(message, m.Gets(id, id)[1])
		},
	},
	{
		ID: "release/many-times", Rule: "6.3",
		Cause: "The broker has a limit on deliveries, after which it drops the message.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			for n := 1; n <= 25; n++ {
				h.Settle(sdk.Release, h.GetsAny(n)[n-1])
			}
			h.GetsAny(26)
		},
	},
	{
		ID: "release/ahead-of-backlog", Rule: "6.3", Needs: []rig.Need{rig.KeepsPlace},
		Cause: "The message goes to the back of the queue.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(200)
			m := g.Join(probe.Window(4))
			first := m.GetsAny(4)[0]
			m.Settle(sdk.Release, first)
			m.AckAll()
			again := m.Gets(append(ids, first.ID)...)[len(ids)]
			if place := probe.Read(p, func() int { return slices.Index(m.All, again) }); place > len(ids)/2 {
				p.Failf("with a window of 4, the first message was released, and came again only as delivery %d", place+1)
			}
		},
	},
	{
		ID: "release/then-close", Rule: "6.3",
		Cause: "A released message waits in the binder's memory, while its offset counts as finished.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(1)
			first := g.Join(probe.Manual)
			first.Settle(sdk.Release, first.Take(probe.DefaultWindow)...)
			first.Leave()
			g.Join().Gets(ids...)
		},
	},
	{
		ID: "tokens/increase", Rule: "6.4",
		Cause: "The token is the message's offset or row, so it starts at zero or repeats on redelivery.",
		Fits:  verdict.BadToken,
		Run: func(p *probe.Probe) {
			h := p.Holding(5)
			h.Settle(sdk.Release, h.Got[1])
			h.Settle(sdk.Ack, h.Got[4])
			h.Out.Send(2)
			var last sdk.Token
			for _, d := range h.GetsAny(8) {
				if d.Token <= last {
					p.Failf("%s came with token %d, which is not above %d", d.ID, d.Token, last)
				}
				last = d.Token
			}
		},
	},
	{
		ID: "tokens/double-ack", Rule: "6.5",
		Cause: "Tokens go to the broker unchecked, which ignores the second ack or closes the channel.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			h.Settle(sdk.Ack, h.Got[0])
			h.Rejects(h.Got[0].Token, sdk.Ack)
			h.Settle(sdk.Ack, h.Got[1])
			h.Gets(h.Out.Send(1)...)
		},
	},
	{
		ID: "tokens/twice-in-one-call", Rule: "6.5",
		Cause: "All tokens of a call are checked before any is marked as used.",
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.Rejects(h.Got[0].Token, sdk.Ack, sdk.Settlement{Token: h.Got[0].Token, Action: sdk.Ack})
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "tokens/unknown", Rule: "6.5",
		Cause: "An unknown token is passed over in silence, or is taken for a broken consumer.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			h.Rejects(0, sdk.Ack)
			h.Rejects(h.Got[1].Token+1<<40, sdk.Ack)
			h.Successor().Gets(h.IDs...)
		},
	},
	{
		ID: "tokens/stale-after-release", Rule: "6.5",
		Cause: "A token stands for the message, and not for one delivery of it.",
		Fits:  verdict.Missing | verdict.BadToken,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.Settle(sdk.Release, h.Got[0])
			h.GetsAny(2)
			h.Rejects(h.Got[0].Token, sdk.Ack)
			h.Successor().Gets(h.IDs...)
		},
	},
	{
		ID: "tokens/release-after-ack", Rule: "6.5",
		Cause: "Only Ack checks its token.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.Settle(sdk.Ack, h.Got[0])
			h.Rejects(h.Got[0].Token, sdk.Release)
			h.GetsOnly(h.Out, h.IDs...)
		},
	},
	{
		ID: "tokens/stale-among-live", Rule: "6.5",
		Cause: "Settle returns at the first failure.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(3)
			h.Settle(sdk.Ack, h.Got[0])
			h.Rejects(h.Got[0].Token, sdk.Ack,
				sdk.Settlement{Token: h.Got[1].Token, Action: sdk.Ack}, sdk.Settlement{Token: h.Got[2].Token, Action: sdk.Ack})
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "acks/held-stays-put", Rule: "6.6", Needs: []rig.Need{rig.NoDuplicates},
		Cause: "A lease or ack timeout runs out, because the binder does not renew it.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(3)
			p.Pause(2 * probe.HandlerTime)
			h.GetsOnly(h.Out, h.IDs...)
			h.Settle(sdk.Ack, h.Got...)
		},
	},
	{
		ID: "acks/first-delivery", Rule: "6.6",
		Cause: "Redelivered is set when the count of deliveries is above zero, and that count starts at one.",
		Run: func(p *probe.Probe) {
			for _, d := range p.Holding(3).Got {
				if d.Redelivered || d.Rounds != 0 {
					p.Failf("the first delivery of %s has Redelivered=%t and Rounds=%d", d.ID, d.Redelivered, d.Rounds)
				}
			}
		},
	},
}
