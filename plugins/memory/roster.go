package memory

import (
	"context"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// roster ranks a group's members in the order in which they joined.
type roster struct {
	sdk.NoDeliveries
	destination *destination
	group       string
}

// newRoster needs the destination's lock.
func newRoster(d *destination, spec sdk.ConsumerSpec) *roster {
	for partition := range spec.PartitionCount {
		d.queue(spec.Group, partition)
	}
	return &roster{destination: d, group: spec.Group}
}

func (r *roster) Rank(context.Context) (rank, members int, _ error) {
	d := r.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.joined[r.group], r) {
		d.joined[r.group] = append(d.joined[r.group], r)
	}
	return slices.Index(d.joined[r.group], r), len(d.joined[r.group]), nil
}

func (r *roster) Partitions(context.Context) (partitions []sdk.PartitionState, _ error) {
	d := r.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		if q.group == r.group && q.partition != sdk.NoPartition {
			partitions = append(partitions, make([]sdk.PartitionState, max(q.partition+1-len(partitions), 0))...)
			partitions[q.partition] = sdk.PartitionState{Messages: q.ready(), Consumers: len(q.members)}
		}
	}
	return partitions, nil
}

func (r *roster) Close(context.Context) error {
	d := r.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	d.joined[r.group] = slices.DeleteFunc(d.joined[r.group], func(other *roster) bool { return other == r })
	return nil
}

// hasTurn reports whether a member may be served: one that must be alone waits for
// all that came before it, and those that come after it wait for it. It needs the destination's lock.
func (c *consumer) hasTurn() bool {
	earlier := c.queue.members[:max(slices.Index(c.queue.members, c), 0)]
	return !slices.ContainsFunc(earlier, func(other *consumer) bool { return c.alone || other.alone })
}
