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

// ErrTaken means that another connection holds a lock.
var ErrTaken = errors.New("the lock is taken")

// Held is a lock that has been taken.
type Held struct {
	*amqp.Channel
	// Lost closes when the lock ends.
	Lost  <-chan amqp.Delivery
	queue string
}

// Ended reports whether Lost has closed.
func (h *Held) Ended() bool {
	select {
	case _, open := <-h.Lost:
		return !open
	default:
		return false
	}
}

// Holders counts those who have joined the lock.
func (h *Held) Holders() (int, error) {
	state, err := h.QueueDeclarePassive(h.queue, false, false, false, false, nil)
	return state.Consumers, err
}

// Join takes a lock that any number may hold.
func Join(ctx context.Context, conn *client.Conn, name string) (*Held, error) {
	return hold(ctx, conn, name, false)
}

// TryLock is [Lock] with [ErrTaken] in place of the wait.
func TryLock(ctx context.Context, conn *client.Conn, name string) (*Held, error) {
	return hold(ctx, conn, name, true)
}

func hold(ctx context.Context, conn *client.Conn, name string, alone bool) (held *Held, err error) {
	q := queue{name: name + ".lock", durable: true, autoDelete: true, arguments: amqp.Table{"x-queue-type": "classic"}}
	err = AdministerOn(conn, func(a *Admin) error {
		if err := a.declareQueue(q); err != nil {
			return err
		}
		// Looking first spares the broker's log a refusal for each try.
		if state, err := a.Inspect(q.name); err != nil {
			return err
		} else if alone && state.Consumers > 0 {
			return ErrTaken
		}
		if err := ctx.Err(); err != nil {
			return err // A late try would look like another member.
		}
		lost, err := a.channel.Consume(q.name, "", true, alone, false, false, nil)
		if err == nil {
			held, a.channel = &Held{a.channel, lost, q.name}, nil
		}
		return err
	})
	code, _ := client.ReplyOf(err)
	// The queue goes with its last holder, which may be between the calls.
	if alone && (code == amqp.AccessRefused && !client.IsForbidden(err) || client.IsMissing(err)) {
		err = ErrTaken
	}
	return held, err
}

// Lock waits until this connection alone holds a queue's lock, and calls waiting each time that it
// finds it taken. The lock is a queue of its own with an exclusive consumer, which a quorum queue
// cannot have. It ends with the channel that is returned, or with that queue's node.
//
// The queue itself is not exclusive, since that would look taken for as long as its node is down.
func Lock(ctx context.Context, conn *client.Conn, name string, waiting func()) (*Held, error) {
	return backoff.Retry(ctx, func() (*Held, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, AnswerTime, errors.New("no answer from queue "+name+".lock"))
		defer cancel()
		held, err := client.Acquire(ctx, func() (*Held, error) { return hold(ctx, conn, name, true) }, func(late *Held) { _ = late.Close() })
		if errors.Is(err, ErrTaken) {
			waiting()
		} else if err != nil {
			err = backoff.Permanent(err)
		}
		return held, err
	}, Polling()...)
}

// Polling paces a wait, without end, for another consumer to go. It adds about a tenth to the wait, and at most a second or so.
func Polling() []backoff.RetryOption {
	pace := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 1.1, MaxInterval: time.Second, RandomizationFactor: 0.2}
	return []backoff.RetryOption{backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0)}
}
