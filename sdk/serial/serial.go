// Package serial makes a producer that keeps order by having one request under way.
package serial

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// These bound one call of a serial producer's store, and what waits for it.
const (
	maxStoreMessages = 2048 // half of an output's window, so that the host fills the rest meanwhile
	maxStoreBytes    = 4 << 20
	maxQueuedBatches = 4096
)

var errProducerClosed = errors.New("the producer was closed before the broker confirmed the message")

// Store is a broker's side of [NewProducer].
type Store struct {
	// Check returns the refusal of a message that the broker cannot take, or nil.
	Check func(*sdk.Message) error
	// Write stores messages in order, and returns how many the broker has
	// confirmed, from the first. If that is not all, its error breaks the
	// producer. A refusal is the outcome of the next message alone. It must
	// return when its context ends.
	Write func(context.Context, []*sdk.Message) (int, error)
	// Close, unless it is nil, is called once, after the last Write.
	Close func() error
}

// Within returns a [Store.Check] for a broker's limit on [sdk.Message.Size], which the
// named setting makes. It also refuses a partition that the spec does not have.
func Within(spec sdk.ProducerSpec, maxBytes int, setting string) func(*sdk.Message) error {
	return func(m *sdk.Message) error {
		switch {
		case m.Size() > maxBytes:
			return fmt.Errorf("%w: it has %d bytes, and %s allows %d", sdk.ErrTooLarge, m.Size(), setting, maxBytes)
		case spec.Partitioned && (m.Partition < 0 || m.Partition >= max(spec.PartitionCount, 1)):
			return fmt.Errorf("%w: there is no partition %d", sdk.ErrRefused, m.Partition)
		}
		return nil
	}
}

// NewProducer returns a producer for a broker that could reject one
// request and accept the next, which would break the order. It has one Write
// under way, and gives the next all the batches that have gathered meanwhile.
func NewProducer(store Store) sdk.Producer {
	p := &producer{store: store, queue: make(chan *sdk.Batch, maxQueuedBatches), done: make(chan struct{})}
	p.ctx, p.fail = context.WithCancelCause(context.Background())
	go p.run()
	return p
}

type producer struct {
	store Store
	queue chan *sdk.Batch
	done  chan struct{}
	// ctx ends when the producer breaks, with the reason as its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	// The next Write. Only run touches these.
	messages []*sdk.Message
	origins  []origin
	bytes    int
}

type origin struct {
	batch *sdk.Batch
	index int
}

func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	select {
	case p.queue <- batch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *producer) run() {
	defer close(p.done)
	for batch := range p.queue {
		for i := range batch.Messages {
			p.add(batch, i)
		}
		if len(p.queue) == 0 {
			p.write()
		}
	}
}

func (p *producer) add(batch *sdk.Batch, index int) {
	m := &batch.Messages[index]
	if refusal := p.store.Check(m); refusal != nil {
		batch.Resolve(index, refusal)
		return
	}
	p.messages, p.origins, p.bytes = append(p.messages, m), append(p.origins, origin{batch, index}), p.bytes+m.Size()
	if len(p.messages) == maxStoreMessages || p.bytes >= maxStoreBytes {
		p.write()
	}
}

func (p *producer) write() {
	var confirmed int
	var refusal error
	if len(p.messages) > 0 && p.ctx.Err() == nil {
		var err error
		confirmed, err = p.store.Write(p.ctx, p.messages)
		if confirmed < len(p.messages) {
			p.fail(wire.WithoutRefusal(err)) // those behind it can be sent again
			if errors.Is(err, sdk.ErrRefused) {
				refusal = err
			}
		}
	}
	for _, o := range p.origins[:confirmed] {
		o.batch.Resolve(o.index, nil)
	}
	for _, o := range p.origins[confirmed:] {
		o.batch.Resolve(o.index, cmp.Or(refusal, context.Cause(p.ctx)))
		refusal = nil
	}
	clear(p.messages)
	clear(p.origins)
	p.messages, p.origins, p.bytes = p.messages[:0], p.origins[:0], 0
}

func (p *producer) Close(ctx context.Context) error {
	defer p.fail(errProducerClosed)
	defer context.AfterFunc(ctx, func() { p.fail(errProducerClosed) })()
	close(p.queue)
	<-p.done
	if p.store.Close == nil {
		return nil
	}
	return p.store.Close()
}
