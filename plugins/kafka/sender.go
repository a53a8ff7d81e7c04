package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// batchBytes is half of a broker's default limit on one partition's batch.
	batchBytes = 512 << 10
	// requestBytes bounds a request of several records, unless max.request.size does.
	requestBytes = 8 << 20
	// maxRecordSize leaves room in the 100 MiB past which a broker hangs up.
	maxRecordSize = 90 << 20
)

// Upper bounds on the bytes that the protocol puts around each part of a request.
const requestFraming, batchFraming, recordFraming, headerFraming = 26, 75, 32, 8

func recordSize(record *sarama.Record) int {
	size := recordFraming + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += headerFraming + len(header.Key) + len(header.Value)
	}
	return size
}

func sizeOf(records []*outgoing) (size int) {
	for _, out := range records {
		size += out.size
	}
	return size
}

// serve sends the records of the partitions that one broker leads.
func (w *writer) serve(ctx context.Context, address string, work wake.Signal) {
	var boxes []*outbox
	for await(ctx, work, nil) {
		boxes = w.seal(address, boxes[:0])
		if len(boxes) > 0 {
			w.send(address, boxes)
		}
	}
}

// seal picks the next batch of each partition that has records for this broker, as far as they fit in a request.
func (w *writer) seal(address string, picked []*outbox) []*outbox {
	w.mu.Lock()
	defer w.mu.Unlock()
	most := min(cmp.Or(int(w.props.MaxRequestSize), requestBytes), maxRecordSize) - requestFraming - len(w.props.ClientID)
	room, now := most, time.Now()
	for topic, boxes := range w.topics {
		first, framing := rand.IntN(len(boxes)), batchFraming+len(topic) // so that a full request starves no partition
		for i := range boxes {
			box := boxes[(first+i)%len(boxes)]
			if box.leader != address || box.busy || box.held || len(box.queue) == 0 {
				continue
			}
			batch := box.nextBatch(most - framing)
			room -= framing + sizeOf(batch)
			if room < 0 && len(picked) > 0 {
				w.senders.wake(address)
				return picked
			}
			if box.began.IsZero() {
				box.began = now
			}
			box.sealed, box.busy, picked = batch, true, append(picked, box)
		}
	}
	return picked
}

// nextBatch returns the batch to repeat, or else the first record and those that fit with it.
func (o *outbox) nextBatch(bytes int) []*outgoing {
	if o.sealed != nil {
		return o.sealed
	}
	count, size := 1, o.queue[0].size
	for ; o.singly == 0 && count < len(o.queue) && size+o.queue[count].size <= min(o.limit, bytes); count++ {
		size += o.queue[count].size
	}
	return o.queue[:count]
}

func (w *writer) recordBatch(box *outbox, now time.Time) *sarama.RecordBatch {
	first := cmp.Or(box.sealed[0].time, now)
	batch := &sarama.RecordBatch{
		Version: 2, Codec: w.codec, CompressionLevel: sarama.CompressionLevelDefault, FirstTimestamp: first, MaxTimestamp: first,
		ProducerID: w.id, ProducerEpoch: box.epoch, FirstSequence: box.sequence, PartitionLeaderEpoch: -1,
		Records: make([]*sarama.Record, len(box.sealed)), LastOffsetDelta: int32(len(box.sealed) - 1),
	}
	if w.id < 0 {
		batch.FirstSequence = -1
	}
	if box.squeezed {
		batch.Codec = sarama.CompressionZSTD
	}
	for i, out := range box.sealed {
		out.OffsetDelta, out.TimestampDelta, batch.Records[i] = int64(i), 0, &out.Record
		if at := cmp.Or(out.time, now); !at.Equal(first) {
			out.TimestampDelta = at.Sub(first)
			if at.After(batch.MaxTimestamp) {
				batch.MaxTimestamp = at
			}
		}
	}
	return batch
}

// send makes one request, and acts on each partition's outcome.
func (w *writer) send(address string, boxes []*outbox) {
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: millis(w.props.RequestTimeout)}
	if w.props.Acks == "1" {
		request.RequiredAcks = sarama.WaitForLocal
	}
	now := time.Now().Truncate(time.Millisecond)
	for _, box := range boxes {
		request.AddBatch(box.topic, box.partition, w.recordBatch(box, now))
	}
	overdue := time.AfterFunc(stallAfter, w.stale.Raise)
	response, failure := ask(w.requests, w.cluster, target{address: address}, (*sarama.Broker).Produce, request)
	overdue.Stop()
	for _, box := range boxes {
		err := failure
		if err == nil {
			err = w.conclude(box, response.GetBlock(box.topic, box.partition))
		}
		w.finish(box, err)
	}
}

// finish ends a request's hold on a partition.
func (w *writer) finish(box *outbox, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	box.busy = false
	switch {
	case err == nil:
		box.trouble, box.began = nil, time.Time{}
		w.schedule(box)
	case passing(err) || isAny(err, sarama.ErrInvalidMessage): // the last is a checksum that failed on the way
		box.repeated = true
		box.inDoubt = box.inDoubt || errors.Is(err, errLink) || isAny(err, sarama.ErrRequestTimedOut, sarama.ErrNotEnoughReplicasAfterAppend)
		box.hold(err)
		w.stale.Raise()
	default:
		w.fail(err)
	}
}

// conclude acts on the broker's answer for one partition.
func (w *writer) conclude(box *outbox, block *sarama.ProduceResponseBlock) error {
	if block == nil {
		return sarama.ErrIncompleteResponse
	}
	switch code := block.Err; {
	case code == sarama.ErrNoError, code == sarama.ErrDuplicateSequenceNumber && box.repeated:
		box.sequence = (box.sequence + int32(len(box.sealed))) & math.MaxInt32
		w.resolve(box, nil)
		return nil
	case isAny(code, sarama.ErrUnknownProducerID, sarama.ErrOutOfOrderSequenceNumber) && box.sequence > 0:
		// The partition has forgotten this producer, as after retention or an unclean election.
		return box.renumber()
	case isAny(code, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge,
		sarama.ErrInvalidRecord, sarama.ErrInvalidTimestamp, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		return w.refuse(box, block)
	default:
		return check(code, "topic", box.topic)
	}
}

// renumber starts a new epoch, in which the broker takes nothing for a duplicate of what went before.
func (o *outbox) renumber() error {
	if o.epoch == math.MaxInt16 {
		return errors.New("the producer id has run out of epochs")
	}
	if o.epoch >= 0 {
		o.epoch++
	}
	o.sequence, o.repeated = 0, false
	return nil
}

// refuse cuts a batch that the broker has refused anew, or fails the record that is to blame.
// The broker refuses before it looks for duplicates, so an earlier attempt may have been stored.
func (w *writer) refuse(box *outbox, block *sarama.ProduceResponseBlock) error {
	if box.inDoubt {
		return fmt.Errorf("topic %q may have stored a batch that it now refuses: %w", box.topic, block.Err)
	}
	if box.repeated {
		if err := box.renumber(); err != nil {
			return err
		}
	}
	count, size := len(box.sealed), sizeOf(box.sealed)
	tooLarge := isAny(block.Err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge)
	switch {
	case isAny(block.Err, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		w.resolve(box, refused("this client may not write to topic %q; check the broker's ACLs: %w", box.topic, block.Err))
	case tooLarge && count > 1:
		box.limit, box.sealed = size/2, nil
	case tooLarge && w.squeeze && !box.squeezed:
		box.squeezed = true
	case tooLarge:
		w.resolve(box, fmt.Errorf("%w: topic %q does not take a record of %d bytes; raise its %s", sdk.ErrTooLarge, box.topic, size, maxMessageBytes))
	case count > 1:
		box.singly, box.sealed = count, nil
	case len(block.RecordErrors) > 0 && block.RecordErrors[0].BatchIndexErrorMessage != nil:
		w.resolve(box, refused("topic %q: %s", box.topic, *block.RecordErrors[0].BatchIndexErrorMessage))
	default:
		w.resolve(box, refused("topic %q: %w", box.topic, block.Err))
	}
	return nil
}

// resolve reports the outcome of the sealed batch, and drops it from the queue.
func (w *writer) resolve(box *outbox, outcome error) {
	count := len(box.sealed)
	for _, out := range box.sealed {
		out.batch.Resolve(out.index, outcome)
	}
	w.mu.Lock()
	w.queued -= sizeOf(box.sealed)
	box.queue = slices.Delete(box.queue, 0, count)
	w.mu.Unlock()
	box.sealed, box.singly = nil, max(0, box.singly-count)
	box.squeezed, box.repeated, box.inDoubt = false, false, false
	w.progress.Raise()
}

func millis(duration time.Duration) int32 { return int32(min(duration.Milliseconds(), math.MaxInt32)) }
