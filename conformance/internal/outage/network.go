package outage

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

var proxied = []rig.Need{rig.Proxied}

// stallTime is how long the network stands still, which is less than brokers put up with.
const stallTime = time.Second

var networkCases = []probe.Case{
	{
		ID: "stall/confirms-wait", Rule: "2.2", Needs: proxied, Slow: true,
		Cause: "Messages are confirmed once they are written, or after a time without an answer.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe()
			ids := out.Send(1)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			wait := p.LongTime() * 2 / 3
			if rig.Proxied.Disrupts(p.Rig) {
				wait = 2 * stallTime
			}
			p.Slack = wait
			batches := whileSending(p, out, func() {
				p.Pause(wait)
				cutAndHeal(network)
			})
			g.Join().PersistUntilAcked(append(ids, out.Persist(batches...)...))
			g.InOrder()
		},
	},
	{
		ID: "stall/many-confirms-wait", Rule: "2.2", Needs: proxied,
		Cause: "Only so many batches in flight are tracked, and one that drops out counts as confirmed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe()
			ids := out.Send(1)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			var batches []*probe.PostedBatch
			p.Together(2, func(i int) {
				if i == 0 {
					batches = out.Pipeline(p.Size(140, 1100, 4200), 1)
					return
				}
				p.Pause(2 * stallTime)
				cutAndHeal(network)
			})
			g.Join().PersistUntilAcked(append(ids, out.Persist(batches...)...))
		},
	},
	{
		ID: "stall/close-waits", Rule: "2.4", Needs: proxied, Slow: true,
		Cause: "Close has a timeout of its own, whatever its context allows.",
		Run: func(p *probe.Probe) {
			network := intercept(p)
			closed, _ := p.Pipe()
			open := closed.Again()
			outs := []*probe.Producer{closed, open}
			for _, out := range outs {
				out.Send(1)
			}
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			wait := time.Duration(p.Size(1, 7, 35)) * stallTime
			p.Slack = wait
			outcomes := make([]error, len(outs))
			p.Together(len(outs)+1, func(i int) {
				if i == len(outs) {
					p.Pause(wait)
					network.Impair(faultproxy.Fault{})
					return
				}
				batch := outs[i].Post(outs[i].Numbered(1)...)
				if outs[i] == closed {
					_ = p.Call(closed.Shut) // The batch's outcome is what counts.
				}
				outcomes[i] = p.Outcomes(batch)[0]
			})
			// A binder may give up on any send in a stall, which the open producer shows.
			if outcomes[0] != nil && outcomes[1] == nil {
				p.Failf("after a stall of %v an open producer's message was confirmed, and that of a closing one was %s", wait, sample.Fate(outcomes[0]))
			}
		},
	},
	{
		ID: "stall/recovers", Rule: "10.4", Needs: proxied,
		Cause: "A request that has timed out is given up, while the connection goes on with later ones.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			m.Gets(out.Sentinels()...)
			p.ExpectOutage()
			batches := underWay(p, out, func() {
				network.Impair(faultproxy.Fault{Hold: true})
				p.Pause(time.Duration(p.Size(1, 3, 12)) * stallTime)
				network.Impair(faultproxy.Fault{})
			})
			m.PersistUntilAcked(out.Persist(batches...))
		},
	},
	{
		ID: "stall/contexts-end", Rule: "10.6", Needs: proxied,
		Cause: "A call waits for the broker without heeding its context.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe()
			m := g.Join(probe.Manual)
			out.Send(1)
			m.Take(probe.DefaultWindow)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			fresh := p.Destination()
			var resolved atomic.Bool
			batch := sdk.NewBatch(out.Numbered(2), func(outcomes []error) {
				resolved.Store(true)
				if outcomes == nil {
					p.End(&verdict.Verdict{Rule: "2.2", Symptom: verdict.Unconfirmed, Seen: "a batch was confirmed while nothing reached the broker"})
				}
			})
			briefly(p, "Send", func(ctx context.Context) (err error) {
				if err = out.Bound.Send(ctx, batch); err != nil {
					batch.ResolveRest(err)
				}
				return err
			})
			briefly(p, "Receive", func(ctx context.Context) error { _, err := m.Receive(ctx, probe.DefaultWindow); return err })
			briefly(p, "Ping", p.Home.Binder.(sdk.Pinger).Ping)
			briefly(p, "BindProducer", func(ctx context.Context) error {
				spec := out.Spec
				spec.Destination, spec.RequiredGroups = fresh.Name, nil
				bound, err := p.Home.Binder.BindProducer(ctx, spec)
				if err == nil {
					p.OnCleanUp(bound.Close)
				}
				return err
			})
			briefly(p, "Producer.Close", out.Shut)
			briefly(p, "Consumer.Close", m.Shut)
			p.Eventually(func() string {
				if resolved.Load() {
					return ""
				}
				return "Close has left a batch unresolved"
			})
			cutAndHeal(network)
		},
	},
	{
		ID: "cut/lost-confirms", Rule: "10.4", Needs: proxied,
		Cause: "Batches whose answers are lost are never resolved, or the producer goes on as if they had come.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe()
			ids := out.Send(1)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{DropAnswers: true})
			batches := whileSending(p, out, func() {
				p.Pause(stallTime / 2)
				cutAndHeal(network)
			})
			g.Join().PersistUntilAcked(append(ids, out.Persist(append(batches, out.Pipeline(2, 5)...)...)...))
			g.InOrder()
		},
	},
	{
		ID: "cut/lost-settlements", Rule: "10.4", Needs: proxied,
		Cause: "A message counts as released or parked although the broker never heard of it, or its ack gets through without its copy.",
		Run: func(p *probe.Probe) {
			network := intercept(p)
			h := p.Holding(6)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Hold: true})
			p.Update(func() {
				h.DecideHeld(h.Got[:3], sdk.Release)
				h.DecideHeld(h.Got[3:], sdk.Park)
			})
			p.Pause(stallTime / 2)
			cutAndHeal(network)
			h.Leave()
			g := h.Group.Afresh()
			m := g.Join().PersistUntilAcked(h.IDs[:3])
			// A binder that rides out the cut has parked the others, and any other delivers them again.
			g.ParkedOrDelivered(m, h.IDs[3:]...)
		},
	},
	{
		ID: "down/is-reported", Rule: "10.5", Needs: proxied,
		Cause: "Binding waits for the broker or leaves connecting for later, Ping looks at no connection, or every error is ErrInvalid.",
		Run: func(p *probe.Probe) {
			network := intercept(p)
			p.ExpectOutage()
			network.Impair(faultproxy.Fault{Refuse: true})
			network.Cut()
			d := p.Destination()
			started := time.Now()
			_, producerErr := d.TryProducer(probe.Requiring(d.Group("a")))
			_, consumerErr := d.Group("b").TryJoin(probe.Manual)
			for _, err := range []error{producerErr, consumerErr} {
				if err == nil || errors.Is(err, sdk.ErrInvalid) || time.Since(started) >= p.Patience() {
					p.Failf("while the broker could not be reached, BindProducer returned %v, and BindConsumer %v", producerErr, consumerErr)
				}
			}
			p.Eventually(func() string {
				if p.Call(p.Home.Binder.(sdk.Pinger).Ping) == nil {
					return "Ping succeeds while the broker cannot be reached"
				}
				return ""
			})
			network.Impair(faultproxy.Fault{})
			g := d.Group("a")
			out := d.Producer(probe.Requiring(g))
			g.Join().PersistUntilAcked(out.Persist(out.Post(out.Numbered(3)...)))
			p.Eventually(func() string {
				if err := p.Call(p.Home.Binder.(sdk.Pinger).Ping); err != nil && !errors.Is(err, errors.ErrUnsupported) {
					return "the broker is back, and Ping says: " + err.Error()
				}
				return ""
			})
		},
	},
	{
		ID: "half-open/next-owner", Rule: "5.4", Needs: []rig.Need{rig.Proxied, rig.KeepsPlace, rig.Partitions},
		Cause: "A member that is bound again reads on, while the broker still counts its old connection as holding messages.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			network := intercept(p)
			out, g := p.Pipe(probe.Partitioned(1))
			m := g.Join(probe.Instance(0, 1), probe.Window(5))
			ids := out.Send(50)
			m.GetsAny(5)
			p.ExpectOutage()
			network.CutClientSide()
			g = g.Afresh()
			p.Together(2, func(i int) {
				if i == 0 {
					m.Leave()
					g.Join(probe.Replacing(m)).PersistUntilAcked(ids)
					return
				}
				// Sooner or later the broker notices.
				p.WatchFor(2*stallTime, func() bool { return g.Unacked(ids) == "" })
				network.CutHalfOpen()
			})
			g.InOrder()
		},
	},
	{
		ID: "half-open/is-noticed", Rule: "10.4", Slow: true,
		Needs: []rig.Need{rig.Proxied, {Name: "a thorough run", Lacking: "heartbeats take minutes, so only a thorough run waits for them", Met: func(r *rig.Rig) bool { return r.Thorough }}},
		Cause: "The connection has no heartbeat, and requests have no timeout.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			p.Slack = 35 * time.Second
			network := intercept(p)
			h := p.Holding(3)
			p.ExpectOutage()
			network.CutBrokerSide()
			p.Update(func() { h.DecideHeld(h.Got, sdk.Release) })
			h.PersistUntilAcked(append(h.IDs, h.Out.Persist(h.Out.Post(h.Out.Numbered(3)...))...))
		},
	},
}

// whileSending posts a few batches during a fault, under which Send may block.
func whileSending(p *probe.Probe, out *probe.Producer, fault func()) (batches []*probe.PostedBatch) {
	p.Together(2, func(i int) {
		if i == 0 {
			batches = out.Pipeline(5, 10)
		} else {
			fault()
		}
	})
	return batches
}
