package outage

import (
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var crashCases = []probe.Case{
	{
		ID: "durable/reopen", Rule: "10.1", Needs: []rig.Need{rig.Durable},
		Cause: "Groups or their positions live in the binder's memory, or Close deletes them.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Settle(sdk.Ack, h.Got[:4]...)
			h.Leave()
			h.Out.Close()
			p.Must("Binder.Close", p.Home.Stop(p.Ctx, p.Patience()))
			p.Home = p.Start()
			h.Group.Join().GetsOnly(h.Out.Again(), h.IDs[4:]...)
		},
	},
	{
		ID: "kill/confirmed-survives", Rule: "10.1", Needs: []rig.Need{rig.Durable, rig.Killable},
		Cause: "Messages are confirmed from a buffer in the binder's process.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			batches := out.Pipeline(40, 25)
			p.Confirmed(batches[:20]...)
			p.Crash()
			var confirmed []string
			for _, f := range batches {
				if probe.Read(p, func() bool { return f.Outcomes != nil }) {
					ids, _ := p.Sift(f)
					confirmed = append(confirmed, ids...)
				}
			}
			m := g.Join(probe.Acking)
			m.Gets(confirmed...)
			m.InOrder()
		},
	},
	{
		ID: "kill/unsettled-returns", Rule: "10.1", Needs: []rig.Need{rig.Durable, rig.Killable},
		Cause: "Only Close gives deliveries back: they are acked on receipt and published again, or their lease never ends.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Settle(sdk.Ack, h.Got[1:5]...)
			p.Crash()
			h.Group.Join(probe.Replacing(h.Member)).Gets(slices.Concat(h.IDs[:1], h.IDs[5:])...)
		},
	},
	{
		ID: "kill/acks-survive", Rule: "10.1", Needs: []rig.Need{rig.Durable, rig.Killable},
		Cause: "Consumer.Close returns before the broker has the last acks.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Settle(sdk.Ack, h.Got...)
			h.Leave()
			p.Crash()
			h.Group.Join().GetsOnly(h.Out.Again())
		},
	},
	{
		ID: "kill/parked-survives", Rule: "10.1", Needs: []rig.Need{rig.Durable, rig.Killable},
		Cause: "The original is acked before the parked copy is confirmed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(10)
			h.Park(h.Got...)
			p.Crash()
			if reason := h.Group.Parked().HasOnly(h.IDs...)[0].Reason; reason != probe.ParkReason {
				p.Stop(&verdict.Verdict{Rule: "10.1", Symptom: verdict.Changed, Seen: fmt.Sprintf("after a kill, a parked message has the reason %q", reason)})
			}
		},
	},
	{
		ID: "shared/across-processes", Rule: "10.2", Needs: []rig.Need{rig.Shared},
		Cause: "Only a send in the same process wakes a waiting consumer.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out, other := d.Producer(), p.Start()
			members := []*probe.Member{d.Group("a").Join(probe.Within(other)), d.Anonymous().Join(probe.Within(other))}
			ids := out.Send(10)
			for _, m := range members {
				m.GetsOnly(out, ids...)
			}
		},
	},
	{
		ID: "shared/members-share", Rule: "10.2", Needs: []rig.Need{rig.Shared},
		Cause: "Who holds a message is known only inside one process.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			g.Steady(out, g.Join(probe.Acking, probe.Window(8)), g.Join(probe.Acking, probe.Window(8), probe.Within(p.Start())))
			g.GetsOnly(out, out.Send(200)...)
		},
	},
	{
		ID: "shared/takeover", Rule: "10.2", Needs: []rig.Need{rig.Shared, rig.Killable},
		Cause: "Nothing notices a dead member, or that takes longer than the suite's patience; shorten the session timeout in the options.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			victim, heir := g.Join(probe.Window(8), probe.Within(p.Start())), g.Join(probe.Window(8))
			g.Steady(out, victim, heir)
			ids := out.Send(100)
			victim.GetsAny(1)
			p.Kill(victim.Process)
			heir.AckAll()
			heir.Acks(ids...)
		},
	},
}
