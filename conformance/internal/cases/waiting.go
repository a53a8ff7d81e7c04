package cases

import (
	"encoding/json"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/sdk"
)

var waitingCases = []probe.Case{
	{
		ID: "waits/retry-to-group", Rule: "8.7", Needs: []probe.Need{probe.Capability("Waits")},
		Cause: "BindProducer ignores ReturnTo, or the retry header is taken for one of the binder's own.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			own, other := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(own, other))
			own.Join().WithReturns()
			other.Join().WithReturns()
			first := own.Gets(out.Send(1)...)[0]

			retry, err := json.Marshal(sdk.Retry{Group: own.Name, Count: 1, Source: d.Name, Partition: first.Partition})
			p.Must("encoding a retry", err)
			back := d.Producer(forGroup(p, own, ""))
			ids := back.Put(back.Label(probe.WithHeaders(map[string]any{sdk.RetryHeader: retry})))
			if got := own.Gets(ids...)[0].Headers.Text(sdk.RetryHeader); got != string(retry) {
				p.Failf("the header %s was %s, and came back as %q", sdk.RetryHeader, retry, got)
			}
			other.GetsOnly(out, first.ID)
		},
	},
	{
		ID: "waits/kept-apart", Rule: "8.8", Needs: []probe.Need{probe.Capability("Waits"), probe.Unwaived("Delay")},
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
				producers[i] = d.Producer(forGroup(p, at.group, at.name))
				ids[i] = producers[i].Send(2)
			}
			for i, at := range places {
				at.group.Join(func(m *probe.Member) { m.Spec.Waiting, m.Spec.Options = at.name, producers[i].Spec.Options })
			}
			for i, at := range places {
				at.group.GetsOnly(producers[i], ids[i]...)
			}
			g.Join().GetsOnly(out)
		},
	},
}

// forGroup sends to a group's return path or, given a name, to a waiting destination. An anonymous group stands for an output.
func forGroup(p *probe.Probe, g *probe.Group, waiting string) probe.ProducerOption {
	return func(o *probe.Producer) {
		o.Spec.ReturnTo, o.Spec.Waiting = g.Name, waiting
		if g.Name != "" {
			o.Spec.Options = p.Rig.ConsumerOptions
		}
	}
}
