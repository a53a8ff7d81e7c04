package streamtest

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// recorder is a memory broker that remembers what the application sent, and
// knows when its subscriptions have settled everything.
type recorder struct {
	broker sdk.Binder
	// delivering keeps delayed messages in order on their way to the broker. It is taken before mu.
	delivering sync.Mutex

	mu      sync.Mutex
	changed wake.Broadcast
	sent    map[string][]sdk.Message
	queues  []*queue
	acks    int
	// delayed is in order of when each is due. skipsDelays is set once the test moves their time itself.
	delayed     []*delayed
	skipsDelays bool
}

// queue mirrors one of the broker's.
type queue struct {
	destination, group string
	partition          int
	members, unsettled int
}

func (q *queue) gets(destination string, partition int) bool {
	return q.destination == destination && (q.partition == sdk.NoPartition || q.partition == partition)
}

func newRecorder(ctx context.Context) (r *recorder, err error) {
	r = &recorder{sent: map[string][]sdk.Message{}}
	r.broker, err = memory.Plugin.Open(ctx, sdk.Config{Logger: slog.Default()})
	return r, err
}

// plugin returns the broker as the application sees it, or as the services outside do.
func (r *recorder) plugin(outside bool) *sdk.Plugin {
	spec := memory.Plugin.Spec
	spec.Capabilities.HeaderModes = true
	return &sdk.Plugin{Spec: spec, Open: func(_ context.Context, config sdk.Config) (sdk.Binder, error) {
		if outside {
			return binder{r, "", true}, nil
		}
		return binder{r, onBinder(config.Name, ""), false}, nil
	}}
}

// onBinder keeps the destinations of different binders apart in the one broker.
func onBinder(binder, destination string) string {
	return binder + ":" + destination
}

func (r *recorder) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Raise()
}

// await reports whether a condition, which is called under the lock, came true in time.
func (r *recorder) await(patience time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return r.changed.Until(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return condition()
	})
}

func (r *recorder) unsettled() (destinations []string) {
	for _, q := range r.queues {
		awaited := !r.skipsDelays && slices.ContainsFunc(r.delayed, func(d *delayed) bool { return q.gets(d.spec.Destination, d.Partition) })
		if q.members > 0 && (q.unsettled > 0 || awaited) {
			destinations = append(destinations, q.destination)
		}
	}
	return destinations
}

func (r *recorder) peek(destination string) []sdk.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sent[destination])
}

func (r *recorder) take(destination string, count int) (messages []sdk.Message) {
	r.update(func() { messages, r.sent[destination] = r.sent[destination][:count], r.sent[destination][count:] })
	return messages
}

func (r *recorder) queue(destination, group string, partition int) *queue {
	for _, q := range r.queues {
		if group != "" && q.destination == destination && q.group == group && q.partition == partition {
			return q
		}
	}
	r.queues = append(r.queues, &queue{destination: destination, group: group, partition: partition})
	return r.queues[len(r.queues)-1]
}

type binder struct {
	*recorder
	prefix  string
	outside bool
}

func (b binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	spec.Destination = b.prefix + spec.Destination
	p := &producer{binder: b, destination: spec.Destination, partitioned: spec.Partitioned}
	b.update(func() {
		if _, known := b.sent[spec.Destination]; !known && !b.outside {
			b.sent[spec.Destination] = nil
		}
		for _, group := range spec.RequiredGroups {
			for partition := range spec.PartitionCount {
				if !spec.Partitioned {
					partition = sdk.NoPartition
				}
				b.queue(spec.Destination, group, partition)
			}
		}
	})
	// The test is a subscriber to all that the application sends.
	spec.AllowUnroutable = !b.outside
	spec.Partitioned = spec.Partitioned || b.outside // record chooses the partition
	var err error
	p.spec = spec
	p.Producer, err = b.broker.BindProducer(ctx, spec)
	return p, err
}

func (b binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	spec.Destination = b.prefix + spec.Destination
	inner, err := b.broker.BindConsumer(ctx, spec)
	if err != nil || spec.Roster {
		return inner, err
	}
	partition := sdk.NoPartition
	if spec.Partitioned {
		partition = spec.InstanceIndex
	}
	c := &consumer{Consumer: inner, recorder: b.recorder}
	b.update(func() {
		c.queue = b.queue(spec.Destination, spec.Group, partition)
		c.queue.members++
	})
	return c, nil
}

// Close leaves the broker to the test's cleanup, since two hosts share it.
func (binder) Close(context.Context) error { return nil }

type producer struct {
	sdk.Producer
	binder      binder
	destination string
	partitioned bool
	spec        sdk.ProducerSpec
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	var messages []sdk.Message
	var indexes []int
	p.binder.update(func() {
		for i, m := range batch.Messages {
			p.record(&m)
			if m.Delay > 0 {
				p.binder.hold(p.spec, m)
				continue
			}
			p.binder.expect(p.destination, m.Partition)
			messages, indexes = append(messages, m), append(indexes, i)
		}
	})
	if len(messages) == 0 {
		batch.ResolveRest(nil)
		return nil
	}
	return p.Producer.Send(ctx, sdk.NewBatch(messages, func(outcomes []error) {
		for i, outcome := range outcomes {
			batch.Resolve(indexes[i], outcome)
		}
		batch.ResolveRest(nil)
	}))
}

func (p *producer) record(m *sdk.Message) {
	r := p.binder.recorder
	if !p.partitioned {
		m.Partition = sdk.NoPartition
	}
	for _, q := range r.queues {
		owned := q.destination == p.destination && q.members > 0 && q.partition != sdk.NoPartition
		if p.binder.outside && owned && (m.Partition == sdk.NoPartition || q.partition < m.Partition) {
			m.Partition = q.partition
		}
	}
	if !p.binder.outside {
		r.sent[p.destination] = append(r.sent[p.destination], *m)
	}
	m.TTL = 0 // a message that expired would never be settled
}

// expect counts a message that is on its way to the broker. It needs the lock.
func (r *recorder) expect(destination string, partition int) {
	for _, q := range r.queues {
		if q.gets(destination, partition) {
			q.unsettled++
		}
	}
}

type consumer struct {
	sdk.Consumer
	recorder *recorder
	queue    *queue
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	failures, err := c.Consumer.Settle(ctx, settlements)
	c.recorder.update(func() {
		for _, s := range settlements {
			if s.Action == sdk.Ack {
				c.queue.unsettled--
				c.recorder.acks++
			}
		}
	})
	return failures, err
}

func (c *consumer) Close(ctx context.Context) error {
	c.recorder.update(func() { c.queue.members-- })
	return c.Consumer.Close(ctx)
}
