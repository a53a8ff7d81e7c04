package memory

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/names"
	"github.com/streamhost/streamhost/sdk/wake"
)

type broker struct {
	capacity   sdk.Limit
	maxMessage int
	log        *slog.Logger

	mu           sync.Mutex
	destinations map[string]*destination
}

// destination copies each message to the queues that subscribe to it. Its lock
// guards those queues and their members too.
type destination struct {
	name string

	mu     sync.Mutex
	queues []*queue
	// joined has each group's members, by rank.
	joined map[string][]*roster
	// room is raised when a queue shrinks.
	room wake.Broadcast
}

func (b *broker) destination(name string) *destination {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.destinations[name] == nil {
		b.destinations[name] = &destination{name: name, joined: map[string][]*roster{}}
	}
	return b.destinations[name]
}

func (b *broker) BindProducer(_ context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	return b.newProducer(spec), nil
}

func (b *broker) newProducer(spec sdk.ProducerSpec) *producer {
	d := b.destination(spec.Destination)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, group := range spec.RequiredGroups {
		if !spec.Partitioned {
			d.queue(group, sdk.NoPartition)
			continue
		}
		for partition := range spec.PartitionCount {
			d.queue(group, partition)
		}
	}
	return &producer{broker: b, destination: d, spec: spec}
}

func (b *broker) BindConsumer(_ context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	partition := sdk.NoPartition
	if spec.Partitioned {
		partition = spec.InstanceIndex
	}
	d := b.destination(spec.Destination)
	d.mu.Lock()
	defer d.mu.Unlock()
	if spec.Roster {
		return newRoster(d, spec), nil
	}
	c := &consumer{broker: b, queue: d.queue(spec.Group, partition), alone: spec.PartitionCount > 0, served: make(chan []sdk.Delivery, 1)}
	c.queue.members = append(c.queue.members, c)
	return c, nil
}

func (b *broker) Ping(context.Context) error { return nil }

func (b *broker) Delete(_ context.Context, name string, groups []string, _ int) error {
	d := b.destination(name)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.remove(func(q *queue) bool { return slices.Contains(groups, q.group) })
	return nil
}

// Lag leaves out the messages that members hold, and those that are delayed.
func (b *broker) Lag(_ context.Context, spec sdk.ConsumerSpec) (positions []sdk.Position, _ error) {
	d := b.destination(spec.Destination)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		if q.group == spec.Group && (q.partition != sdk.NoPartition) == spec.Partitioned {
			positions = append(positions, sdk.Position{
				Destination: spec.Destination, Partition: q.partition, Offset: sdk.NoOffset, Backlog: int64(q.ready()), Consumers: len(q.members),
			})
		}
	}
	if positions == nil {
		return nil, names.UnknownGroup(spec.Group, spec.Destination)
	}
	slices.SortFunc(positions, func(a, b sdk.Position) int { return a.Partition - b.Partition })
	return positions, nil
}

func (b *broker) Close(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, d := range b.destinations {
		d.mu.Lock()
		d.remove(func(*queue) bool { return true })
		d.mu.Unlock()
	}
	return nil
}

// queue finds or makes a group's queue. Each anonymous member gets its own.
func (d *destination) queue(group string, partition int) *queue {
	for _, q := range d.queues {
		if group != "" && q.group == group && q.partition == partition {
			return q
		}
	}
	q := &queue{destination: d, group: group, partition: partition}
	d.queues = append(d.queues, q)
	return q
}

func (d *destination) remove(doomed func(*queue) bool) {
	d.queues = slices.DeleteFunc(d.queues, func(q *queue) bool {
		if doomed(q) {
			q.discard()
		}
		return q.removed
	})
	d.room.Raise()
}
