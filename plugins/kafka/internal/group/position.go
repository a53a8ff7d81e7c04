package group

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// View is a group and the topics that it reads, seen from outside.
type View struct {
	Cluster   *client.Cluster
	Group     string
	Topics    client.Layout
	Isolation sarama.IsolationLevel
}

// Positions returns where the group stands or, unless the time is zero, would stand at that time.
func (v View) Positions(ctx context.Context, at time.Time) ([]sdk.Position, error) {
	partitions := v.Topics.Partitions()
	commits, err := Committed(ctx, v.Cluster, v.Group, partitions)
	if err != nil {
		return nil, err
	}
	owners, err := v.owners(ctx)
	if err != nil {
		return nil, err
	} else if len(commits) == 0 && len(owners) == 0 {
		return nil, client.Invalid("the group %q has no position in %s; check its name", v.Group, strings.Join(client.TopicsOf(partitions), ", "))
	}
	starts, err := v.Cluster.OffsetsFrom(ctx, partitions, at, v.Isolation)
	if err != nil {
		return nil, err
	}
	ends, err := v.Cluster.ListOffsets(ctx, partitions, sarama.OffsetNewest, v.Isolation, true)
	if err != nil {
		return nil, err
	}
	var positions []sdk.Position
	for _, partition := range partitions {
		p := sdk.Position{Destination: partition.Topic, Partition: int(partition.Partition), Offset: starts[partition], Owner: owners[partition]}
		if at.IsZero() {
			p.Offset = max(p.Offset, commits[partition].Offset)
		}
		p.Backlog, p.Consumers = max(ends[partition]-p.Offset, 0), min(len(p.Owner), 1)
		positions = append(positions, p)
	}
	slices.SortFunc(positions, func(a, b sdk.Position) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Partition, b.Partition))
	})
	return positions, nil
}

func (v View) owners(ctx context.Context) (map[client.TopicPartition]string, error) {
	description, err := Describe(ctx, v.Cluster, v.Group)
	if err != nil {
		return nil, err
	}
	owners := map[client.TopicPartition]string{}
	for _, member := range description.Members {
		assignment, _ := member.GetMemberAssignment() // it has none during a rebalance, or in a protocol other than the consumer's
		if assignment == nil {
			continue
		}
		for topic, partitions := range assignment.Topics {
			for _, partition := range partitions {
				if v.Topics[topic] != nil {
					owners[client.TopicPartition{Topic: topic, Partition: partition}] = fmt.Sprintf("%s on %s (%.8s)",
						member.ClientId, strings.TrimPrefix(member.ClientHost, "/"), client.Digest(member.MemberId))
				}
			}
		}
	}
	return owners, nil
}

// Seek commits offsets from outside the group, which its coordinator refuses while there are members.
func (v View) Seek(ctx context.Context, to []sdk.Position) error {
	commits, err := Committed(ctx, v.Cluster, v.Group, v.Topics.Partitions())
	if err != nil {
		return err
	}
	moved := map[client.TopicPartition]Commit{}
	for _, p := range to {
		at := client.TopicPartition{Topic: p.Destination, Partition: int32(p.Partition)}
		if p.Offset < 0 || p.Partition < 0 || p.Partition >= len(v.Topics[at.Topic]) {
			return client.Invalid("the input has no offset %d in partition %d of topic %q", p.Offset, p.Partition, at.Topic)
		}
		// The first word says what is finished beyond the old offset. The others say who reads the group.
		finished, _, _ := strings.Cut(commits[at].Note, " ")
		moved[at] = Commit{Offset: p.Offset, Note: commits[at].Note[len(finished):], Epoch: client.NoEpoch}
	}
	err = StoreCommits(ctx, v.Cluster, Membership{Group: v.Group, Generation: NoGeneration}, moved, false)
	if MustRejoin(err) {
		return fmt.Errorf("the group %q has members; stop them first", v.Group)
	}
	return err
}
