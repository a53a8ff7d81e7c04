package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk"
)

// consumer reads a group's queue, or its dead-letter queue.
type consumer struct {
	binder  *binder
	options *consumerOptions
	subscription
	// parked is set when the consumer reads the dead-letter queue.
	parked  *snapshot
	link    *link
	channel *amqp.Channel
	inbox   inbox
	ledger  sdk.Ledger[held]
	copier  copier
	tag     string
	// alone is set if it was its partition's only consumer when it subscribed.
	alone bool
	// drained closes when the last message that the broker sent is in the inbox.
	drained chan struct{}
	leaving atomic.Bool
	// calling is held over calls that Close may overlap, since the client would mix up their replies.
	calling sync.Mutex

	// life ends, with the cause, when the consumer breaks or closes.
	life context.Context
	end  context.CancelCauseFunc

	// These belong to Receive.
	decoder decoder
	taken   []sdk.Delivery // what it last returned, whose memory the next uses
	// splitting is a batch with parts left, which are the payload of its delivery.
	splitting held

	// mu orders what Receive and Settle tell the broker.
	mu             sync.Mutex
	oldest, newest *envelope
	// again holds released deliveries that the broker cannot take back.
	again []held
}

// held is a delivery, and the message that it is or is a part of.
type held struct {
	envelope *envelope
	// delivery is kept only if it may be needed again: see consumer.keeps.
	delivery *sdk.Delivery
}

// BindConsumer declares the group's queue and subscribes to it.
func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	options := new(consumerOptions)
	if err := spec.Options.Decode(options); err != nil {
		return nil, err
	}
	if options.Transacted && options.AckMode == "NONE" {
		return nil, invalid("transacted needs acks; remove it, or change acknowledge-mode")
	}
	if options.QueueMaxPriority > 0 {
		options.MaxPriority = &options.QueueMaxPriority
	}
	c := &consumer{
		binder: b, options: options, subscription: options.subscription(&spec), copier: copier{binder: b},
		inbox:   inbox{budget: cmp.Or(spec.Window.Bytes, b.maxBytes), log: b.log, ready: make(chan struct{}, 1)},
		decoder: decoder{expander: expander{limit: b.maxBytes}, filter: newHeaderFilter(options.HeaderPatterns)},
	}
	from, start := b.consuming, c.subscribe
	if spec.Parked {
		start = c.takeSnapshot
	} else if !c.anonymous {
		from = b.slotFor(ctx, c.queue)
	}
	var err error
	if c.link, err = from.get(ctx); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	return acquire(ctx, func() (sdk.Consumer, error) {
		var err error
		if c.channel, err = c.link.conn.Channel(); err != nil {
			return nil, c.link.lost(err)
		}
		if err = start(&spec); err != nil {
			_ = c.leave()
			return nil, err
		}
		return c, nil
	}, func(late sdk.Consumer) { _ = late.Close(b.life) })
}

func (c *consumer) subscribe(spec *sdk.ConsumerSpec) error {
	c.tag, c.drained = fmt.Sprintf("%s#%d", c.options.TagPrefix, c.binder.consumerTags.Add(1)-1), make(chan struct{})
	if err := checkShort(c.queue, c.tag, c.deadLetterKey(), c.deadLetterExchange()); err != nil {
		return invalid("%w", err)
	}
	err := c.binder.administerOn(c.link, func(a *admin) error { return c.options.declare(a, &c.subscription) })
	if err == nil {
		err = c.awaitHandover()
	}
	if err != nil {
		return err
	}
	closed := c.channel.NotifyClose(make(chan *amqp.Error, 1))
	err = c.channel.Qos(min(max(cmp.Or(spec.Window.Messages, c.options.Prefetch), 1), math.MaxUint16), 0, false)
	if err == nil && c.Transacted {
		err = c.channel.Tx()
	}
	if err != nil {
		return c.link.lost(err)
	}
	arguments := amqp.Table{}
	if c.options.Priority >= 0 {
		arguments["x-priority"] = c.options.Priority
	}
	// The broker's own auto-ack ignores prefetch and would flood memory, so with
	// acknowledge-mode NONE it is Receive that acks.
	deliveries, err := c.channel.Consume(c.queue, c.tag, false, c.options.Exclusive, false, false, arguments)
	if err != nil {
		return c.explain(err)
	}
	go func() {
		for delivery := range deliveries {
			c.inbox.put(&envelope{Delivery: delivery})
		}
		close(c.drained)
		if c.channel.IsClosed() {
			c.end(c.link.lost(closeReason(closed)))
		} else if !c.leaving.Load() {
			c.end(fmt.Errorf("RabbitMQ at %s cancelled the consumer of queue %q, which was deleted or lost its node", c.link.address, c.queue))
		}
	}()
	return nil
}

func (c *consumer) explain(err error) error {
	code, reason := replyOf(err)
	switch {
	case isMissing(err) && c.options.MissingFatal:
		return invalid("queue %q does not exist and missing-queues-fatal is set; create it, or set bind-queue=true", c.queue)
	case isMissing(err):
		return fmt.Errorf("queue %q does not exist; create it, or set bind-queue=true", c.queue)
	case code == amqp.AccessRefused && !strings.Contains(reason, "exclusive use"):
		return invalid("not allowed to read queue %q; give the user permission: %w", c.queue, err)
	}
	return fmt.Errorf("consume from queue %q: %w", c.queue, err)
}

func (c *consumer) acksEarly() bool { return c.options.AckMode == "NONE" && c.parked == nil }

func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	for {
		if err := cmp.Or(ctx.Err(), context.Cause(c.life)); err != nil {
			return nil, err
		}
		if deliveries := c.collect(limit); len(deliveries) > 0 {
			return deliveries, nil
		}
		if c.parked != nil && c.life.Err() == nil && c.parked.next(c) {
			return nil, io.EOF
		}
		select {
		case <-c.inbox.ready:
			runtime.Gosched() // Let the rest of what the socket holds arrive, for fewer and larger batches.
		case <-c.life.Done():
		case <-ctx.Done():
		}
	}
}

// collect returns what is ready, within the limit.
func (c *consumer) collect(limit sdk.Limit) []sdk.Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	count, bytes := max(limit.Messages, 1), 0
	clear(c.taken)
	deliveries := c.taken[:0]
	for len(deliveries) < count && (limit.Bytes <= 0 || bytes < limit.Bytes) {
		delivery, e := c.next()
		if e == nil {
			break
		}
		h := held{envelope: e}
		if c.keeps(e) {
			h.delivery = new(delivery)
		}
		delivery.Token = c.ledger.Add(h)
		deliveries = append(deliveries, delivery)
		bytes += delivery.Size()
	}
	c.taken = deliveries
	if last := c.newest; last != nil && c.acksEarly() {
		for c.oldest != nil {
			c.untrack(c.oldest)
		}
		if err := c.channel.Ack(last.DeliveryTag, true); err != nil {
			c.end(c.link.lost(err))
		}
	}
	return deliveries
}

// keeps reports whether a release is served from here. The broker cannot take
// back a part of a batch or what is acked, and drops what is past its delivery limit.
func (c *consumer) keeps(e *envelope) bool { return e.batched || c.acksEarly() || c.exhausted(e) }

func (c *consumer) next() (sdk.Delivery, *envelope) {
	if len(c.again) > 0 {
		h := c.again[0]
		c.again[0], c.again = held{}, c.again[1:]
		h.delivery.Redelivered = true
		return *h.delivery, h.envelope
	}
	if c.splitting.envelope == nil {
		e, err := c.inbox.take()
		if err != nil {
			c.end(err)
		}
		if e == nil {
			return sdk.Delivery{}, nil
		}
		c.track(e)
		delivery := c.describe(e)
		if !e.batched {
			return delivery, e
		}
		c.splitting = held{e, new(delivery)}
	}
	batch := c.splitting
	delivery := *batch.delivery
	delivery.Payload, batch.delivery.Payload, _ = cutPart(batch.delivery.Payload)
	if len(batch.delivery.Payload) == 0 {
		c.splitting = held{}
	}
	return delivery, batch.envelope
}

func (c *consumer) describe(e *envelope) sdk.Delivery {
	if c.parked != nil {
		return c.describeParked(e)
	}
	delivery := c.decoder.decode(e, c.queue)
	delivery.Partition = c.partition
	if delivery.Fault == "" && c.exhausted(e) {
		delivery.Fault = errExhausted.Error()
	}
	return delivery
}

// Backlog counts the messages that no member has been sent yet, and those that
// were sent here and wait for the host.
func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	name := c.queue
	if c.parked != nil {
		name = c.parked.queue
	}
	return acquire(ctx, func() (total int64, err error) {
		err = c.binder.administerOn(c.link, func(a *admin) error {
			count, err := a.countReady(name)
			total = int64(count + c.inbox.len())
			if c.parked != nil && isMissing(err) {
				return nil
			}
			return err
		})
		return total, err
	}, func(int64) {})
}
