package topology

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
)

// AnswerTime is how long to wait for a queue to answer. The broker takes a minute to give up on one whose node is down.
const AnswerTime = 5 * time.Second

// Lock waits until this connection alone holds a queue's lock, and calls waiting each time that it
// finds it taken. The lock is a queue of its own with an exclusive consumer, which a quorum queue
// cannot have. It ends with the channel that is returned.
//
// The queue itself is not exclusive, since that would look taken for as long as its node is down.
func Lock(ctx context.Context, conn *client.Conn, name string, waiting func()) (*amqp.Channel, error) {
	q := queue{name: name + ".lock", durable: true, autoDelete: true, arguments: amqp.Table{"x-queue-type": "classic"}}
	try := func() (held *amqp.Channel, err error) {
		err = AdministerOn(conn, func(a *Admin) error {
			err := a.declareQueue(q)
			if err == nil {
				_, err = a.channel.Consume(q.name, "", true, true, false, false, nil)
			}
			if err == nil {
				held, a.channel = a.channel, nil
			}
			return err
		})
		return held, err
	}
	return backoff.Retry(ctx, func() (*amqp.Channel, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, AnswerTime, errors.New("no answer from queue "+q.name))
		defer cancel()
		held, err := client.Acquire(ctx, try, func(late *amqp.Channel) { _ = late.Close() })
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
