package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk/wake"
)

// assignee reads the partitions that a member is given. One goroutine makes all the calls.
type assignee interface {
	// findTopics describes the topics to read.
	findTopics(context.Context) (layout, error)
	// assign says who commits from now on, and starts those of the partitions that are new. It does not block.
	assign(as membership, places []place)
	// revoke gives partitions up. Until the context ends they are still this member's, and it may finish their work.
	revoke(held context.Context, places []place) error
}

// run keeps the member in its group.
func (m *member) run(ctx context.Context, reader assignee, found layout, stalls *stalls) error {
	defer stalls.end(stalledByGroup)
	pauses := newBackOff()
	for first := true; ; {
		stalls.begin(stalledByGroup, fmt.Sprintf("group %q is rebalancing, and waits for another member or for its coordinator", m.group))
		places, err := m.join(ctx, found)
		if evicted(err) {
			lost, lose := context.WithCancel(ctx)
			lose()
			if err := m.keepOnly(lost, reader, nil); err != nil {
				return err
			}
		}
		if mustRejoin(err) && wake.Sleep(ctx, pauses.NextBackOff()) {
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
			if !covered || slices.ContainsFunc(places, func(at place) bool { return found[at.topic] == nil }) {
				continue
			}
		}
		first = false
		pauses.Reset()
		stalls.end(stalledByGroup)
		if found, err = m.serve(ctx, reader, places, found); err != nil {
			return err
		}
	}
}

// keepOnly revokes all that the member owns, but for the given partitions.
func (m *member) keepOnly(held context.Context, reader assignee, kept []place) error {
	moved := slices.DeleteFunc(m.owned, func(at place) bool { return slices.Contains(kept, at) })
	m.owned = slices.Clone(kept)
	return reader.revoke(held, moved)
}

// serve has the partitions read until the member must join again. Under the
// cooperative assignor they are read even then, and only those that move stop.
func (m *member) serve(ctx context.Context, reader assignee, places []place, found layout) (layout, error) {
	var beating sync.WaitGroup
	defer beating.Wait()
	held, lose := context.WithCancelCause(ctx) // ends when the partitions are another member's
	defer lose(nil)
	stable, rejoin := context.WithCancel(held)
	defer rejoin()
	as := m.membership
	beating.Go(func() { lose(m.heartbeat(held, as, rejoin)) })

	reader.assign(as, places)
	if slices.ContainsFunc(m.owned, func(at place) bool { return !slices.Contains(places, at) }) {
		rejoin() // the next round gives them to their new owners
	}
	err := m.keepOnly(held, reader, places)
	for err == nil && wake.Sleep(stable, m.props.MetadataAge) {
		var changed bool
		if found, changed, err = m.lookForChanges(ctx, reader, found); changed {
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

func sameCounts(a, b layout) bool {
	return maps.EqualFunc(a, b, func(a, b []string) bool { return len(a) == len(b) })
}

// lookForChanges reports whether there are topics or partitions that the group has
// not shared out. The leader also looks at the topics that only other members read.
func (m *member) lookForChanges(ctx context.Context, reader assignee, before layout) (found layout, changed bool, err error) {
	if found, err = reader.findTopics(ctx); err != nil {
		return nil, false, err
	}
	if !slices.Equal(subscription(found), subscription(before)) {
		return found, true, nil
	}
	if m.shared != nil {
		all, err := m.cluster.layout(ctx, m.groupTopics)
		return found, err == nil && !sameCounts(all, m.shared), err
	}
	if sameCounts(found, before) {
		return found, false, nil
	}
	covered, err := m.covers(ctx, found)
	return found, !covered, err
}

func subscription(found layout) []string { return slices.Sorted(maps.Keys(found)) }
