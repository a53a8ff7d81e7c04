package probe

import (
	"context"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/sdk"
)

// PartitionedIfAble is Partitioned, unless the binder has no partitions.
func PartitionedIfAble(count int) ProducerOption {
	return func(o *Producer) {
		if !o.p.Caps.NoPartitions {
			Partitioned(count)(o)
		}
	}
}

// NumberedIn is Numbered, for one partition.
func (o *Producer) NumberedIn(partition, n int) []sdk.Message {
	messages := make([]sdk.Message, n)
	for i := range messages {
		o.turn = partition
		messages[i] = o.Numbered(1)[0]
	}
	return messages
}

// Readers binds the fewest members that read each of the producer's partitions as a partition.
func (g *Group) Readers(out *Producer, options ...MemberOption) []*Member {
	if !out.Spec.Partitioned || g.p.Caps.Rebalances {
		return g.JoinAll(1, options...)
	}
	return g.Instances(out, options...)
}

// LeaveAll closes the members at the same time.
func (p *Probe) LeaveAll(members []*Member) {
	p.Together(len(members), func(i int) { members[i].Leave() })
}

// Elsewhere starts another binder if the members of a group can be in different ones, and else returns the case's own.
func (p *Probe) Elsewhere() *rig.Process {
	if p.Caps.Shared {
		return p.Start()
	}
	return p.Home
}

// Following is a member of one of the partitions that follow a group's instances.
func Following(index, count int) MemberOption {
	return func(m *Member) {
		Instance(index, count)(m)
		m.Spec.PartitionCount = count
	}
}

// JoinRoster binds the group's roster.
func (g *Group) JoinRoster(partitions int, options ...MemberOption) (*Member, sdk.Roster) {
	m := g.Join(append([]MemberOption{Following(0, partitions), Manual, func(m *Member) { m.Spec.Roster = true }}, options...)...)
	roster, ok := m.Bound.(sdk.Roster)
	if !ok {
		g.p.Failf("the consumer for ConsumerSpec.Roster is no sdk.Roster")
	}
	return m, roster
}

// AwaitRanks waits until each list of members is ranked as a group of its own.
func (p *Probe) AwaitRanks(groups ...[]*Member) {
	// The first round joins them all, so that the second sees any that are mixed up.
	for _, members := range slices.Concat(groups, groups) {
		p.EventuallyUnder("5.6", func() string {
			ranks, counts := make([]int, len(members)), make([]int, len(members))
			p.Together(len(members), func(i int) {
				p.Must("Rank", p.Call(func(ctx context.Context) (err error) {
					ranks[i], counts[i], err = members[i].Bound.(sdk.Roster).Rank(ctx)
					return err
				}))
			})
			for i := range members {
				if !slices.Contains(ranks, i) || counts[i] != len(members) {
					return fmt.Sprintf("%d members have the ranks %v, and count %v members", len(members), ranks, counts)
				}
			}
			return ""
		})
	}
}
