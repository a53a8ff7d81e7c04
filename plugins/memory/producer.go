package memory

import (
	"context"
	"fmt"

	"github.com/streamhost/streamhost/sdk"
)

type producer struct {
	broker      *broker
	destination *destination
	spec        sdk.ProducerSpec
	warned      bool
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	for next := 0; ; {
		stored, refusals, room := p.store(batch.Messages[next:])
		for _, refusal := range refusals {
			batch.Resolve(next+refusal.index, refusal.err)
		}
		if room == nil {
			batch.ResolveRest(nil)
			return nil
		}
		for end := next + stored; next < end; next++ {
			batch.Resolve(next, nil)
		}
		select {
		case <-room:
		case <-ctx.Done():
			return fmt.Errorf("a queue of %q is full: %w", p.destination.name, ctx.Err())
		}
	}
}

type refusal struct {
	index int
	err   error
}

// store queues or refuses messages until one finds a queue full. It then
// returns a channel that is closed when there may be room.
func (p *producer) store(messages []sdk.Message) (done int, refusals []refusal, room <-chan struct{}) {
	d := p.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	var label *sdk.Message
	for ; done < len(messages); done++ {
		message, partition := &messages[done], sdk.NoPartition
		if p.spec.Partitioned {
			partition = message.Partition
		}
		room = p.waitFor(partition)
		if room != nil {
			break
		}
		if label == nil || !alike(label, message) {
			label = new(*message)
			label.Payload = nil
		}
		if err := p.route(message.Payload, label, partition); err != nil {
			refusals = append(refusals, refusal{done, err})
		}
	}
	for _, q := range d.queues {
		q.dispatch()
	}
	return done, refusals, room
}

// alike reports whether two messages can share a label.
func alike(a, b *sdk.Message) bool {
	return a.Key == nil && b.Key == nil && a.Headers == b.Headers && a.ContentType == b.ContentType &&
		a.Route == b.Route && a.Delay == b.Delay && a.TTL == b.TTL
}

func (p *producer) waitFor(partition int) <-chan struct{} {
	d, capacity := p.destination, p.broker.capacity
	for _, q := range d.queues {
		if !q.subscribes(partition) || q.makeRoom(capacity) {
			continue
		}
		if q.members == 0 && !p.warned {
			p.warned = true
			p.broker.log.Warn("sends wait for a full queue that has no consumer", "destination", d.name, "group", q.group)
		}
		return d.room.Next()
	}
	return nil
}

func (p *producer) route(payload []byte, label *sdk.Message, partition int) error {
	if limit := p.broker.maxMessage; limit > 0 && len(payload) > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", sdk.ErrTooLarge, len(payload), limit)
	}
	routed := p.spec.AllowUnroutable
	for _, q := range p.destination.queues {
		if q.subscribes(partition) {
			q.add(payload, label)
			routed = true
		}
	}
	if !routed {
		return sdk.ErrUnroutable
	}
	return nil
}

// Close has nothing to wait for: Send resolves every message that it stores.
func (*producer) Close(context.Context) error { return nil }
