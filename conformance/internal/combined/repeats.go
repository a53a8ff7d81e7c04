package combined

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var repeatCases = []probe.Case{
	{
		ID: "combined/many-questions", Rule: "1.6",
		Cause: "Each Ping, Backlog or Lag keeps a channel or connection, or takes a message.",
		Fits:  verdict.CallFailed | verdict.Unbound | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			h.Settle(sdk.Ack, h.Got[0])
			questions := []func(context.Context) error{
				p.Home.Binder.(sdk.Pinger).Ping,
				func(ctx context.Context) error { _, err := h.Bound.(sdk.Backlogger).Backlog(ctx); return err },
				func(ctx context.Context) error { _, err := h.Group.Lag(ctx); return err },
			}
			p.Together(len(questions), func(i int) {
				for n, until := 0, time.Now().Add(p.LongTime()/3); n < p.Size(20, 300, 2100) && time.Now().Before(until); n++ {
					if err := p.Call(questions[i]); !errors.Is(err, errors.ErrUnsupported) {
						p.Must("Ping, Backlog or Lag", err)
					}
				}
			})
			h.GetsOnly(h.Out.Again(), h.IDs...)
		},
	},
	{
		ID: "combined/releases-stay-ahead", Rule: "6.3", Needs: []rig.Need{rig.KeepsPlace},
		Cause: "After some releases, or beyond so many in one call, a message goes to the back.",
		Run: func(p *probe.Probe) {
			const window = 130
			out, g := p.Pipe()
			messages := out.Numbered(20 * window)
			for i := range messages {
				messages[i].Key = []byte("one partition")
			}
			out.Put(messages...)
			m := g.Join(probe.Window(window))
			held := m.GetsAny(window)
			lastSeen := map[string]int{}
			for round := 1; round <= p.Size(6, 14, 14); round++ {
				for _, d := range held {
					lastSeen[d.ID] = round
				}
				m.Settle(sdk.Release, held...)
				held = m.GetsAny((round + 1) * window)[round*window:]
				// What the binder has fetched may come first, which is little more than a window.
				for id, seen := range lastSeen {
					if round-seen > 4 {
						p.Failf("%s was released in round %d, and four more windows of %d came ahead of it", id, seen, window)
					}
				}
			}
		},
	},
	{
		ID: "combined/first-deliveries", Rule: "6.6", Needs: []rig.Need{rig.NoDuplicates},
		Cause: "Groups share a message's count of deliveries, or a delay is made by delivering and releasing.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			first, second := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(first, second))
			messages := out.Numbered(3)
			if p.Caps.Delay {
				messages[2].Delay = 200 * time.Millisecond
			}
			m, ids := first.Join(), out.Put(messages...)
			got := m.Gets(ids...)
			m.Settle(sdk.Release, got[0])
			m.Park(got[1])
			m.Gets(ids[0], ids[0])
			for _, d := range slices.Concat(got, second.Join().Gets(ids...)) {
				if d.Redelivered || d.Rounds > 0 || d.Reason != "" {
					p.Failf("%s first came to %s with Redelivered=%t, Rounds=%d and Reason=%q", d.ID, d.Member.Label, d.Redelivered, d.Rounds, d.Reason)
				}
			}
		},
	},
	{
		ID: "combined/slow-hoarding", Rule: "7.4", Slow: true, Needs: []rig.Need{rig.Unwaived("Rebalances")},
		Cause: "The binder fetches a window for each unit of Concurrency, or some more at each poll.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const window, count = 20, 400
			out, g := p.Pipe()
			stalled := g.Join(probe.Window(window), func(m *probe.Member) { m.Spec.Concurrency = 16 })
			out.Send(count)
			stalled.GetsAny(window)
			p.Pause(p.LongTime() * 2 / 3)
			g.Join(probe.Acking, probe.Within(p.Elsewhere())).GetsAny(count - 4*window)
		},
	},
	{
		ID: "combined/heavy-parking", Rule: "8.1",
		Cause: "The copies of one call go in one request, which is too large, or a listing ends at so many bytes.",
		Fits:  verdict.Missing | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join()
			m.WithReturns()
			ids := out.Put(out.Padded(p.Size(5, 24, 56), sample.AtMost(250<<10, p.Rig.Spec.Limits.MessageBytes/2))...)
			m.Park(m.Gets(ids...)...)
			g.Replay(sdk.Return, ids...)
			g.Gets(slices.Concat(ids, ids)...)
		},
	},
	{
		ID: "combined/long-names-park-apart", Rule: "1.9",
		Cause: "A long name is cut to make room for the suffix of its parked messages.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			if limits := p.Rig.Spec.Limits; limits.DestinationBytes > 0 || limits.GroupBytes > 0 {
				p.Skip("the names that the host derives for parking would pass a declared limit")
			}
			long := p.Name + strings.Repeat("n", 99-len(p.Name))
			d := p.DestinationNamed(long + "d")
			groups := []*probe.Group{d.GroupNamed(long + "1"), d.GroupNamed(long + "2")}
			ids := d.Producer(probe.Requiring(groups...)).Send(2)
			for i, g := range groups {
				m := g.Join()
				m.Park(m.Gets(ids[i])...)
			}
			p.Together(len(groups), func(i int) { groups[i].Parked().HasOnly(ids[i]) })
		},
	},
	{
		ID: "combined/delete-leaves-nothing", Rule: "1.7", Needs: rig.Implementing("Deleter"),
		Cause: "Delete leaves a return path, retained messages or a group's position.",
		Fits:  verdict.Surplus | verdict.Missing | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			h := p.Holding(6)
			returns := h.WithReturns()
			h.Park(h.Got[0])
			h.Settle(sdk.Ack, h.Got[1:]...)
			p.LeaveAll([]*probe.Member{h.Member, returns})
			h.Group.Replay(sdk.Return, h.IDs[0])
			h.Out.Close()
			d := h.Group.Destination
			p.Optional("Delete", d.Remove)
			out, g, later := h.Out.Again(), h.Group.Afresh(), d.Group("b")
			later.Join()
			ids := out.Send(2)
			g.Join().WithReturns()
			g.Gets(ids...)
			p.Pause(probe.HandlerTime) // No sentinel takes the return path.
			g.GetsOnly(out, ids...)
			later.GetsOnly(out, ids...)
		},
	},
	{
		ID: "combined/takeovers", Rule: "10.2", Slow: true, Needs: []rig.Need{rig.Shared, rig.Killable},
		Cause: "A member claims one page of what a dead one held, or claims only once.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			heir := g.Join(probe.Acking, probe.Window(8))
			for range p.Size(1, 2, 4) {
				victim := g.Join(probe.Window(300), probe.Within(p.Start()))
				g.Steady(out, victim, heir)
				var ids []string
				for probe.Read(p, func() int { return len(victim.Subjects()) }) < 250 {
					sent := out.Send(100)
					g.Gets(sent...)
					ids = append(ids, sent...)
				}
				p.Kill(victim.Process)
				heir.Acks(ids...)
			}
		},
	},
	{
		ID: "combined/expiry-after-a-kill", Rule: "9.5", Needs: []rig.Need{rig.Expires, rig.Durable, rig.Killable},
		Cause: "A timer in the sender's process discards the message.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(2)
			messages[0].TTL, messages[1].TTL = 2*time.Second, time.Hour
			ids := out.Put(messages...)
			p.Crash()
			p.Pause(3 * time.Second)
			g.Join().GetsOnly(out.Again(), ids[1])
		},
	},
}
