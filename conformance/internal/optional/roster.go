package optional

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var (
	needsRosters       = []rig.Need{rig.Capability("Rosters")}
	needsSharedRosters = []rig.Need{rig.Capability("Rosters"), rig.Shared, rig.Killable}
)

var rosterCases = []probe.Case{
	{
		ID: "rosters/ranks", Rule: "5.6", Needs: needsRosters,
		Cause: "Only so many members are ranked, or a rank is kept when a lower one has come free.",
		Run: func(p *probe.Probe) {
			g := p.Destination().Group("a")
			members := joinRosters(g, p.Size(4, 18, 40))
			p.AwaitRanks(members)
			members[0].Leave()
			members[2].Leave()
			members = slices.Concat(members[1:2], members[3:])
			p.AwaitRanks(members)
			members = append(members, joinRosters(g, 3, probe.Within(p.Elsewhere()))...)
			// Neither a consumer nor a roster that has not asked for its rank is a member.
			g.Join(probe.Following(0, 2))
			joinRosters(g, 1)
			p.AwaitRanks(members)
			members[0].Leave()
			members[0], _ = g.JoinRoster(2, probe.Replacing(members[0]))
			p.AwaitRanks(members)
		},
	},
	{
		ID: "rosters/apart", Rule: "5.6", Needs: needsRosters,
		Cause: "A roster is named after the destination alone.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			p.AwaitRanks(joinRosters(d.Group("a"), 2), joinRosters(d.Group("A"), 1), joinRosters(d.Group("ab"), 3), joinRosters(p.Destination().Group("a"), 1))
		},
	},
	{
		ID: "rosters/dead-member", Rule: "5.6", Needs: needsSharedRosters,
		Cause: "Members are counted within one process, or only Close takes one off the roster.",
		Run: func(p *probe.Probe) {
			g := p.Destination().Group("a")
			victims := joinRosters(g, 1, probe.Within(p.Start()))
			p.AwaitRanks(victims)
			others := joinRosters(g, 2)
			p.AwaitRanks(slices.Concat(victims, others))
			p.Kill(victims[0].Process)
			p.AwaitRanks(others)
		},
	},
	{
		ID: "rosters/lasting", Rule: "5.7", Needs: needsRosters, Slow: true,
		Cause: "A member's lease on its rank or its partition is not renewed, or a consumer waits only so long for its turn.",
		Fits:  verdict.Surplus | verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			members, owner := joinRosters(g, 2), g.Join(probe.Following(0, 2), probe.Acking, probe.Window(2))
			owner.Acks(out.Put(out.NumberedIn(0, 1)...)...)
			next := g.Join(probe.Following(0, 2), probe.Acking, probe.Within(p.Elsewhere()))
			for until := time.Now().Add(p.LongTime()); time.Now().Before(until); p.Pause(time.Second / 4) {
				p.AwaitRanks(members)
			}
			g.Acks(out.Put(out.NumberedIn(0, 20)...)...)
			next.HasOnly()
			owner.Leave()
			next.Gets(out.Put(out.NumberedIn(0, 1)...)...)
		},
	},
	{
		ID: "rosters/partitions", Rule: "5.6", Needs: needsRosters,
		Cause: "Binding the roster creates no subscriptions, or Partitions counts one page, those of another group, or consumers that have left.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			g, want := d.Group("a"), make([]sdk.PartitionState, sample.AtMost(p.Size(3, 12, 40), p.Rig.Spec.Limits.Partitions))
			_, roster := g.JoinRoster(len(want))
			out := d.Producer(probe.Partitioned(len(want)), probe.Requiring(d.Group("b")))
			for i := range want {
				want[i].Messages = 1100 / (i + 1)
				out.Put(out.NumberedIn(i, want[i].Messages)...)
			}
			last := len(want) - 1
			m := g.Join(probe.Following(last, len(want)), probe.Acking, probe.Within(p.Elsewhere()))
			m.GetsAny(want[last].Messages)
			want[last] = sdk.PartitionState{Consumers: 1}
			awaitPartitions(p, roster, want)
			m.Leave()
			want[last].Consumers = 0
			awaitPartitions(p, roster, want)
			// A consumer that knows of no roster counts too.
			g.Join(probe.Instance(last, len(want)))
			want[last].Consumers = 1
			awaitPartitions(p, roster, want)
		},
	},
	{
		ID: "rosters/alone", Rule: "5.7", Needs: needsRosters,
		Cause: "Two consumers of one partition compete for its messages, or all that wait start together.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			send := func() []string { return out.Put(out.NumberedIn(0, 10)...) }
			owner := g.Join(probe.Following(0, 2), probe.Window(2))
			ids := send()
			owner.GetsAny(2)
			waiting := g.JoinAll(2, probe.Following(0, 2), probe.Window(2))
			ids = append(ids, send()...)
			// The other partition has no reason to wait.
			g.Join(probe.Following(1, 2)).Gets(out.Put(out.NumberedIn(1, 1)...)...)
			// Neither a release nor a waiting consumer's close passes the partition on.
			owner.Settle(sdk.Release, owner.GetsAny(1)...)
			g.Join(probe.Following(0, 2), probe.Within(p.Elsewhere())).Leave()
			owner.AckAll()
			owner.Acks(ids...)
			owner.Leave()
			later := send()
			heir := g.Gets(later[0])[0].Member
			p.Pause(probe.HandlerTime)
			heir.AckAll()
			heir.Gets(later...)
			heir.HasOnly(later...)
			waiting[1-slices.Index(waiting, heir)].HasOnly()
		},
	},
	{
		ID: "rosters/dead-owner", Rule: "5.7", Needs: needsSharedRosters,
		Cause: "A partition's lock holds within one process, or only Close frees it.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Disorder,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			owner := g.Join(probe.Following(1, 2), probe.Window(2), probe.Within(p.Start()))
			ids := out.Put(out.NumberedIn(1, 20)...)
			owner.GetsAny(2)
			next := g.Afresh().Join(probe.Following(1, 2), probe.Acking)
			p.Pause(probe.HandlerTime)
			next.HasOnly()
			p.Kill(owner.Process)
			next.Gets(ids...)
			if rig.KeepsPlace.Met(p.Rig) {
				next.InOrder()
			}
		},
	},
}

func joinRosters(g *probe.Group, n int, options ...probe.MemberOption) []*probe.Member {
	members := make([]*probe.Member, n)
	for i := range members {
		members[i], _ = g.JoinRoster(2, options...)
	}
	return members
}

func awaitPartitions(p *probe.Probe, roster sdk.Roster, want []sdk.PartitionState) {
	p.Eventually(func() string {
		var got []sdk.PartitionState
		p.Must("Partitions", p.Call(func(ctx context.Context) (err error) {
			got, err = roster.Partitions(ctx)
			return err
		}))
		if !slices.Equal(got, want) {
			return fmt.Sprintf("the partitions are %+v, and should be %+v", got, want)
		}
		return ""
	})
}
