package combined

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var messageCases = []probe.Case{
	{
		ID: "combined/routes-change", Rule: "2.5", Needs: []rig.Need{rig.Unwaived("Retains"), rig.Unwaived("DropsUnroutable")},
		Cause: "A producer remembers that its messages had a subscription or had none, or shares AllowUnroutable with another.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			allow := func(o *probe.Producer) { o.Spec.AllowUnroutable = true }
			before, strict, after := d.Producer(allow), d.Producer(), d.Producer(allow)
			for range 2 {
				p.Eventually(func() string {
					if outcome := p.Outcomes(strict.Post(strict.Numbered(1)...))[0]; !errors.Is(outcome, sdk.ErrUnroutable) {
						return "with no subscription, a message was " + sample.Fate(outcome)
					}
					return ""
				})
				before.Send(1)
				after.Send(1)
				m := d.Anonymous().Join(probe.Acking, probe.Within(p.Elsewhere()))
				m.Acks(strict.Send(2)...)
				m.Leave()
			}
		},
	},
	{
		ID: "combined/required-twice", Rule: "4.6",
		Cause: "A group is fed once for each time that it is required or joined.",
		Fits:  verdict.Surplus | verdict.Unbound,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			g := d.Group("a")
			out := d.Producer(probe.Requiring(g, g))
			ids := slices.Concat(out.Send(2), out.Again().Send(2))
			g.Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "combined/header-modes", Rule: "9.6", Needs: []rig.Need{rig.HeaderModes},
		Cause: "The producers of one destination share a mode, or parking takes embedded headers out and does not put them back.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			bare, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.NoHeaders })
			native := g.Destination.Producer()
			m := g.Join()
			m.Gets(native.Put(native.Dressed())...)
			for _, d := range m.Gets(bare.Put(bare.Dressed(), bare.Dressed())...) {
				if _, written := d.Headers.Get("tenant"); written {
					p.Failf("beside a producer with native headers, one with NoHeaders wrote %v", d.Headers)
				}
			}

			embedding := func(m *probe.Member) { m.Spec.HeaderMode = sdk.EmbeddedHeaders }
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.EmbeddedHeaders })
			message := sdk.Message{Payload: out.Numbered(1)[0].Payload, Headers: sample.HeadersOf(map[string]any{"correlationId": "order-7"})}
			m = g.Join(embedding)
			m.WithReturns()
			ids := out.Put(message)
			m.Park(m.Gets(ids...)...)
			listing := g.Parked(embedding)
			parked := listing.HasOnly(ids...)[0]
			p.Same(message, parked)
			listing.Settle(sdk.Return, parked)
			listing.Leave()
			p.Same(message, g.Gets(ids[0], ids[0])[1])
		},
	},
	{
		ID: "combined/replay-has-no-timers", Rule: "8.3", Slow: true, Needs: []rig.Need{rig.Delays},
		Cause: "A message's delay starts again when it is replayed, or is left unsettled.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, messages := g.Join(), out.Numbered(2)
			returns := m.WithReturns()
			// That is longer than the case waits afterwards.
			delay := p.LongTime() * 2 / 3
			messages[0].Delay, messages[1].Delay = delay, delay
			ids := out.Put(messages...)
			p.Pause(delay)
			m.Park(m.Gets(ids...)[0])
			p.LeaveAll([]*probe.Member{m, returns})
			g.Replay(sdk.Return, ids[0])
			g.Join().WithReturns()
			g.Gets(slices.Concat(ids, ids)...)
		},
	},
	{
		ID: "combined/delay-without-members", Rule: "9.4", Needs: []rig.Need{rig.Delays},
		Cause: "Delayed messages go only to named groups, or to those that have a member when they are due.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			anonymous, left, message := g.Destination.Anonymous().Join(), g.Join(), out.Dressed()
			message.Delay = 2 * time.Second
			ids := out.Put(message)
			left.Leave()
			anonymous.Gets(ids...)
			g.Afresh().Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "combined/broker-ids", Rule: "3.8",
		Cause: "The id is made from the content, a token or an offset without its partition, or is that of the parked copy.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.PartitionedIfAble(3))
			members := g.Readers(out)
			for _, m := range members {
				m.WithReturns()
			}
			ids := slices.Concat(out.Send(6), out.Again().Send(6))
			first := g.Gets(ids...)
			first[0].Member.Settle(sdk.Release, first[0])
			first[1].Member.Park(first[1])
			g.Replay(sdk.Return, ids[1])
			// A copy may carry the id as that of its message.
			identity := func(d *probe.Delivery) string { return cmp.Or(d.Message.ID(), d.BrokerID) }
			owners := map[string]string{}
			for _, d := range g.Gets(append(ids, ids[:2]...)...) {
				now, before := identity(d), identity(first[slices.Index(ids, d.ID)])
				if now == "" || before == "" {
					continue
				}
				if owner, taken := owners[now]; taken && owner != d.ID {
					p.Failf("%s and %s both have the id %q", owner, d.ID, now)
				}
				if now != before {
					p.Failf("%s came with the id %q, and again with %q", d.ID, before, now)
				}
				owners[now] = d.ID
			}
		},
	},
}
