package journey

import (
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
)

// Cases lists the journeys that need no outage.
func Cases() []probe.Case {
	const cause = "One way of binding, one shape of message or one state takes a path of its own through the binder. Fix any other failing case first."
	return append([]probe.Case{
		{
			ID: "journey/neighbours", Rule: "11.2", Slow: true, Cause: cause,
			Run: func(p *probe.Probe) {
				Through(p, Event{"other bindings came and went", Stay, func(_ time.Time, outs []*probe.Producer) { comeAndGo(p, outs) }})
			},
		},
		{
			ID: "journey/time", Rule: "11.2", Slow: true, Cause: cause,
			Run: func(p *probe.Probe) {
				Through(p, Event{"a long wait", Stay, func(held time.Time, _ []*probe.Producer) { p.Pause(time.Until(held.Add(p.LongTime()))) }})
			},
		},
		{
			ID: "journey/handover", Rule: "11.2", Slow: true, Cause: cause,
			Run: func(p *probe.Probe) {
				Through(p, Event{"the bindings were closed", Close, func(time.Time, []*probe.Producer) {
					if p.Caps.Durable && p.Caps.Shared {
						p.Must("Binder.Close", p.Home.Stop(p.Ctx, p.Patience()))
						p.Home = p.Start()
					}
					p.Pause(p.LongTime() / 2)
				}})
			},
		},
		{
			ID: "journey/kill", Rule: "11.2", Slow: true, Needs: []rig.Need{rig.Durable, rig.Killable}, Cause: cause,
			Run: func(p *probe.Probe) {
				Through(p, Event{"the program was killed", Die, func(time.Time, []*probe.Producer) { p.Crash() }})
			},
		},
	}, refusalCases...)
}

// comeAndGo binds and closes other producers and consumers on the destinations, here and in a process that then ends.
func comeAndGo(p *probe.Probe, outs []*probe.Producer) {
	other := p.Elsewhere()
	for _, process := range slices.Compact([]*rig.Process{p.Home, other}) {
		p.Together(len(outs), func(i int) {
			d := outs[i].Destination()
			within := func(o *probe.Producer) { o.Process = process }
			same := d.Producer(within, func(o *probe.Producer) { o.Spec = outs[i].Spec })
			plain := d.Producer(within)
			m := d.Anonymous().Join(probe.Within(process), probe.Manual, probe.Window(1))
			same.Close()
			plain.Close()
			m.Leave()
		})
	}
	if other != p.Home {
		p.Must("Binder.Close", other.Stop(p.Ctx, p.Patience()))
	}
	// A destination whose name starts all of theirs.
	gone := p.DestinationNamed(p.Name + "-d")
	for i := range outs {
		gone.Group(fmt.Sprint("a", i))
	}
	_ = p.Call(gone.Remove) // The case binder/delete judges what Delete returns.
}
