package rabbit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errExhausted = errors.New("the message was delivered so often without an ack that its quorum queue was about to drop it")

// defaultDeliveryLimit is that of quorum queues since RabbitMQ 4.0. Keeping a
// margin below it lets a message survive crashes while it is being parked.
const defaultDeliveryLimit, deliveryMargin = 20, 3

// exhausted reports whether the queue would soon drop a message that went back to it.
func (c *consumer) exhausted(e *envelope) bool {
	if !e.Redelivered {
		return false
	}
	count, counted := integerOf(e.Headers[headerDeliveryCount])
	quorum := c.Quorum
	if c.parked != nil {
		quorum = c.DLQQuorum
	} else if c.brokerDeadLetters() {
		return false
	}
	if limit := quorum.DeliveryLimit; quorum.Enabled && limit != nil {
		return counted && *limit >= 0 && count >= *limit
	}
	return counted && c.link.major >= 4 && count >= defaultDeliveryLimit-deliveryMargin
}

// brokerDeadLetters reports whether the queue is known to lead to a dead-letter queue.
func (c *consumer) brokerDeadLetters() bool { return c.AutoBindDLQ && c.durable && c.BindQueue }

func (c *consumer) Close(ctx context.Context) error {
	c.leaving.Store(true)
	var err error
	if c.life.Err() == nil {
		err = c.rescue(ctx)
	} else {
		c.noteGhost()
	}
	c.end(errClosed)
	c.inbox.close(func(*envelope) bool { return false })
	c.copier.close()
	left := make(chan error, 1)
	go func() { left <- c.leave() }() // Even with no time left, the messages must go back.
	select {
	case closeErr := <-left:
		return errors.Join(err, closeErr)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *consumer) call(method func() error) error {
	c.calling.Lock()
	defer c.calling.Unlock()
	return method()
}

// leave closes the channel, which the broker answers after all earlier acks.
func (c *consumer) leave() error {
	if !c.anonymous || !c.BindQueue || c.parked != nil {
		return c.call(c.channel.Close)
	}
	return c.binder.administerOn(c.link, func(a *admin) error {
		_ = c.detach(a) // It is a courtesy, and what it undoes may be gone already.
		err := c.call(c.channel.Close)
		// The broker does this too, but later, and not if the queue never had a consumer.
		_ = a.deleteQueue(c.queue)
		return err
	})
}

// detach stops the flow to a queue that is about to go. The broker nacks what is
// on its way to a deleted queue, and other groups would then get that twice.
func (c *consumer) detach(a *admin) error {
	keys, arguments, err := c.bindings()
	for _, key := range keys {
		err = cmp.Or(err, a.call(func(ch *amqp.Channel) error {
			return ch.QueueUnbind(c.queue, key, c.Prefix+c.destination, arguments)
		}, slices.AppendSeq([]string{c.queue, key, c.Prefix + c.destination}, maps.Keys(arguments))...))
	}
	// Unlike a passive declare, a purge waits its turn behind those messages.
	return cmp.Or(err, a.call(func(ch *amqp.Channel) error {
		_, err := ch.QueuePurge(c.queue, false)
		return err
	}, c.queue))
}

// stopFetching waits for the messages that are on their way.
func (c *consumer) stopFetching() error {
	if c.parked != nil {
		c.parked.fetches.Wait()
		return nil
	}
	// A standby member would take over ahead of what this one still holds.
	if !c.Quorum.Enabled || c.brokerDeadLetters() || c.SingleActive {
		return nil
	}
	if err := c.call(func() error { return c.channel.Cancel(c.tag, false) }); err != nil {
		return c.link.lost(err)
	}
	<-c.drained
	return nil
}

// rescue copies the messages that their queue would drop if closing gave them
// back: to the dead-letter queue, or to its end if that is where they are.
func (c *consumer) rescue(ctx context.Context) error {
	if err := await(ctx, c.stopFetching); err != nil {
		return err
	}
	var moves []*move
	if c.parked != nil {
		moves = c.partsLeftParked()
		for _, e := range c.parked.endangered {
			c.track(e)
		}
	}
	c.inbox.close(c.exhausted)
	for e, _ := c.inbox.take(); e != nil; e, _ = c.inbox.take() {
		c.track(e)
	}
	for e := c.oldest; e != nil; e = e.newer {
		if c.exhausted(e) && (c.parked == nil || !e.begun) {
			e.parts = 1
			moves = append(moves, &move{held: held{envelope: e}, reason: errExhausted.Error()})
		}
	}
	switch {
	case len(moves) == 0:
		return nil
	case c.parked != nil:
		c.renew(ctx, moves)
	default:
		c.park(ctx, moves)
	}
	var done answers
	var err error
	for _, m := range moves {
		if err = cmp.Or(err, m.err); m.err == nil {
			done.finish(m.envelope)
		}
	}
	return errors.Join(err, c.answer(ctx, &done, nil))
}

// partsLeftParked returns what remains of parked batches that have had parts
// removed, which would come back with them if the batch were given back whole.
func (c *consumer) partsLeftParked() (moves []*move) {
	var parts []held
	for e := c.oldest; e != nil; e = e.newer {
		parts = append(parts, e.kept...)
	}
	for _, h := range c.ledger.All() {
		parts = append(parts, h)
	}
	for c.splitting.envelope != nil && c.splitting.envelope.begun {
		delivery, e := c.next()
		parts = append(parts, held{e, &delivery})
	}
	for _, h := range parts {
		if h.envelope.begun {
			moves = append(moves, &move{held: h})
		}
	}
	return moves
}
