package probe

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/streamhost/streamhost/sdk"
)

// Producer sends numbered messages, and keeps their outcomes.
type Producer struct {
	p           *Probe
	destination *Destination
	Process     *Process
	Spec        sdk.ProducerSpec
	bound       sdk.Producer
	// Partitions is how many the destination has.
	Partitions int
	turn       int
	// calling keeps Close from overlapping a Send that hangs.
	calling gate
	closed  atomic.Bool
}

// Origin is where and when a numbered message was made.
type Origin struct {
	producer  *Producer
	Serial    int
	Partition int
}

// PostedBatch is a batch that has been handed over. Its outcomes are nil until it is resolved.
type PostedBatch struct {
	Messages []sdk.Message
	Outcomes []error
}

type ProducerOption func(*Producer)

func Partitioned(count int) ProducerOption {
	return func(o *Producer) { o.Spec.Partitioned, o.Spec.PartitionCount = true, count }
}

func Requiring(groups ...*Group) ProducerOption {
	return func(o *Producer) {
		for _, g := range groups {
			o.Spec.RequiredGroups = append(o.Spec.RequiredGroups, g.Name)
		}
	}
}

func (d *Destination) Producer(options ...ProducerOption) (o *Producer) {
	d.p.bind("BindProducer", func() (err error) {
		o, err = d.TryProducer(options...)
		return err
	})
	return o
}

func (d *Destination) TryProducer(options ...ProducerOption) (*Producer, error) {
	p := d.p
	o := &Producer{p: p, destination: d, Process: p.Home, calling: newGate(), Spec: sdk.ProducerSpec{
		Binding: "conformance-out", Destination: d.Name, PartitionCount: 1, Options: p.Rig.ProducerOptions,
	}}
	for _, option := range options {
		option(o)
	}
	if err := p.Call(func(ctx context.Context) (err error) {
		o.bound, err = o.Process.Binder.BindProducer(ctx, o.Spec)
		return err
	}); err != nil {
		return nil, err
	}
	o.Partitions = o.Spec.PartitionCount
	if counter, ok := o.bound.(sdk.PartitionCounter); ok {
		o.Partitions = max(o.Partitions, counter.PartitionCount())
	}
	p.Update(func() { d.partitions = max(d.partitions, o.Partitions) })
	p.OnCleanUp(o.Shut)
	return o, nil
}

// Again binds another producer like this one.
func (o *Producer) Again() *Producer {
	return o.destination.Producer(func(next *Producer) { next.Spec = o.Spec })
}

// Numbered makes n messages whose payloads are their ids. A partitioned
// producer takes its partitions in turn.
func (o *Producer) Numbered(n int) []sdk.Message { return o.Marked(SubjectMark, n) }

func (o *Producer) Marked(mark string, n int) []sdk.Message {
	messages := make([]sdk.Message, n)
	for i := range messages {
		from := Origin{producer: o, Serial: o.p.next(&o.p.Serial)}
		if o.Spec.Partitioned {
			from.Partition = o.turn % o.Partitions
			o.turn++
		}
		id := mark + strconv.Itoa(from.Serial)
		messages[i] = sdk.Message{Payload: []byte(id), ContentType: "text/plain", Partition: from.Partition}
		o.p.Update(func() { o.p.Sent[id] = from })
	}
	return messages
}

// Padded is numbered, with payloads of the given size.
func (o *Producer) Padded(n, size int) []sdk.Message {
	messages := o.Numbered(n)
	for i, message := range messages {
		messages[i].Payload = slices.Concat(message.Payload, []byte(" "), Noise(size-len(message.Payload)-1))
	}
	return messages
}

// Post hands over a batch without waiting for its outcomes.
func (o *Producer) Post(messages ...sdk.Message) *PostedBatch {
	f := &PostedBatch{Messages: messages}
	batch := sdk.NewBatch(messages, func(outcomes []error) {
		o.p.Update(func() {
			f.Outcomes = make([]error, len(messages))
			copy(f.Outcomes, outcomes)
			o.p.progress++
		})
	})
	if err := o.p.Call(func(ctx context.Context) error {
		return o.calling.Pass(ctx, func() error { return o.bound.Send(ctx, batch) })
	}); err != nil {
		batch.ResolveRest(fmt.Errorf("from Send: %w", err))
	}
	return f
}

// Pipeline posts several batches of numbered messages.
func (o *Producer) Pipeline(count, size int) []*PostedBatch {
	batches := make([]*PostedBatch, count)
	for i := range batches {
		batches[i] = o.Post(o.Numbered(size)...)
	}
	return batches
}

// Outcomes waits until the batch is resolved.
func (p *Probe) Outcomes(f *PostedBatch) []error {
	p.AwaitThat(func() bool { return f.Outcomes != nil }, fmt.Sprintf("a batch of %d was never resolved", len(f.Messages)))
	return f.Outcomes
}

// Confirmed waits for the batches, all of which must be confirmed, and returns their ids.
func (p *Probe) Confirmed(batches ...*PostedBatch) (ids []string) {
	for _, f := range batches {
		for i, outcome := range p.Outcomes(f) {
			if outcome != nil {
				p.Failf("message %s was not confirmed: %v", Describe(f.Messages[i].Payload), outcome)
			}
		}
		ids = append(ids, IDsOf(f.Messages)...)
	}
	return ids
}

// Sift waits for the batches, and parts the messages that were confirmed from the others.
func (p *Probe) Sift(batches ...*PostedBatch) (confirmed []string, others []sdk.Message) {
	for _, f := range batches {
		for i, outcome := range p.Outcomes(f) {
			if outcome == nil {
				confirmed = append(confirmed, IDOf(f.Messages[i].Payload))
			} else {
				others = append(others, f.Messages[i])
			}
		}
	}
	return confirmed, others
}

// Put sends messages, which must be confirmed, and returns their ids.
func (o *Producer) Put(messages ...sdk.Message) []string { return o.p.Confirmed(o.Post(messages...)) }

// Send puts n numbered messages.
func (o *Producer) Send(n int) []string { return o.Put(o.Numbered(n)...) }

// Sentinels puts a message behind everything sent so far, in each partition.
func (o *Producer) Sentinels() []string { return o.Put(o.Marked(SentinelMark, o.Partitions)...) }

func (o *Producer) Close() { o.p.Must("Producer.Close", o.p.Call(o.Shut)) }

// Abandon closes the producer with a context that has ended, so that it may not wait.
func (o *Producer) Abandon() {
	o.p.Must("Producer.Close with an ended context", o.p.Call(func(ctx context.Context) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		o.closed.Store(true)
		_ = o.bound.Close(ended) // It may well report that it did not wait.
		return nil
	}))
}

func (o *Producer) Shut(ctx context.Context) error {
	if o.closed.Swap(true) {
		return nil
	}
	err := o.calling.Pass(ctx, func() error { return o.bound.Close(ctx) })
	if o.Process.ended.Load() {
		return nil
	}
	return err
}

// gate keeps calls from overlapping. Unlike a mutex, it heeds a context.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) Pass(ctx context.Context, call func() error) error {
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
		return guarded(call)
	case <-ctx.Done():
		return ctx.Err()
	}
}
