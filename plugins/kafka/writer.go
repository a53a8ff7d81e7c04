package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// stallAfter is longer than a change of leader takes.
const stallAfter = 3 * time.Second

// outgoing is a record on its way, and where to report its outcome.
type outgoing struct {
	sarama.Record
	time    time.Time // zero for the time of sending
	to      *outbox
	movable bool // any partition of the topic will do
	batch   *sdk.Batch
	index   int
	size    int
}

// outbox queues one partition's records.
type outbox struct {
	place
	leader  string
	queue   []*outgoing
	began   time.Time // when the head of the queue got its turn
	trouble error     // why its last attempt failed
	failed  time.Time // when its first did
	held    bool      // until the metadata has been refreshed
	busy    bool      // a request holds the head of the queue, and owns the fields below

	sealed   []*outgoing // the batch to send, which a retry must repeat exactly
	epoch    int16
	sequence int32
	limit    int  // bytes in a batch
	singly   int  // how many records go alone, to find the one that the broker refuses
	squeezed bool // the sealed record was too large as it stood
	repeated bool // the sealed batch has been sent before
	inDoubt  bool // and that may well have stored it
}

func (o *outbox) healthy() bool { return o.leader != "" && o.trouble == nil }

// hold keeps the queue back until the metadata has been refreshed.
func (o *outbox) hold(trouble error) {
	if o.trouble == nil {
		o.failed = time.Now()
	}
	if o.began.IsZero() {
		o.began = o.failed
	}
	o.trouble, o.held = trouble, true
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

	ctx  context.Context // its cause is why the writer is broken
	fail context.CancelCauseFunc
	// Requests outlive ctx, so that one partition's failure leaves no other's outcome unknown.
	requests context.Context
	abort    context.CancelFunc
	finished chan struct{}

	progress, stale wake.Signal

	mu      sync.Mutex
	topics  map[string][]*outbox
	queued  int // bytes
	senders *crew
	grown   func(topic string, partitions int)
	stalled func(reason string)
	stuck   *outbox // what stalled was last told of
}

func newWriter(ctx context.Context, c *cluster, props properties, squeeze bool) (*writer, error) {
	w := &writer{
		cluster: c, props: props, squeeze: squeeze, id: -1, epoch: -1,
		finished: make(chan struct{}), progress: wake.NewSignal(), stale: wake.NewSignal(), topics: map[string][]*outbox{},
	}
	if err := w.codec.UnmarshalText([]byte(props.Compression)); err != nil {
		return nil, invalid("compression.type: %w", err)
	}
	if props.Idempotence && props.Acks != "1" {
		if err := c.persist(ctx, func() error { return w.initProducerID(ctx) }); err != nil {
			return nil, err
		}
	}
	w.requests, w.abort = context.WithCancel(context.WithoutCancel(ctx))
	w.ctx, w.fail = context.WithCancelCause(w.requests)
	w.senders = newCrew(w.ctx, w.serve)
	go w.supervise()
	return w, nil
}

func (w *writer) initProducerID(ctx context.Context) error {
	response, err := askAny(ctx, w.cluster, (*sarama.Broker).InitProducerID, &sarama.InitProducerIDRequest{Version: 1})
	if err != nil {
		return err
	}
	if response.Err == sarama.ErrClusterAuthorizationFailed {
		return invalid("this client may not write; in the broker's ACLs grant it Write on the topic, "+
			"and before Kafka 2.8 IdempotentWrite on the cluster: %w", response.Err)
	}
	w.id, w.epoch = response.ProducerID, response.ProducerEpoch
	return check(response.Err, "idempotent writes to", w.cluster.Servers)
}

// supervise refreshes the metadata, soon while a partition is in trouble, and
// at the end resolves what is left.
func (w *writer) supervise() {
	defer close(w.finished)
	for pauses := newBackOff(); w.ctx.Err() == nil; pauses.Reset() {
		select {
		case <-w.stale:
		case <-time.After(w.props.MetadataAge):
		case <-w.ctx.Done():
		}
		for w.ctx.Err() == nil && w.review() {
			wake.Sleep(w.ctx, pauses.NextBackOff())
		}
	}
	w.mu.Lock()
	topics := w.topics
	w.topics = nil // from here on nothing is queued, and no sender starts
	w.reportStall(nil)
	w.mu.Unlock()
	w.senders.running.Wait()
	w.abort()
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

// review refreshes the metadata and lets held partitions try again. It reports whether any needs watching.
func (w *writer) review() (watch bool) {
	w.mu.Lock()
	topics := slices.AppendSeq([]string{}, maps.Keys(w.topics))
	w.mu.Unlock()
	found, err := w.refresh(w.ctx, topics)

	w.mu.Lock()
	defer w.mu.Unlock()
	var stuck *outbox
	for _, topic := range topics {
		for _, box := range w.topics[topic] {
			overdue := !box.began.IsZero() && time.Since(box.began) >= stallAfter
			if overdue && (stuck == nil || box.began.Before(stuck.began)) {
				stuck = box
			}
			watch = watch || overdue || box.trouble != nil
			switch {
			case box.trouble == nil: // a send finds out for itself what is amiss
			case err != nil && !passing(err):
				w.fail(err)
			case err == nil && int(box.partition) >= len(found[topic]):
				w.fail(errDeleted(topic))
			case time.Since(box.failed) > w.props.DeliveryTimeout:
				w.fail(fmt.Errorf("partition %d was not confirmed within delivery.timeout.ms: %w", box.partition, box.trouble))
			case box.held:
				w.release(box)
			}
		}
	}
	w.reportStall(stuck)
	return watch
}

// release lets a held partition try again, without the unsent records that another can take.
func (w *writer) release(box *outbox) {
	unsent := slices.Clone(box.queue[len(box.sealed):])
	clear(box.queue[len(box.sealed):])
	box.queue = box.queue[:len(box.sealed)]
	for _, out := range unsent {
		w.enqueue(out)
	}
	box.held = false
	if len(box.queue) == 0 {
		box.trouble, box.began = nil, time.Time{}
	}
	w.schedule(box)
}

func (w *writer) reportStall(stuck *outbox) {
	if stuck == w.stuck || w.stalled == nil {
		return
	}
	w.stuck = stuck
	switch {
	case stuck == nil:
		w.stalled("")
	case stuck.leader == "":
		w.stalled(fmt.Sprintf("partition %d of topic %q has no leader", stuck.partition, stuck.topic))
	case stuck.trouble != nil:
		w.stalled(fmt.Sprintf("partition %d of topic %q cannot be written: %v", stuck.partition, stuck.topic, stuck.trouble))
	case w.cluster.throttles(stuck.leader):
		w.stalled(fmt.Sprintf("Kafka at %s throttles this client, which is over its produce quota", stuck.leader))
	default:
		w.stalled(fmt.Sprintf("Kafka at %s is slow to confirm partition %d of topic %q", stuck.leader, stuck.partition, stuck.topic))
	}
}

// outboxes returns one for each partition of a topic, or none if it does not exist.
func (w *writer) outboxes(ctx context.Context, topic string) ([]*outbox, error) {
	w.mu.Lock()
	boxes := w.topics[topic]
	w.mu.Unlock()
	if boxes != nil {
		return boxes, nil
	}
	return w.freshOutboxes(ctx, topic)
}

// freshOutboxes is outboxes after asking the cluster.
func (w *writer) freshOutboxes(ctx context.Context, topic string) ([]*outbox, error) {
	_, err := w.refresh(ctx, []string{topic})
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.topics[topic], errors.Join(err, w.broken())
}

// refresh adopts the topics' partitions and leaders.
func (w *writer) refresh(ctx context.Context, topics []string) (layout, error) {
	found, err := w.cluster.layout(ctx, topics)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics == nil {
		return found, err
	}
	for topic, leaders := range found {
		before := len(w.topics[topic])
		for partition, leader := range leaders {
			if partition >= before {
				w.topics[topic] = append(w.topics[topic], &outbox{place: place{topic, int32(partition)}, epoch: w.epoch, limit: batchBytes})
			}
			box := w.topics[topic][partition]
			box.leader = leader
			w.schedule(box)
		}
		if len(leaders) > before && w.grown != nil {
			w.grown(topic, len(leaders))
		}
	}
	return found, err
}

// schedule has a partition's records sent, or its leader looked for.
func (w *writer) schedule(box *outbox) {
	switch {
	case len(box.queue) == 0 || box.busy || box.held:
	case box.leader == "":
		box.hold(check(sarama.ErrLeaderNotAvailable, "topic", box.topic))
		w.stale.Raise()
	default:
		w.senders.wake(box.leader)
	}
}

// enqueue adds a record to its partition, or to a healthy one if it is movable.
func (w *writer) enqueue(out *outgoing) {
	if out.movable && !out.to.healthy() {
		boxes := w.topics[out.to.topic]
		for i, first := 0, rand.IntN(len(boxes)); i < len(boxes) && !out.to.healthy(); i++ {
			if box := boxes[(first+i)%len(boxes)]; box.healthy() {
				out.to = box
			}
		}
	}
	out.to.queue = append(out.to.queue, out)
	if len(out.to.queue) == 1 {
		w.schedule(out.to)
	}
}

// awaitBelow waits until fewer than so many bytes are queued. It does not overlap itself.
func (w *writer) awaitBelow(ctx context.Context, bytes int) error {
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

// write queues records, which it then owns.
func (w *writer) write(ctx context.Context, records []outgoing) error {
	if err := w.awaitBelow(ctx, int(w.props.BufferMemory)); err != nil {
		w.fail(err) // later records must not overtake these
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.broken(); err != nil {
		return err
	}
	for i := range records {
		w.enqueue(&records[i])
		w.queued += records[i].size
	}
	return nil
}

func (w *writer) close(ctx context.Context) error {
	err := w.awaitBelow(ctx, 1)
	w.fail(errClosed)
	w.abort()
	<-w.finished
	return err
}
