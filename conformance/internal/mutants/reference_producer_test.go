package mutants

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

type refProducer struct {
	binder  *refBinder
	topic   *refTopic
	spec    sdk.ProducerSpec
	pending []*sdk.Batch
	// unanswered has been stored, while the answers were lost.
	unanswered []*sdk.Batch
	broken     bool
	// previous is the last message that was stored.
	previous sdk.Message
}

func (b *refBinder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if err := cmp.Or(b.checks.CheckProducer(spec), b.reach(ctx)); err != nil {
		return nil, err
	}
	if b.broker.producerSpec != nil {
		b.broker.producerSpec(&spec)
	}
	t := b.broker.topic(spec.Destination)
	p := &refProducer{binder: b, topic: t, spec: spec}
	t.change(func() {
		t.partitions = max(t.partitions, spec.PartitionCount)
		for _, group := range spec.RequiredGroups {
			t.queue(group, b.broker.log).covers[sdk.NoPartition] = true
		}
		t.producers, b.producers = append(t.producers, p), append(b.producers, p)
	})
	var err error
	if b.broker.producerBound != nil {
		t.change(func() { err = b.broker.producerBound(ctx, p) })
	}
	return p, err
}

func (p *refProducer) Send(ctx context.Context, batch *sdk.Batch) (err error) {
	if sending := p.topic.broker.sending; sending != nil {
		sending(ctx, batch)
	}
	p.topic.change(func() {
		for _, message := range batch.Messages {
			p.binder.carried += message.Size()
		}
		switch send := p.topic.broker.send; {
		case p.broken:
			err = errLost
		case send != nil:
			send(p, batch)
		default:
			p.enqueue(batch)
		}
	})
	return err
}

// enqueue puts a batch on its way to the broker, which takes a while.
func (p *refProducer) enqueue(batch *sdk.Batch) {
	p.pending = append(p.pending, batch)
	p.topic.later(refLatency, p.flush)
}

func (p *refProducer) flush() {
	for len(p.pending) > 0 && !p.binder.fault.Hold {
		batch := p.pending[0]
		p.pending = p.pending[1:]
		if p.binder.fault.DropAnswers {
			p.unanswered, batch = append(p.unanswered, batch), sdk.NewBatch(batch.Messages, func([]error) {})
		}
		if store := p.topic.broker.store; store != nil {
			store(p, batch)
		} else {
			p.storeAll(batch)
		}
	}
}

func (p *refProducer) storeAll(batch *sdk.Batch) {
	for i, message := range batch.Messages {
		batch.Resolve(i, p.store(message))
	}
}

func (p *refProducer) store(message sdk.Message) error {
	if err := p.binder.checks.Limits.CheckMessage(&message); err != nil {
		return err
	}
	if !p.spec.Partitioned {
		message.Partition = p.topic.partitionOf(message.Key)
	}
	if alter := p.topic.broker.alter; alter != nil {
		alter(p, &message)
	}
	p.previous = message
	if packed := message.Headers.Packed(); p.spec.HeaderMode == sdk.EmbeddedHeaders {
		message.Payload = slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(packed))), []byte(packed), message.Payload)
	}
	if p.spec.HeaderMode != sdk.NativeHeaders {
		message.Headers = sdk.Headers{}
	}
	record := &refRecord{Message: message, producer: p, sender: p.binder, sent: time.Now()}
	if message.TTL > 0 {
		record.expires = time.Now().Add(message.TTL)
	}
	switch {
	case message.Size() > refMaxBytes:
		return sdk.ErrTooLarge
	case p.spec.Replies && p.binder.checks.Replies.Direct:
		if address := p.topic.broker.topics[message.Route]; address != nil {
			address.publish(record)
			address.dispatch()
		}
	case p.binder.can.Waits && p.spec.ReturnTo+p.spec.Waiting != "":
		p.topic.returnPath(p.spec.ReturnTo + p.spec.Waiting).add(p.topic.renumbered(record))
	case !p.topic.publish(record) && !p.spec.AllowUnroutable:
		return sdk.ErrUnroutable
	}
	return nil
}

func (p *refProducer) dropPending() {
	for _, batch := range slices.Concat(p.unanswered, p.pending) {
		batch.ResolveRest(errLost)
	}
	p.pending, p.unanswered = nil, nil
}

func (p *refProducer) disconnect() {
	p.broken = true
	p.dropPending()
}

func (p *refProducer) Close(ctx context.Context) error {
	_ = p.binder.reach(ctx) // What does not get there is resolved below.
	p.topic.change(func() {
		switch closing := p.topic.broker.closeProducer; {
		case closing != nil:
			closing(ctx, p)
		case ctx.Err() == nil:
			p.flush()
		}
		p.disconnect()
	})
	return ctx.Err()
}
