package outage

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/journey"
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// commandTime is how long a command may take, which is generous since it says nothing of the binder.
const commandTime = 10 * time.Minute

var (
	restartable = []rig.Need{rig.Restartable}
	cuttable    = []rig.Need{rig.Cuttable}
)

var brokerCases = []probe.Case{
	{
		ID: "restart/keeps-messages", Rule: "10.3", Needs: restartable,
		Cause: "Queues are not durable, or messages are not marked as persistent: all, or the parked, replayed, delayed or partitioned ones.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			if p.Caps.Delay { // A broker may take minutes to try again what fell due while it started.
				p.Slack = 40 * time.Second
			}
			journeyThrough(p, "the broker was restarted", restart)
		},
	},
	{
		ID: "journey/cut", Rule: "11.2", Needs: cuttable, Slow: true,
		Cause: "One way of binding, one shape of message or one state is not brought through an outage. Fix any other failing case first.",
		Run:   func(p *probe.Probe) { journeyThrough(p, "the connections were cut", cut) },
	},
	{
		ID: "restart/recovers", Rule: "10.4", Needs: restartable,
		Cause: "The binder keeps its dead connection, or a consumer falls silent instead of reporting it.",
		Fits:  verdict.Missing,
		Run:   func(p *probe.Probe) { ridesOut(p, restart, 1) },
	},
	{
		ID: "cut/recovers", Rule: "10.4", Needs: cuttable,
		Cause: "The binder keeps its dead connection, connects again only so often, or a consumer falls silent instead of reporting it.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			if rig.Cuttable.Disrupts(p.Rig) {
				ridesOut(p, cut, p.Size(1, 2, 12))
			} else {
				ridesOut(p, cut, p.Size(2, 6, 20))
			}
		},
	},
	{
		ID: "cut/order", Rule: "10.4", Needs: cuttable,
		Cause: "The client reconnects by itself and goes on with later messages, while earlier ones were lost.",
		Fits:  verdict.Disorder | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			intercept(p)
			out, g := p.Pipe()
			batches := underWay(p, out, func() { cut(p) })
			g.Join().PersistUntilAcked(out.Persist(append(batches, out.Pipeline(5, 10)...)...))
			g.InOrder()
			confirm(p)
		},
	},
	{
		ID: "watch/reports-loss", Rule: "9.8", Needs: []rig.Need{rig.Watches, rig.Cuttable},
		Cause: "Only a fetch notices a lost connection, and none is made while the window is full.",
		Run: func(p *probe.Probe) {
			intercept(p)
			out, g := p.Pipe()
			m := g.Join(probe.Window(4))
			out.Send(8)
			held := m.GetsAny(4)
			lost := m.Watch(p.Ctx)
			cut(p)
			if !wake.Sleep(lost, p.Rig.Patience/3) {
				p.Inspect(context.Cause(lost))
				confirm(p)
				return
			}
			// Silence is right for a consumer that has survived.
			p.Update(func() { m.DecideHeld(held, sdk.Ack) })
			p.AwaitThat(func() bool { return m.Broken || len(m.Subjects()) > len(held) }, "Watch reported nothing, and the consumer delivers no more")
			if probe.Read(p, func() bool { return m.Broken }) {
				p.Failf("the consumer was broken, and Watch had reported nothing after %v", p.Rig.Patience/3)
			}
			confirm(p)
		},
	},
}

func journeyThrough(p *probe.Probe, name string, disturb func(*probe.Probe)) {
	intercept(p)
	journey.Through(p, journey.Event{Name: name, Effect: journey.Break, Happen: func(time.Time, []*probe.Producer) { disturb(p) }})
	confirm(p)
}

// intercept starts an outage case, and checks that any proxy lies on the way of the binder's messages.
func intercept(p *probe.Probe) rig.Network {
	p.Intercept()
	network := p.Network()
	if network == nil {
		return nil
	}
	out, _ := p.Pipe()
	before, size := network.Carried(), 0
	messages := out.Padded(64, 1<<10)
	for _, message := range messages {
		size += len(message.Payload)
	}
	out.Put(messages...)
	if network.Carried()-before < size/2 {
		p.Stop(&verdict.Verdict{Symptom: verdict.Incidental, Seen: "messages do not pass through the proxy, so the binder was not checked",
			Cause: "The broker tells its clients another address. Give the proxy an address to listen at, and have the broker advertise that."})
	}
	out.Close()
	return network
}

func restart(p *probe.Probe) { command(p, "restart the broker", p.Rig.RestartBroker) }

func cut(p *probe.Probe) {
	if p.Rig.CutConnections != nil {
		command(p, "cut the connections", p.Rig.CutConnections)
		return
	}
	p.ExpectOutage()
	// What is on its way is lost.
	p.Network().Impair(faultproxy.Fault{Hold: true})
	p.Pause(20 * time.Millisecond)
	cutAndHeal(p.Network())
}

func cutAndHeal(network rig.Network) {
	network.Cut()
	network.Impair(faultproxy.Fault{})
}

// command runs one of the author's commands, which must end every connection through the proxy, if there is one.
func command(p *probe.Probe, what string, run func(context.Context) error) {
	wrong := func(seen string) {
		p.Stop(&verdict.Verdict{Symptom: verdict.Incidental, Seen: "the command to " + what + seen, Cause: "The command is wrong; the binder was not checked."})
	}
	p.ExpectOutage()
	network, opened := p.Network(), 0
	if network != nil {
		opened = network.Accepted()
	}
	ctx, cancel := context.WithTimeout(p.Ctx, commandTime)
	defer cancel()
	if err := run(ctx); err != nil {
		wrong(" failed: " + err.Error())
	}
	for deadline := time.Now().Add(p.Rig.Patience); network != nil && network.OpenAmong(opened) > 0; p.Pause(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			wrong(" left the binder's connections open")
		}
	}
}

// confirm ends a case that has found no fault, which is no pass if there may have been no outage.
func confirm(p *probe.Probe) {
	if p.Network() == nil && !p.NoticedOutage() {
		p.Skip("nothing shows that the command had any effect; with the proxy, the suite can see that for itself")
	}
}

// underWay keeps batches in flight for as long as a disturbance takes, within reason.
func underWay(p *probe.Probe, out *probe.Producer, disturb func()) []*probe.PostedBatch {
	batches := out.Pipeline(20, 10)
	var over atomic.Bool
	p.Together(2, func(i int) {
		if i == 0 {
			disturb()
			over.Store(true)
		}
		for pause := time.Millisecond; i == 1 && !over.Load() && len(batches) < 500; pause += pause / 50 {
			batches = append(batches, out.Post(out.Numbered(5)...))
			p.Pause(pause)
		}
	})
	return batches
}

// ridesOut disturbs the broker while messages are sent, delivered, acked and held.
func ridesOut(p *probe.Probe, disturb func(*probe.Probe), times int) {
	intercept(p)
	out, g := p.Pipe()
	for range times {
		m := g.Join()
		first := out.Persist(out.Post(out.Numbered(10)...))
		p.Await(func() string {
			if m.Broken || len(m.Subjects()) > 0 {
				return ""
			}
			return m.Label + " gets nothing"
		})
		out = out.Latest()
		var held []*probe.Delivery
		p.Update(func() { held = m.Subjects(); probe.Acking(m) })
		batches := underWay(p, out, func() { disturb(p) })
		// Released, they must come again whether or not the consumer has survived.
		p.Update(func() { m.DecideHeld(held, sdk.Release) })
		later := out.Persist(append(batches, out.Pipeline(2, 5)...)...)
		m.PersistUntilAcked(append(first, later...)).Leave()
		out = out.Latest()
	}
	confirm(p)
}
