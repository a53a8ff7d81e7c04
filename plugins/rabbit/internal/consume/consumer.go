package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

var errExhausted = errors.New("the message was delivered so often without an ack that its quorum queue was about to drop it")

// consumer reads a group's queue.
type consumer struct {
	*reader
	binder *Binder
	key    bindingQueue
	window int
	quorum bool
	// sizing is nil if the prefetch is fixed. qos is the channel's, and needs calling.
	sizing *sizing
	qos    int
	// follows is set if the partition follows the instances.
	follows bool

	// wanted is raised by Receive, and waiting is set while that has nothing to return.
	wanted  wake.Signal
	waiting atomic.Bool
	// staying ends when Close begins, or with life. steady closes when the fetch loop has made its last call.
	staying context.Context
	stop    context.CancelFunc
	steady  chan struct{}
	// lingering takes acks for as long as the fetch loop wants to time them.
	lingering chan []*envelope
	// handlers is shared by a binding's partitions, and reserved says that the fetch loop has one of them.
	handlers *semaphore.Weighted
	reserved bool

	stalling sync.Mutex
	stalled  func(reason string)
	reason   string

	// answering orders what the broker is told, and guards what is below it. It is taken before mu.
	answering *semaphore.Weighted
	prefetch  *prefetch // nil unless the queue has a delivery limit
	tag       string
	priority  int32
	// scattered is when many single answers were last written.
	scattered time.Time

	mu             sync.Mutex
	oldest, newest *envelope
	// again holds released deliveries that the broker cannot take back.
	again []held
	// early holds delayed messages that have come before their time, the first due first.
	early []*envelope
}

func (b *Binder) newConsumer(r *reader, spec *sdk.ConsumerSpec) (sdk.Consumer, error) {
	c := &consumer{
		reader: r, binder: b, key: bindingQueue{spec.Binding, r.Queue}, stalled: spec.Stalled, follows: spec.PartitionCount > 0,
		window: min(max(cmp.Or(spec.Window.Messages, r.options.Prefetch), 1), math.MaxUint16),
		tag:    b.newTag(r.options),
		wanted: wake.NewSignal(), steady: make(chan struct{}), lingering: make(chan []*envelope),
		answering: semaphore.NewWeighted(1),
	}
	c.staying, c.stop = context.WithCancel(c.life)
	// Each doubling of the prefetch can make the tag longer.
	if err := client.CheckShort(c.tag + strings.Repeat("+", bits.Len(math.MaxUint16))); err != nil {
		return nil, config.Invalid("consumer-tag-prefix: %w", err)
	}
	err := topology.AdministerOn(c.conn, func(a *topology.Admin) (err error) {
		c.quorum, err = a.IsQuorum(&c.Subscription)
		return err
	})
	if err == nil {
		if err := c.checkSuspect(); err != nil {
			return nil, err
		}
	}
	if spec.FirstWindow > 0 && c.canResize() {
		c.sizing = &sizing{changed: wake.NewSignal()}
		c.sizing.want(min(spec.FirstWindow, math.MaxUint16))
	}
	if c.quorum {
		c.prefetch = newPrefetch(c.Quorum, c.conn.AtLeast(4, 0), c.Partition != sdk.NoPartition, c.window)
	}
	if c.prefetch != nil {
		b.mu.Lock()
		c.prefetch.timeout = b.timeouts[c.key]
		b.handlers[spec.Binding] = cmp.Or(b.handlers[spec.Binding], semaphore.NewWeighted(int64(max(spec.Concurrency, 1))))
		c.handlers = b.handlers[spec.Binding]
		b.mu.Unlock()
		// Before RabbitMQ 4 a single active consumer cannot widen and keep its turn.
		if c.SingleActive && !c.conn.AtLeast(4, 0) {
			c.prefetch.size = c.window
		}
	}
	if err == nil && c.Transacted {
		err = c.channel.Tx()
	}
	if err == nil {
		err = c.start()
	}
	if err != nil {
		return nil, c.explain(err)
	}
	if c.rejects() && !c.AutoBindDLQ {
		b.client.Log.Warn("republish-to-dlq is false, so RabbitMQ discards failed messages unless a policy gives the queue a dead-letter exchange",
			"binding", spec.Binding, "queue", c.Queue)
	}
	return c, nil
}

func (b *Binder) newTag(options *config.Consumer) string {
	return fmt.Sprintf("%s#%d", options.TagPrefix, b.tags.Add(1)-1)
}

func (c *consumer) explain(err error) error {
	switch {
	case client.IsMissing(err) && c.options.MissingFatal:
		return config.Invalid("queue %q does not exist and missing-queues-fatal is set; create it, or set bind-queue=true", c.Queue)
	case client.IsMissing(err):
		return fmt.Errorf("queue %q does not exist; create it, or set bind-queue=true", c.Queue)
	case client.IsForbidden(err):
		return config.Invalid("not allowed to read queue %q; give the user permission: %w", c.Queue, err)
	}
	return fmt.Errorf("consume from queue %q: %w", c.Queue, err)
}

func (c *consumer) acksEarly() bool { return c.options.AckMode == "NONE" }

// rejects reports whether parking is left to the queue's dead-letter exchange.
func (c *consumer) rejects() bool { return !c.options.Republish && c.Durable }

func (c *consumer) stall(reason string) {
	c.stalling.Lock()
	defer c.stalling.Unlock()
	if reason != c.reason && c.stalled != nil {
		c.reason = reason
		c.stalled(reason)
	}
}

func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	c.wanted.Raise()
	defer c.waiting.Store(false)
	for {
		if err := cmp.Or(ctx.Err(), context.Cause(c.life)); err != nil {
			return nil, err
		}
		var taken answers
		c.mu.Lock()
		deliveries := c.collect(limit, func() (sdk.Delivery, held) { return c.next(&taken) })
		c.mu.Unlock()
		_ = c.answer(c.life, &taken) // A failure ends life, and so the next call.
		due := c.holdBack(ctx)
		if len(deliveries) > 0 {
			return deliveries, nil
		}
		c.waiting.Store(true)
		select {
		case <-c.buffer.ready:
			runtime.Gosched() // Let the rest of what the socket holds arrive, for fewer and larger batches.
		case <-due:
		case <-c.life.Done():
		case <-ctx.Done():
		}
	}
}

// next returns a delivery, if one is ready, and adds to the acks that acknowledge-mode NONE sends.
func (c *consumer) next(taken *answers) (sdk.Delivery, held) {
	if len(c.again) > 0 {
		h := c.again[0]
		c.again[0], c.again = held{}, c.again[1:]
		h.delivery.Redelivered = true
		return *h.delivery, h
	}
	if c.splitting != nil {
		return c.nextPart()
	}
	e := c.nextDue()
	if e == nil {
		return sdk.Delivery{}, held{}
	}
	delivery, exhausted := c.decoder.Decode(&e.Incoming, c.Queue), c.prefetch.exhausted(e)
	delivery.Partition = c.Partition
	if delivery.Fault == "" && exhausted {
		delivery.Fault = errExhausted.Error()
	}
	if c.acksEarly() {
		taken.acks = append(taken.acks, e)
	}
	// The broker cannot take back a part of a batch or what is acked, and drops what is past its
	// delivery limit. So a release of those is served from here.
	switch {
	case e.Batched:
		return c.split(e, delivery)
	case c.acksEarly() || exhausted:
		return delivery, held{e, new(delivery)}
	}
	return delivery, held{envelope: e}
}

// Watch implements [sdk.Watcher].
func (c *consumer) Watch(ctx context.Context) error {
	select {
	case <-c.life.Done():
		return context.Cause(c.life)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Backlog counts the messages that no member has been sent yet, and those that
// were sent here and wait for the host.
func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	state, err := c.inspect(ctx, c.Queue)
	if client.IsForbidden(err) {
		return 0, fmt.Errorf("this RabbitMQ counts queue %q only for a user who may configure it: %w", c.Queue, errors.ErrUnsupported)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	count := state.Messages + c.buffer.len() + len(c.again) + len(c.early)
	if c.splitting != nil {
		count++
	}
	return int64(count), err
}

func (c *consumer) Close(ctx context.Context) error {
	c.stop()
	var err error
	switch {
	case c.life.Err() == nil && c.quorum:
		err = c.rescue(ctx)
		c.flushAcks(ctx)
	case c.prefetch != nil:
		c.learnTimeout()
	}
	return errors.Join(err, c.close(ctx))
}

// flushAcks is for a quorum queue, whose channel puts off a burst of acks and forgets them if it closes first.
// Cancelling sends them. It also returns messages on their way ahead of earlier ones, so it is done only then.
func (c *consumer) flushAcks(ctx context.Context) {
	const recently = 10 * time.Second
	if ctx.Err() == nil && time.Since(c.scattered) < recently {
		_ = client.Await(ctx, func() error { return c.cancel(c.tag) })
	}
}

// rescue parks the messages that the queue would drop if closing gave them back.
func (c *consumer) rescue(ctx context.Context) error {
	select {
	case <-c.steady:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.buffer.close(c.prefetch.exhausted)
	for e := c.take(); e != nil; e = c.take() {
		c.track(e)
	}
	var moves []*move
	for e := c.oldest; e != nil; e = e.newer {
		if c.prefetch.exhausted(e) {
			moves = append(moves, &move{held: held{envelope: e}, reason: errExhausted.Error()})
		}
	}
	c.park(ctx, moves)
	var parked answers
	var err error
	for _, failure := range c.conclude(moves, func(e *envelope) { parked.acks = append(parked.acks, e) }) {
		err = cmp.Or(err, failure.Err)
	}
	return errors.Join(err, c.answer(ctx, &parked))
}
