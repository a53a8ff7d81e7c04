//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/chaos/journal"
)

// timeoutCheckInterval is how often a broker with a short consumer timeout looks for one.
const timeoutCheckInterval = 200 * time.Millisecond

func queueName(destination string, partition int) string {
	return fmt.Sprintf("%s.%s-%d", destination, group, partition)
}

// shortenTimeoutChecks makes RabbitMQ enforce the consumer timeout more often than once a minute.
func (b *broker) shortenTimeoutChecks(ctx context.Context) error {
	_, err := b.cluster.Ctl(ctx, "eval", fmt.Sprintf("application:set_env(rabbit, channel_tick_interval, %d).", timeoutCheckInterval.Milliseconds()))
	return err
}

func (b *broker) deleteRabbitQueue(destination string, partition int) error {
	conn, err := amqp.Dial(b.cluster.Addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDelete(queueName(destination, partition), false, false, false)
	}
	return err
}

func (b *broker) rabbitLeader(ctx context.Context, destination string, partition int) (name string, replicas int, err error) {
	table, err := b.cluster.Ctl(ctx, "list_queues", "name", "leader", "online")
	for line := range strings.Lines(table) {
		row := strings.Split(line, "\t")
		if len(row) == 3 && row[0] == queueName(destination, partition) {
			return row[1], strings.Count(row[2], "@"), nil
		}
	}
	return "", 0, err
}

// underPolicy puts the queues that match a pattern under a policy for the length of during.
func (b *broker) underPolicy(ctx context.Context, pattern, definition string, during func() error) error {
	if _, err := b.cluster.Ctl(ctx, "set_policy", "--apply-to", "queues", "chaos", pattern, definition); err != nil {
		return err
	}
	duringErr := during()
	_, err := b.cluster.Ctl(ctx, "clear_policy", "chaos")
	return errors.Join(duringErr, err)
}

func (f *fault) memoryAlarm(ctx context.Context) error {
	node := f.broker.cluster.Nodes[0]
	return errors.Join(node.MemoryAlarm(ctx, true), sleep(ctx, f.upTo(2*time.Second)), node.MemoryAlarm(ctx, false))
}

// fullQueue has the queues of a destination reject what is past a short length. Their consumers
// pause until they are full, and then catch up under that limit.
func (f *fault) fullQueue(ctx context.Context) error {
	consumers := f.pipeline[1:2]
	f.Target = first
	if f.turn%2 == 1 {
		f.Target, consumers = second, f.pipeline[2:]
	}
	pattern := `^` + f.Target + `\.` + group + `-\d+$`
	return f.broker.underPolicy(ctx, pattern, `{"max-length": 100, "overflow": "reject-publish"}`, func() error {
		fill := func() error {
			return sleep(ctx, time.Duration(4*f.setup.inputWindow()*journal.Partitions)*time.Second/time.Duration(f.rate))
		}
		return errors.Join(whilePaused(ctx, consumers[0].input, fill, consumers...), sleep(ctx, time.Second))
	})
}

// delayPolicy has a second sender delay its messages, while a policy cuts every wait at the broker short.
func (f *fault) delayPolicy(ctx context.Context) error {
	return f.broker.underPolicy(ctx, `^`+first+`\.delay`, `{"message-ttl": 50}`, func() (err error) {
		f.Delay = 3 * time.Second
		f.DelayedBy, err = f.sendAside(ctx, 100, "-delay", f.Delay.String())
		return errors.Join(err, sleep(ctx, f.Delay))
	})
}

// listParked lists the parked messages more often than a policy lets their queues deliver them.
func (f *fault) listParked(ctx context.Context) error {
	const limit = 2
	if err := await(ctx, "a message to be parked", func() (bool, error) { err := f.follow(); return f.rejected > 0, err }); err != nil {
		return err
	}
	return f.broker.underPolicy(ctx, `\.dlq$`, fmt.Sprintf(`{"delivery-limit": %d}`, limit), func() error {
		for range limit + 2 {
			if err := f.visitParked(ctx, "lister"); err != nil {
				return err
			}
		}
		return nil
	})
}
