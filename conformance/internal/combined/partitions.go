package combined

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var partitionCases = []probe.Case{
	{
		ID: "combined/keys-and-partitions", Rule: "8.3", Needs: []rig.Need{rig.Partitions},
		Cause: "The key chooses the partition when a message is sent, delayed, released or replayed.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(3))
			for _, m := range g.Readers(out) {
				m.WithReturns()
			}
			messages := out.Numbered(4 * out.Partitions)
			for i := range messages {
				messages[i].Key = fmt.Append(nil, "customer-", i/out.Partitions)
				if p.Caps.Delay && i < out.Partitions {
					messages[i].Delay = 100 * time.Millisecond
				}
			}
			ids := out.Put(messages...)
			var due []string
			for _, action := range []sdk.Action{sdk.Release, sdk.Park, sdk.Park, sdk.Ack} {
				due = append(due, ids...)
				for i, d := range g.Gets(due...)[len(due)-len(ids):] {
					// A binder that rebalances need not have as many partitions on its return path.
					if d.Partition != messages[i].Partition && (!d.Member.Spec.Returned || !p.Caps.Rebalances) {
						p.Failf("%s was sent to partition %d with a key, and its delivery %d names partition %d", d.ID, messages[i].Partition, len(due)/len(ids), d.Partition)
					}
					d.Member.SettleBecause(probe.ParkReason, action, d)
				}
				if action == sdk.Park {
					g.Replay(sdk.Return, ids...)
				}
			}
		},
	},
	{
		ID: "combined/partitions-grow", Rule: "5.5", Slow: true,
		Cause: "A consumer or a required group has the partitions that there were when it was bound, and never looks again.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			p.Slack = p.LongTime() / 2 // A client may ask for its partitions only now and then.
			small, required := p.Pipe(probe.Partitioned(2))
			d := required.Destination
			members := []*probe.Member{d.Group("b").Join(probe.Acking), d.Anonymous().Join(probe.Acking)}
			ids := small.Send(2)
			for _, m := range members {
				m.Gets(ids...)
			}
			other := p.Elsewhere()
			large, err := d.TryProducer(probe.Partitioned(5), probe.Requiring(required), func(o *probe.Producer) { o.Process = other })
			if errors.Is(err, sdk.ErrInvalid) {
				p.Skip("the binder adds no partitions to a destination: " + err.Error())
			}
			p.Must("BindProducer with more partitions", err)
			ids = append(ids, large.Send(10)...)
			for _, m := range members {
				m.Gets(ids...)
			}
			required.Readers(large, probe.Acking)
			required.Gets(ids...)
		},
	},
	{
		ID: "combined/recalled-again", Rule: "9.3", Slow: true, Needs: []rig.Need{rig.Rebalances},
		Cause: "What a member notes of a recall stays after it, or only an ack counts for a recalled delivery.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			first := g.Join(func(m *probe.Member) { m.Stubborn = true })
			var ids []string
			for _, action := range []sdk.Action{sdk.Ack, sdk.Park, sdk.Ack}[:p.Size(2, 3, 3)] {
				g.Steady(out, first)
				sent := out.Send(3 * out.Partitions)
				held := first.Gets(sent...)
				ids = append(ids, sent...)
				p.Update(func() { clear(first.Recalls) })
				var second *probe.Member
				p.Together(2, func(i int) {
					if i == 0 {
						second = g.Join(probe.Acking)
						return
					}
					p.AwaitThat(func() bool { return len(first.Recalls) > 0 }, "another member joined, and Recall was not called on the one that holds messages")
					p.Verify(func() string {
						for _, d := range held {
							if through, recalled := first.Recalls[d.Partition]; recalled && d.Token > through {
								return fmt.Sprintf("partition %d was recalled through token %d, while token %d was held", d.Partition, through, d.Token)
							}
						}
						return ""
					})
					first.SettleBecause(probe.ParkReason, action, held...)
				})
				g.Steady(out, first, second)
				second.Leave()
			}
			g.HasOnly(ids...)
		},
	},
	{
		ID: "combined/recalled-in-part", Rule: "9.3", Slow: true, Needs: []rig.Need{rig.Rebalances, rig.NoDuplicates},
		Cause: "A partition moves when its first, its last or any delivery is settled, or the recall misses what was delivered again.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(6))
			first := g.Join(probe.Window(1000), func(m *probe.Member) { m.Stubborn = true })
			g.Steady(out, first)
			n := out.Partitions
			ids := out.Send(4 * n)
			held := first.Gets(ids...)
			first.Settle(sdk.Release, held[n:2*n]...)
			copy(held[n:], first.Gets(slices.Concat(ids, ids[n:2*n])...)[4*n:])
			first.Suspend()
			fetched := out.Send(2 * n)
			p.Update(func() { clear(first.Recalls) })
			var second *probe.Member
			p.Together(2, func(i int) {
				if i == 0 {
					second = g.Afresh().Join(probe.Acking, probe.Within(p.Elsewhere()))
					return
				}
				p.AwaitThat(func() bool { return len(first.Recalls) > 0 }, "another member joined, and Recall was not called on the one that holds messages")
				first.Settle(sdk.Ack, slices.Concat(held[:n], held[3*n:])...)
				p.Pause(probe.HandlerTime)
				first.Settle(sdk.Ack, held[n:2*n]...)
				p.Pause(probe.HandlerTime)
				first.Settle(sdk.Release, held[2*n:3*n]...)
			})
			moved := second.GetsAny(1)[0].Partition
			second.Gets(ids[2*n+moved], fetched[moved], fetched[n+moved])
			second.InOrder()
			p.Verify(func() string {
				if i := slices.IndexFunc(ids[:2*n], func(id string) bool { return len(second.ByID[id]) > 0 }); i >= 0 {
					return ids[i] + " was held or acked, with all before it, and went to the next owner"
				}
				if through := first.Recalls[moved]; through < held[n+moved].Token {
					return fmt.Sprintf("partition %d was recalled through token %d, while token %d was held", moved, through, held[n+moved].Token)
				}
				return ""
			})
		},
	},
	{
		ID: "combined/deep-stuck-partition", Rule: "9.7", Needs: []rig.Need{rig.FairPartitions},
		Cause: "The binder reads only so far past a stuck partition, serves the others only once, or never resumes the stuck one.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const size = 16
			out, g := p.Pipe(probe.Partitioned(2))
			m := g.Join(probe.Window(size), func(m *probe.Member) { m.BeyondWindow = size })
			var stuck []string
			for range p.Size(2, 11, 40) {
				messages := out.NumberedIn(1, 500)
				for i := range messages {
					sample.Pad(&messages[i], 1000)
				}
				stuck = append(stuck, out.Put(messages...)...)
			}
			m.GetsAny(size / 2)
			for range 3 * size {
				m.Settle(sdk.Ack, m.Gets(out.Put(out.NumberedIn(0, 1)...)...)...)
			}
			m.AckAll()
			m.Gets(stuck[:10*size]...)
		},
	},
	{
		ID: "combined/expiry-in-partitions", Rule: "9.5", Needs: []rig.Need{rig.Expires},
		Cause: "Only some queues honour a time to live, or one sweep removes only so many messages.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.PartitionedIfAble(3))
			messages := out.Numbered(p.Size(300, 3300, 9000))
			for i := range messages {
				messages[i].TTL = time.Second
			}
			ids := out.Send(out.Partitions)
			out.Put(messages...)
			ids = append(ids, out.Send(out.Partitions)...)
			p.Pause(2 * time.Second)
			g.Readers(out, probe.Acking)
			g.GetsOnly(out, ids...)
		},
	},
}
