package topology

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// Lock waits until this connection alone holds a queue's lock, and calls waiting each time that it
// finds it taken. The lock is a queue of its own with an exclusive consumer, which a quorum queue
// cannot have. It ends with the channel that is returned.
func Lock(ctx context.Context, conn *client.Conn, name string, waiting func()) (*amqp.Channel, error) {
	name += ".lock"
	return backoff.Retry(ctx, func() (held *amqp.Channel, err error) {
		err = AdministerOn(conn, func(a *Admin) error {
			err := a.declareQueue(queue{name: name, autoDelete: true, exclusive: true})
			if err == nil {
				_, err = a.channel.Consume(name, "", true, true, false, false, nil)
			}
			if err == nil {
				held, a.channel = a.channel, nil
			}
			return err
		})
		if code, _ := client.ReplyOf(err); err != nil && (code == 0 || errors.Is(err, sdk.ErrInvalid) || client.IsForbidden(err)) {
			return nil, backoff.Permanent(err)
		}
		if err != nil {
			waiting()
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
