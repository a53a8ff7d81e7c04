package edges

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// apartCases are about things that a binder could take for one another.
var apartCases = []probe.Case{
	{
		ID: "apart/marks", Rule: "6.6",
		Cause: "A field of one delivery stays for the next, or a release counts as a round.",
		Run: func(p *probe.Probe) {
			h := p.Holding(2)
			h.Settle(sdk.Release, h.Got[0])
			again := h.Gets(h.IDs[0], h.IDs[0])[1]
			for _, d := range append(h.Gets(h.Out.Send(200)...), again) {
				if d.Redelivered && d != again || d.Rounds != 0 || d.Reason != "" || d.Source != "" && d.Source != h.Group.Destination.Name {
					p.Failf("%s came with Redelivered=%t, Rounds=%d, Reason=%q and Source=%q", d.ID, d.Redelivered, d.Rounds, d.Reason, d.Source)
				}
			}
		},
	},
	{
		ID: "apart/twins", Rule: "8.1", Needs: []rig.Need{rig.NoDuplicates},
		Cause: "Released, parked or replayed messages are kept by their content or key, so that two alike become one.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, twin := g.Join(), sdk.Message{Payload: []byte("twin"), Key: []byte("twin")}
			m.WithReturns()
			ids := out.Put(twin, twin, twin)
			m.Settle(sdk.Release, m.GetsAny(3)...)
			m.Park(m.GetsAny(6)[3:]...)
			g.Replay(sdk.Return, ids...)
			g.GetsOnly(out, slices.Repeat(ids, 3)...)
		},
	},
	{
		ID: "apart/group-on-two-destinations", Rule: "6.2",
		Cause: "Acks or positions are kept under the group's name alone.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			acked, g := p.Pipe()
			other := p.Destination().GroupNamed(g.Name)
			kept := other.Destination.Producer(probe.Requiring(other))
			ids, m := kept.Send(5), g.Join(probe.Acking)
			m.Acks(acked.Send(10)...)
			m.Leave()
			other.Join().Gets(ids...)
		},
	},
	{
		ID: "apart/member-ids", Rule: "4.2",
		Cause: "A member's id is cut short, or its binding's name stands for it, so that one member replaces another.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			out, g := p.SharedPipe()
			members := make([]*probe.Member, 2)
			for i := range members {
				members[i] = g.Join(probe.Acking, probe.Window(4), func(m *probe.Member) { m.Spec.MemberID = stretch(p.Name, "m", 140) + strconv.Itoa(i) })
			}
			g.Steady(out, members...)
		},
	},
	{
		ID: "apart/producers-in-turn", Rule: "5.2", Needs: []rig.Need{rig.Ordered},
		Cause: "Messages are ordered by their producer's own numbers or clock.",
		Run: func(p *probe.Probe) {
			first, g := p.Pipe()
			outs, ids := []*probe.Producer{first, first.Again()}, []string{}
			for i := range 12 {
				messages := outs[i%2].Numbered(3 - 2*(i%2))
				for j := range messages {
					messages[j].Key = []byte("one partition")
				}
				ids = append(ids, outs[i%2].Put(messages...)...)
			}
			for i, d := range g.Join().GetsAny(len(ids)) {
				if d.ID != ids[i] {
					p.Failf("two producers sent in turn, each after the other's confirm, and %s came where %s was due", d.ID, ids[i])
				}
			}
		},
	},
	{
		ID: "apart/delete-each-group", Rule: "1.7", Needs: rig.Implementing("Deleter"),
		Cause: "Delete stops after some of the groups, or at one that does not exist.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			d, groups := p.Destination(), make([]*probe.Group, p.Size(3, 20, 70))
			d.Group("never-made")
			for i := range groups {
				groups[i] = d.Group(fmt.Sprint("g", i))
			}
			out := d.Producer(probe.Requiring(groups...))
			out.Send(2)
			out.Close()
			p.Optional("Delete", d.Remove)
			out = out.Again()
			for _, g := range []*probe.Group{groups[0], groups[len(groups)-1]} {
				g.Join().GetsOnly(out)
			}
		},
	},
	{
		ID: "apart/hasty-close", Rule: "6.2",
		Cause: "Close gives nothing back once its context has ended, and nothing else does.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			p.Slack = 2 * p.Rig.Patience // A lease or session may have to end first.
			h := p.Holding(5)
			h.StopReceiving()
			p.Must("stopping Receive", h.Receiving.Pass(p.Ctx, func() error {
				h.Bound = hastyClose{h.Bound}
				return nil
			}))
			h.Successor().Gets(h.IDs...)
		},
	},
	{
		ID: "apart/embedded-headers", Rule: "9.6", Needs: []rig.Need{rig.HeaderModes},
		Cause: "A length in the embedded form overflows, or the payload or key is lost beside it.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.EmbeddedHeaders })
			m := g.Join(func(m *probe.Member) { m.Spec.HeaderMode = sdk.EmbeddedHeaders })
			messages := append(out.Padded(3, 20_000), out.Numbered(1)...)
			for i, size := range []int{1, 300, 70_000} {
				messages[i].Key, messages[i].Headers = []byte("k"), sample.HeadersOf(map[string]any{"correlationId": stretch("\"\\\n", "é", size)})
			}
			for i := range messages {
				messages[i].ContentType = ""
				if p.Outcomes(out.Post(messages[i]))[0] == nil || i != 2 {
					got := m.Gets(sample.IDsOf(messages)[i])[0]
					m.Settle(sdk.Release, got)
					p.Same(messages[i], got)
					p.Same(messages[i], m.Gets(got.ID, got.ID)[1])
				}
			}
		},
	},
	{
		ID: "apart/many-embedded-headers", Rule: "9.6", Needs: []rig.Need{rig.HeaderModes},
		Cause: "The count of embedded headers, or the length of a name, is kept in one byte.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) { o.Spec.HeaderMode = sdk.EmbeddedHeaders })
			m := g.Join(func(m *probe.Member) { m.Spec.HeaderMode = sdk.EmbeddedHeaders })
			for _, headers := range []map[string]any{
				numberedHeaders(128), numberedHeaders(255), numberedHeaders(256), numberedHeaders(1100), {stretch("", "n", 256): "name"},
			} {
				message := sdk.Message{Payload: out.Numbered(1)[0].Payload, Headers: sample.HeadersOf(headers)}
				if batch := out.Post(message); !errors.Is(p.Outcomes(batch)[0], sdk.ErrRefused) {
					p.Same(message, m.Gets(p.Confirmed(batch)...)[0])
				}
			}
		},
	},
	{
		ID: "apart/released-at-close", Rule: "6.3",
		Cause: "The last commit stops at held messages, and passes one that was released and has not come again.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := out.Numbered(5)
			for i := range messages {
				messages[i].Key = []byte("held")
			}
			ids, m := out.Put(messages...), g.Join(probe.Manual)
			for slices.ContainsFunc(ids, func(id string) bool { return probe.Read(p, func() bool { return len(m.ByID[id]) == 0 }) }) {
				m.Take(probe.DefaultWindow)
			}
			m.SettleInTurn([]sdk.Action{sdk.Ack, sdk.Release}, m.Gets(ids...)...)
			m.Successor().Gets(ids[1], ids[3])
		},
	},
	{
		ID: "apart/released-backlog", Rule: "9.9", Needs: []rig.Need{rig.CountsFetched},
		Cause: "The count is of all that was sent less all that was delivered, or is that of the whole group.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(func(o *probe.Producer) {
				if !p.Caps.NoPartitions && !p.Caps.Rebalances {
					probe.Partitioned(2)(o)
				}
			})
			own := len(out.Send(200))
			options := []probe.MemberOption{probe.Manual, probe.Window(50)}
			if out.Spec.Partitioned {
				own, options = own/out.Partitions, append(options, probe.Instance(0, out.Partitions))
			}
			m := g.Join(options...)
			m.Settle(sdk.Release, m.Take(sdk.Limit{Messages: 10, Bytes: 1 << 20})...)
			m.BacklogReaches(own, own)
		},
	},
	{
		ID: "apart/many-stuck-partitions", Rule: "9.7", Needs: []rig.Need{rig.FairPartitions},
		Cause: "Beyond the window only the first few partitions are looked at, or each stuck one takes a window.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			const size = 64 // no multiple of the partitions
			out, g := p.Pipe(probe.Partitioned(20))
			m := g.Join(probe.Window(size), func(m *probe.Member) { m.BeyondWindow = size })
			for partition := range out.Partitions {
				messages := out.Numbered(1)
				if partition < out.Partitions-2 {
					messages = out.Numbered(2 * size)
				}
				for i := range messages {
					messages[i].Partition = partition
				}
				m.Gets(out.Put(messages...)[0])
			}
		},
	},
	{
		ID: "apart/retained", Rule: "9.1", Needs: []rig.Need{rig.Retains},
		Cause: "What every group has acked is trimmed, or a new group starts only so far back, or in one partition.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer(func(o *probe.Producer) { o.Spec.PartitionCount = 3 })
			ids := p.Confirmed(out.Pipeline(p.Size(3, 22, 70), 500)...)
			for _, label := range []string{"a", "b"} {
				m := d.Group(label).Join(probe.Acking, probe.Window(1000))
				m.Acks(ids...)
				m.Leave()
			}
		},
	},
}

// hastyClose closes a consumer with a context that has ended.
type hastyClose struct{ sdk.Consumer }

func (h hastyClose) Close(ctx context.Context) error {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = h.Consumer.Close(ended) // It may well report that it did not wait.
	return nil
}
