package consume

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk/wake"
)

// fillTime is how long, beyond two round trips, acks are held back for a quorum queue to use up the prefetch.
const fillTime = 50 * time.Millisecond

// sizing lets the host change the prefetch. basic.qos only sets that of later consumers,
// so each change subscribes again, on the same channel, which keeps what is unacked.
type sizing struct {
	wanted  atomic.Int64
	changed wake.Signal
	trip    atomic.Int64
	// unacked counts the messages that use up the prefetch of a quorum queue.
	unacked atomic.Int64

	// These belong to the fetch loop. last and returns are those of the latest message.
	size     int
	last     uint64
	returns  int64
	unfilled time.Time
}

// canResize reports whether subscribing again is known to cost no turn and no order.
func (c *consumer) canResize() bool {
	// Only a declaration that has succeeded shows that the queue has no single active consumer.
	declared := c.BindQueue && (c.Durable || c.Anonymous || !c.conn.AtLeast(4, 3))
	if !declared || c.SingleActive || c.options.Exclusive {
		return false
	}
	// A partition's next owner must hold all that this one gave back, and RabbitMQ before 3.13 cannot reuse a tag.
	return !c.quorum || !c.takesTurns() && c.conn.AtLeast(3, 13)
}

// Resize implements [sdk.Resizer].
func (c *consumer) Resize(ctx context.Context, messages int) error {
	if c.sizing == nil {
		return errors.ErrUnsupported
	}
	messages = min(messages, math.MaxUint16)
	began := time.Now()
	err := client.Await(ctx, func() error { return c.call(func() error { return c.setQos(messages) }) })
	if err != nil {
		return cmp.Or(c.broken(), err)
	}
	c.sizing.trip.Store(int64(time.Since(began)))
	c.sizing.want(messages)
	return nil
}

func (s *sizing) want(messages int) {
	s.wanted.Store(int64(messages))
	s.changed.Raise()
}

// makeRoom keeps delayed messages that wait in memory from using up a small prefetch.
func (c *consumer) makeRoom() {
	if s := c.sizing; s != nil && 2*len(c.early) > int(s.wanted.Load()) && int(s.wanted.Load()) < c.window {
		s.want(min(4*len(c.early), c.window))
	}
}

// follow fetches at the size that the host wants, until the consumer leaves.
func (c *consumer) follow(deliveries <-chan amqp.Delivery) (_ <-chan amqp.Delivery, err error) {
	s := c.sizing
	for err == nil && c.staying.Err() == nil {
		switch wanted := int(s.wanted.Load()); {
		case wanted != s.size && !c.quorum:
			deliveries, err = c.succeed(deliveries, wanted)
			continue
		// A quorum queue replaces each acked message, also past a lowered prefetch. So there it only grows.
		case wanted > s.size && c.prefetch.mayGrow() && (s.usedUp() || time.Since(s.unfilled) > patience):
			deliveries, err = c.grow(deliveries, fillTime, func() int { return wanted })
			continue
		}
		select {
		case delivery, open := <-deliveries:
			if !open {
				return deliveries, nil
			}
			c.buffer.put(c.wrap(delivery))
		case <-s.changed:
		case <-c.staying.Done():
		}
	}
	if err != nil {
		return nil, err
	}
	return c.takeReturned(deliveries)
}

func (s *sizing) usedUp() bool { return int(s.unacked.Load()) >= s.size }

// succeed replaces the consumer of a classic queue. The successor comes first, so that
// the queue is never unused, which would delete it or let a partition's next owner in.
func (c *consumer) succeed(old <-chan amqp.Delivery, size int) (<-chan amqp.Delivery, error) {
	if err := c.answering.Acquire(c.life, 1); err != nil {
		return nil, err
	}
	// Under a tag that has been used, acks of earlier messages would add to the prefetch.
	predecessor := c.tag
	c.tag = c.binder.newTag(c.options)
	c.answering.Release(1)
	successor, err := c.consume(size, true)
	if err == nil {
		err = c.cancel(predecessor)
	}
	if err != nil {
		return nil, err
	}
	c.merge(old, successor) // The queue answers the cancel after that consumer's last message.
	return successor, nil
}

// merge takes in what is left of a cancelled consumer, in the order in which the channel has numbered it and its successor's.
func (c *consumer) merge(old, successor <-chan amqp.Delivery) {
	for delivery := range old {
		for c.sizing.last+1 < delivery.DeliveryTag {
			earlier, open := <-successor
			if !open {
				return
			}
			c.buffer.put(c.wrap(earlier))
		}
		c.buffer.put(c.wrap(delivery))
	}
}

// grow raises the prefetch on a quorum queue, which takes back what is on its way to a cancelled
// consumer. So it holds back the acks until the prefetch is used up, and gives up if that takes long.
func (c *consumer) grow(deliveries <-chan amqp.Delivery, wait time.Duration, next func() int) (<-chan amqp.Delivery, error) {
	if err := c.answering.Acquire(c.life, 1); err != nil {
		return nil, err
	}
	defer c.answering.Release(1)
	s := c.sizing
	wait += 2 * time.Duration(s.trip.Load())
	for timeout := time.After(wait); !s.usedUp(); {
		select {
		case delivery, open := <-deliveries:
			if open {
				c.buffer.put(c.wrap(delivery))
				continue
			}
		case <-timeout:
		}
		s.unfilled = time.Now()
		return deliveries, nil
	}
	size := next()
	if size == s.size {
		return deliveries, nil
	}
	if err := c.cancel(c.tag); err != nil {
		return nil, err
	}
	return c.consume(size, false)
}

// takeReturned is for a consumer that leaves a quorum queue. If it held only some of the
// messages that were returned before, the queue would put those behind the others.
func (c *consumer) takeReturned(deliveries <-chan amqp.Delivery) (_ <-chan amqp.Delivery, err error) {
	s := c.sizing
	splits := func() bool { return s.returns > 0 && c.prefetch.affords(s.returns) }
	for size := 0; err == nil && c.life.Err() == nil && splits() && size != s.size; {
		size = s.size
		deliveries, err = c.grow(deliveries, patience/2, func() int {
			if splits() {
				return min(4*size, math.MaxUint16)
			}
			return size
		})
	}
	return deliveries, err
}
