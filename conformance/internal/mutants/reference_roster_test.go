package mutants

import (
	"context"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

type refRoster struct {
	sdk.NoDeliveries
	binder *refBinder
	topic  *refTopic
	queue  *refQueue
	count  int
}

func (t *refTopic) bindRoster(b *refBinder, spec sdk.ConsumerSpec) *refRoster {
	r := &refRoster{binder: b, topic: t, count: spec.InstanceCount}
	t.change(func() {
		r.queue = t.queue(spec.Group, false)
		for partition := range spec.PartitionCount {
			r.queue.covers[partition] = true
		}
	})
	return r
}

func (r *refRoster) Rank(ctx context.Context) (rank, members int, _ error) {
	if err := r.binder.await(ctx, "Rank"); err != nil {
		return 0, 0, err
	}
	r.topic.change(func() {
		if !slices.Contains(r.queue.rosters, r) {
			r.queue.rosters = append(r.queue.rosters, r)
		}
		var live []*refRoster
		for _, q := range r.topic.queues {
			live = append(live, q.rosters...)
		}
		live = slices.DeleteFunc(live, func(other *refRoster) bool {
			if ranked := r.topic.broker.ranked; ranked != nil {
				return !ranked(r, other)
			}
			return other.queue != r.queue || other.binder.dead
		})
		rank, members = slices.Index(live, r), len(live)
	})
	return rank, members, nil
}

func (r *refRoster) Partitions(ctx context.Context) ([]sdk.PartitionState, error) {
	if err := r.binder.await(ctx, "Partitions"); err != nil {
		return nil, err
	}
	partitions := make([]sdk.PartitionState, r.count)
	r.topic.change(func() {
		for _, record := range r.queue.ready {
			partitions[record.Partition].Messages++
		}
		for _, member := range r.queue.members {
			partitions[member.spec.InstanceIndex].Consumers++
		}
	})
	return partitions, nil
}

func (r *refRoster) Close(context.Context) error {
	r.topic.change(func() {
		r.queue.rosters = slices.DeleteFunc(r.queue.rosters, func(other *refRoster) bool { return other == r })
	})
	return nil
}

// hasTurn is false for a consumer that must be alone on its partition, and came after another.
func (c *refConsumer) hasTurn() bool {
	if c.spec.PartitionCount == 0 {
		return true
	}
	first := slices.IndexFunc(c.queue.members, func(other *refConsumer) bool { return other.spec.InstanceIndex == c.spec.InstanceIndex })
	return c.queue.members[first] == c
}
