package cases

import (
	"errors"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var groupCases = []probe.Case{
	{
		ID: "groups/each-gets-all", Rule: "4.1",
		Cause: "All groups read one queue, so they compete.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			groups := []*probe.Group{d.Group("a"), d.Group("b"), d.Group("c")}
			p.Together(len(groups), func(i int) { groups[i].Join(probe.Acking) })
			ids := out.Send(50)
			for _, g := range groups {
				g.GetsOnly(out, ids...)
			}
		},
	},
	{
		ID: "groups/settle-apart", Rule: "4.1",
		Cause: "An ack deletes the message for all groups, or a release publishes it to the destination again.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			a, b := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(a, b))
			ids := out.Send(6)
			m := a.Join()
			got := m.Gets(ids...)
			m.Settle(sdk.Ack, got[:5]...)
			m.Settle(sdk.Release, got[5])
			m.Gets(ids[5], ids[5])
			m.Leave()
			b.Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "groups/stalled-group", Rule: "4.1",
		Cause: "One loop feeds all consumers, and waits for the slowest.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			stalled, busy := d.Group("a").Join(probe.Window(2)), d.Group("b").Join(probe.Acking)
			ids := out.Send(300)
			busy.Gets(ids...)
			stalled.AckAll()
			stalled.Gets(ids...)
		},
	},
	{
		ID: "groups/members-share", Rule: "4.2",
		Cause: "Each member has a subscription of its own, so all get everything.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			g.Steady(out, g.JoinAll(3, probe.Acking)...)
			g.GetsOnly(out, out.Send(200)...)
		},
	},
	{
		ID: "groups/every-member-works", Rule: "4.2",
		Cause: "The first member is an exclusive consumer, or messages without a key all go to one partition.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.PartitionCount = 3 })
			g.Steady(out, g.JoinAll(3, probe.Acking, probe.Window(4))...)
		},
	},
	{
		ID: "groups/anonymous-copies", Rule: "4.3",
		Cause: "The empty group is used as a name, so anonymous consumers compete.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			groups := []*probe.Group{d.Anonymous(), d.Anonymous(), d.Group("a")}
			p.Together(len(groups), func(i int) { groups[i].Join() })
			ids := out.Send(20)
			for _, g := range groups {
				g.GetsOnly(out, ids...)
			}
		},
	},
	{
		ID: "groups/anonymous-no-history", Rule: "4.3",
		Cause: "An anonymous consumer starts at the oldest message, as a group does.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			out.Send(10)
			m := g.Destination.Anonymous().Join()
			m.GetsOnly(out, out.Send(2)...)
		},
	},
	{
		ID: "groups/anonymous-leaves-nothing", Rule: "4.3",
		Cause: "The anonymous subscription is durable, and fills up after its consumer has gone.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out, first := d.Producer(), d.Anonymous().Join()
			first.Gets(out.Send(2)...)
			first.Leave()
			p.Eventually(func() string {
				outcome := p.Outcomes(out.Post(out.Numbered(1)...))[0]
				if p.Caps.Retains || p.Caps.DropsUnroutable || errors.Is(outcome, sdk.ErrUnroutable) {
					return ""
				}
				return "after the only consumer had closed, a message was " + sample.Fate(outcome)
			})
			d.Anonymous().Join().GetsOnly(out)
		},
	},
	{
		ID: "groups/ready-when-bound", Rule: "4.4",
		Cause: "BindConsumer returns while the subscription, or its starting offset, is still being set up.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			d := g.Destination
			for _, fresh := range []*probe.Group{d.Anonymous(), d.Group("b"), d.Anonymous()} {
				fresh.Join().Gets(out.Send(1)...)
			}
		},
	},
	{
		ID: "groups/kept-while-away", Rule: "4.5",
		Cause: "The group's queue is deleted with its last consumer, or a group that has acked nothing starts at the end.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out, g := d.Producer(), d.Group("a")
			g.Join().Leave()
			ids := out.Send(20)
			g.Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "groups/required", Rule: "4.6",
		Cause: "RequiredGroups is not read, only its first group is created, or names are matched in part.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			// One name is part of an earlier one, and one contains the earlier ones.
			groups := []*probe.Group{d.Group("ab"), d.Group("a"), d.Group("abc")}
			out := d.Producer(probe.Requiring(groups...))
			ids := out.Send(20)
			out.Close()
			p.Together(len(groups), func(i int) { groups[i].Join().Gets(ids...) })
		},
	},
	{
		ID: "groups/join-under-load", Rule: "4.7",
		Cause: "What was fetched ahead is dropped when the group's work is divided again.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			first := g.Join(probe.Window(8))
			ids := out.Send(200)
			first.GetsAny(8)
			batches := out.Pipeline(10, 10)
			second := g.Join(probe.Acking)
			first.AckAll()
			g.Steady(out, first, second)
			g.Acks(slices.Concat(ids, p.Confirmed(batches...))...)
		},
	},
	{
		ID: "groups/leave-under-load", Rule: "4.7",
		Cause: "A closed consumer keeps its share of the work, or what it held waits for a new member.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			leaver, stayer := g.Join(probe.Window(8)), g.Join(probe.Window(8))
			g.Steady(out, leaver, stayer)
			ids := out.Send(200)
			leaver.GetsAny(1)
			batches := out.Pipeline(10, 10)
			leaver.Leave()
			stayer.AckAll()
			stayer.Acks(slices.Concat(ids, p.Confirmed(batches...))...)
		},
	},
}
