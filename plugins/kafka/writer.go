package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

const (
	// batchBytes is half of a broker's default limit on one partition's batch.
	batchBytes = 512 << 10
	// requestBytes is reached, not checked ahead; brokers take up to 100 MiB.
	requestBytes = 8 << 20
	// maxRecordSize leaves room in those 100 MiB, past which a broker hangs up.
	maxRecordSize = 90 << 20
)

// outgoing is a record on its way, and where to report its outcome.
type outgoing struct {
	sarama.Record
	to    *outbox
	batch *sdk.Batch
	index int
	size  int
}

func recordSize(record *sarama.Record) int {
	const recordFraming, headerFraming = 12, 3
	size := recordFraming + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += headerFraming + len(header.Key) + len(header.Value)
	}
	return size
}

// outbox queues one partition's records.
type outbox struct {
	place
	leader string
	queue  []*outgoing
	busy   bool // a request holds the head of the queue, and owns the fields below

	sealed   []*outgoing // the batch to send, which a retry must repeat exactly
	sequence int32
	limit    int  // bytes in a batch
	singly   int  // how many records go alone, to find the one that the broker refuses
	squeezed bool // the sealed record was too large as it stood
	retry    backoff
}

// writer stores records. Each broker has one request in flight, and the next
// carries all that was queued meanwhile. So no record is stored after an
// earlier one of its partition was lost, and nothing waits on a timer.
type writer struct {
	cluster *cluster
	props   properties
	codec   sarama.CompressionCodec
	squeeze bool // compress a record that is too large, before refusing it
	id      int64
	epoch   int16

	ctx      context.Context // its cause is why the writer is broken
	fail     context.CancelCauseFunc
	finished chan struct{}
	progress signal

	mu      sync.Mutex
	topics  map[string][]*outbox
	queued  int // bytes
	senders *crew
}

func newWriter(ctx context.Context, c *cluster, props properties, squeeze bool) (*writer, error) {
	w := &writer{
		cluster: c, props: props, squeeze: squeeze, id: -1, epoch: -1,
		finished: make(chan struct{}), progress: newSignal(), topics: map[string][]*outbox{},
	}
	if err := w.codec.UnmarshalText([]byte(props.Compression)); err != nil {
		return nil, invalid("compression.type: %w", err)
	}
	if props.Idempotence && props.Acks != "1" {
		err := c.persist(ctx, func() error {
			response, err := askAny(ctx, c, (*sarama.Broker).InitProducerID, &sarama.InitProducerIDRequest{Version: 1})
			if err != nil {
				return err
			}
			w.id, w.epoch = response.ProducerID, response.ProducerEpoch
			return check(response.Err, "idempotent writes to", c.Servers)
		})
		if err != nil {
			return nil, err
		}
	}
	w.ctx, w.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	w.senders = newCrew(w.ctx, w.serve)
	go w.supervise()
	return w, nil
}

// supervise watches for new partitions, and at the end resolves what is left.
func (w *writer) supervise() {
	defer close(w.finished)
	for sleep(w.ctx, w.props.MetadataAge, nil) {
		_ = w.refresh(w.ctx) // a send finds out for itself whether the cluster is gone
	}
	w.mu.Lock()
	topics := w.topics
	w.topics = nil // from here on nothing is queued, and no sender starts
	w.mu.Unlock()
	w.senders.running.Wait()
	for _, boxes := range topics {
		for _, box := range boxes {
			for _, out := range box.queue {
				out.batch.Resolve(out.index, w.broken())
			}
		}
	}
}

// broken returns why the writer has stopped, as an unknown outcome.
func (w *writer) broken() error { return context.Cause(w.ctx) }

// outboxes returns one for each partition of a topic, or none if it does not exist.
func (w *writer) outboxes(ctx context.Context, topic string) ([]*outbox, error) {
	w.mu.Lock()
	boxes := w.topics[topic]
	w.mu.Unlock()
	if boxes != nil {
		return boxes, nil
	}
	found, err := w.cluster.layout(ctx, []string{topic})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.adopt(found)
	return w.topics[topic], errors.Join(err, w.broken())
}

func (w *writer) refresh(ctx context.Context) error {
	w.mu.Lock()
	topics := slices.AppendSeq([]string{}, maps.Keys(w.topics))
	w.mu.Unlock()
	found, err := w.cluster.layout(ctx, topics)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.adopt(found)
	for topic, boxes := range w.topics {
		for _, box := range boxes {
			if len(box.queue) > 0 && slices.Contains(topics, topic) && int(box.partition) >= len(found[topic]) {
				return errDeleted(topic)
			}
		}
	}
	return nil
}

func (w *writer) adopt(found layout) {
	if w.topics == nil {
		return
	}
	for topic, leaders := range found {
		for partition, leader := range leaders {
			if partition == len(w.topics[topic]) {
				w.topics[topic] = append(w.topics[topic], &outbox{place: place{topic, int32(partition)}, limit: batchBytes})
			}
			box := w.topics[topic][partition]
			if box.leader = leader; len(box.queue) > 0 {
				w.senders.wake(leader)
			}
		}
	}
}

// lockBelow takes the lock once fewer than so many bytes are queued. It does not overlap itself.
func (w *writer) lockBelow(ctx context.Context, bytes int) error {
	for {
		w.mu.Lock()
		if w.ctx.Err() == nil && w.queued < bytes {
			return nil
		}
		w.mu.Unlock()
		select {
		case <-w.progress:
		case <-w.ctx.Done():
			return w.broken()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// write queues records, which it then owns.
func (w *writer) write(ctx context.Context, records []outgoing) error {
	if err := w.lockBelow(ctx, int(w.props.BufferMemory)); err != nil {
		w.fail(err) // later records must not overtake these
		return err
	}
	defer w.mu.Unlock()
	for i := range records {
		out := &records[i]
		if len(out.to.queue) == 0 {
			w.senders.wake(out.to.leader)
		}
		out.to.queue = append(out.to.queue, out)
		w.queued += out.size
	}
	return nil
}

func (w *writer) close(ctx context.Context) error {
	err := w.lockBelow(ctx, 1)
	if err == nil {
		w.mu.Unlock()
	} else if w.ctx.Err() != nil {
		err = nil // the senders have been told
	}
	w.fail(errClosed)
	<-w.finished
	return err
}

// serve sends the records of the partitions that one broker leads.
func (w *writer) serve(ctx context.Context, address string, wake signal) {
	var boxes []*outbox
	for wake.wait(ctx) {
		if boxes = w.seal(address, boxes[:0]); len(boxes) == 0 {
			continue
		}
		if err := w.send(ctx, address, boxes); err != nil {
			w.fail(err)
		}
	}
}

// seal picks the next batch of each partition that has records for this broker.
func (w *writer) seal(address string, picked []*outbox) []*outbox {
	w.mu.Lock()
	defer w.mu.Unlock()
	total := 0
	for _, boxes := range w.topics {
		first := anyIndex(len(boxes)) // so that a full request starves no partition
		for i := range boxes {
			box := boxes[(first+i)%len(boxes)]
			if box.leader != address || box.busy || len(box.queue) == 0 {
				continue
			}
			if total >= requestBytes {
				w.senders.wake(address)
				return picked
			}
			if box.sealed == nil {
				count, size := 1, box.queue[0].size
				for ; box.singly == 0 && count < len(box.queue) && size+box.queue[count].size <= box.limit; count++ {
					size += box.queue[count].size
				}
				box.sealed = box.queue[:count]
			}
			total += sizeOf(box.sealed)
			box.busy, picked = true, append(picked, box)
		}
	}
	return picked
}

func sizeOf(records []*outgoing) (size int) {
	for _, out := range records {
		size += out.size
	}
	return size
}

func (w *writer) recordBatch(box *outbox, now time.Time) *sarama.RecordBatch {
	batch := &sarama.RecordBatch{
		Version: 2, Codec: w.codec, CompressionLevel: sarama.CompressionLevelDefault, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: w.id, ProducerEpoch: w.epoch, FirstSequence: box.sequence, PartitionLeaderEpoch: -1,
		Records: make([]*sarama.Record, len(box.sealed)), LastOffsetDelta: int32(len(box.sealed) - 1),
	}
	if w.id < 0 {
		batch.FirstSequence = -1
	}
	if box.squeezed {
		batch.Codec = sarama.CompressionZSTD
	}
	for i, out := range box.sealed {
		out.OffsetDelta, batch.Records[i] = int64(i), &out.Record
	}
	return batch
}

// send makes one request. Its error breaks the writer.
func (w *writer) send(ctx context.Context, address string, boxes []*outbox) error {
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: millis(w.props.RequestTimeout)}
	if w.props.Acks == "1" {
		request.RequiredAcks = sarama.WaitForLocal
	}
	now := time.Now()
	for _, box := range boxes {
		request.AddBatch(box.topic, box.partition, w.recordBatch(box, now))
	}
	response, failure := ask(ctx, w.cluster, target{address: address}, (*sarama.Broker).Produce, request)
	var fatal, trouble error
	var oldest *backoff
	for _, box := range boxes {
		err := failure
		if err == nil {
			err = w.conclude(box, response.GetBlock(box.topic, box.partition))
		}
		switch {
		case err == nil:
			box.retry = backoff{}
		case !passing(err):
			fatal = err
		case oldest == nil || !box.retry.since.IsZero():
			oldest, trouble = &box.retry, err
		}
	}
	if fatal != nil {
		return fatal
	}
	if trouble != nil {
		if !oldest.pause(ctx, w.props.DeliveryTimeout) {
			return fmt.Errorf("not confirmed within delivery.timeout.ms: %w", trouble)
		}
		if err := w.refresh(ctx); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, box := range boxes {
		if box.busy = false; len(box.queue) > 0 {
			w.senders.wake(box.leader)
		}
	}
	return nil
}

// conclude acts on the broker's answer for one partition. A batch that the
// broker refuses uses up no sequence numbers, so it can be cut anew.
func (w *writer) conclude(box *outbox, block *sarama.ProduceResponseBlock) error {
	if block == nil {
		return sarama.ErrIncompleteResponse
	}
	count := len(box.sealed)
	switch block.Err {
	case sarama.ErrNoError, sarama.ErrDuplicateSequenceNumber:
		box.sequence = (box.sequence + int32(count)) & math.MaxInt32
		w.resolve(box, nil)
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		switch size := sizeOf(box.sealed); {
		case count > 1:
			box.limit, box.sealed = size/2, nil
		case w.squeeze && !box.squeezed:
			box.squeezed = true
		default:
			w.resolve(box, fmt.Errorf("%w: topic %q does not take a record of %d bytes; raise its %s", sdk.ErrTooLarge, box.topic, size, maxMessageBytes))
		}
	case sarama.ErrInvalidRecord, sarama.ErrInvalidMessage, sarama.ErrInvalidTimestamp:
		if count > 1 {
			box.singly, box.sealed = count, nil
			break
		}
		reason := block.Err.Error()
		if len(block.RecordErrors) > 0 && block.RecordErrors[0].BatchIndexErrorMessage != nil {
			reason = *block.RecordErrors[0].BatchIndexErrorMessage
		}
		w.resolve(box, refused("topic %q: %s", box.topic, reason))
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic:
		w.resolve(box, refused("this client may not write to topic %q; check the broker's ACLs: %w", box.topic, block.Err))
	default:
		return check(block.Err, "topic", box.topic)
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
	box.sealed, box.squeezed, box.singly = nil, false, max(0, box.singly-count)
	w.progress.raise()
}

func millis(duration time.Duration) int32 { return int32(min(duration.Milliseconds(), math.MaxInt32)) }
