package conformance

import (
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// handlerTime is how long a case holds a delivery to see that the binder waits for it.
const handlerTime = time.Second

var partitionCases = []testCase{
	{
		id: "partitions/affinity", rule: "5.1",
		cause: "The client's own partitioner overrides the host's choice, or deliveries leave Partition unset.",
		run: func(p *probe) {
			out, g := p.pipe(partitioned(3))
			g.instances(out, acking)
			messages := out.numbered(30)
			for i := range messages {
				// One key for all, so that hashing it cannot give the right answer.
				messages[i].Key = []byte("same")
			}
			for i, d := range g.gets(out.put(messages...)...) {
				if d.Partition != messages[i].Partition {
					p.failf("%s was sent to partition %d, and came from partition %d", d.id, messages[i].Partition, d.Partition)
				}
			}
		},
	},
	{
		id: "partitions/order", rule: "5.2",
		cause: "A batch is sorted by partition with a sort that is not stable, or deliveries pass through several goroutines.",
		run: func(p *probe) {
			out, g := p.pipe(partitioned(3))
			g.steady(out, g.instances(out, acking, window(16))...)
			g.gets(p.confirmed(out.pipeline(30, 20)...)...)
			g.inOrder()
		},
	},
	{
		id: "partitions/backlog-order", rule: "5.2",
		cause: "Stored messages are read with no order, or by an id that is compared as text.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(300)
			m := g.join(acking, window(32))
			m.gets(ids...)
			m.inOrder()
		},
	},
	{
		id: "partitions/one-owner", rule: "5.3",
		cause: "All instances read one queue, or InstanceIndex is not used.",
		run: func(p *probe) {
			out, g := p.pipe(partitioned(3))
			members := g.instances(out, acking, window(4))
			g.steady(out, members...)
			got := g.getsOnly(out, out.send(90)...)
			p.verify(func() string {
				owners := map[int]*member{}
				for _, d := range got {
					partition := p.sent[d.id].partition
					owner := members[partition]
					if p.caps.Rebalances {
						owner = owners[partition]
						if owner == nil || owner.recalls[d.Partition] > 0 {
							owner = d.member
						}
						owners[partition] = owner
					}
					if d.member != owner {
						return fmt.Sprintf("%s of partition %d went to instance %d, while instance %d owns it",
							d.id, partition, d.member.spec.InstanceIndex, owner.spec.InstanceIndex)
					}
				}
				return ""
			})
		},
	},
	{
		id: "partitions/stalled-owner", rule: "5.3",
		cause: "The group's partitions are fed from one queue, which waits for the slowest member.",
		run: func(p *probe) {
			out, g := p.pipe(partitioned(2))
			members := g.instances(out, window(2))
			g.steady(out, members...)
			ids := out.send(100 * out.partitions)
			members[1].ackAll()
			members[1].getsAny(100)
			for _, m := range members {
				m.ackAll()
			}
			g.acks(ids...)
		},
	},
	{
		id: "partitions/handover", rule: "5.4",
		cause: "Unsettled messages go back to the end of the partition, or wait for a timeout while later ones flow.",
		run: func(p *probe) {
			out, g := p.pipe(partitioned(2))
			members := g.instances(out, window(5))
			g.steady(out, members...)
			ids := out.send(20 * out.partitions)
			for _, m := range members {
				m.getsAny(5)
			}
			p.together(len(members), func(i int) { members[i].leave() })
			next := g.destination.group("a")
			next.instances(out, acking)
			next.gets(ids...)
			next.inOrder()
		},
	},
	{
		id: "partitions/required-group", rule: "5.5",
		cause: "A required group is created without its partitions, or with the first only.",
		run: func(p *probe) {
			d := p.destination()
			groups := []*group{d.group("a"), d.group("b")}
			out := d.producer(partitioned(3), requiring(groups...))
			ids := out.send(30)
			p.together(len(groups), func(i int) {
				groups[i].instances(out, acking)
				groups[i].gets(ids...)
			})
		},
	},
	{
		id: "partitions/plain-consumers", rule: "5.5",
		cause: "A consumer that is not partitioned is bound to partition 0 only.",
		run: func(p *probe) {
			d := p.destination()
			out := d.producer(partitioned(3))
			members := []*member{d.anonymous().join(), d.group("a").join()}
			ids := out.send(30)
			for _, m := range members {
				m.getsOnly(out, ids...)
				m.inOrder()
			}
		},
	},
	{
		id: "rebalance/scale", rule: "9.2", needs: []need{rebalances},
		cause: "Partitions are assigned once, and not again when the group changes.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			members := g.joinAll(1, acking)
			ids := out.send(40)
			g.steady(out, members...)
			members = append(members, g.joinAll(2, acking)...)
			ids = append(ids, out.send(40)...)
			g.steady(out, members...)
			members[0].leave()
			ids = append(ids, out.send(40)...)
			g.steady(out, members[1:]...)
			g.acks(ids...)
			g.inOrder()
		},
	},
	{
		id: "rebalance/recall", rule: "9.3", needs: []need{rebalances},
		cause: "A partition is given up without calling Recall, without waiting for the settlements, or before they are committed.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			first := g.join(func(m *member) { m.stubborn = true })
			ids := out.send(5 * out.partitions)
			held := first.gets(ids...)
			var second *member
			p.together(2, func(i int) {
				if i == 0 {
					second = g.join(acking)
					return
				}
				p.awaitThat(func() bool { return len(first.recalls) > 0 }, "a second member joined, and Recall was not called on the first")
				// A handler that was already running takes a while to finish.
				p.pause(handlerTime)
				g.hasOnly(ids...)
				first.settle(sdk.Ack, held...)
				first.ackAll()
			})
			g.steady(out, first, second)
			g.hasOnly(ids...)
		},
	},
	{
		id: "rebalance/released-moves", rule: "9.3", needs: []need{rebalances},
		cause: "A release counts as finished when offsets are committed at the end of an assignment.",
		run: func(p *probe) {
			out, g := p.sharedPipe()
			first := g.join()
			ids := out.send(5 * out.partitions)
			// The first message of each partition stays in hand.
			first.settle(sdk.Ack, first.gets(ids...)[out.partitions:]...)
			second := g.join(acking)
			g.steady(out, first, second)
			first.ackAll()
			g.acks(ids[:out.partitions]...)
		},
	},
}
