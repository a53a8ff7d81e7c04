package topology

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
)

// AnswerTime is how long to wait for a queue to answer. The broker takes a minute to give up on one whose node is down.
const AnswerTime = 5 * time.Second

// Held is a lock that has been taken.
type Held struct {
	*amqp.Channel
	// Lost closes when the lock ends.
	Lost <-chan amqp.Delivery
}

// Lock waits until this connection alone holds a queue's lock, and calls waiting each time that it
// finds it taken. The lock is a queue of its own with an exclusive consumer, which a quorum queue
// cannot have. It ends with the channel that is returned, or with that queue's node.
//
// The queue itself is not exclusive, since that would look taken for as long as its node is down.
func Lock(ctx context.Context, conn *client.Conn, name string, waiting func()) (*Held, error) {
	q := queue{name: name + ".lock", durable: true, autoDelete: true, arguments: amqp.Table{"x-queue-type": "classic"}}
	try := func(ctx context.Context) (*Held, error) {
		held := new(Held)
		err := AdministerOn(conn, func(a *Admin) error {
			err := cmp.Or(a.declareQueue(q), ctx.Err()) // A late try would look like another member.
			if err == nil {
				held.Lost, err = a.channel.Consume(q.name, "", true, true, false, false, nil)
			}
			if err == nil {
				held.Channel, a.channel = a.channel, nil
			}
			return err
		})
		return held, err
	}
	return backoff.Retry(ctx, func() (*Held, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, AnswerTime, errors.New("no answer from queue "+q.name))
		defer cancel()
		held, err := client.Acquire(ctx, func() (*Held, error) { return try(ctx) }, func(late *Held) { _ = late.Close() })
		code, _ := client.ReplyOf(err)
		// The queue goes with its last holder, which may be between the two calls.
		if code == amqp.AccessRefused && !client.IsForbidden(err) || client.IsMissing(err) {
			waiting()
		} else if err != nil {
			err = backoff.Permanent(err)
		}
		return held, err
	}, Polling()...)
}

// Polling paces a wait, without end, for another consumer to go.
func Polling() []backoff.RetryOption {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = 10*time.Millisecond, time.Second
	return []backoff.RetryOption{backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0)}
}
