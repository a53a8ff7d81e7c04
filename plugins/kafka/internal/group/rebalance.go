package group

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Assignee reads the partitions that a member is given. One goroutine makes all the calls.
type Assignee interface {
	// Joining says that the member waits for the rest of its group, or no longer does.
	Joining(waits bool)
	// Assign says who commits from now on, and starts those of the partitions that are new. It does not block.
	Assign(as Membership, partitions []client.TopicPartition)
	// Revoke gives partitions up. Until the context ends they are still this member's, and it may finish their work.
	Revoke(held context.Context, partitions []client.TopicPartition) error
}

// Run keeps the member in its group.
func (m *Member) Run(ctx context.Context, reader Assignee, found client.Layout) error {
	defer reader.Joining(false)
	pauses := client.NewBackOff()
	for first := true; ; {
		reader.Joining(true)
		partitions, err := m.join(ctx, found)
		if evicted(err) {
			lost, lose := context.WithCancel(ctx)
			lose()
			if err := m.keepOnly(lost, reader, nil); err != nil {
				return err
			}
		}
		if MustRejoin(err) && wake.Sleep(ctx, pauses.NextBackOff()) {
			continue
		} else if err != nil {
			return err
		}
		// A member that replaces its earlier self gets the old assignment, however stale.
		if first && m.shared == nil {
			first = false
			covered, err := m.covers(ctx, found)
			if err != nil {
				return err
			}
			if !covered || slices.ContainsFunc(partitions, func(at client.TopicPartition) bool { return found[at.Topic] == nil }) {
				continue
			}
		}
		first = false
		pauses.Reset()
		reader.Joining(false)
		if found, err = m.serve(ctx, reader, partitions, found); err != nil {
			return err
		}
	}
}

// keepOnly revokes all that the member owns, but for the given partitions.
func (m *Member) keepOnly(held context.Context, reader Assignee, kept []client.TopicPartition) error {
	moved := slices.DeleteFunc(m.owned, func(at client.TopicPartition) bool { return slices.Contains(kept, at) })
	m.owned = slices.Clone(kept)
	return reader.Revoke(held, moved)
}

// serve has the partitions read until the member must join again. Under the
// cooperative assignor they are read even then, and only those that move stop.
func (m *Member) serve(ctx context.Context, reader Assignee, partitions []client.TopicPartition, found client.Layout) (client.Layout, error) {
	var beating sync.WaitGroup
	defer beating.Wait()
	held, lose := context.WithCancelCause(ctx) // ends when the partitions are another member's
	defer lose(nil)
	stable, rejoin := context.WithCancel(held)
	defer rejoin()
	as := m.Membership
	beating.Go(func() { lose(m.heartbeat(held, as, rejoin)) })

	reader.Assign(as, partitions)
	if slices.ContainsFunc(m.owned, func(at client.TopicPartition) bool { return !slices.Contains(partitions, at) }) {
		rejoin() // the next round gives them to their new owners
	}
	err := m.keepOnly(held, reader, partitions)
	for err == nil && wake.Sleep(stable, m.props.MetadataAge) {
		var changed bool
		found, changed, err = m.lookForChanges(ctx, found)
		if changed {
			rejoin()
		}
	}
	if cause := context.Cause(held); err == nil && cause != nil && !evicted(cause) {
		err = cause
	}
	if err == nil && (m.protocol != sarama.CooperativeStickyBalanceStrategyName || held.Err() != nil) {
		err = m.keepOnly(held, reader, nil)
	}
	return found, err
}

func sameCounts(a, b client.Layout) bool {
	return maps.EqualFunc(a, b, func(a, b []string) bool { return len(a) == len(b) })
}

// lookForChanges reports whether there are topics or partitions that the group has
// not shared out. The leader also looks at the topics that only other members read.
func (m *Member) lookForChanges(ctx context.Context, before client.Layout) (found client.Layout, changed bool, err error) {
	if found, err = m.find(ctx); err != nil {
		return nil, false, err
	}
	if !slices.Equal(subscription(found), subscription(before)) {
		return found, true, nil
	}
	if m.shared != nil {
		all, err := m.cluster.Layout(ctx, m.groupTopics)
		return found, err == nil && !sameCounts(all, m.shared), err
	}
	if sameCounts(found, before) {
		return found, false, nil
	}
	covered, err := m.covers(ctx, found)
	return found, !covered, err
}

func subscription(found client.Layout) []string { return slices.Sorted(maps.Keys(found)) }
