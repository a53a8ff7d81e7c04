package conformance

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/streamhost/streamhost/sdk"
)

// producer sends numbered messages, and keeps their outcomes.
type producer struct {
	p           *probe
	destination *destination
	process     *process
	spec        sdk.ProducerSpec
	bound       sdk.Producer
	// partitions is how many the destination has.
	partitions int
	turn       int
	// calling keeps Close from overlapping a Send that hangs.
	calling gate
	closed  atomic.Bool
}

// origin is where and when a numbered message was made.
type origin struct {
	producer  *producer
	serial    int
	partition int
}

// postedBatch is a batch that has been handed over. Its outcomes are nil until it is resolved.
type postedBatch struct {
	messages []sdk.Message
	outcomes []error
}

type producerOption func(*producer)

func partitioned(count int) producerOption {
	return func(o *producer) { o.spec.Partitioned, o.spec.PartitionCount = true, count }
}

func requiring(groups ...*group) producerOption {
	return func(o *producer) {
		for _, g := range groups {
			o.spec.RequiredGroups = append(o.spec.RequiredGroups, g.name)
		}
	}
}

func (d *destination) producer(options ...producerOption) (o *producer) {
	d.p.bind("BindProducer", func() (err error) {
		o, err = d.tryProducer(options...)
		return err
	})
	return o
}

func (d *destination) tryProducer(options ...producerOption) (*producer, error) {
	p := d.p
	o := &producer{p: p, destination: d, process: p.home, calling: newGate(), spec: sdk.ProducerSpec{
		Binding: "conformance-out", Destination: d.name, PartitionCount: 1, Options: p.runner.ProducerOptions,
	}}
	for _, option := range options {
		option(o)
	}
	if err := p.call(func(ctx context.Context) (err error) {
		o.bound, err = o.process.binder.BindProducer(ctx, o.spec)
		return err
	}); err != nil {
		return nil, err
	}
	o.partitions = o.spec.PartitionCount
	if counter, ok := o.bound.(sdk.PartitionCounter); ok {
		o.partitions = max(o.partitions, counter.PartitionCount())
	}
	p.update(func() { d.partitions = max(d.partitions, o.partitions) })
	p.onCleanUp(o.shut)
	return o, nil
}

// again binds another producer like this one.
func (o *producer) again() *producer {
	return o.destination.producer(func(next *producer) { next.spec = o.spec })
}

// numbered makes n messages whose payloads are their ids. A partitioned
// producer takes its partitions in turn.
func (o *producer) numbered(n int) []sdk.Message { return o.marked(subjectMark, n) }

func (o *producer) marked(mark string, n int) []sdk.Message {
	messages := make([]sdk.Message, n)
	for i := range messages {
		from := origin{producer: o, serial: o.p.next(&o.p.serial)}
		if o.spec.Partitioned {
			from.partition = o.turn % o.partitions
			o.turn++
		}
		id := mark + strconv.Itoa(from.serial)
		messages[i] = sdk.Message{Payload: []byte(id), ContentType: "text/plain", Partition: from.partition}
		o.p.update(func() { o.p.sent[id] = from })
	}
	return messages
}

// padded is numbered, with payloads of the given size.
func (o *producer) padded(n, size int) []sdk.Message {
	messages := o.numbered(n)
	for i, message := range messages {
		messages[i].Payload = slices.Concat(message.Payload, []byte(" "), noise(size-len(message.Payload)-1))
	}
	return messages
}

// post hands over a batch without waiting for its outcomes.
func (o *producer) post(messages ...sdk.Message) *postedBatch {
	f := &postedBatch{messages: messages}
	batch := sdk.NewBatch(messages, func(outcomes []error) {
		o.p.update(func() {
			f.outcomes = make([]error, len(messages))
			copy(f.outcomes, outcomes)
			o.p.progress++
		})
	})
	if err := o.p.call(func(ctx context.Context) error {
		return o.calling.pass(ctx, func() error { return o.bound.Send(ctx, batch) })
	}); err != nil {
		batch.ResolveRest(fmt.Errorf("from Send: %w", err))
	}
	return f
}

// pipeline posts several batches of numbered messages.
func (o *producer) pipeline(count, size int) []*postedBatch {
	batches := make([]*postedBatch, count)
	for i := range batches {
		batches[i] = o.post(o.numbered(size)...)
	}
	return batches
}

// outcomes waits until the batch is resolved.
func (p *probe) outcomes(f *postedBatch) []error {
	p.awaitThat(func() bool { return f.outcomes != nil }, fmt.Sprintf("a batch of %d was never resolved", len(f.messages)))
	return f.outcomes
}

// confirmed waits for the batches, all of which must be confirmed, and returns their ids.
func (p *probe) confirmed(batches ...*postedBatch) (ids []string) {
	for _, f := range batches {
		for i, outcome := range p.outcomes(f) {
			if outcome != nil {
				p.failf("message %s was not confirmed: %v", describe(f.messages[i].Payload), outcome)
			}
		}
		ids = append(ids, idsOf(f.messages)...)
	}
	return ids
}

// sift waits for the batches, and parts the messages that were confirmed from the others.
func (p *probe) sift(batches ...*postedBatch) (confirmed []string, others []sdk.Message) {
	for _, f := range batches {
		for i, outcome := range p.outcomes(f) {
			if outcome == nil {
				confirmed = append(confirmed, idOf(f.messages[i].Payload))
			} else {
				others = append(others, f.messages[i])
			}
		}
	}
	return confirmed, others
}

// put sends messages, which must be confirmed, and returns their ids.
func (o *producer) put(messages ...sdk.Message) []string { return o.p.confirmed(o.post(messages...)) }

// send puts n numbered messages.
func (o *producer) send(n int) []string { return o.put(o.numbered(n)...) }

// sentinels puts a message behind everything sent so far, in each partition.
func (o *producer) sentinels() []string { return o.put(o.marked(sentinelMark, o.partitions)...) }

func (o *producer) close() { o.p.must("Producer.Close", o.p.call(o.shut)) }

// abandon closes the producer with a context that has ended, so that it may not wait.
func (o *producer) abandon() {
	o.p.must("Producer.Close with an ended context", o.p.call(func(ctx context.Context) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		o.closed.Store(true)
		_ = o.bound.Close(ended) // It may well report that it did not wait.
		return nil
	}))
}

func (o *producer) shut(ctx context.Context) error {
	if o.closed.Swap(true) {
		return nil
	}
	err := o.calling.pass(ctx, func() error { return o.bound.Close(ctx) })
	if o.process.ended.Load() {
		return nil
	}
	return err
}

// gate keeps calls from overlapping. Unlike a mutex, it heeds a context.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) pass(ctx context.Context, call func() error) error {
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
		return guarded(call)
	case <-ctx.Done():
		return ctx.Err()
	}
}
