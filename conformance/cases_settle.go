package conformance

import (
	"context"
	"errors"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

var settleCases = []testCase{
	{
		id: "acks/acked-stays-gone", rule: "6.1",
		cause: "Acks are committed on a timer, and Close does not send the last ones.",
		run: func(p *probe) {
			h := p.holding(20)
			h.settle(sdk.Ack, h.got...)
			h.successor().getsOnly(h.out)
		},
	},
	{
		id: "acks/out-of-order", rule: "6.1",
		cause: "The offset of the latest ack is committed, instead of the end of the finished run.",
		run: func(p *probe) {
			h := p.holding(10)
			for _, i := range []int{9, 3, 4, 1, 8, 6, 7, 2, 5, 0} {
				h.settle(sdk.Ack, h.got[i])
			}
			h.successor().getsOnly(h.out)
		},
	},
	{
		id: "acks/resume", rule: "6.1",
		cause: "The committed offset is off by one.",
		run: func(p *probe) {
			h := p.holding(10)
			h.settle(sdk.Ack, h.got[:6]...)
			h.successor().getsOnly(h.out, h.ids[6:]...)
		},
	},
	{
		id: "acks/unacked-returns", rule: "6.2",
		cause: "Messages are acked on receipt, or the client commits by itself.",
		run: func(p *probe) {
			h := p.holding(10)
			h.successor().getsOnly(h.out, h.ids...)
		},
	},
	{
		id: "acks/fetched-ahead-returns", rule: "6.2",
		cause: "Close gives back what Receive returned, and forgets what is still in the binder's buffer.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(50)
			first := g.join(manual)
			first.settle(sdk.Ack, first.take(sdk.Limit{Messages: 1, Bytes: 1 << 20})...)
			first.leave()
			g.join(acking)
			g.acks(ids...)
		},
	},
	{
		id: "acks/gap", rule: "6.2",
		cause: "An ack also covers earlier messages: an offset is committed past a gap, or AMQP's multiple flag is set.",
		run: func(p *probe) {
			h := p.holding(10)
			h.settle(sdk.Ack, h.got[1:5]...)
			h.settle(sdk.Ack, h.got[6:]...)
			h.successor().gets(h.ids[0], h.ids[5])
		},
	},
	{
		id: "release/redelivers", rule: "6.3",
		cause: "Release does nothing until the consumer closes, or rewinds to before the message.",
		run: func(p *probe) {
			h := p.holding(5)
			h.settle(sdk.Release, h.got[2])
			h.getsOnly(h.out, append(h.ids, h.ids[2])...)
		},
	},
	{
		id: "release/unchanged", rule: "6.3",
		cause: "The message is published again, without its key or headers.",
		run: func(p *probe) {
			out, g := p.pipe()
			message, m := out.dressed(), g.join()
			id := out.put(message)[0]
			m.settle(sdk.Release, m.gets(id)...)
			p.same(message, m.gets(id, id)[1])
		},
	},
	{
		id: "release/many-times", rule: "6.3",
		cause: "The broker has a limit on deliveries, after which it drops the message.",
		run: func(p *probe) {
			h := p.holding(1)
			for n := 1; n <= 25; n++ {
				h.settle(sdk.Release, h.getsAny(n)[n-1])
			}
			h.getsAny(26)
		},
	},
	{
		id: "release/ahead-of-backlog", rule: "6.3",
		cause: "The message goes to the back of the queue.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(200)
			m := g.join(window(4))
			first := m.getsAny(4)[0]
			m.settle(sdk.Release, first)
			m.ackAll()
			again := m.gets(append(ids, first.id)...)[len(ids)]
			if place := read(p, func() int { return slices.Index(m.all, again) }); place > len(ids)/2 {
				p.failf("with a window of 4, the first message was released, and came again only as delivery %d", place+1)
			}
		},
	},
	{
		id: "release/then-close", rule: "6.3",
		cause: "A released message waits in the binder's memory, while its offset counts as finished.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(1)
			first := g.join(manual)
			first.settle(sdk.Release, first.take(defaultWindow)...)
			first.leave()
			g.join().gets(ids...)
		},
	},
	{
		id: "tokens/increase", rule: "6.4",
		cause: "The token is the message's offset or row, so it starts at zero or repeats on redelivery.",
		run: func(p *probe) {
			h := p.holding(5)
			h.settle(sdk.Release, h.got[1])
			h.settle(sdk.Ack, h.got[4])
			h.out.send(2)
			var last sdk.Token
			for _, d := range h.getsAny(8) {
				if d.Token <= last {
					p.failf("%s came with token %d, which is not above %d", d.id, d.Token, last)
				}
				last = d.Token
			}
		},
	},
	{
		id: "tokens/double-ack", rule: "6.5",
		cause: "Tokens go to the broker unchecked, which ignores the second ack or closes the channel.",
		run: func(p *probe) {
			h := p.holding(2)
			h.settle(sdk.Ack, h.got[0])
			h.rejects(h.got[0].Token, sdk.Ack)
			h.settle(sdk.Ack, h.got[1])
			h.gets(h.out.send(1)...)
		},
	},
	{
		id: "tokens/twice-in-one-call", rule: "6.5",
		cause: "All tokens of a call are checked before any is marked as used.",
		run: func(p *probe) {
			h := p.holding(1)
			h.rejects(h.got[0].Token, sdk.Ack, sdk.Settlement{Token: h.got[0].Token, Action: sdk.Ack})
			h.successor().getsOnly(h.out)
		},
	},
	{
		id: "tokens/unknown", rule: "6.5",
		cause: "An unknown token is passed over in silence, or is taken for a broken consumer.",
		run: func(p *probe) {
			h := p.holding(2)
			h.rejects(0, sdk.Ack)
			h.rejects(h.got[1].Token+1<<40, sdk.Ack)
			h.successor().gets(h.ids...)
		},
	},
	{
		id: "tokens/stale-after-release", rule: "6.5",
		cause: "A token stands for the message, and not for one delivery of it.",
		run: func(p *probe) {
			h := p.holding(1)
			h.settle(sdk.Release, h.got[0])
			h.getsAny(2)
			h.rejects(h.got[0].Token, sdk.Ack)
			h.successor().gets(h.ids...)
		},
	},
	{
		id: "tokens/release-after-ack", rule: "6.5",
		cause: "Only Ack checks its token.",
		run: func(p *probe) {
			h := p.holding(1)
			h.settle(sdk.Ack, h.got[0])
			h.rejects(h.got[0].Token, sdk.Release)
			h.getsOnly(h.out, h.ids...)
		},
	},
	{
		id: "tokens/stale-among-live", rule: "6.5",
		cause: "Settle returns at the first failure.",
		run: func(p *probe) {
			h := p.holding(3)
			h.settle(sdk.Ack, h.got[0])
			h.rejects(h.got[0].Token, sdk.Ack,
				sdk.Settlement{Token: h.got[1].Token, Action: sdk.Ack}, sdk.Settlement{Token: h.got[2].Token, Action: sdk.Ack})
			h.successor().getsOnly(h.out)
		},
	},
	{
		id: "acks/held-stays-put", rule: "6.6",
		cause: "A lease or ack timeout runs out, because the binder does not renew it.",
		run: func(p *probe) {
			h := p.holding(3)
			p.pause(2 * handlerTime)
			h.getsOnly(h.out, h.ids...)
			h.settle(sdk.Ack, h.got...)
		},
	},
	{
		id: "acks/first-delivery", rule: "6.6",
		cause: "Redelivered is set when the count of deliveries is above zero, and that count starts at one.",
		run: func(p *probe) {
			for _, d := range p.holding(3).got {
				if d.Redelivered || d.Rounds != 0 {
					p.failf("the first delivery of %s has Redelivered=%t and Rounds=%d", d.id, d.Redelivered, d.Rounds)
				}
			}
		},
	},
}

// holder is the only member of a group, with messages in hand.
type holder struct {
	*member
	out *producer
	ids []string
	got []*delivery
}

func (p *probe) holding(n int) holder {
	out, g := p.pipe()
	messages := out.numbered(n)
	for i := range messages {
		// One key keeps them in one partition, however many the broker has made.
		messages[i].Key = []byte("held")
	}
	ids := out.put(messages...)
	m := g.join()
	return holder{m, out, ids, m.gets(ids...)}
}

// successor closes the member, and binds another to its group.
func (m *member) successor() *member {
	m.leave()
	return m.group.join()
}

// rejects settles a stale token, followed by live ones, and checks that it alone fails.
func (m *member) rejects(stale sdk.Token, action sdk.Action, live ...sdk.Settlement) {
	var failures []sdk.Failure
	m.p.must("Settle with a stale token", m.p.call(func(ctx context.Context) (err error) {
		failures, err = m.settleTokens(ctx, append([]sdk.Settlement{{Token: stale, Action: action, Reason: "stale"}}, live...))
		return err
	}))
	if len(failures) != 1 || failures[0].Token != stale || !errors.Is(failures[0].Err, sdk.ErrStale) {
		m.p.failf("Settle reported %v, where one ErrStale was due for token %d", failures, stale)
	}
}
