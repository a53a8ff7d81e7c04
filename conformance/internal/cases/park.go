package cases

import (
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var parkCases = []probe.Case{
	{
		ID: "park/leaves-the-group", Rule: "8.1",
		Cause: "The copy is made, and the original is never acked.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(3)
			h.Settle(sdk.Ack, h.Got[:2]...)
			h.Park(h.Got[2])
			h.Successor().GetsOnly(h.Out)
		},
	},
	{
		ID: "park/keeps-the-message", Rule: "8.1",
		Cause: "The message is rejected with no dead-letter destination, or the copy lacks its key, headers or reason.",
		Fits:  verdict.Missing | verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			message, m := out.Dressed(), g.Join()
			ids := out.Put(message)
			m.Park(m.Gets(ids...)...)
			copied := g.Parked().HasOnly(ids...)[0]
			p.Same(message, copied)
			if copied.Reason != probe.ParkReason {
				p.Failf("the reason %q came as %q", probe.ParkReason, copied.Reason)
			}
		},
	},
	{
		ID: "park/long-reason", Rule: "8.1",
		Cause: "The reason is put into a header as it is, and passes the broker's limit.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.SettleBecause(probe.ParkReason+strings.Repeat("\n\tat a deep stack frame", 50_000), sdk.Park, h.Got...)
			h.Gets(h.Out.Send(1)...)
			if reason := h.Group.Parked().HasOnly(h.IDs...)[0].Reason; !strings.HasPrefix(reason, probe.ParkReason) {
				p.Failf("a reason of over 1 MB came as %.60q", reason)
			}
		},
	},
	{
		ID: "park/own-group", Rule: "8.1",
		Cause: "All groups of a destination park in one place.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			groups := []*probe.Group{d.Group("a"), d.Group("b")}
			ids := d.Producer(probe.Requiring(groups...)).Send(2)
			p.Together(2, func(i int) {
				m := groups[i].Join()
				m.Park(m.Gets(ids...)[i])
			})
			p.Together(2, func(i int) { groups[i].Parked().HasOnly(ids[i]) })
		},
	},
	{
		ID: "park/anonymous", Rule: "8.1",
		Cause: "The dead-letter destination is named after the temporary subscription, and goes with it.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			d.Use(sdk.AnonymousGroup)
			out, m := d.Producer(), d.Anonymous().Join()
			ids := out.Send(1)
			m.Park(m.Gets(ids...)...)
			m.Leave()
			d.GroupNamed(sdk.AnonymousGroup).Parked().HasOnly(ids...)
		},
	},
	{
		ID: "park/stale-token", Rule: "6.5",
		Cause: "The copy is published before the token is checked.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(1)
			h.Park(h.Got...)
			h.Rejects(h.Got[0].Token, sdk.Park)
			h.Group.Parked().HasOnly(h.IDs...)
		},
	},
	{
		ID: "park/none-parked", Rule: "8.2",
		Cause: "A dead-letter destination that does not exist yet is taken for an error, or is waited on.",
		Fits:  verdict.Unbound,
		Run:   func(p *probe.Probe) { p.Holding(1).Group.Parked().HasOnly() },
	},
	{
		ID: "park/listing-keeps", Rule: "8.2",
		Cause: "Parked messages are acked as they are read.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(20)
			h.Park(h.Got...)
			listing := h.Group.Parked()
			listing.Settle(sdk.Release, listing.HasOnly(h.IDs...)[0])
			listing.Leave()
			h.Group.Parked().HasOnly(h.IDs...)
		},
	},
	{
		ID: "park/ack-removes", Rule: "8.2",
		Cause: "The consumer is closed at io.EOF, so later settlements are lost.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(3)
			h.Park(h.Got...)
			listing := h.Group.Parked()
			listing.Settle(sdk.Ack, listing.GetsAny(1)...)
			rest := listing.GetsAny(3)[1:]
			listing.Leave()
			h.Group.Parked().HasOnly(rest[0].ID, rest[1].ID)
		},
	},
}
