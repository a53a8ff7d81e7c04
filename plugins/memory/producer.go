package memory

import (
	"context"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

type producer struct {
	broker      *broker
	destination *destination
	spec        sdk.ProducerSpec
	warned      bool
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	next := 0
	stored := func() bool {
		for _, outcome := range p.store(batch.Messages[next:]) {
			batch.Resolve(next, outcome)
			next++
		}
		return next == len(batch.Messages)
	}
	if !p.destination.room.Until(ctx, stored) {
		return fmt.Errorf("a queue of %q is full: %w", p.destination.name, ctx.Err())
	}
	return nil
}

// store queues or refuses messages until one finds a queue full, and returns their outcomes.
func (p *producer) store(messages []sdk.Message) []error {
	d := p.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	outcomes := make([]error, 0, len(messages))
	for i := range messages {
		message, partition := &messages[i], p.partitionOf(&messages[i])
		if !p.hasRoom(partition) {
			break
		}
		outcomes = append(outcomes, p.route(message, partition))
	}
	for _, q := range d.queues {
		q.dispatch()
	}
	return outcomes
}

func (p *producer) hasRoom(partition int) bool {
	if p.spec.ReturnTo != "" {
		return true // a retry replaces a message that is acked only after it, and so could wait for ever
	}
	d, capacity := p.destination, p.broker.capacity
	for _, q := range d.queues {
		if !q.subscribes(partition) || q.makeRoom(capacity) {
			continue
		}
		if len(q.members) == 0 && !p.warned {
			p.warned = true
			p.broker.log.Warn("sends wait for a full queue that has no consumer", "destination", d.name, "group", q.group)
		}
		return false
	}
	return true
}

func (p *producer) partitionOf(message *sdk.Message) int {
	if p.spec.Partitioned {
		return message.Partition
	}
	return sdk.NoPartition
}

func (p *producer) refusal(message *sdk.Message, partition int) error {
	if limit := p.broker.maxMessage; limit > 0 && len(message.Payload) > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", sdk.ErrTooLarge, len(message.Payload), limit)
	}
	if !p.spec.AllowUnroutable && !slices.ContainsFunc(p.destination.queues, func(q *queue) bool { return q.subscribes(partition) }) {
		return sdk.ErrUnroutable
	}
	return nil
}

func (p *producer) route(message *sdk.Message, partition int) error {
	if err := p.refusal(message, partition); err != nil {
		return err
	}
	for _, q := range p.destination.queues {
		if q.subscribes(partition) {
			q.add(message)
		}
	}
	return nil
}

// Close has nothing to wait for: Send resolves every message that it stores.
func (*producer) Close(context.Context) error { return nil }
