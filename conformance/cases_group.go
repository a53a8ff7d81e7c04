package conformance

import (
	"errors"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

var groupCases = []testCase{
	{
		id: "groups/each-gets-all", rule: "4.1",
		cause: "All groups read one queue, so they compete.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			groups := []*group{d.group("a"), d.group("b"), d.group("c")}
			p.together(len(groups), func(i int) { groups[i].join(acking) })
			ids := out.send(50)
			for _, g := range groups {
				g.getsOnly(out, ids...)
			}
		},
	},
	{
		id: "groups/settle-apart", rule: "4.1",
		cause: "An ack deletes the message for all groups, or a release publishes it to the destination again.",
		run: func(p *probe) {
			d := p.destination()
			a, b := d.group("a"), d.group("b")
			out := d.producer(requiring(a, b))
			ids := out.send(6)
			m := a.join()
			got := m.gets(ids...)
			m.settle(sdk.Ack, got[:5]...)
			m.settle(sdk.Release, got[5])
			m.gets(ids[5], ids[5])
			m.leave()
			b.join().getsOnly(out, ids...)
		},
	},
	{
		id: "groups/stalled-group", rule: "4.1",
		cause: "One loop feeds all consumers, and waits for the slowest.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			stalled, busy := d.group("a").join(window(2)), d.group("b").join(acking)
			ids := out.send(300)
			busy.gets(ids...)
			stalled.ackAll()
			stalled.gets(ids...)
		},
	},
	{
		id: "groups/members-share", rule: "4.2",
		cause: "Each member has a subscription of its own, so all get everything.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			g.steady(out, g.joinAll(3, acking)...)
			g.getsOnly(out, out.send(200)...)
		},
	},
	{
		id: "groups/every-member-works", rule: "4.2",
		cause: "The first member is an exclusive consumer, or messages without a key all go to one partition.",
		run: func(p *probe) {
			out, g := p.pipe(func(o *producer) { o.spec.PartitionCount = 3 })
			g.steady(out, g.joinAll(3, acking, window(4))...)
		},
	},
	{
		id: "groups/anonymous-copies", rule: "4.3",
		cause: "The empty group is used as a name, so anonymous consumers compete.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer()
			groups := []*group{d.anonymous(), d.anonymous(), d.group("a")}
			p.together(len(groups), func(i int) { groups[i].join() })
			ids := out.send(20)
			for _, g := range groups {
				g.getsOnly(out, ids...)
			}
		},
	},
	{
		id: "groups/anonymous-no-history", rule: "4.3",
		cause: "An anonymous consumer starts at the oldest message, as a group does.",
		run: func(p *probe) {
			out, g := p.pipe()
			out.send(10)
			m := g.destination.anonymous().join()
			m.getsOnly(out, out.send(2)...)
		},
	},
	{
		id: "groups/anonymous-leaves-nothing", rule: "4.3",
		cause: "The anonymous subscription is durable, and fills up after its consumer has gone.",
		run: func(p *probe) {
			d := p.destination()
			out, first := d.producer(), d.anonymous().join()
			first.gets(out.send(2)...)
			first.leave()
			p.eventually(func() string {
				outcome := p.outcomes(out.post(out.numbered(1)...))[0]
				if p.caps.Retains || errors.Is(outcome, sdk.ErrUnroutable) {
					return ""
				}
				return "after the only consumer had closed, a message was " + fate(outcome)
			})
			d.anonymous().join().getsOnly(out)
		},
	},
	{
		id: "groups/ready-when-bound", rule: "4.4",
		cause: "BindConsumer returns while the subscription, or its starting offset, is still being set up.",
		run: func(p *probe) {
			out, g := p.pipe()
			d := g.destination
			for _, fresh := range []*group{d.anonymous(), d.group("b"), d.anonymous()} {
				fresh.join().gets(out.send(1)...)
			}
		},
	},
	{
		id: "groups/kept-while-away", rule: "4.5",
		cause: "The group's queue is deleted with its last consumer, or a group that has acked nothing starts at the end.",
		run: func(p *probe) {
			d := p.destination()
			out, g := d.producer(), d.group("a")
			g.join().leave()
			ids := out.send(20)
			g.join().getsOnly(out, ids...)
		},
	},
	{
		id: "groups/required", rule: "4.6",
		cause: "RequiredGroups is not read, or only its first group is created.",
		run: func(p *probe) {
			d := p.destination()
			groups := []*group{d.group("a"), d.group("b"), d.group("c")}
			out := d.producer(requiring(groups...))
			ids := out.send(20)
			out.close()
			p.together(len(groups), func(i int) { groups[i].join().gets(ids...) })
		},
	},
	{
		id: "groups/join-under-load", rule: "4.7",
		cause: "What was fetched ahead is dropped when the group's work is divided again.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			first := g.join(window(8))
			ids := out.send(200)
			first.getsAny(8)
			batches := out.pipeline(10, 10)
			second := g.join(acking)
			first.ackAll()
			g.steady(out, first, second)
			g.acks(slices.Concat(ids, p.confirmed(batches...))...)
		},
	},
	{
		id: "groups/leave-under-load", rule: "4.7",
		cause: "A closed consumer keeps its share of the work, or what it held waits for a new member.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			leaver, stayer := g.join(window(8)), g.join(window(8))
			g.steady(out, leaver, stayer)
			ids := out.send(200)
			leaver.getsAny(1)
			batches := out.pipeline(10, 10)
			leaver.leave()
			stayer.ackAll()
			stayer.acks(slices.Concat(ids, p.confirmed(batches...))...)
		},
	},
}

// joinAll binds n members at the same time.
func (g *group) joinAll(n int, options ...memberOption) []*member {
	members := make([]*member, n)
	g.p.together(n, func(i int) { members[i] = g.join(options...) })
	return members
}
