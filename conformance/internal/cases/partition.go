package cases

import (
	"fmt"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var partitionCases = []probe.Case{
	{
		ID: "partitions/affinity", Rule: "5.1",
		Cause: "The client's own partitioner overrides the host's choice, or deliveries leave Partition unset.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(3))
			g.Instances(out, probe.Acking)
			messages := out.Numbered(30)
			for i := range messages {
				// One key for all, so that hashing it cannot give the right answer.
				messages[i].Key = []byte("same")
			}
			for i, d := range g.Gets(out.Put(messages...)...) {
				if d.Partition != messages[i].Partition {
					p.Failf("%s was sent to partition %d, and came from partition %d", d.ID, messages[i].Partition, d.Partition)
				}
			}
		},
	},
	{
		ID: "partitions/order", Rule: "5.2",
		Cause: "A batch is sorted by partition with a sort that is not stable, or deliveries pass through several goroutines.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(3))
			g.Steady(out, g.Instances(out, probe.Acking, probe.Window(16))...)
			g.Gets(p.Confirmed(out.Pipeline(30, 20)...)...)
			g.InOrder()
		},
	},
	{
		ID: "partitions/backlog-order", Rule: "5.2", Needs: []rig.Need{rig.Ordered},
		Cause: "Stored messages are read with no order, or by an id that is compared as text.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(300)
			m := g.Join(probe.Acking, probe.Window(32))
			m.Gets(ids...)
			m.InOrder()
		},
	},
	{
		ID: "partitions/one-owner", Rule: "5.3",
		Cause: "All instances read one queue, or InstanceIndex is not used.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(3))
			members := g.Instances(out, probe.Acking, probe.Window(4))
			g.Steady(out, members...)
			got := g.GetsOnly(out, out.Send(90)...)
			p.Verify(func() string {
				owners := map[int]*probe.Member{}
				for _, d := range got {
					partition := p.Sent[d.ID].Partition
					owner := members[partition]
					if p.Caps.Rebalances {
						owner = owners[partition]
						if owner == nil || owner.Recalls[d.Partition] > 0 {
							owner = d.Member
						}
						owners[partition] = owner
					}
					if d.Member != owner {
						return fmt.Sprintf("%s of partition %d went to instance %d, while instance %d owns it",
							d.ID, partition, d.Member.Spec.InstanceIndex, owner.Spec.InstanceIndex)
					}
				}
				return ""
			})
		},
	},
	{
		ID: "partitions/stalled-owner", Rule: "5.3",
		Cause: "The group's partitions are fed from one queue, which waits for the slowest member.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			members := g.Instances(out, probe.Window(2))
			g.Steady(out, members...)
			ids := out.Send(100 * out.Partitions)
			members[1].AckAll()
			members[1].GetsAny(100)
			for _, m := range members {
				m.AckAll()
			}
			g.Acks(ids...)
		},
	},
	{
		ID: "partitions/handover", Rule: "5.4",
		Cause: "Unsettled messages go back to the end of the partition, or wait for a timeout while later ones flow.",
		Fits:  verdict.Disorder,
		Run: func(p *probe.Probe) {
			// The larger window is more than a broker gives back in one page.
			for _, window := range []int{5, 1100}[:p.Size(1, 2, 2)] {
				out, g := p.Pipe(probe.Partitioned(2))
				members := g.Instances(out, probe.Window(window))
				g.Steady(out, members...)
				ids := out.Send((3*window + 5) * out.Partitions)
				for _, m := range members {
					m.GetsAny(window)
				}
				p.LeaveAll(members)
				next := g.Afresh()
				next.Instances(out, probe.Acking)
				next.Gets(ids...)
				if rig.KeepsPlace.Met(p.Rig) {
					next.InOrder()
				}
			}
		},
	},
	{
		ID: "partitions/required-group", Rule: "5.5",
		Cause: "A required group is created without its partitions, or with the first only.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			groups := []*probe.Group{d.Group("a"), d.Group("b")}
			out := d.Producer(probe.Partitioned(3), probe.Requiring(groups...))
			ids := out.Send(30)
			p.Together(len(groups), func(i int) {
				groups[i].Instances(out, probe.Acking)
				groups[i].Gets(ids...)
			})
		},
	},
	{
		ID: "partitions/plain-consumers", Rule: "5.5",
		Cause: "A consumer that is not partitioned is bound to partition 0 only.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer(probe.Partitioned(3))
			members := []*probe.Member{d.Anonymous().Join(), d.Group("a").Join()}
			ids := out.Send(30)
			for _, m := range members {
				m.GetsOnly(out, ids...)
				m.InOrder()
			}
		},
	},
	{
		ID: "rebalance/scale", Rule: "9.2", Needs: []rig.Need{rig.Rebalances},
		Cause: "Partitions are assigned once, and not again when the group changes.",
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			members := g.JoinAll(1, probe.Acking)
			ids := out.Send(40)
			g.Steady(out, members...)
			members = append(members, g.JoinAll(2, probe.Acking)...)
			ids = append(ids, out.Send(40)...)
			g.Steady(out, members...)
			members[0].Leave()
			ids = append(ids, out.Send(40)...)
			g.Steady(out, members[1:]...)
			g.Acks(ids...)
			g.InOrder()
		},
	},
	{
		ID: "rebalance/recall", Rule: "9.3", Needs: []rig.Need{rig.Rebalances},
		Cause: "A partition is given up without calling Recall, without waiting for the settlements, or before they are committed.",
		Fits:  verdict.Surplus,
		Run:   func(p *probe.Probe) { p.Recalls(probe.HandlerTime) },
	},
	{
		ID: "rebalance/released-moves", Rule: "9.3", Needs: []rig.Need{rig.Rebalances},
		Cause: "A release counts as finished when offsets are committed at the end of an assignment.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			first := g.Join()
			ids := out.Send(5 * out.Partitions)
			// The first message of each partition stays in hand.
			first.Settle(sdk.Ack, first.Gets(ids...)[out.Partitions:]...)
			second := g.Join(probe.Acking)
			g.Steady(out, first, second)
			first.AckAll()
			g.Acks(ids[:out.Partitions]...)
		},
	},
}
