package conformance

import (
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

const parkReason = "the handler failed: naïve input"

var parkCases = []testCase{
	{
		id: "park/leaves-the-group", rule: "8.1",
		cause: "The copy is made, and the original is never acked.",
		run: func(p *probe) {
			h := p.holding(3)
			h.settle(sdk.Ack, h.got[:2]...)
			h.park(h.got[2])
			h.successor().getsOnly(h.out)
		},
	},
	{
		id: "park/keeps-the-message", rule: "8.1",
		cause: "The message is rejected with no dead-letter destination, or the copy lacks its key, headers or reason.",
		run: func(p *probe) {
			out, g := p.pipe()
			message, m := out.dressed(), g.join()
			ids := out.put(message)
			m.park(m.gets(ids...)...)
			copied := g.parked().hasOnly(ids...)[0]
			p.same(message, copied)
			if copied.Reason != parkReason {
				p.failf("the reason %q came as %q", parkReason, copied.Reason)
			}
		},
	},
	{
		id: "park/long-reason", rule: "8.1",
		cause: "The reason is put into a header as it is, and passes the broker's limit.",
		run: func(p *probe) {
			h := p.holding(1)
			h.settleBecause(parkReason+strings.Repeat("\n\tat a deep stack frame", 50_000), sdk.Park, h.got...)
			h.gets(h.out.send(1)...)
			if reason := h.group.parked().hasOnly(h.ids...)[0].Reason; !strings.HasPrefix(reason, parkReason) {
				p.failf("a reason of over 1 MB came as %.60q", reason)
			}
		},
	},
	{
		id: "park/own-group", rule: "8.1",
		cause: "All groups of a destination park in one place.",
		run: func(p *probe) {
			d := p.destination()
			groups := []*group{d.group("a"), d.group("b")}
			ids := d.producer(requiring(groups...)).send(2)
			p.together(2, func(i int) {
				m := groups[i].join()
				m.park(m.gets(ids...)[i])
			})
			p.together(2, func(i int) { groups[i].parked().hasOnly(ids[i]) })
		},
	},
	{
		id: "park/anonymous", rule: "8.1",
		cause: "The dead-letter destination is named after the temporary subscription, and goes with it.",
		run: func(p *probe) {
			d := p.destination()
			d.use(sdk.AnonymousGroup)
			out, m := d.producer(), d.anonymous().join()
			ids := out.send(1)
			m.park(m.gets(ids...)...)
			m.leave()
			(&group{received: newReceived(p, "the anonymous group"), destination: d, name: sdk.AnonymousGroup}).parked().hasOnly(ids...)
		},
	},
	{
		id: "park/stale-token", rule: "6.5",
		cause: "The copy is published before the token is checked.",
		run: func(p *probe) {
			h := p.holding(1)
			h.park(h.got...)
			h.rejects(h.got[0].Token, sdk.Park)
			h.group.parked().hasOnly(h.ids...)
		},
	},
	{
		id: "park/none-parked", rule: "8.2",
		cause: "A dead-letter destination that does not exist yet is taken for an error, or is waited on.",
		run:   func(p *probe) { p.holding(1).group.parked().hasOnly() },
	},
	{
		id: "park/listing-keeps", rule: "8.2",
		cause: "Parked messages are acked as they are read.",
		run: func(p *probe) {
			h := p.holding(20)
			h.park(h.got...)
			listing := h.group.parked()
			listing.settle(sdk.Release, listing.hasOnly(h.ids...)[0])
			listing.leave()
			h.group.parked().hasOnly(h.ids...)
		},
	},
	{
		id: "park/ack-removes", rule: "8.2",
		cause: "The consumer is closed at io.EOF, so later settlements are lost.",
		run: func(p *probe) {
			h := p.holding(3)
			h.park(h.got...)
			listing := h.group.parked()
			listing.settle(sdk.Ack, listing.getsAny(1)...)
			rest := listing.getsAny(3)[1:]
			listing.leave()
			h.group.parked().hasOnly(rest[0].id, rest[1].id)
		},
	},
}

func (m *member) park(deliveries ...*delivery) { m.settleBecause(parkReason, sdk.Park, deliveries...) }

// parked reads the group's parked messages to their end, and holds them.
func (g *group) parked() *member {
	parking := &group{received: newReceived(g.p, "the parked messages of "+g.label), destination: g.destination, name: g.name}
	m := parking.join(func(m *member) { m.label, m.spec.Parked = "the listing of "+parking.label, true })
	g.p.await(func() string {
		if m.drained {
			return ""
		}
		return fmt.Sprintf("%s did not end with io.EOF after %d messages", m.label, len(m.all))
	})
	return m
}
