// Package scale has the cases that try the rules at real counts and durations.
package scale

import (
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
)

// Cases lists them.
func Cases() []probe.Case { return slices.Concat(bindingCases, volumeCases, timeCases) }

var bindingCases = []probe.Case{
	{
		ID: "many/partitions", Rule: "5.1",
		Cause: "Partition numbers are kept in too few bits or digits, or are matched by prefix, so that 1 takes 10.",
		Fits:  verdict.Surplus | verdict.Misplaced,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(p.Size(12, 70, 260)))
			if p.Caps.Rebalances {
				g.Join(probe.Acking, probe.Instance(0, 1))
			} else {
				g.Instances(out, probe.Acking, probe.Window(4))
			}
			plain := g.Destination.Anonymous().Join(probe.Acking)
			ids := out.Send(5 * out.Partitions)
			for _, in := range []*probe.Group{g, plain.Group} {
				in.Gets(ids...)
			}
			behind := out.Sentinels()
			for _, in := range []*probe.Group{g, plain.Group} {
				in.Gets(behind...)
				in.HasOnly(ids...)
				in.InOrder()
			}
		},
	},
	{
		ID: "many/required-partitions", Rule: "5.5",
		Cause: "A required group is created with a fixed number of partitions at most.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(p.Size(12, 40, 130)))
			ids := out.Send(2 * out.Partitions)
			if p.Caps.Rebalances {
				g.Join(probe.Acking)
			} else {
				g.Instances(out, probe.Acking, probe.Window(4))
			}
			g.Gets(ids...)
		},
	},
	{
		ID: "many/members", Rule: "4.2",
		Cause: "Members come from a pool or table of fixed size, or only the first few are served.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			count := p.Size(10, 40, 130)
			if p.Caps.Rebalances {
				count = sample.AtMost(count, p.Rig.Spec.Limits.Partitions)
			}
			out, g := p.Pipe(func(o *probe.Producer) {
				if p.Caps.Rebalances {
					probe.Partitioned(count)(o)
				}
			})
			members := g.JoinAll(count, probe.Window(1))
			if p.Caps.Rebalances {
				g.Steady(out, members...)
			}
			// Each holds its first, so the rest can only go to the others.
			ids := out.Send(20 * count)
			for _, m := range members {
				m.GetsAny(1)
			}
			for _, m := range members {
				m.AckAll()
			}
			g.GetsOnly(out, ids...)
		},
	},
	{
		ID: "many/required-groups", Rule: "4.6",
		Cause: "Only the first so many required groups are created or fed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d, groups := p.Destination(), make([]*probe.Group, p.Size(12, 70, 260))
			for i := range groups {
				groups[i] = d.Group(fmt.Sprint("g", i))
			}
			ids := d.Producer(probe.Requiring(groups...)).Send(3)
			for some := range slices.Chunk(groups, 35) {
				p.Together(len(some), func(i int) {
					m := some[i].Join(probe.Acking)
					m.Gets(ids...)
					m.Leave()
					m.HasOnly(ids...)
				})
			}
		},
	},
	{
		ID: "many/anonymous", Rule: "4.3",
		Cause: "Anonymous subscriptions are named by the time or a short number, or only so many are fed.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			d, members := p.Destination(), make([]*probe.Member, p.Size(10, 40, 130))
			out := d.Producer()
			p.Together(len(members), func(i int) { members[i] = d.Anonymous().Join(probe.Acking) })
			ids := out.Send(3)
			for _, m := range members {
				m.Gets(ids...)
			}
		},
	},
	{
		ID: "many/destinations", Rule: "1.5",
		Cause: "Each binding takes a connection or thread from a small pool, or destinations share a slot in a table.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			count := p.Size(10, 40, 130)
			outs, groups, ids := make([]*probe.Producer, count), make([]*probe.Group, count), make([][]string, count)
			p.Together(count, func(i int) {
				d := p.Destination()
				groups[i] = d.Group(fmt.Sprint("g", i))
				outs[i] = d.Producer(probe.Requiring(groups[i]))
				groups[i].Join(probe.Acking)
			})
			p.Together(count, func(i int) { ids[i] = outs[i].Send(3) })
			p.Together(count, func(i int) { groups[i].GetsOnly(outs[i], ids[i]...) })
		},
	},
	{
		ID: "many/producers", Rule: "1.4",
		Cause: "Close keeps a channel, connection or number, until none is left.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			first, g := p.Pipe()
			g.Join(probe.Acking)
			outs := []*probe.Producer{first}
			for range p.Size(10, 40, 130) {
				outs = append(outs, first.Again())
			}
			var ids []string
			for i := range p.Size(20, 230, 1100) {
				out := &outs[i%len(outs)]
				ids = append(ids, (*out).Send(1)...)
				(*out).Close()
				*out = (*out).Again()
			}
			g.GetsOnly(outs[0], ids...)
		},
	},
	{
		ID: "many/successors", Rule: "6.2",
		Cause: "The broker gives up on a message after so many deliveries, or Close keeps something until none is left.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			m := h.Member
			for range p.Size(6, 35, 130) {
				m = m.Successor()
				m.Gets(h.IDs...)
			}
		},
	},
}
