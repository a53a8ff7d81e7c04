package mutants

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

func (t *refTopic) since(at time.Time) []*refRecord {
	return slices.DeleteFunc(slices.Clone(t.history), func(r *refRecord) bool { return r.sent.Before(at) })
}

// positions describes a subscription that has those records left.
func (t *refTopic) positions(spec sdk.ConsumerSpec, left []*refRecord, members []*refConsumer) (all []sdk.Position) {
	partitions := []int{sdk.NoPartition}
	if t.broker.log || spec.Partitioned {
		partitions = make([]int, t.partitions)
		for i := range partitions {
			partitions[i] = i
		}
	}
	for _, partition := range partitions {
		at := sdk.Position{Destination: t.name, Partition: partition, Offset: t.ends[partition]}
		for _, r := range left {
			if r.Partition == partition {
				at.Offset, at.Backlog = min(at.Offset, r.offset), at.Backlog+1
			}
		}
		for _, c := range members {
			if c.owns(&refRecord{Message: sdk.Message{Partition: partition}}) {
				at.Consumers++
			}
		}
		if !t.broker.log {
			at.Offset = sdk.NoOffset
		}
		all = append(all, at)
	}
	return all
}

func (b *refBinder) Lag(ctx context.Context, spec sdk.ConsumerSpec) (all []sdk.Position, err error) {
	if err := b.await(ctx, "Lag"); err != nil {
		return nil, err
	}
	t := b.broker.topic(spec.Destination)
	t.change(func() {
		if q := t.queues[spec.Group]; spec.Parked {
			all = []sdk.Position{{Destination: t.name, Partition: sdk.NoPartition, Offset: sdk.NoOffset, Backlog: int64(len(t.parking(spec.Group).ready))}}
		} else if q == nil {
			err = fmt.Errorf("%w: no such group", sdk.ErrInvalid)
		} else {
			left := slices.Clone(q.ready)
			for _, c := range q.members {
				left = slices.AppendSeq(append(left, c.fetched...), maps.Values(c.held))
			}
			all = t.positions(spec, left, q.members)
		}
		if b.broker.lag != nil {
			all, err = b.broker.lag(t, spec, all, err)
		}
	})
	return all, err
}

func (b *refBinder) Locate(ctx context.Context, spec sdk.ConsumerSpec, at time.Time) (all []sdk.Position, _ error) {
	if err := b.await(ctx, "Locate"); err != nil {
		return nil, err
	}
	if b.broker.located != nil {
		at = b.broker.located(at)
	}
	t := b.broker.topic(spec.Destination)
	t.change(func() { all = t.positions(spec, t.since(at), nil) })
	return all, nil
}

// refSeek is one on its way through the reference.
type refSeek struct {
	binder *refBinder
	topic  *refTopic
	queue  *refQueue
	to     []sdk.Position
}

func (b *refBinder) Seek(ctx context.Context, spec sdk.ConsumerSpec, to []sdk.Position) (err error) {
	if err := b.await(ctx, "Seek"); err != nil {
		return err
	}
	t := b.broker.topic(spec.Destination)
	t.change(func() {
		if s := (&refSeek{b, t, t.queue(spec.Group, true), to}); b.broker.seek != nil {
			err = b.broker.seek(s)
		} else {
			err = s.run()
		}
	})
	return err
}

func (s *refSeek) run() error {
	if len(s.queue.members) > 0 {
		return errors.New("the group has members")
	}
	s.move()
	return nil
}

func (s *refSeek) move() {
	for _, at := range s.to {
		s.queue.ready = slices.DeleteFunc(s.queue.ready, func(r *refRecord) bool { return r.Partition == at.Partition })
		s.queue.add(slices.DeleteFunc(slices.Clone(s.topic.history), func(r *refRecord) bool { return r.Partition != at.Partition || r.offset < at.Offset })...)
	}
}
