package produce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk/wake"
)

// WriterOptions may be left out, but for the logger. The functions must not block.
type WriterOptions struct {
	Logger *slog.Logger
	// Transaction, if set, is whose records these are.
	Transaction *Transactional
	grown       func(topic string, partitions int)
	stalled     func(reason string)
}

// Writer stores records. A request carries all that was queued since the last, and one that
// finds none in flight waits for nothing. Sequence numbers let several be in flight: the broker
// stores no record after an earlier one of its partition was lost.
type Writer struct {
	WriterOptions
	cluster *client.Cluster
	props   client.Properties
	codec   sarama.CompressionCodec
	id      int64
	epoch   int16
	// preamble starts the body of each request.
	preamble []byte

	ctx  context.Context // its cause is why the writer is broken
	fail context.CancelCauseFunc
	// Requests outlive ctx, so that one partition's failure leaves no other's outcome unknown.
	requests context.Context
	abort    context.CancelFunc
	finished chan struct{}

	sending sync.WaitGroup

	progress, stale wake.Signal

	mu      sync.Mutex
	topics  map[string][]*Buffer
	queued  int                // bytes
	senders map[string]*sender // by broker
	stuck   *Buffer            // what stalled was last told of
}

// NewWriter starts a writer, which must be closed.
func NewWriter(ctx context.Context, c *client.Cluster, props client.Properties, options WriterOptions) (*Writer, error) {
	w := &Writer{
		cluster: c, props: props, WriterOptions: options, senders: map[string]*sender{}, id: -1, epoch: -1,
		finished: make(chan struct{}), progress: wake.NewSignal(), stale: wake.NewSignal(), topics: map[string][]*Buffer{},
		preamble: preambleOf(props, options.Transaction),
	}
	if err := w.codec.UnmarshalText([]byte(props.Compression)); err != nil {
		return nil, client.Invalid("compression.type: %w", err)
	}
	if t := options.Transaction; t != nil {
		w.id, w.epoch = t.ProducerID, t.Epoch
	} else if props.Idempotence && props.Acks != "1" {
		if err := c.Retry(ctx, func() error { return w.initProducerID(ctx) }); err != nil {
			return nil, err
		}
	}
	w.requests, w.abort = context.WithCancel(context.WithoutCancel(ctx))
	w.ctx, w.fail = context.WithCancelCause(w.requests)
	go w.supervise()
	return w, nil
}

func (w *Writer) initProducerID(ctx context.Context) error {
	response, err := client.AskAny(ctx, w.cluster, (*sarama.Broker).InitProducerID, &sarama.InitProducerIDRequest{Version: 1})
	if err != nil {
		return err
	}
	if response.Err == sarama.ErrClusterAuthorizationFailed {
		return client.Invalid("this client may not write; in the broker's ACLs grant it Write on the topic, "+
			"and before Kafka 2.8 IdempotentWrite on the cluster: %w", response.Err)
	}
	w.id, w.epoch = response.ProducerID, response.ProducerEpoch
	return client.Check(response.Err, "idempotent writes to", w.cluster.Servers)
}

// supervise refreshes the metadata, soon while a partition is in trouble, and
// at the end resolves what is left.
func (w *Writer) supervise() {
	defer close(w.finished)
	for pauses := client.NewBackOff(); w.stale.Wait(w.ctx, time.After(w.props.MetadataAge)); pauses.Reset() {
		for w.ctx.Err() == nil && w.review() {
			wake.Sleep(w.ctx, pauses.NextBackOff())
		}
	}
	w.mu.Lock()
	topics := w.topics
	w.topics = nil // from here on nothing is queued, and no sender starts
	w.reportStall(nil)
	w.mu.Unlock()
	w.sending.Wait()
	w.abort()
	for _, buffers := range topics {
		for _, buf := range buffers {
			buf.unpass()
			buf.unseal(0)
			for _, out := range buf.queue {
				out.resolve(w.Broken())
			}
		}
	}
}

// Broken returns why the writer has stopped, as an unknown outcome.
func (w *Writer) Broken() error { return context.Cause(w.ctx) }

// review refreshes the metadata and lets held partitions try again. It reports whether any needs watching.
func (w *Writer) review() (watch bool) {
	w.mu.Lock()
	topics := slices.AppendSeq([]string{}, maps.Keys(w.topics))
	w.mu.Unlock()
	found, err := w.refresh(w.ctx, topics)

	w.mu.Lock()
	defer w.mu.Unlock()
	var stuck *Buffer
	for _, topic := range topics {
		for _, buf := range w.topics[topic] {
			overdue := !buf.began.IsZero() && time.Since(buf.began) >= client.StallAfter
			if overdue && (stuck == nil || buf.began.Before(stuck.began)) {
				stuck = buf
			}
			watch = watch || overdue || buf.trouble != nil
			switch {
			case buf.trouble == nil: // a send finds out for itself what is amiss
			case err != nil && !client.Retriable(err):
				w.fail(err)
			case err == nil && int(buf.Partition) >= len(found[topic]):
				w.fail(client.Deleted(topic))
			case time.Since(buf.failed) > w.props.DeliveryTimeout:
				w.fail(fmt.Errorf("partition %d was not confirmed within delivery.timeout.ms: %w", buf.Partition, buf.trouble))
			case buf.held:
				w.release(buf)
			}
		}
	}
	w.reportStall(stuck)
	return watch
}

// release lets a held partition try again, without the unsent records that another can take.
func (w *Writer) release(buf *Buffer) {
	unsent := buf.queue
	buf.queue = nil
	for _, out := range unsent {
		w.enqueue(out)
	}
	buf.held = false
	if buf.empty() {
		buf.trouble, buf.began = nil, time.Time{}
	}
	w.schedule(buf)
}

func (w *Writer) reportStall(stuck *Buffer) {
	if stuck == w.stuck || w.stalled == nil {
		return
	}
	w.stuck = stuck
	switch {
	case stuck == nil:
		w.stalled("")
	case stuck.leader == "":
		w.stalled(fmt.Sprintf("partition %d of topic %q has no leader", stuck.Partition, stuck.Topic))
	case stuck.trouble != nil:
		w.stalled(fmt.Sprintf("partition %d of topic %q cannot be written: %v", stuck.Partition, stuck.Topic, stuck.trouble))
	case w.cluster.Throttle(stuck.leader, client.ProduceTraffic) > 0:
		w.stalled(fmt.Sprintf("Kafka at %s throttles this client, which is over its produce quota", stuck.leader))
	default:
		w.stalled(fmt.Sprintf("Kafka at %s is slow to confirm partition %d of topic %q", stuck.leader, stuck.Partition, stuck.Topic))
	}
}

// Buffers returns one for each partition of a topic, or none if it does not exist.
func (w *Writer) Buffers(ctx context.Context, topic string) ([]*Buffer, error) {
	w.mu.Lock()
	buffers := w.topics[topic]
	w.mu.Unlock()
	if buffers != nil {
		return buffers, nil
	}
	return w.freshBuffers(ctx, topic)
}

// freshBuffers is [Writer.Buffers] after asking the cluster.
func (w *Writer) freshBuffers(ctx context.Context, topic string) ([]*Buffer, error) {
	_, err := w.refresh(ctx, []string{topic})
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.topics[topic], errors.Join(err, w.Broken())
}

// refresh adopts the topics' partitions and leaders.
func (w *Writer) refresh(ctx context.Context, topics []string) (client.Layout, error) {
	found, err := w.cluster.Layout(ctx, topics)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics == nil {
		return found, err
	}
	for topic, leaders := range found {
		before := len(w.topics[topic])
		for partition, leader := range leaders {
			if partition >= before {
				w.topics[topic] = append(w.topics[topic], &Buffer{TopicPartition: client.TopicPartition{Topic: topic, Partition: int32(partition)}, epoch: w.epoch, limit: batchBytes})
			}
			buf := w.topics[topic][partition]
			buf.leader = leader
			w.schedule(buf)
		}
		if len(leaders) > before && w.grown != nil {
			w.grown(topic, len(leaders))
		}
	}
	return found, err
}

// schedule has a partition's records sent, or its leader looked for.
func (w *Writer) schedule(buf *Buffer) {
	switch {
	case buf.empty() || buf.held || buf.inFlight > 0 && buf.via != buf.leader: // an answer brings it back here
	case buf.leader == "":
		buf.hold(client.Check(sarama.ErrLeaderNotAvailable, "topic", buf.Topic))
		w.stale.Raise()
	default:
		w.wakeSender(buf.leader)
	}
}

// place moves a record to a healthy partition, if it is movable.
func (w *Writer) place(out *Record) {
	if out.movable && !out.to.healthy() {
		buffers := w.topics[out.to.Topic]
		for i, first := 0, rand.IntN(max(1, len(buffers))); i < len(buffers) && !out.to.healthy(); i++ {
			if buf := buffers[(first+i)%len(buffers)]; buf.healthy() {
				out.to = buf
			}
		}
	}
}

func (w *Writer) enqueue(out *Record) {
	w.place(out)
	out.to.queue = append(out.to.queue, out)
	if len(out.to.queue) == 1 {
		w.schedule(out.to)
	}
}

// awaitBelow waits until fewer than so many bytes are queued. It does not overlap itself.
func (w *Writer) awaitBelow(ctx context.Context, bytes int) error {
	for {
		w.mu.Lock()
		queued := w.queued
		w.mu.Unlock()
		if queued < bytes {
			return nil
		}
		select {
		case <-w.progress:
		case <-w.finished:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Write queues records, which it then owns.
func (w *Writer) Write(ctx context.Context, records []Record) error {
	if err := w.awaitBelow(ctx, int(w.props.BufferMemory)); err != nil {
		w.fail(err) // later records must not overtake these
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.Broken(); err != nil {
		return err
	}
	for i := range records {
		w.enqueue(&records[i])
		w.queued += records[i].content.Size()
	}
	return nil
}

// Close waits for what is queued until the context ends, and resolves the rest as unknown.
func (w *Writer) Close(ctx context.Context) error {
	err := w.awaitBelow(ctx, 1)
	w.fail(client.ErrClosed)
	w.abort()
	<-w.finished
	return err
}
