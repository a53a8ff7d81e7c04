package consume

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// handoverTime is longer than a plugin outlives its host.
	handoverTime = 2 * time.Second
	// shortestTimeout is the least consumer timeout that RabbitMQ supports.
	shortestTimeout = time.Minute
)

var errCancelled = errors.New("cancelled the consumer")

// start subscribes now, or leaves that to the fetch loop if it has to wait.
func (c *consumer) start() (err error) {
	// Only a queue with a delivery limit gains from waiting for the first Receive, and an unused one may expire.
	lazy := c.quorum && c.Expires == nil
	if !lazy {
		c.wanted.Raise()
	}
	var deliveries <-chan amqp.Delivery
	if !lazy && !c.takesTurns() {
		deliveries, err = c.subscribe()
	} else if !c.quorum {
		err = c.administer(c.life, func(a *topology.Admin) error {
			_, err := a.Probe(c.Queue)
			return err
		})
	}
	if err == nil {
		go c.fetchLoop(deliveries)
	}
	return err
}

func (c *consumer) fetchLoop(deliveries <-chan amqp.Delivery) {
	var err error
	if deliveries == nil {
		deliveries, err = c.subscribeInTurn()
	}
	if err == nil && c.prefetch != nil {
		deliveries, err = c.widen(deliveries)
	}
	c.release()
	if err == nil && c.sizing != nil && (c.staying.Err() == nil || c.prefetch != nil && c.prefetch.trusted) {
		deliveries, err = c.follow(deliveries)
	}
	close(c.steady)
	if err == nil {
		for delivery := range deliveries {
			c.buffer.put(c.wrap(delivery))
		}
		err = fmt.Errorf("RabbitMQ at %s %w of queue %q, which was deleted or lost its node, or whose consumer timeout ran out",
			c.conn.Address, errCancelled, c.Queue)
	}
	if c.staying.Err() == nil && c.broken() == nil {
		c.end(err)
	}
}

func (c *consumer) wrap(delivery amqp.Delivery) *envelope {
	e := &envelope{Incoming: codec.Incoming{Delivery: delivery}}
	if c.prefetch != nil {
		e.arrived = time.Now()
	}
	if s := c.sizing; s != nil {
		s.last = e.DeliveryTag
		if c.quorum {
			s.returns = e.Returns()
			s.unacked.Add(1)
		}
	}
	return e
}

// takesTurns reports whether the consumer waits until it is alone. Beside another, such as one whose
// host has died or whose connection has fallen silent, it would get a partition's later messages first.
func (c *consumer) takesTurns() bool {
	return c.Partition != sdk.NoPartition && c.Durable && !c.SingleActive
}

func (c *consumer) hasOtherConsumer(ctx context.Context) bool {
	state, err := c.inspect(ctx, c.Queue) // After an error, subscribing says better what is wrong.
	return err == nil && state.Consumers > 0
}

func (c *consumer) subscribeInTurn() (<-chan amqp.Delivery, error) {
	c.wanted.Wait(c.staying, nil)
	if c.takesTurns() {
		c.awaitTurn(c.staying)
		c.reserve()
	}
	if err := c.staying.Err(); err != nil {
		return nil, err
	}
	return c.subscribe()
}

func (c *consumer) awaitTurn(ctx context.Context) {
	defer c.stall("")
	began := time.Now()
	waiting := func() {
		if !c.follows || time.Since(began) > handoverTime { // A short wait is part of any handover.
			c.stall(fmt.Sprintf("waiting for the other consumer of queue %q to go, to keep the order", c.Queue))
		}
	}
	// The lock keeps apart members that would find the queue unused at the same moment.
	_ = c.tryLock(ctx, c.Queue, waiting) // It fails only with the context.
	go c.keepLock()
	if c.follows {
		go c.giveWayToForeign(c.yield(ctx))
		return
	}
	// A quorum queue counts a lost node's consumers until that is back, so any other consumer gets only a short time.
	if c.quorum {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, handoverTime)
		defer cancel()
	}
	_, _ = backoff.Retry(ctx, func() (_ struct{}, err error) {
		if c.hasOtherConsumer(ctx) {
			waiting()
			err = errors.New("not alone")
		}
		return struct{}{}, err
	}, topology.Polling()...)
}

// keepLock takes the lock again after the loss of its node. If another member has it by then, this one gives way.
func (c *consumer) keepLock() {
	giveWay := func() { c.end(fmt.Errorf("another member has taken the lock of queue %q", c.Queue)) }
	for err := error(nil); !errors.Is(err, sdk.ErrInvalid); err = c.takeLock(c.staying, c.Queue, giveWay) {
		if lock := c.lock.Load(); lock != nil {
			for range lock.Lost { //nolint:revive // Nothing is sent to a lock.
			}
			c.unlock()
		}
		if !wake.Sleep(c.staying, handoverTime) {
			return
		}
	}
}

func (c *consumer) subscribe() (<-chan amqp.Delivery, error) {
	size := c.window
	if c.prefetch != nil {
		size = c.prefetch.size
	} else if c.sizing != nil {
		size = int(c.sizing.wanted.Load())
	}
	c.priority = c.options.Priority
	// When a node comes back, the queue revives its consumers for a moment. They
	// get nothing while a consumer of higher priority has room.
	if c.quorum && c.takesTurns() && c.priority < 0 {
		c.priority = int32(time.Now().Unix() - 1<<30)
	}
	standsBy := c.SingleActive && c.hasOtherConsumer(c.life)
	answered := c.watchSilence()
	deliveries, err := c.consume(size, false)
	answered(err == nil)
	if err == nil && standsBy {
		go c.reportStandby()
	}
	return deliveries, err
}

func (c *consumer) consume(size int, noWait bool) (deliveries <-chan amqp.Delivery, err error) {
	arguments := amqp.Table{}
	if c.priority >= 0 {
		arguments["x-priority"] = c.priority
	}
	if c.sizing != nil {
		c.sizing.size = size
	}
	err = c.call(func() error {
		if size != c.qos {
			if err := c.setQos(size); err != nil {
				return err
			}
		}
		// The broker's own auto-ack ignores prefetch and would flood memory, so with
		// acknowledge-mode NONE it is Receive that acks.
		deliveries, err = c.channel.Consume(c.Queue, c.tag, false, c.options.Exclusive, false, noWait, arguments)
		return err
	})
	return deliveries, err
}

// setQos needs calling.
func (c *consumer) setQos(size int) error {
	c.qos = size
	return c.channel.Qos(size, 0, false)
}

// reportStandby lasts until a message comes, which is all that shows a change of turn.
func (c *consumer) reportStandby() {
	reason := fmt.Sprintf("standing by, since another member is the single active consumer of queue %q", c.Queue)
	c.stall(reason)
	defer c.stall("")
	for wake.Sleep(c.staying, time.Second) && !c.buffer.used() {
		// A quorum queue counts only the active one, so there an empty queue ends the report.
		if state, err := c.inspect(c.staying, c.Queue); err == nil && state.Consumers <= 1 && (!c.quorum || state.Messages == 0) {
			c.stall("")
		} else {
			c.stall(reason)
		}
	}
}

var timeoutPattern = regexp.MustCompile(`Timeout value used: (\d+) ms`)

// learnTimeout is for a consumer that has broken. Up to RabbitMQ 4.2 a timeout closes the
// channel and is named. Later it only cancels the consumer, and the oldest message's age has to do.
func (c *consumer) learnTimeout() {
	cause := context.Cause(c.life)
	var limit time.Duration
	if match := timeoutPattern.FindStringSubmatch(cause.Error()); match != nil {
		limit, _ = time.ParseDuration(match[1] + "ms")
	} else if errors.Is(cause, errCancelled) && c.oldest != nil && time.Since(c.oldest.arrived) >= shortestTimeout {
		limit = time.Since(c.oldest.arrived)
	}
	if limit > 0 {
		c.binder.mu.Lock()
		defer c.binder.mu.Unlock()
		c.binder.timeouts[c.key] = timeout{limit, c.prefetch.pace}
	}
}
