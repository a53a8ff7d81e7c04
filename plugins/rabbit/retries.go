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
	// runTimeout ends the wait for one that was counted, and has come due since.
	runTimeout = 5 * time.Second
)

// Retries implements [sdk.RetryKeeper]. It counts every queue before it moves any
// message, so that it leaves alone those that fail again meanwhile.
func (b *binder) Retries(ctx context.Context, spec sdk.ConsumerSpec, now bool) (total int64, _ error) {
	options, err := config.DecodeConsumer(spec.Options)
	if err != nil {
		return 0, err
	}
	var queues []amqp.Queue
	err = topology.Administer(ctx, b.client, func(a *topology.Admin) (err error) {
		queues, err = a.RetryQueues(new(topology.Subscribed(options, &spec)))
		return err
	})
	if err != nil { // a call that was given up on may still write the queues
		return 0, err
	}
	for _, q := range queues {
		total += int64(q.Messages)
		if !now {
			continue
		}
		if err := client.Await(ctx, func() error { return sendHome(ctx, b.client, q) }); err != nil {
			return 0, fmt.Errorf("move the retries in queue %q: %w", q.Name, err)
		}
	}
	return total, nil
}

// sendHome copies as many retries as were counted to their group's queues, and acks each once its copy is confirmed.
func sendHome(ctx context.Context, c *client.Client, q amqp.Queue) error {
	conn, err := c.Consuming(ctx)
	if err != nil {
		return err
	}
	channel, err := conn.Channel()
	if err != nil {
		return conn.Lost(err)
	}
	defer func() { _ = channel.Close() }() // what is not acked waits on
	publisher, err := produce.NewPublisher(ctx, c, false)
	if err != nil {
		return err
	}
	defer publisher.Close()
	for left := q.Messages; left > 0; {
		run, err := takeRun(channel, q.Name, min(left, runLength), strconv.Itoa(left))
		if err != nil || len(run) == 0 { // the rest have come due
			return err
		}
		copies := make([]codec.Outgoing, len(run))
		for i := range run {
			copies[i] = dueCopy(run[i], publisher.Conn.FrameSize())
		}
		if err := ackCopied(run, publisher.SendAndWait(ctx, copies)); err != nil {
			return err
		}
		left -= len(run)
	}
	return nil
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

// takeRun returns up to a number of a queue's oldest messages, unacked.
func takeRun(channel *amqp.Channel, queue string, count int, tag string) (run []amqp.Delivery, _ error) {
	if err := channel.Qos(count, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	late := time.AfterFunc(runTimeout, func() { _ = channel.Cancel(tag, false) })
	for delivery := range deliveries {
		if run = append(run, delivery); len(run) == count && late.Stop() {
			err = channel.Cancel(tag, false)
		}
	}
	if late.Stop() {
		return nil, errors.New("the broker has cancelled the reading")
	}
	return run, err
}
