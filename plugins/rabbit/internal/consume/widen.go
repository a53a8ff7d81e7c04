package consume

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// longestLinger bounds how long an ack waits for a Close that may follow it.
	longestLinger = 100 * time.Millisecond
	// longestReserve bounds the wait for a handler, since the host may be gathering messages instead.
	longestReserve = 5 * time.Second
)

// widen fetches until the prefetch is the whole window or left to the host, or the consumer leaves.
func (c *consumer) widen(deliveries <-chan amqp.Delivery) (_ <-chan amqp.Delivery, err error) {
	p, tick := c.prefetch, time.NewTicker(patience/4)
	defer tick.Stop()
	for size := p.size; err == nil && !p.trusted && (p.size == size || p.size < c.window); {
		var e *envelope
		var lingering chan []*envelope
		if p.splits() && p.size < c.window && !c.acksEarly() {
			lingering = c.lingering
		}
		select {
		case delivery, open := <-deliveries:
			if !open {
				return deliveries, nil
			}
			e = c.wrap(delivery)
		case acks := <-lingering:
			// An ack fetches the next message, and a host that is stopping would never start that.
			if !wake.Sleep(c.staying, min(time.Since(acks[0].arrived)/2, longestLinger)) {
				return c.withdraw(deliveries, acks)
			}
			deliveries, err = c.passOn(deliveries, acks)
			continue
		case <-tick.C:
		case <-c.staying.Done():
			return c.withdraw(deliveries, nil)
		}
		// The message waits, since its ack would set the next on its way.
		deliveries, err = c.resize(deliveries, e)
		if e != nil {
			c.buffer.put(e)
		}
	}
	return deliveries, err
}

// reserve waits until the binding's other partitions leave a handler free. A message
// that waited in the host for one would be unstarted at a stop, and lose its place.
func (c *consumer) reserve() {
	if c.prefetch == nil || c.Expires != nil || c.acksEarly() || !c.conn.AtLeast(3, 13) {
		return
	}
	ctx, cancel := context.WithTimeout(c.staying, longestReserve)
	defer cancel()
	state, _ := c.inspect(ctx, c.Queue)
	c.reserved = state.Messages > 0 && c.handlers.Acquire(ctx, 1) == nil
	c.prefetch.moved = time.Now()
}

func (c *consumer) release() {
	if c.reserved {
		c.reserved = false
		c.handlers.Release(1)
	}
}

// passOn writes acks and, if they free a reserved handler, lets the other partitions have that first.
func (c *consumer) passOn(deliveries <-chan amqp.Delivery, acks []*envelope) (<-chan amqp.Delivery, error) {
	if !c.reserved {
		return deliveries, c.answer(c.life, &answers{acks: acks})
	}
	err := cmp.Or(c.cancel(c.tag), c.answer(c.life, &answers{acks: acks}))
	c.release()
	c.reserve()
	if err := cmp.Or(err, c.staying.Err()); err != nil {
		return nil, err
	}
	return c.consume(1, false)
}

// resize notes a message that has come, if any, and subscribes again if the prefetch is to grow.
func (c *consumer) resize(deliveries <-chan amqp.Delivery, e *envelope) (<-chan amqp.Delivery, error) {
	if err := c.answering.Acquire(c.life, 1); err != nil {
		return nil, err
	}
	defer c.answering.Release(1)
	p := c.prefetch
	if e != nil {
		p.arrived(e)
	}
	var starved time.Duration
	if c.waiting.Load() {
		starved = p.idle()
	}
	if starved > patience && p.returns >= p.high {
		c.stall(fmt.Sprintf("holding back until a message is settled, since queue %q has taken those at its head back %d times and parks them at %d",
			c.Queue, p.returns, p.last))
	} else if e != nil || p.returns >= p.high {
		c.stall("")
	}
	size := p.next(starved)
	if c.sizing != nil && p.fresh() {
		size, p.trusted = p.size, true
	}
	// A handler stays reserved only for a single message that was returned before.
	if size > 1 || p.unacked > 0 && !p.splits() || p.unacked == 0 && time.Since(p.moved) > patience {
		c.release()
	}
	if size != p.size {
		return c.resubscribe(size)
	}
	return deliveries, nil
}

// resubscribe is the only way to change a consumer's prefetch. No message may be on its way.
func (c *consumer) resubscribe(size int) (<-chan amqp.Delivery, error) {
	p, old := c.prefetch, c.tag
	p.size, p.prompt = size, 0
	// Under the same tag the queue takes it for the same consumer. What a
	// cancelled one holds would not be returned while its node is down.
	if !c.SingleActive && c.conn.AtLeast(3, 13) {
		if err := c.cancel(old); err != nil {
			return nil, err
		}
		return c.consume(size, false)
	}
	// That crashes an older broker's channel, and passes a single active consumer's
	// turn on. So here a successor subscribes first, and outranks those that stand by.
	c.tag, p.unacked = old+"+", 0
	if c.SingleActive {
		c.priority = max(c.priority, 0) + 1
	}
	wider, err := c.consume(size, false)
	if err != nil {
		return nil, err
	}
	return wider, c.cancel(old)
}

func (c *consumer) cancel(tag string) error {
	return c.call(func() error { return c.channel.Cancel(tag, false) })
}

// withdraw writes the last acks of a consumer that Close finds narrow. To keep a partition's
// order, it leaves that holding none of the messages that were returned before, or else all.
func (c *consumer) withdraw(deliveries <-chan amqp.Delivery, acks []*envelope) (<-chan amqp.Delivery, error) {
	if c.life.Err() != nil {
		return deliveries, nil
	}
	defer func() { _ = c.answer(c.life, &answers{acks: acks}) }()
	p := c.prefetch
	for p.splits() && p.unacked < p.size {
		select {
		case delivery, open := <-deliveries:
			if !open {
				return deliveries, nil
			}
			e := c.wrap(delivery)
			p.arrived(e)
			c.buffer.put(e)
		case <-time.After(patience/2 - time.Since(p.moved)):
			return deliveries, nil // The queue has no more.
		}
	}
	holds := p.unacked > len(acks)
	switch {
	case holds && p.splits() && p.affordsOrder() && p.size < c.window:
		return c.resubscribe(c.window)
	case c.SingleActive && (holds || len(acks) == 0):
		return deliveries, nil // A standby member would take over ahead of what this one still holds.
	}
	// Take in the messages that are on their way, so that Close can see whether they are exhausted.
	if err := c.cancel(c.tag); err != nil {
		return nil, err
	}
	for delivery := range deliveries {
		c.buffer.put(c.wrap(delivery))
	}
	return deliveries, nil
}
