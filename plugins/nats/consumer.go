package nats

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
)

const pullWait = 250 * time.Millisecond // Close waits this long for the last pull
const maxPull = 64                      // bounds how far a pull can pass the window's bytes

type consumer struct {
	*sdk.Inbox[jetstream.Msg]
	conn    *nats.Conn
	stream  jetstream.Stream
	source  jetstream.Consumer
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	conn, stream, err := b.stream(ctx, spec.Destination)
	if err != nil {
		return nil, err
	}
	c := &consumer{Inbox: sdk.NewInbox[jetstream.Msg](spec.Window), conn: conn, stream: stream}
	config, partition := jetstream.ConsumerConfig{Durable: escape(spec.Group), AckWait: b.AckWait, MaxAckPending: -1}, sdk.NoPartition
	if spec.Partitioned {
		partition = spec.InstanceIndex
		config.Durable += "@" + strconv.Itoa(partition)
		config.FilterSubject = subjects(spec.Destination) + strconv.Itoa(partition)
	}
	if spec.Group == "" {
		config.Durable, config.DeliverPolicy, config.InactiveThreshold = "", jetstream.DeliverNewPolicy, 2*b.AckWait
	}
	c.source, err = stream.CreateOrUpdateConsumer(ctx, config)
	if err == nil && spec.Partitioned && c.source.CachedInfo().NumAckPending > 0 {
		// What a dead owner held would otherwise wait out ack-wait, behind later messages.
		_, err = stream.ResetConsumer(ctx, config.Durable)
	}
	if err != nil {
		return nil, explain("group "+spec.Group, err)
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.workers.Go(func() { c.Fail(c.fetch(ctx, partition)) })
	c.workers.Go(func() { c.renew(ctx, b.AckWait/4) })
	c.workers.Go(func() { c.watchConnection(ctx) })
	return c, nil
}

// fetch never abandons a pull, since its messages would be gone until ack-wait.
func (c *consumer) fetch(ctx context.Context, partition int) error {
	for {
		room, err := c.Room(ctx)
		if err != nil {
			return err
		}
		pull, err := c.source.Fetch(min(room.Messages, maxPull), jetstream.FetchMaxWait(pullWait))
		if err != nil {
			return err
		}
		for msg := range pull.Messages() {
			meta, err := msg.Metadata()
			if err != nil {
				return err
			}
			c.Put(decode(msg, meta, partition), msg)
		}
		if pull.Error() != nil {
			return pull.Error()
		}
	}
}

// renew keeps the server from giving unsettled messages to another member.
func (c *consumer) renew(ctx context.Context, interval time.Duration) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			for _, msg := range c.Unsettled() {
				_ = msg.InProgress() // It is settled by now, or the next pull or Settle fails too.
			}
		}
	}
}

// watchConnection serves the inbox's Watch, since nothing is pulled while the window is full.
func (c *consumer) watchConnection(ctx context.Context) {
	closed := c.conn.StatusChanged(nats.CLOSED)
	defer c.conn.RemoveStatusListener(closed)
	if !c.conn.IsClosed() {
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
	c.Fail(nats.ErrConnectionClosed)
}

// Backlog counts what the group has not acked, less what Receive has returned here.
func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	current, err := c.stream.Consumer(ctx, c.source.CachedInfo().Name)
	if err != nil {
		return 0, err
	}
	info, received := current.CachedInfo(), len(c.Unsettled())-c.Waiting()
	return max(0, int64(info.NumPending)+int64(info.NumAckPending-received)), nil
}

func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	var last jetstream.Msg
	failures := c.SettleEach(settlements, func(msg jetstream.Msg, s sdk.Settlement) error {
		last = msg
		if s.Action == sdk.Ack {
			return msg.Ack()
		}
		return msg.Nak()
	})
	return failures, c.confirm(ctx, last)
}

// confirm waits until the server has applied all settlements up to that of last.
// It takes them in order, so an answer to a harmless one stands for them all.
func (c *consumer) confirm(ctx context.Context, last jetstream.Msg) (err error) {
	if last != nil {
		_, err = request(ctx, c.conn, &nats.Msg{Subject: last.Reply(), Data: []byte("+WPI")})
	}
	return err
}

func (c *consumer) Close(ctx context.Context) error {
	c.stop()
	c.workers.Wait()
	if info := c.source.CachedInfo(); info.Config.Durable == "" {
		return c.stream.DeleteConsumer(ctx, info.Name)
	}
	var last jetstream.Msg
	for _, last = range c.Unsettled() {
		_ = last.Nak() // It fails only with the connection, which confirm reports.
	}
	return c.confirm(ctx, last)
}
