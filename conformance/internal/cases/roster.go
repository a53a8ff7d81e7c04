package cases

import (
	"context"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/sdk"
)

var needsRosters = []probe.Need{probe.Capability("Rosters")}

var rosterCases = []probe.Case{
	{
		ID: "rosters/ranks", Rule: "5.6", Needs: needsRosters,
		Cause: "Members are counted within one process, or a rank is kept when a lower one has come free.",
		Run: func(p *probe.Probe) {
			g := p.Destination().Group("a")
			members := []*probe.Member{joinRoster(g), joinRoster(g), joinRoster(g)}
			awaitRanks(p, members)
			members[0].Leave()
			awaitRanks(p, members[1:])
		},
	},
	{
		ID: "rosters/partitions", Rule: "5.6", Needs: needsRosters,
		Cause: "Binding the roster creates no subscriptions, or Partitions counts those of another group.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			g := d.Group("a")
			roster := rosterOf(p, joinRoster(g))
			d.Producer(probe.Partitioned(2)).Send(2)
			g.Join(following(0), probe.Acking).GetsAny(1)
			p.Eventually(func() string {
				var got []sdk.PartitionState
				p.Must("Partitions", p.Call(func(ctx context.Context) (err error) {
					got, err = roster.Partitions(ctx)
					return err
				}))
				if want := []sdk.PartitionState{{Consumers: 1}, {Messages: 1}}; !slices.Equal(got, want) {
					return fmt.Sprintf("the partitions are %+v, and should be %+v", got, want)
				}
				return ""
			})
		},
	},
	{
		ID: "rosters/alone", Rule: "5.7", Needs: needsRosters,
		Cause: "Two consumers of one partition compete for its messages.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe(probe.Partitioned(2))
			toFirst := func() (ids []string) {
				return out.Put(slices.DeleteFunc(out.Numbered(20), func(m sdk.Message) bool { return m.Partition != 0 })...)
			}
			owner := g.Join(following(0), probe.Window(2))
			ids := toFirst()
			owner.GetsAny(2)
			next := g.Join(following(0), probe.Acking)
			ids = append(ids, toFirst()...)
			owner.AckAll()
			owner.Acks(ids...)
			owner.Leave()
			later := toFirst()
			next.Gets(later...)
			next.HasOnly(later...)
		},
	},
}

// following is a member of one of two partitions that follow the instances.
func following(index int) probe.MemberOption {
	return func(m *probe.Member) {
		probe.Instance(index, 2)(m)
		m.Spec.PartitionCount = 2
	}
}

func joinRoster(g *probe.Group) *probe.Member {
	return g.Join(following(0), probe.Manual, func(m *probe.Member) { m.Spec.Roster = true })
}

func rosterOf(p *probe.Probe, m *probe.Member) sdk.Roster {
	roster, ok := m.Bound.(sdk.Roster)
	if !ok {
		p.Failf("the consumer for ConsumerSpec.Roster is no sdk.Roster")
	}
	return roster
}

func awaitRanks(p *probe.Probe, members []*probe.Member) {
	p.Eventually(func() string {
		ranks, counts := make([]int, len(members)), make([]int, len(members))
		for i, m := range members {
			roster := rosterOf(p, m)
			p.Must("Rank", p.Call(func(ctx context.Context) (err error) {
				ranks[i], counts[i], err = roster.Rank(ctx)
				return err
			}))
		}
		for i := range members {
			if !slices.Contains(ranks, i) || counts[i] != len(members) {
				return fmt.Sprintf("%d members have the ranks %v, and count %v members", len(members), ranks, counts)
			}
		}
		return ""
	})
}
