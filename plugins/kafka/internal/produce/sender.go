package produce

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// batchBytes is half of a broker's default limit on one partition's batch.
	batchBytes = 512 << 10
	// requestBytes bounds a request of several records, unless max.request.size does.
	requestBytes = 8 << 20
)

// Upper bounds on the bytes that the protocol puts around a request's batches, and around a batch's records.
const requestFraming, batchFraming = 26, 75

func sizeOf(records []*Record) (size int) {
	for _, out := range records {
		size += out.size
	}
	return size
}

// wakeSender starts a broker's send loop on first need. The writer's lock must be held.
func (w *Writer) wakeSender(address string) {
	work, started := w.senders[address]
	if !started && w.ctx.Err() == nil {
		work = wake.NewSignal()
		w.senders[address] = work
		w.sending.Go(func() { w.sendLoop(address, work) })
	}
	work.Raise()
}

// sendLoop sends the records of the partitions that one broker leads.
func (w *Writer) sendLoop(address string, work wake.Signal) {
	var buffers []*Buffer
	for work.Wait(w.ctx, nil) {
		buffers = w.seal(address, buffers[:0])
		if len(buffers) > 0 {
			w.send(address, buffers)
		}
	}
}

// seal picks the next batch of each partition that has records for this broker, as far as they fit in a request.
func (w *Writer) seal(address string, picked []*Buffer) []*Buffer {
	w.mu.Lock()
	defer w.mu.Unlock()
	most := min(cmp.Or(int(w.props.MaxRequestSize), requestBytes), record.MaxSize) - requestFraming - len(w.props.ClientID)
	room, now := most, time.Now()
	for topic, buffers := range w.topics {
		first, framing := rand.IntN(len(buffers)), batchFraming+len(topic) // so that a full request starves no partition
		for i := range buffers {
			buf := buffers[(first+i)%len(buffers)]
			if buf.leader != address || buf.busy || buf.held || len(buf.queue) == 0 {
				continue
			}
			batch := buf.nextBatch(most - framing)
			room -= framing + sizeOf(batch)
			if room < 0 && len(picked) > 0 {
				w.wakeSender(address)
				return picked
			}
			if buf.began.IsZero() {
				buf.began = now
			}
			buf.sealed, buf.busy, picked = batch, true, append(picked, buf)
		}
	}
	return picked
}

// nextBatch returns the batch to repeat, or else the first record and those that fit with it.
func (b *Buffer) nextBatch(bytes int) []*Record {
	if b.sealed != nil {
		return b.sealed
	}
	count, size := 1, b.queue[0].size
	for ; b.singly == 0 && count < len(b.queue) && size+b.queue[count].size <= min(b.limit, bytes); count++ {
		size += b.queue[count].size
	}
	return b.queue[:count]
}

func (w *Writer) recordBatch(buf *Buffer, now time.Time) *sarama.RecordBatch {
	first := cmp.Or(buf.sealed[0].time, now)
	batch := &sarama.RecordBatch{
		Version: 2, Codec: w.codec, CompressionLevel: sarama.CompressionLevelDefault, FirstTimestamp: first, MaxTimestamp: first,
		ProducerID: w.id, ProducerEpoch: buf.epoch, FirstSequence: buf.sequence, PartitionLeaderEpoch: -1, IsTransactional: w.Transaction != nil,
		Records: make([]*sarama.Record, len(buf.sealed)), LastOffsetDelta: int32(len(buf.sealed) - 1),
	}
	if w.id < 0 {
		batch.FirstSequence = -1
	}
	if buf.squeezed {
		batch.Codec = sarama.CompressionZSTD
	}
	for i, out := range buf.sealed {
		out.content.OffsetDelta, out.content.TimestampDelta, batch.Records[i] = int64(i), 0, &out.content
		if at := cmp.Or(out.time, now); !at.Equal(first) {
			out.content.TimestampDelta = at.Sub(first)
			if at.After(batch.MaxTimestamp) {
				batch.MaxTimestamp = at
			}
		}
	}
	return batch
}

// send makes one request, and acts on each partition's outcome.
func (w *Writer) send(address string, buffers []*Buffer) {
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: client.Millis(w.props.RequestTimeout)}
	if w.props.Acks == "1" {
		request.RequiredAcks = sarama.WaitForLocal
	}
	if w.Transaction != nil {
		request.TransactionalID = &w.Transaction.ID
	}
	now := time.Now().Truncate(time.Millisecond)
	for _, buf := range buffers {
		request.AddBatch(buf.Topic, buf.Partition, w.recordBatch(buf, now))
	}
	overdue := time.AfterFunc(client.StallAfter, w.stale.Raise)
	response, failure := client.Ask(w.requests, w.cluster, client.Target{Address: address}, (*sarama.Broker).Produce, request)
	overdue.Stop()
	for _, buf := range buffers {
		err := failure
		if err == nil {
			err = w.conclude(buf, response.GetBlock(buf.Topic, buf.Partition))
		}
		w.finish(buf, err)
	}
}

// finish ends a request's hold on a partition.
func (w *Writer) finish(buf *Buffer, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	buf.busy = false
	switch {
	case err == nil:
		buf.trouble, buf.began = nil, time.Time{}
		w.schedule(buf)
	case client.Retriable(err) || client.IsAny(err, sarama.ErrInvalidMessage): // the last is a checksum that failed on the way
		// A broker says this before it appends, also when it cannot yet verify a transaction.
		buf.repeated = buf.repeated || !client.IsAny(err, sarama.ErrNotEnoughReplicas)
		buf.inDoubt = buf.inDoubt || errors.Is(err, client.ErrNoAnswer) || client.IsAny(err, sarama.ErrRequestTimedOut, sarama.ErrNotEnoughReplicasAfterAppend)
		buf.hold(err)
		w.stale.Raise()
	default:
		w.fail(err)
	}
}

// conclude acts on the broker's answer for one partition.
func (w *Writer) conclude(buf *Buffer, block *sarama.ProduceResponseBlock) error {
	if block == nil {
		return sarama.ErrIncompleteResponse
	}
	switch code := block.Err; {
	case code == sarama.ErrNoError, code == sarama.ErrDuplicateSequenceNumber && buf.repeated:
		buf.sequence = (buf.sequence + int32(len(buf.sealed))) & math.MaxInt32
		w.resolve(buf, nil)
		return nil
	case client.IsAny(code, sarama.ErrUnknownProducerID, sarama.ErrOutOfOrderSequenceNumber) && buf.sequence > 0:
		// The partition has forgotten this producer, as after retention or an unclean election.
		if code == sarama.ErrOutOfOrderSequenceNumber {
			w.Logger.Warn("the partition expects another sequence number, so the broker may have lost records that it had confirmed; going on",
				"topic", buf.Topic, "partition", buf.Partition)
		}
		return w.renumber(buf)
	case client.IsAny(code, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge,
		sarama.ErrInvalidRecord, sarama.ErrInvalidTimestamp, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		return w.refuse(buf, block)
	default:
		return client.Check(code, "topic", buf.Topic)
	}
}

// renumber starts a new epoch, in which the broker takes nothing for a duplicate of what went before.
func (w *Writer) renumber(b *Buffer) error {
	if w.Transaction != nil { // only its coordinator can
		return fmt.Errorf("topic %q %w", b.Topic, ErrNeedsEpoch)
	}
	if b.epoch == math.MaxInt16 {
		return errors.New("the producer id has run out of epochs")
	}
	if b.epoch >= 0 {
		b.epoch++
	}
	b.sequence, b.repeated = 0, false
	return nil
}

// refuse cuts a batch that the broker has refused anew, or fails the record that is to blame.
// The broker refuses before it looks for duplicates, so an earlier attempt may have been stored.
func (w *Writer) refuse(buf *Buffer, block *sarama.ProduceResponseBlock) error {
	if buf.inDoubt {
		return fmt.Errorf("topic %q may have stored a batch that it now refuses: %w", buf.Topic, block.Err)
	}
	if buf.repeated {
		if err := w.renumber(buf); err != nil {
			return err
		}
	}
	count, size := len(buf.sealed), sizeOf(buf.sealed)
	tooLarge := client.IsAny(block.Err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge)
	switch {
	case client.IsAny(block.Err, sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic):
		w.resolve(buf, refused("this client may not write to topic %q; check the broker's ACLs: %w", buf.Topic, block.Err))
	case tooLarge && count > 1:
		buf.limit, buf.sealed = size/2, nil
	case tooLarge && buf.sealed[0].squeeze && !buf.squeezed:
		buf.squeezed = true
	case tooLarge:
		w.resolve(buf, fmt.Errorf("%w: topic %q does not take a record of %d bytes; raise its %s", sdk.ErrTooLarge, buf.Topic, size, client.MaxMessageBytes))
	case count > 1:
		buf.singly, buf.sealed = count, nil
	case len(block.RecordErrors) > 0 && block.RecordErrors[0].BatchIndexErrorMessage != nil:
		w.resolve(buf, refused("topic %q: %s", buf.Topic, *block.RecordErrors[0].BatchIndexErrorMessage))
	case block.ErrorMessage != nil:
		w.resolve(buf, refused("topic %q: %s", buf.Topic, *block.ErrorMessage))
	default:
		w.resolve(buf, refused("topic %q: %w", buf.Topic, block.Err))
	}
	return nil
}

// resolve reports the outcome of the sealed batch, and drops it from the queue.
func (w *Writer) resolve(buf *Buffer, outcome error) {
	count := len(buf.sealed)
	for _, out := range buf.sealed {
		out.batch.Resolve(out.index, outcome)
	}
	w.mu.Lock()
	w.queued -= sizeOf(buf.sealed)
	buf.queue = slices.Delete(buf.queue, 0, count)
	w.mu.Unlock()
	buf.sealed, buf.singly = nil, max(0, buf.singly-count)
	buf.squeezed, buf.repeated, buf.inDoubt = false, false, false
	w.progress.Raise()
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sdk.ErrRefused, fmt.Errorf(format, args...))
}
