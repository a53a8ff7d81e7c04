package scale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

const day = 24 * time.Hour

// farOff has times that overflow, or are cut short, in usual units and widths. A binder may refuse them.
var farOff = []time.Duration{
	1<<16*time.Millisecond*64 + time.Second, time.Hour, day, day + time.Second, 7 * day, 25 * day, 1<<32*time.Millisecond + time.Second, 400 * day,
}

var timeCases = []probe.Case{
	{
		ID: "time/held", Rule: "6.6", Slow: true, Needs: []rig.Need{rig.NoDuplicates},
		Cause: "Leases are renewed only so often, for so many, on a first delivery, or from within Receive.",
		Fits:  verdict.Missing | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			const count = 300
			out, g := p.Pipe()
			m, ids := g.Join(probe.Window(count)), out.Send(count)
			got := m.Gets(ids...)
			m.Settle(sdk.Release, got[0])
			got[0] = m.Gets(ids[0], ids[0])[1]
			if !p.Caps.Rebalances {
				g.Join()
			}
			p.Pause(p.LongTime())
			m.Settle(sdk.Ack, got...)
			g.GetsOnly(out, append(ids, ids[0])...)
			m.Successor()
			g.GetsOnly(out, append(ids, ids[0])...)
		},
	},
	{
		ID: "time/fetched-ahead", Rule: "6.6", Slow: true,
		Cause: "Leases are renewed for what Receive has returned, and not for what waits in the binder.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(50)
			m := g.Join(probe.Manual, probe.Acking)
			m.Take(sdk.Limit{Messages: 1, Bytes: 1 << 20})
			p.Pause(p.LongTime())
			ids = append(ids, out.Send(1)...)
			for probe.Read(p, func() bool { return slices.ContainsFunc(ids, func(id string) bool { return len(m.ByID[id]) == 0 }) }) {
				m.Take(probe.DefaultWindow)
			}
			m.HasOnly(ids...)
			m.InOrder()
		},
	},
	{
		ID: "time/trickle", Rule: "2.1", Slow: true,
		Cause: "A connection or session has a lifetime, or an ack never reaches the broker, so that the lease ends.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			p.Update(func() { probe.Acking(h.Member) })
			ids := h.IDs
			for until := time.Now().Add(p.LongTime()); time.Now().Before(until); p.Pause(time.Second / 2) {
				ids = append(ids, h.Gets(h.Out.Send(1)...)[0].ID)
			}
			h.GetsOnly(h.Out, ids...)
			h.Successor().Gets(h.IDs...)
		},
	},
	{
		ID: "time/idle", Rule: "7.1", Slow: true,
		Cause: "An idle connection or subscription is closed, a long poll ends for good, or the pause between polls grows without bound.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			members := []*probe.Member{g.Join(probe.Acking), g.Destination.Anonymous().Join(probe.Acking)}
			ids, unused := out.Send(1), out.Again()
			lost := p.Ctx
			if p.Caps.Watches {
				lost = members[0].Watch(p.Ctx)
			}
			p.Pause(p.LongTime())
			if lost.Err() != nil {
				p.Stop(&verdict.Verdict{Rule: "9.8", Seen: fmt.Sprintf("Watch of an idle consumer ended with: %v", context.Cause(lost))})
			}
			ids = slices.Concat(ids, out.Send(2), unused.Send(1), out.Again().Send(1))
			for _, m := range members {
				m.GetsOnly(out, ids...)
			}
		},
	},
	{
		ID: "time/away", Rule: "4.5", Slow: true,
		Cause: "A group without members, its position, or its waiting or parked messages expire.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(4)
			h.Settle(sdk.Ack, h.Got[0])
			h.Park(h.Got[1])
			h.Leave()
			d := h.Group.Destination
			required, left := d.Group("b"), d.Group("c")
			left.Join().Leave()
			out := d.Producer(probe.Requiring(required))
			ids := out.Send(2)
			out.Close()
			h.Out.Close()
			p.Pause(p.LongTime())
			out = d.Producer()
			ids = append(ids, out.Send(1)...)
			p.Together(3, func(i int) { []*probe.Group{h.Group, required, left}[i].Join().Gets(ids...) })
			h.Group.GetsOnly(out, slices.Concat(h.IDs, h.IDs[2:], ids)...)
			h.Group.Parked().HasOnly(h.IDs[1])
		},
	},
	{
		ID: "time/retained", Rule: "9.1", Slow: true, Needs: []rig.Need{rig.Retains},
		Cause: "A new group starts some time ago, and not at the oldest message.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			ids := out.Send(3)
			p.Pause(p.LongTime())
			d.Group("a").Join().GetsOnly(out, append(ids, out.Send(1)...)...)
		},
	},
	{
		ID: "time/recall", Rule: "9.3", Slow: true, Needs: []rig.Need{rig.Rebalances},
		Cause: "The binder waits only so long for the settlements that it has recalled.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			handling := min(p.LongTime()*5/6, 50*time.Second)
			p.Slack = handling
			p.Recalls(handling)
		},
	},
	{
		ID: "time/long-delay", Rule: "9.4", Slow: true, Needs: []rig.Need{rig.Delays},
		Cause: "Delays are capped, rounded down or overflow, or a release starts the delay again.",
		Run: func(p *probe.Probe) {
			p.Slack = p.LongTime() / 4
			out, g := p.Pipe()
			m := g.Join()
			far := out.Numbered(len(farOff))
			for i := range far {
				far[i].Delay = farOff[i]
				if outcome := p.Outcomes(out.Post(far[i]))[0]; outcome != nil && !errors.Is(outcome, sdk.ErrRefused) {
					p.Failf("a message with a delay of %v was %s", farOff[i], sample.Fate(outcome))
				}
			}
			message := out.Dressed()
			message.Delay = p.LongTime() - 100*time.Millisecond
			due := time.Now().Add(message.Delay)
			ids := out.Put(message)
			// The margin is for a broker that rounds its clock.
			if p.WatchFor(time.Until(due), func() bool { return len(m.All) > 0 }) && time.Until(due) > 100*time.Millisecond {
				first := m.GetsAny(1)[0]
				delays := map[string]time.Duration{ids[0]: message.Delay}
				for i, id := range sample.IDsOf(far) {
					delays[id] = farOff[i]
				}
				p.Failf("a message with a delay of %v came within %v", delays[first.ID], (message.Delay - time.Until(due)).Round(time.Second))
			}
			m.Settle(sdk.Release, m.Gets(ids...)...)
			m.GetsOnly(out, ids[0], ids[0])
		},
	},
	{
		ID: "time/long-life", Rule: "9.5", Slow: true, Needs: []rig.Need{rig.Expires},
		Cause: "A time to live is capped or overflows, or is set on the whole queue.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(len(farOff) + 2)
			for i, ttl := range farOff {
				messages[i].TTL = ttl
			}
			messages[len(farOff)].TTL = p.LongTime() / 2
			confirmed, _ := p.Sift(out.Post(messages...))
			p.Pause(p.LongTime())
			expired := sample.IDsOf(messages)[len(farOff)]
			g.Join().GetsOnly(out, slices.DeleteFunc(confirmed, func(id string) bool { return id == expired })...)
		},
	},
	{
		ID: "time/parked-lives-on", Rule: "8.2", Slow: true, Needs: []rig.Need{rig.Expires},
		Cause: "The parked or replayed copy keeps the message's time to live.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join()
			// On a busy machine a short life may end before the delivery.
			for ttl := time.Second; ; ttl *= 2 {
				message := out.Numbered(1)[0]
				message.TTL = ttl
				ids := out.Put(message)
				if p.WatchFor(ttl, func() bool { return len(m.ByID[ids[0]]) > 0 }) || ttl > p.Patience() {
					m.Park(m.Gets(ids...)...)
					message = out.Numbered(1)[0]
					message.TTL = ttl
					held := out.Put(message)
					p.Pause(ttl + time.Second)
					// One that was delivered in time can be parked after it.
					if got := probe.Read(p, func() []*probe.Delivery { return m.ByID[held[0]] }); len(got) > 0 {
						m.Park(got[0])
						ids = append(ids, held...)
					}
					m.WithReturns()
					g.Replay(sdk.Return, ids...)
					g.Gets(slices.Concat(ids, ids)...)
					return
				}
			}
		},
	},
}
