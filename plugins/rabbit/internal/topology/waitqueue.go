package topology

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
)

var errNoLeader = errors.New("does not answer; either most of its nodes are down, or RabbitMQ stopped while making it, and it must be deleted")

// declareWaitQueue also renews the lease that an expires policy gives the queue. Only a read does
// that, and a read counts against the message that it finds, so the queue must be empty.
//
// A queue without a leader looks empty too. Reading it takes a minute and then ends the
// connection, so the first read has a connection of its own, and fails with errNoLeader.
func (a *Admin) declareWaitQueue(q queue) error {
	if err := a.declareQueue(q); err != nil {
		return err
	}
	if state, err := a.Inspect(q.name); err != nil || state.Messages > 0 {
		return nil //nolint:nilerr // a user who may not look can still publish
	}
	if _, answers := a.conn.Answering.Load(q.name); answers {
		_ = a.peek(q.name) // a user who may not read can still publish
		return nil
	}
	err := a.firstRead(q.name)
	if err == nil {
		a.conn.Answering.Store(q.name, true)
	}
	return err
}

// NoLeader explains a quorum queue that does not answer.
func NoLeader(queue string) error { return fmt.Errorf("queue %q %w", queue, errNoLeader) }

// CheckLeader fails with [NoLeader] if a quorum queue does not answer. It may take a message and put
// it back, if one comes just then, so it is only for a queue that is under suspicion.
func (a *Admin) CheckLeader(queue string) error {
	if state, err := a.Inspect(queue); err != nil || state.Messages+state.Consumers > 0 {
		return nil //nolint:nilerr // consuming says better what is wrong
	}
	return a.firstRead(queue)
}

func (a *Admin) firstRead(queue string) error {
	err := a.conn.Apart(func(spare *client.Conn) error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), AnswerTime, errNoLeader)
		defer cancel()
		return client.Await(ctx, func() error { return AdministerOn(spare, func(a *Admin) error { return a.peek(queue) }) })
	})
	if code, _ := client.ReplyOf(err); code == amqp.InternalError || errors.Is(err, errNoLeader) {
		return NoLeader(queue)
	}
	return nil
}

// peek reads from a queue, and puts back what it finds.
func (a *Admin) peek(queue string) error {
	return a.call(func(ch *amqp.Channel) error {
		message, found, err := ch.Get(queue, false)
		if found {
			return message.Nack(false, true)
		}
		return err
	})
}
