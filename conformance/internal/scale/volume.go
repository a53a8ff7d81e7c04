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

// thousands is more than brokers and clients take in one request, page or buffer.
func thousands(p *probe.Probe) int { return p.Size(1100, 5200, 17_000) }

// fill sends n messages in batches of a usual size, and waits for each.
func fill(out *probe.Producer, n int) (ids []string) {
	for messages := range slices.Chunk(out.Numbered(n), 500) {
		ids = append(ids, out.Put(messages...)...)
	}
	return ids
}

var volumeCases = []probe.Case{
	{
		ID: "volume/long-run", Rule: "2.1",
		Cause: "A sequence number, token or ring wraps around, or ids are compared as text.",
		Fits:  verdict.Missing | verdict.Disorder | verdict.BadToken,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking, probe.Window(1000))
			var ids []string
			for len(ids) < p.Size(2000, 68_000, 270_000) {
				sent := p.Confirmed(out.Pipeline(4, 500)...)
				m.Gets(ids[max(0, len(ids)-1):]...)
				ids = append(ids, sent...)
			}
			m.GetsOnly(out, ids...)
			m.InOrder()
			m.Acks(ids...)
			m.Successor().GetsOnly(out)
		},
	},
	{
		ID: "volume/deep-backlog", Rule: "4.5",
		Cause: "The broker trims a destination by length, or a reader starts only so far back.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := fill(out, p.Size(1100, 21_000, 60_000))
			m := g.Join(probe.Acking, probe.Window(1000))
			m.Gets(ids...)
			m.InOrder()
		},
	},
	{
		ID: "volume/one-batch", Rule: "2.1",
		Cause: "A batch is split for the broker, and a part is lost, resolved by the wrong index or overtaken.",
		Fits:  verdict.Missing | verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking, probe.Window(1000))
			m.GetsOnly(out, out.Send(p.Size(1100, 10_500, 40_000))...)
			m.InOrder()
		},
	},
	{
		ID: "volume/heavy-batches", Rule: "2.1",
		Cause: "The limit on one message is applied to a batch or a request, or the broker trims by bytes.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			var ids []string
			for range p.Size(1, 5, 10) {
				ids = append(ids, out.Put(out.Padded(28, 250<<10)...)...)
			}
			m := g.Join()
			// A window's worth of bytes can be held, too.
			m.GetsAny(min(len(ids), 56))
			m.AckAll()
			m.Gets(ids...)
			m.InOrder()
		},
	},
	{
		ID: "volume/batches-in-flight", Rule: "2.3",
		Cause: "Batches beyond some number in flight are dropped, or take a second way to the broker.",
		Fits:  verdict.Missing | verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			batches := out.Pipeline(p.Size(300, 1100, 5000), 1)
			batches = append(batches, out.Post(out.Padded(1, 200<<10)...), out.Post(out.Numbered(1)...), out.Post(out.Numbered(600)...), out.Post(out.Numbered(1)...))
			out.Close()
			m.Gets(p.Confirmed(batches...)...)
			m.InOrder()
		},
	},
	{
		ID: "volume/acks", Rule: "6.1",
		Cause: "A window or a call to Settle is cut to what the broker takes in one request.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(thousands(p))
			slices.Reverse(h.Got)
			h.Settle(sdk.Ack, h.Got...)
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "volume/releases", Rule: "6.3",
		Cause: "Released messages wait in a buffer of fixed size.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(thousands(p))
			h.Settle(sdk.Release, h.Got...)
			h.GetsOnly(h.Out, slices.Concat(h.IDs, h.IDs)...)
		},
	},
	{
		ID: "volume/unsettled", Rule: "6.2",
		Cause: "Only one page of what a member held is given back or claimed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(thousands(p))
			h.Leave()
			returnsInOrder(p, h)
		},
	},
	{
		ID: "volume/unsettled-at-a-kill", Rule: "10.1", Needs: []rig.Need{rig.Durable, rig.Killable},
		Cause: "Only one page of what a dead member held is claimed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(p.Size(300, 1100, 5200))
			p.Crash()
			returnsInOrder(p, h, probe.Replacing(h.Member))
		},
	},
	{
		ID: "volume/past-a-held-message", Rule: "6.2",
		Cause: "Only so many acks behind an unsettled message are remembered, and then it is given up or all stops.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			p.Update(func() { probe.Acking(h.Member) })
			h.Acks(fill(h.Out, p.Size(1100, 10_500, 40_000))...)
			h.Settle(sdk.Release, h.Got[1])
			h.Gets(h.IDs[1], h.IDs[1])
			h.Leave()
			h.Group.Join(probe.Acking).Gets(h.IDs[0])
		},
	},
	{
		ID: "volume/many-gaps", Rule: "6.2",
		Cause: "Only so many gaps between acks are remembered, or acks are merged into ranges.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(p.Size(300, 2200, 8400))
			var acked []*probe.Delivery
			var left []string
			for i := 0; i < len(h.Got); i += 2 {
				acked, left = append(acked, h.Got[i]), append(left, h.IDs[i+1])
			}
			h.Settle(sdk.Ack, acked...)
			h.Leave()
			h.Group.Join(probe.Acking).Gets(left...)
		},
	},
	{
		ID: "volume/old-tokens", Rule: "6.5",
		Cause: "Tokens index a ring, or are cut to fewer bits, so that a stale one stands for a later delivery.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(p.Size(300, 2100, 8300))
			h.Settle(sdk.Ack, h.Got...)
			ids := h.Out.Send(200)
			live := h.Gets(ids...)
			var stale []sdk.Settlement
			for _, d := range h.Got {
				stale = append(stale, sdk.Settlement{Token: d.Token, Action: sdk.Ack})
			}
			for _, bit := range []int{16, 20, 24, 31, 32, 48, 63} {
				stale = append(stale, sdk.Settlement{Token: live[0].Token + 1<<bit, Action: sdk.Ack})
			}
			p.Must("Settle with stale tokens", p.Call(func(ctx context.Context) error {
				failures, err := h.SettleTokens(ctx, stale)
				failures = slices.DeleteFunc(failures, func(f sdk.Failure) bool { return !errors.Is(f.Err, sdk.ErrStale) })
				if err == nil && len(failures) != len(stale) {
					return fmt.Errorf("%d of %d failed with ErrStale", len(failures), len(stale))
				}
				return err
			}))
			h.Successor().Gets(ids...)
		},
	},
	{
		ID: "volume/releases-of-one", Rule: "6.3",
		Cause: "The broker has a limit on deliveries, the count wraps around, or each release makes the message grow or wait longer.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			last := h.Got[0]
			for n, until := 2, time.Now().Add(p.LongTime()/2); n <= p.Size(110, 1100, 5200) && (n < 110 || time.Now().Before(until)); n++ {
				h.Settle(sdk.Release, last)
				last = h.GetsAny(n)[n-1]
			}
		},
	},
	{
		ID: "volume/parked", Rule: "8.2",
		Cause: "Only one page of parked messages is listed, kept or replayed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(p.Size(300, 1100, 5200))
			h.WithReturns()
			h.Park(h.Got...)
			listing := h.Group.Parked()
			listing.HasOnly(h.IDs...)
			listing.Leave()
			h.Group.Replay(sdk.Return, h.IDs...)
			h.Group.AckAll()
			h.Group.Gets(slices.Concat(h.IDs, h.IDs)...)
			h.Group.Parked().HasOnly()
		},
	},
	{
		ID: "volume/replays-of-one", Rule: "8.5",
		Cause: "The rounds are kept in one digit or are capped, or a message is parked only so many times.",
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			returns, last := h.WithReturns(), h.Got[0]
			for round := 1; round <= p.Size(4, 12, 35); round++ {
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
		ID: "volume/refusals", Rule: "2.6", Needs: []rig.Need{rig.Unwaived("Retains"), rig.Unwaived("DropsUnroutable")},
		Cause: "Returned messages overflow a buffer, or each refusal keeps a place among those in flight.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			for _, f := range out.Pipeline(p.Size(3, 22, 70), 100) {
				for _, outcome := range p.Outcomes(f) {
					if !errors.Is(outcome, sdk.ErrUnroutable) {
						p.Failf("with no subscription, one of many messages was %s", sample.Fate(outcome))
					}
				}
			}
			m := d.Group("a").Join()
			m.GetsOnly(out, out.Send(3)...)
		},
	},
	{
		ID: "volume/backlog", Rule: "1.8", Needs: rig.Implementing("Backlogger"),
		Cause: "The count stops at one page, or takes in other groups or leaves out partitions.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			g, other := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(g, other), func(o *probe.Producer) { o.Spec.PartitionCount = 3 })
			ids := fill(out, thousands(p))
			m := g.Join(probe.Window(4))
			m.BacklogReaches(len(ids)-50, len(ids))
			other.Join(probe.Acking).Acks(ids...)
			m.BacklogReaches(len(ids)-50, len(ids))
		},
	},
	{
		ID: "volume/no-hoarding", Rule: "7.4", Needs: []rig.Need{rig.Unwaived("Rebalances")},
		Cause: "The binder fetches a multiple of the window.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const window, count = 100, 1500
			out, g := p.Pipe()
			stalled := g.Join(probe.Window(window))
			fill(out, count)
			stalled.GetsAny(window)
			p.Pause(300 * time.Millisecond) // for the binder to fetch all that it would
			g.Join(probe.Acking).GetsAny(count - 3*window - window/2)
		},
	},
}

// returnsInOrder has a new member take all that the holder has left.
func returnsInOrder(p *probe.Probe, h probe.Holder, options ...probe.MemberOption) {
	next := h.Group.Afresh()
	next.Join(append(options, probe.Acking)...).Gets(h.IDs...)
	if rig.KeepsPlace.Met(p.Rig) {
		next.InOrder()
	}
}
