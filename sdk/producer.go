package sdk

import (
	"context"
	"sync"
)

// ProducerSpec says where a producer sends.
type ProducerSpec struct {
	// Binding is the output's name, for logs and errors.
	Binding     string
	Destination string
	// Partitioned says that every message names its partition.
	Partitioned bool
	// PartitionCount is the least number of partitions, at least 1.
	PartitionCount int
	// RequiredGroups get every message even before their first member binds.
	RequiredGroups []string
	// AllowUnroutable lets the binder confirm a message that nobody can get,
	// instead of refusing it with [ErrUnroutable].
	AllowUnroutable bool
	HeaderMode      HeaderMode
	// NativeEncoding asks for payloads to be written as the binder's own serializer settings say.
	NativeEncoding bool
	// Replies says that the messages are replies. Under [Replies.Direct] the producer
	// creates nothing, sends each message to the address in its Route, and confirms
	// one that the address does not take, so that no asker holds up another.
	Replies bool
	// ReturnTo sends to this group's return path instead of the destination. Each message
	// has a [RetryHeader], and Options are those of the group's input. See [Capabilities.Waits].
	ReturnTo string
	// Waiting sends to the waiting destination of this name, such as "10s": the group's if
	// ReturnTo is set, and else the destination's. It must keep each message until that is acked.
	// Without [Capabilities.Waits], Destination is that destination's own name, and one group reads it.
	Waiting string
	// PartitionsChanged, unless it is nil, tells the host that the destination
	// has grown past what [PartitionCounter] reported. It does not block.
	PartitionsChanged func(count int)
	// Stalled is as [ConsumerSpec.Stalled].
	Stalled func(reason string)
	// Options holds the values that were set for [Spec.ProducerOptions].
	Options Options
}

// Producer sends messages to one destination.
type Producer interface {
	// Send hands over a batch, and should return without waiting for the broker
	// so that several batches are in flight. Calls never overlap, and the broker
	// must store each partition's messages in the order of the calls. Send may
	// block while the broker is slow, until its context ends.
	//
	// Each message is resolved when its outcome is known, before or after Send
	// returns. An error from Send means that the producer is broken: the caller
	// resolves what is left of that batch with it.
	//
	// After an unknown outcome the host closes the producer, and sends what was
	// not confirmed again through a new one. So that order survives this, a
	// binder must not store a message after losing an earlier one.
	Send(context.Context, *Batch) error
	// Close waits for the batches in flight until its context ends, and resolves
	// whatever remains as unknown. It never overlaps Send.
	Close(context.Context) error
}

// PartitionCounter is a [Producer] whose destination can have more partitions
// than were asked for. The host spreads keys over the count that it reports
// when it is bound.
type PartitionCounter interface {
	PartitionCount() int
}

// Batch is a run of messages and their outcomes. An outcome is nil when the
// broker has confirmed the message, an error that wraps [ErrRefused] when the
// message was not stored and sending it again cannot help, one that wraps
// [ErrFull], and any other error when its fate is unknown. Its methods may be called from any goroutine.
type Batch struct {
	// Messages is never empty, and never changes.
	Messages []Message

	done     func(outcomes []error)
	mu       sync.Mutex
	resolved []bool
	count    int
	outcomes []error
}

// NewBatch returns a batch that calls done once, when its last message is
// resolved. The outcomes are nil if all were confirmed, and otherwise line up
// with the messages. done must not block.
func NewBatch(messages []Message, done func(outcomes []error)) *Batch {
	return &Batch{Messages: messages, done: done}
}

// SendAndWait hands messages to send as one batch, and returns an outcome for each,
// as parking needs before it acks. What is unresolved when the context ends is unknown.
func SendAndWait(ctx context.Context, messages []Message, send func(context.Context, *Batch) error) []error {
	if len(messages) == 0 {
		return nil
	}
	done := make(chan []error, 1)
	batch := NewBatch(messages, func(outcomes []error) { done <- outcomes })
	defer context.AfterFunc(ctx, func() { batch.ResolveRest(context.Cause(ctx)) })()
	if err := send(ctx, batch); err != nil {
		batch.ResolveRest(err)
	}
	if outcomes := <-done; outcomes != nil {
		return outcomes
	}
	return make([]error, len(messages))
}

// Resolve reports the outcome of message i. Only the first report counts.
func (b *Batch) Resolve(i int, outcome error) {
	b.mu.Lock()
	if b.resolved == nil {
		b.resolved = make([]bool, len(b.Messages))
	}
	if b.count == len(b.Messages) || b.resolved[i] {
		b.mu.Unlock()
		return
	}
	b.resolved[i] = true
	b.record(i, outcome)
	b.count++
	last := b.count == len(b.Messages)
	b.mu.Unlock()
	if last {
		b.done(b.outcomes)
	}
}

// ResolveRest reports one outcome for every message that has none yet.
func (b *Batch) ResolveRest(outcome error) {
	b.mu.Lock()
	if b.count == len(b.Messages) {
		b.mu.Unlock()
		return
	}
	for i := 0; outcome != nil && i < len(b.Messages); i++ {
		if b.resolved == nil || !b.resolved[i] {
			b.record(i, outcome)
		}
	}
	b.count = len(b.Messages)
	b.mu.Unlock()
	b.done(b.outcomes)
}

// Confirmed lists the messages that are confirmed while others of the batch
// still wait for their outcomes. The host reads it, so that one slow partition
// holds up no other.
func (b *Batch) Confirmed() (indexes []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.count == len(b.Messages) {
		return nil
	}
	for i, resolved := range b.resolved {
		if resolved && (b.outcomes == nil || b.outcomes[i] == nil) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (b *Batch) record(i int, outcome error) {
	if outcome == nil {
		return
	}
	if b.outcomes == nil {
		b.outcomes = make([]error, len(b.Messages))
	}
	b.outcomes[i] = outcome
}
