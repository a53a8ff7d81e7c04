package edges

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var interleavingCases = []probe.Case{
	{
		ID: "interleave/release-behind-held", Rule: "6.3", Needs: []rig.Need{rig.KeepsPlace},
		Cause: "Only the oldest unsettled message is looked at, or a release waits for a scan that stops at a held one.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(1000)
			m := g.Join(probe.Window(24))
			last := m.GetsAny(24)[23]
			p.Update(func() { probe.Acking(m) })
			m.Settle(sdk.Release, last)
			again := m.Gets(last.ID, last.ID)[1]
			if place := probe.Read(p, func() int { return slices.Index(m.All, again) }); place > len(ids)/5 {
				p.Failf("with a window of 24, a message was released behind held ones, and came again only as delivery %d", place+1)
			}
		},
	},
	{
		ID: "interleave/releases-keep-order", Rule: "5.2", Needs: []rig.Need{rig.KeepsPlace, rig.Partitions},
		Cause: "Released messages are put in front one by one, or pass through a map.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(1))
			members := g.Instances(out)
			g.Steady(out, members...)
			ids := out.Send(30 * out.Partitions)
			g.Gets(ids...)
			got := members[0].GetsAny(30)
			members[0].Settle(sdk.Release, got...)
			for i, d := range members[0].GetsAny(60)[30:] {
				if d.ID != got[i].ID {
					p.Failf("30 messages were released in order, and %s came again where %s was due", d.ID, got[i].ID)
				}
			}
		},
	},
	{
		ID: "interleave/mixed-settlements", Rule: "6.1",
		Cause: "One action is used for a whole call, or a run of tokens is acked at once.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(30)
			h.SettleInTurn([]sdk.Action{sdk.Release, sdk.Ack, sdk.Park}, h.Got...)
			var released, parked []string
			for i := 0; i < len(h.IDs); i += 3 {
				released, parked = append(released, h.IDs[i]), append(parked, h.IDs[i+2])
			}
			h.Settle(sdk.Ack, h.GetsOnly(h.Out, slices.Concat(h.IDs, released)...)[len(h.IDs):]...)
			h.Successor().GetsOnly(h.Out)
			h.Group.Parked().HasOnly(parked...)
		},
	},
	{
		ID: "interleave/join-takes-nothing", Rule: "6.6", Needs: []rig.Need{rig.Unwaived("Rebalances")},
		Cause: "A member that starts or closes claims or gives back all that is pending in its group.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			home := p.Home
			if p.Caps.Shared {
				home = p.Start()
			}
			h.Group.Join(probe.Within(home)).Leave()
			h.Out.Again().Close()
			h.Group.Join(probe.Within(home))
			h.Group.Gets(h.Out.Put(h.Out.Marked(sample.SentinelMark, 10)...)...)
			h.Group.HasOnly(h.IDs...)
			h.Settle(sdk.Ack, h.Got...)
		},
	},
	{
		ID: "interleave/release-to-another", Rule: "6.3", Needs: []rig.Need{rig.Unwaived("Rebalances")},
		Cause: "Released messages wait in their consumer, beyond its window, or are lost with it.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.StopReceiving()
			other := h.Group.Join(probe.Acking)
			h.Settle(sdk.Release, h.Got[:5]...)
			h.Settle(sdk.Ack, h.Got[5:8]...)
			h.Leave()
			other.Gets(slices.Concat(h.IDs[:5], h.IDs[8:])...)
		},
	},
	{
		ID: "interleave/anonymous", Rule: "4.3",
		Cause: "An anonymous consumer acks on receipt, or its subscription is named after the member and outlives it.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Destination.Anonymous().Join()
			ids := out.Send(3)
			m.Settle(sdk.Release, m.Gets(ids...)[1])
			m.GetsOnly(out, append(ids, ids[1])...)
			m.Leave()
			ids = append(ids, out.Send(2)...)
			g.Destination.Anonymous().Join(probe.Replacing(m)).GetsOnly(out)
			g.Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "interleave/later-group", Rule: "4.4",
		Cause: "A producer reads the list of groups once, or replaces it with its own required groups.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.AllowUnroutable = true })
			d := g.Destination
			ids := out.Send(3)
			joined, required := d.Group("b"), d.Group("c")
			joined.Join().Leave()
			second := d.Producer(probe.Requiring(required))
			later := slices.Concat(out.Send(3), second.Send(3))
			p.Together(3, func(i int) { []*probe.Group{g, joined, required}[i].Join().Gets(later...) })
			g.Gets(ids...)
		},
	},
	{
		ID: "interleave/more-partitions", Rule: "1.2",
		Cause: "The number of partitions is fixed by the first binding or by the last, or a change makes the destination afresh.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			small, g := p.Pipe(probe.Partitioned(2))
			ids := small.Send(4)
			large, err := g.Destination.TryProducer(probe.Partitioned(5), probe.Requiring(g))
			if errors.Is(err, sdk.ErrInvalid) {
				large = small
			} else {
				p.Must("BindProducer with more partitions", err)
			}
			ids = append(ids, large.Send(10)...)
			ids = slices.Concat(ids, small.Again().Send(4), large.Send(10))
			g.Instances(large, probe.Acking)
			g.Gets(ids...)
		},
	},
	{
		ID: "interleave/instances-first", Rule: "5.3",
		Cause: "A consumer creates the destination with one partition, and does not see the rest.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			if p.Caps.NoPartitions {
				p.Skip(rig.Partitions.Lacking)
			}
			d, count := p.Destination(), sample.AtMost(3, p.Rig.Spec.Limits.Partitions)
			g := d.Group("a")
			p.Together(count, func(i int) { g.Join(probe.Instance(i, count), probe.Acking) })
			g.Gets(d.Producer(probe.Partitioned(count)).Send(30)...)
		},
	},
	{
		ID: "interleave/partitions-settle-apart", Rule: "6.2",
		Cause: "A consumer of several partitions keeps one position for all, or commits only the last that it settled.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out, g := d.Producer(probe.Partitioned(3)), d.Group("a")
			m := g.Join()
			ids := out.Send(4 * out.Partitions)
			var acked []*probe.Delivery
			var left []string
			for i, got := range m.Gets(ids...) {
				if i%out.Partitions == 0 {
					left = append(left, got.ID)
				} else {
					acked = append(acked, got)
				}
			}
			m.Settle(sdk.Ack, acked...)
			next := m.Successor()
			next.Gets(left...)
			if p.Caps.Rebalances {
				next.GetsOnly(out, left...)
			}
		},
	},
	{
		ID: "interleave/concurrency", Rule: "5.2", Needs: []rig.Need{rig.Ordered},
		Cause: "The binder opens a subscription or goroutine for each unit of Concurrency.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking, probe.Window(64), func(m *probe.Member) { m.Spec.Concurrency = 16 })
			messages := out.Numbered(600)
			for i := range messages {
				if i%50 == 0 {
					sample.Pad(&messages[i], sample.AtMost(100<<10, p.Rig.Spec.Limits.MessageBytes/2))
				}
				if i%3 == 0 {
					messages[i].Key, messages[i].Headers = fmt.Append(nil, i%7), sample.HeadersOf(map[string]any{"weight": int32(i % 9)})
				}
			}
			m.GetsOnly(out, out.Put(messages...)...)
			m.InOrder()
		},
	},
	{
		ID: "interleave/send-context", Rule: "2.1",
		Cause: "The batch is written under the context of Send, after Send has returned.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			out.Bound = briefSends{out.Bound}
			g.Join(probe.Acking).Gets(p.Confirmed(out.Pipeline(10, 10)...)...)
		},
	},
	{
		ID: "interleave/other-process-closes", Rule: "10.2", Needs: []rig.Need{rig.Shared},
		Cause: "Opening or closing a binder clears what belongs to another, or names are unique only within a process.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			d, other := g.Destination, p.Start()
			mine, theirs := d.Anonymous().Join(), d.Anonymous().Join(probe.Within(other))
			second := d.Producer(func(o *probe.Producer) { o.Process = other })
			ids := slices.Concat(out.Send(5), second.Send(5))
			theirs.Gets(ids...)
			theirs.Leave()
			second.Close()
			p.Must("Binder.Close", other.Stop(p.Ctx, p.Patience()))
			ids = append(ids, out.Send(2)...)
			mine.GetsOnly(out, ids...)
			g.Join().GetsOnly(out, ids...)
		},
	},
}

// briefSends ends the context of each Send as soon as it returns.
type briefSends struct{ sdk.Producer }

func (b briefSends) Send(ctx context.Context, batch *sdk.Batch) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.Producer.Send(ctx, batch)
}

var parkCases = []probe.Case{
	{
		ID: "interleave/reasons", Rule: "8.1",
		Cause: "One reason is used for a whole call or for ever, or a reason is cut at a line's end or within a character.",
		Run: func(p *probe.Probe) {
			reasons := []string{"first", "two\nlines", ` "quoted" = 100% `, stretch("", "reason ", 200), stretch("", "世", 90_000), "a" + stretch("", "世", 90_000)}
			h := p.Holding(len(reasons))
			h.WithReturns()
			for i, d := range h.Got {
				d.ParkReason = reasons[i]
			}
			h.Park(h.Got...)
			listing := h.Group.Parked()
			got := listing.HasOnly(h.IDs...)
			for i, d := range got {
				// What marks a cut is the binder's choice.
				if !utf8.ValidString(d.Reason) || len(reasons[i]) <= 200 && d.Reason != reasons[i] || !strings.HasPrefix(d.Reason, reasons[i][:min(len(reasons[i]), 100)]) {
					p.Failf("the reason %.40q came as %.40q, of %d bytes, which ends in %q", reasons[i], d.Reason, len(d.Reason), d.Reason[max(0, len(d.Reason)-6):])
				}
			}
			listing.Settle(sdk.Return, got[0])
			listing.Leave()
			again := h.Group.Gets(h.IDs[0], h.IDs[0])[1]
			again.Member.SettleBecause("second", sdk.Park, again)
			if reason := h.Group.Parked().HasOnly(h.IDs...)[0].Reason; reason != "second" {
				p.Failf("a message that was parked again for the reason \"second\" has the reason %q", reason)
			}
		},
	},
	{
		ID: "interleave/parked-one-by-one", Rule: "8.2",
		Cause: "Removing a parked message removes those before it, or is not kept unless they are gone.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(12)
			h.WithReturns()
			h.Park(h.Got...)
			listing := h.Group.Parked()
			listing.SettleInTurn([]sdk.Action{sdk.Release, sdk.Return, sdk.Ack}, listing.HasOnly(h.IDs...)[:9]...)
			listing.Leave()
			var stay, back []string
			for i := 0; i < 9; i += 3 {
				stay, back = append(stay, h.IDs[i]), append(back, h.IDs[i+1])
			}
			h.Group.GetsOnly(h.Out, slices.Concat(h.IDs, back)...)
			h.Group.Parked().HasOnly(append(stay, h.IDs[9:]...)...)
		},
	},
	{
		ID: "interleave/listing-window", Rule: "8.2",
		Cause: "A listing ends when its window is full, or at its first empty fetch.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(40)
			h.Park(h.Got...)
			listing := h.Group.Parked(probe.Window(4), probe.Acking)
			listing.HasOnly(h.IDs...)
			listing.Leave()
			h.Group.Parked().HasOnly()
		},
	},
	{
		ID: "interleave/replay-partitions", Rule: "8.3", Needs: []rig.Need{rig.Unwaived("Rebalances")},
		Cause: "The parked copy keeps too little of its partition's number.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(p.Size(4, 18, 40)))
			members := g.Instances(out)
			ids := out.Send(out.Partitions)
			p.Together(len(members), func(i int) {
				members[i].WithReturns()
				members[i].Park(members[i].Gets(ids[i])...)
			})
			g.Replay(sdk.Return, ids...)
			for i, again := range g.Gets(slices.Concat(ids, ids)...)[len(ids):] {
				if again.Partition != i || again.Member.Spec.InstanceIndex != i {
					p.Failf("%s was parked from partition %d, and came back in partition %d to instance %d", again.ID, i, again.Partition, again.Member.Spec.InstanceIndex)
				}
			}
		},
	},
}
