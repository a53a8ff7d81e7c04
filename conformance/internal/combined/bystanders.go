package combined

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// bystanderCases are about what one binding or call must not do to another.
var bystanderCases = []probe.Case{
	{
		ID: "combined/under-way", Rule: "1.4", Slow: true,
		Cause: "Bindings share a channel, or a list of confirms, which the close, refusal or failure of one upsets.",
		Fits:  verdict.Unconfirmed | verdict.Missing | verdict.Surplus | verdict.Disorder | verdict.CallFailed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, ids := g.Join(probe.Window(1000)), out.Send(1)
			for _, d := range []*probe.Destination{g.Destination, p.Destination()} {
				for _, act := range intrusions(p, d, d != g.Destination) {
					batches := out.Pipeline(2, 3)
					act()
					ids = append(ids, p.Confirmed(batches...)...)
				}
			}
			m.Settle(sdk.Ack, m.GetsOnly(out, ids...)...)
			m.InOrder()
		},
	},
	{
		ID: "combined/others-tokens", Rule: "6.5",
		Cause: "Consumers share a channel, or a table of deliveries, in which a token finds another's message.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(30)
			others := []*probe.Member{p.Destination().Group("a").Join(probe.Manual), h.Group.Destination.Anonymous().Join(probe.Manual)}
			if !p.Caps.Rebalances {
				others = append(others, h.Group.Join(probe.Manual))
			}
			for _, other := range others {
				for i, action := range []sdk.Action{sdk.Ack, sdk.Release, sdk.Park} {
					other.Rejects(h.Got[len(h.Got)-1-i].Token, action)
				}
				other.Leave()
			}
			h.GetsOnly(h.Out, h.IDs...)
			h.Successor().Gets(h.IDs...)
		},
	},
	{
		ID: "combined/ended-contexts", Rule: "10.6",
		Cause: "A call whose context has ended drops its work and reports success, or leaves the binder unable to go on.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Unconfirmed | verdict.Unbound,
		Run: func(p *probe.Probe) {
			ended, cancel := context.WithCancel(p.Ctx)
			cancel()
			actions := []sdk.Action{sdk.Ack, sdk.Release, sdk.Park}
			holders := make([]probe.Holder, len(actions))
			p.Together(len(actions), func(i int) { holders[i] = p.Holding(1) })
			p.ExpectOutage() // Such a call may break its producer or consumer.
			p.Together(len(actions), func(i int) {
				h := holders[i]
				h.Suspend()
				var failures []sdk.Failure
				err := p.Call(func(context.Context) (err error) {
					failures, err = h.SettleNow(ended, actions[i], h.Got...)
					return err
				})
				done := errors.Join(err, p.Call(h.Shut)) == nil && len(failures) == 0
				h.Out.Bound = endedSends{h.Out.Bound, ended}
				ids := h.Out.Persist(h.Out.Post(h.Out.Numbered(3)...))
				next := h.Group.Afresh().Join()
				next.Gets(ids...)
				switch {
				case actions[i] == sdk.Release:
					next.Gets(h.IDs...)
				case actions[i] == sdk.Park && done:
					h.Group.Parked().Gets(h.IDs...)
				case actions[i] == sdk.Park:
					h.Group.ParkedOrDelivered(next, h.IDs...)
				case done && !p.Caps.Duplicates && probe.Read(p, func() bool { return len(next.ByID[h.IDs[0]]) > 0 }):
					p.Failf("Settle and Close both succeeded, and the acked message came again")
				}
			})
		},
	},
	{
		ID: "combined/delayed-without-a-group", Rule: "2.5", Slow: true, Needs: []rig.Need{rig.Delays, rig.Unwaived("DropsUnroutable")},
		Cause: "What holds delayed messages takes them all, and drops those that had no subscription when they were sent.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			message := out.Dressed()
			message.Delay = max(p.LongTime()/4, 3*time.Second)
			due := time.Now().Add(message.Delay)
			batch := out.Post(message)
			if errors.Is(p.Outcomes(batch)[0], sdk.ErrUnroutable) {
				return
			}
			m := d.Group("a").Join()
			if time.Until(due) <= 0 {
				p.Skip("the message was due before a group could be bound")
			}
			p.Pause(time.Until(due))
			m.Gets(p.Confirmed(batch)...)
		},
	},
	{
		ID: "combined/expiry-beside-members", Rule: "9.5", Needs: []rig.Need{rig.Expires},
		Cause: "Messages expire only while their subscription has no consumer, or go to its parked messages when they do.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			members := []*probe.Member{g.Join(probe.Window(2)), g.Destination.Anonymous().Join(probe.Window(2))}
			ids := out.Send(40) // more than the binder fetches for such a window
			doomed := out.Specimens()
			for i := range doomed {
				doomed[i].TTL = []time.Duration{300 * time.Microsecond, 200 * time.Millisecond, time.Second}[i%3]
			}
			out.Put(doomed...)
			ids = append(ids, out.Send(2)...)
			p.Pause(2 * time.Second)
			for _, m := range members {
				m.AckAll()
				m.GetsOnly(out, ids...)
			}
			g.Parked().HasOnly()
		},
	},
}

// intrusions are things that happen on a destination, beside a producer and a consumer that are at work.
func intrusions(p *probe.Probe, d *probe.Destination, own bool) []func() {
	var out *probe.Producer
	var m *probe.Member
	bindProducer := func() { out = d.Producer(func(o *probe.Producer) { o.Spec.AllowUnroutable = !own }) }
	acts := []func(){
		bindProducer, func() { out.Close() }, bindProducer, func() { out.Abandon() },
		func() { m = d.Anonymous().Join(probe.Manual) }, func() { m.Leave() },
		func() { m = d.Group("b").Join(probe.Manual) }, func() { m.Leave() },
		func() { m = d.Group("a").Parked() }, func() { m.Leave() },
		func() { _ = p.Call(p.Home.Binder.(sdk.Pinger).Ping) }, // Other cases judge what these calls return.
		func() { _ = p.Call(func(ctx context.Context) error { _, err := d.Group("c").Lag(ctx); return err }) },
	}
	if !own {
		return acts
	}
	return append(acts, bindProducer,
		func() { p.Outcomes(out.Post(out.Padded(1, 2<<20)...)) }, func() { out.Close() },
		func() { _ = p.Call(d.Remove) },
		func() { out = p.Destination().Producer() }, func() { p.Outcomes(out.Post(out.Numbered(2)...)) },
		func() { _, _ = p.DestinationNamed(fmt.Sprint(d.Name, strings.Repeat(" *", 200))).TryProducer() },
	)
}

// endedSends sends with a context that has ended.
type endedSends struct {
	sdk.Producer
	ended context.Context
}

func (e endedSends) Send(_ context.Context, batch *sdk.Batch) error {
	return e.Producer.Send(e.ended, batch)
}
