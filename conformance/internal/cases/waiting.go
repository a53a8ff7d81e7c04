package cases

import (
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
)

var waitingCases = []probe.Case{
	{
		ID: "waits/retry-to-group", Rule: "8.7", Needs: []rig.Need{rig.Capability("Waits")},
		Cause: "BindProducer ignores ReturnTo, or the retry header is taken for one of the binder's own.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			own, other := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(own, other))
			returns := own.Join().WithReturns()
			other.Join().WithReturns()
			anonymous := d.Anonymous().Join()
			first := own.Gets(out.Send(1)...)[0]

			back := d.Producer(probe.ForGroup(own, ""))
			own.Gets(back.Put(own.Retried(first.Partition, back.Dressed())...)...)
			// The path keeps every shape of message while nobody reads it.
			returns.Leave()
			ids := back.Put(own.Retried(first.Partition, back.Specimens()...)...)
			back.Close()
			own.Join(probe.Replacing(returns)).Gets(ids...)
			other.GetsOnly(out, first.ID)
			anonymous.GetsOnly(out, first.ID)
		},
	},
	{
		ID: "waits/kept-apart", Rule: "8.8", Needs: []rig.Need{rig.Capability("Waits"), rig.Unwaived("Delay")},
		Cause: "A waiting destination is not named after both its group and its own name, or is read from its end.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			d, other := g.Destination, g.Destination.Group("b")
			places := []struct {
				group *probe.Group
				name  string
			}{{g.Afresh(), "2s"}, {g.Afresh(), "10s"}, {other, "2s"}, {d.Anonymous(), "2s"}}
			producers, ids := make([]*probe.Producer, len(places)), make([][]string, len(places))
			for i, at := range places {
				producers[i] = d.Producer(probe.ForGroup(at.group, at.name))
				ids[i] = producers[i].Put(producers[i].Specimens()...)
			}
			p.Together(len(places), func(i int) {
				m := places[i].group.Join(func(m *probe.Member) { m.Spec.Waiting, m.Spec.Options = places[i].name, producers[i].Spec.Options })
				m.GetsOnly(producers[i], ids[i]...)
				m.Leave()
				m.Group.Join(probe.Replacing(m)).Gets(ids[i]...)
			})
			g.Join().GetsOnly(out)
		},
	},
}
