package probe

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Producer sends numbered messages, and keeps their outcomes.
type Producer struct {
	p           *Probe
	destination *Destination
	Process     *rig.Process
	Spec        sdk.ProducerSpec
	Bound       sdk.Producer
	// Partitions is how many the destination has.
	Partitions int
	// Successor is the last producer that Persist bound in place of this one.
	Successor *Producer
	turn      int
	// calling keeps Close from overlapping a Send that hangs.
	calling gate
	closed  atomic.Bool
}

// Origin is where and when a numbered message was made.
type Origin struct {
	producer  *Producer
	Serial    int
	Partition int
	// message is a copy of what was first handed to a producer.
	message *sdk.Message
	*trail
}

// PostedBatch is a batch that has been handed over. Its outcomes are nil until it is resolved.
type PostedBatch struct {
	Messages []sdk.Message
	Outcomes []error
	batch    *sdk.Batch
}

// ProducerOption changes a producer before it is bound.
type ProducerOption func(*Producer)

// Partitioned asks for that many partitions, or as many as the binder's limit allows.
func Partitioned(count int) ProducerOption {
	return func(o *Producer) {
		if o.p.Caps.NoPartitions {
			o.p.Skip(rig.Partitions.Lacking)
		}
		o.Spec.Partitioned, o.Spec.PartitionCount = true, sample.AtMost(count, o.p.Rig.Spec.Limits.Partitions)
	}
}

// Requiring adds required groups.
func Requiring(groups ...*Group) ProducerOption {
	return func(o *Producer) {
		for _, g := range groups {
			o.Spec.RequiredGroups = append(o.Spec.RequiredGroups, g.Name)
		}
	}
}

// Producer binds one, which must succeed.
func (d *Destination) Producer(options ...ProducerOption) (o *Producer) {
	d.p.bind("BindProducer", func() (err error) {
		o, err = d.TryProducer(options...)
		return err
	})
	return o
}

// TryProducer binds one that may be refused.
func (d *Destination) TryProducer(options ...ProducerOption) (*Producer, error) {
	p := d.p
	o := &Producer{p: p, destination: d, Process: p.Home, calling: newGate(), Spec: sdk.ProducerSpec{
		Binding: "conformance-out", Destination: d.Name, PartitionCount: 1, Options: p.Rig.ProducerOptions, Stalled: p.inspectStall,
	}}
	for _, option := range options {
		option(o)
	}
	if err := p.Call(func(ctx context.Context) (err error) {
		o.Bound, err = o.Process.Binder.BindProducer(ctx, o.Spec)
		return err
	}); err != nil {
		return nil, err
	}
	o.Partitions = o.Spec.PartitionCount
	if counter, ok := o.Bound.(sdk.PartitionCounter); ok {
		o.Partitions = max(o.Partitions, counter.PartitionCount())
	}
	p.Update(func() { d.partitions = max(d.partitions, o.Partitions) })
	p.OnCleanUp(o.Shut)
	return o, nil
}

// Destination is where it sends.
func (o *Producer) Destination() *Destination { return o.destination }

// Latest is the last producer that was bound in place of this one, or this one.
func (o *Producer) Latest() *Producer { return cmp.Or(o.Successor, o) }

// Again binds another producer like this one.
func (o *Producer) Again() *Producer {
	return o.destination.Producer(func(next *Producer) { next.Spec = o.Spec })
}

// Numbered makes n messages whose payloads are their ids. A partitioned
// producer takes its partitions in turn.
func (o *Producer) Numbered(n int) []sdk.Message { return o.Marked(sample.SubjectMark, n) }

// Marked is Numbered, for subjects or sentinels.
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
		o.p.mu.Lock()
		o.p.Sent[id] = from
		o.p.mu.Unlock()
	}
	return messages
}

// Padded is Numbered, with payloads of the given size, or as near as the binder's limit allows.
func (o *Producer) Padded(n, size int) []sdk.Message {
	messages := o.Numbered(n)
	for i := range messages {
		sample.Pad(&messages[i], sample.AtMost(size+len(messages[i].ContentType), o.p.Rig.Spec.Limits.MessageBytes)-len(messages[i].ContentType))
	}
	return messages
}

// Label numbers a message of any payload, in a header.
func (o *Producer) Label(message sdk.Message) sdk.Message {
	numbered := o.Numbered(1)[0]
	message.Partition = numbered.Partition
	message.Headers = message.Headers.With(sample.HeadersOf(map[string]any{sample.IDHeader: string(numbered.Payload)}))
	return message
}

// Post hands over a batch without waiting for its outcomes.
func (o *Producer) Post(messages ...sdk.Message) *PostedBatch {
	p, f := o.p, &PostedBatch{Messages: messages}
	copies := p.remember(messages)
	batch := sdk.NewBatch(messages, func(outcomes []error) {
		p.checkUntouched(messages, copies)
		for _, outcome := range outcomes {
			p.Inspect(outcome)
		}
		p.Update(func() {
			f.Outcomes = make([]error, len(messages))
			copy(f.Outcomes, outcomes)
			p.progress++
		})
	})
	f.batch = batch
	if err := p.Call(func(ctx context.Context) error {
		return o.calling.Pass(ctx, func() error { return o.Bound.Send(ctx, batch) })
	}); err != nil {
		batch.ResolveRest(fmt.Errorf("from Send: %w", err))
	}
	return f
}

// remember returns copies of the messages, with which their deliveries are compared.
func (p *Probe) remember(messages []sdk.Message) []sdk.Message {
	copies := make([]sdk.Message, len(messages))
	p.Update(func() {
		for i := range messages {
			copies[i] = messages[i].Clone()
			id := sample.IDOfMessage(&copies[i])
			switch from, numbered := p.Sent[id]; {
			case from.message != nil:
				from.copied = true
			case numbered:
				from.message, from.trail = &copies[i], &trail{sent: time.Now()}
				p.Sent[id] = from
			}
		}
	})
	return copies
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
	p.await(verdict.Unconfirmed, func() bool { return f.Outcomes != nil }, func() string { return fmt.Sprintf("a batch of %d was never resolved", len(f.Messages)) })
	return f.Outcomes
}

// Confirmed waits for the batches, all of which must be confirmed, and returns their ids.
func (p *Probe) Confirmed(batches ...*PostedBatch) (ids []string) {
	for _, f := range batches {
		for i, outcome := range p.Outcomes(f) {
			if outcome != nil {
				p.Stop(&verdict.Verdict{Symptom: verdict.Unconfirmed, Seen: fmt.Sprintf("message %s was not confirmed: %v", sample.Describe(f.Messages[i].Payload), outcome)})
			}
		}
		ids = append(ids, sample.IDsOf(f.Messages)...)
	}
	return ids
}

// ConfirmedSoFar lists the messages of a batch that are confirmed, without waiting for the others.
func (p *Probe) ConfirmedSoFar(f *PostedBatch) (ids []string) {
	for _, i := range f.batch.Confirmed() {
		ids = append(ids, sample.IDOfMessage(&f.Messages[i]))
	}
	if Read(p, func() bool { return f.Outcomes != nil }) {
		ids, _ = p.Sift(f)
	}
	return ids
}

// Sift waits for the batches, and parts the messages that were confirmed from the others.
func (p *Probe) Sift(batches ...*PostedBatch) (confirmed []string, others []sdk.Message) {
	for _, f := range batches {
		for i, outcome := range p.Outcomes(f) {
			if outcome == nil {
				confirmed = append(confirmed, sample.IDOfMessage(&f.Messages[i]))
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
func (o *Producer) Sentinels() []string { return o.Put(o.Marked(sample.SentinelMark, o.Partitions)...) }

// Close must succeed.
func (o *Producer) Close() { o.p.Must("Producer.Close", o.p.Call(o.Shut)) }

// Abandon closes the producer with a context that has ended, so that it may not wait.
func (o *Producer) Abandon() {
	o.p.Must("Producer.Close with an ended context", o.p.Call(func(ctx context.Context) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		o.closed.Store(true)
		_ = o.Bound.Close(ended) // It may well report that it did not wait.
		return nil
	}))
}

// Shut closes the producer, unless it is closed.
func (o *Producer) Shut(ctx context.Context) error {
	if o.closed.Swap(true) {
		return nil
	}
	err := o.calling.Pass(ctx, func() error { return o.Bound.Close(ctx) })
	if o.Process.Ended.Load() {
		return nil
	}
	return err
}

// gate keeps calls from overlapping. Unlike a mutex, it heeds a context.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

// Pass makes the call once no other is under way.
func (g gate) Pass(ctx context.Context, call func() error) error {
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
		return rig.Guarded(call)
	case <-ctx.Done():
		return ctx.Err()
	}
}
