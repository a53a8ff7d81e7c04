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
	spare       []sdk.Message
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
	for ; done < len(messages); done++ {
		message := p.copyOf(&messages[done])
		if !p.spec.Partitioned {
			message.Partition = sdk.NoPartition
		}
		if room = p.waitFor(message); room != nil {
			break
		}
		if err := p.route(message); err != nil {
			refusals = append(refusals, refusal{done, err})
		}
	}
	for _, q := range d.queues {
		q.dispatch()
	}
	return done, refusals, room
}

// copyOf lets small messages share an allocation. A large one gets its own, so
// that an unacked neighbour does not keep it alive.
func (p *producer) copyOf(message *sdk.Message) *sdk.Message {
	if len(message.Payload) > 1024 {
		return new(*message)
	}
	if len(p.spare) == 0 {
		p.spare = make([]sdk.Message, 16)
	}
	own := &p.spare[0]
	*own, p.spare = *message, p.spare[1:]
	return own
}

func (p *producer) waitFor(message *sdk.Message) <-chan struct{} {
	d, capacity := p.destination, p.broker.capacity
	for _, q := range d.queues {
		if !q.subscribes(message.Partition) || q.makeRoom(capacity) {
			continue
		}
		if q.members == 0 && !p.warned {
			p.warned = true
			p.broker.log.Warn("sends wait for a full queue that has no consumer", "destination", d.name, "group", q.group)
		}
		if d.room == nil {
			d.room = make(chan struct{})
		}
		return d.room
	}
	return nil
}

func (p *producer) route(message *sdk.Message) error {
	if limit := p.broker.maxMessage; limit > 0 && len(message.Payload) > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", sdk.ErrTooLarge, len(message.Payload), limit)
	}
	routed := p.spec.AllowUnroutable
	for _, q := range p.destination.queues {
		if q.subscribes(message.Partition) {
			q.add(message)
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
