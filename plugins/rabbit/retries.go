package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/client"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/codec"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/produce"
	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// runLength is how many retries are moved at a time.
	runLength = 256
	// confirmTimeout bounds the wait for a run's copies, which goes on when the caller has given up.
	confirmTimeout = time.Minute
)

// Retries implements [sdk.RetryKeeper].
func (b *binder) Retries(ctx context.Context, spec sdk.ConsumerSpec, now bool) (int64, error) {
	options, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return 0, err
	}
	conn, err := b.client.Consuming(ctx)
	if err != nil {
		return 0, err
	}
	group := new(topology.Subscribed(options, &spec))
	return client.Acquire(ctx, func() (int64, error) { return b.retries(ctx, conn, group, now) }, func(int64) {})
}

// retries counts every queue before it moves any message, so that it leaves alone those that fail
// again meanwhile. Two moves at once would count the same messages, and each use up a retry of them.
func (b *binder) retries(ctx context.Context, conn *client.Conn, group *topology.Subscription, now bool) (total int64, _ error) {
	if now {
		lock, err := topology.TryLock(ctx, conn, group.Base+".retry")
		if errors.Is(err, topology.ErrTaken) {
			return 0, errors.New("someone else is already running these retries")
		} else if err != nil {
			return 0, fmt.Errorf("lock the retries: %w", err)
		}
		defer func() { _ = lock.Close() }() // it ends with the connection at the latest
	}
	var queues []amqp.Queue
	err := topology.AdministerOn(conn, func(a *topology.Admin) (err error) {
		queues, err = a.RetryQueues(group)
		return err
	})
	for _, q := range queues {
		total += int64(q.Messages)
		if !now {
			continue
		}
		if err := b.sendHome(ctx, conn, q); err != nil {
			return 0, fmt.Errorf("move the retries in queue %q: %w", q.Name, err)
		}
	}
	return total, err
}

// sendHome copies as many retries as were counted to their group's queues, and acks each once its copy
// is confirmed. The context stops it only between runs, since a copy without its ack is a duplicate.
func (b *binder) sendHome(ctx context.Context, conn *client.Conn, q amqp.Queue) error {
	channel, err := conn.Channel()
	if err != nil {
		return conn.Lost(err)
	}
	defer func() { _ = channel.Close() }() // what is not acked waits on
	publisher, err := produce.NewPublisher(ctx, b.client, false)
	if err != nil {
		return err
	}
	defer publisher.Close()
	for left := q.Messages; left > 0 && ctx.Err() == nil; {
		run, err := client.TakeRun(channel, q.Name, strconv.Itoa(left), min(left, runLength))
		if err != nil || len(run) == 0 { // the rest have come due
			return err
		}
		copies := make([]codec.Outgoing, len(run))
		for i := range run {
			copies[i] = dueCopy(run[i], publisher.Conn.FrameSize())
		}
		confirming, cancel := context.WithTimeout(context.WithoutCancel(ctx), confirmTimeout)
		outcomes := publisher.SendAndWait(confirming, copies)
		cancel()
		if err := ackCopied(run, outcomes); err != nil {
			return err
		}
		left -= len(run)
	}
	return ctx.Err()
}

// ackCopied uses one ack if it can, since a quorum queue's channel puts off a burst of them, and forgets them when it closes.
func ackCopied(run []amqp.Delivery, outcomes []error) error {
	failure := cmp.Or(outcomes...)
	if failure == nil {
		return run[len(run)-1].Ack(true)
	}
	for i, outcome := range outcomes {
		if outcome == nil {
			_ = run[i].Ack(false) // the failure is reported
		}
	}
	return failure
}

func dueCopy(retry amqp.Delivery, frameSize int) codec.Outgoing {
	home := topology.HomeOf(&retry)
	// As if it had left the ladder, and were due.
	retry.Exchange = amqp.DefaultExchange
	if retry.Headers != nil {
		retry.Headers[topology.DelayHeaderPrefix+"due"] = int64(0)
	}
	out := (&codec.Incoming{Delivery: retry}).Delayed(home)
	out.Fit(frameSize)
	return out
}
