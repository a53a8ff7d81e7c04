package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/dial"
	"github.com/streamhost/streamhost/sdk/lease"
)

const (
	memberPrefix = "streamhost:member:"
	nobody       = memberPrefix + "nobody" // see streams.lua
	maxFetch     = 1024
	// pollWait is how soon an idle member sees a new partition, or what a dead member has left.
	pollWait = 250 * time.Millisecond
)

type consumer struct {
	*sdk.Inbox[address]
	scope
	binder *binder
	spec   sdk.ConsumerSpec

	// The member lives while presence is subscribed to its name.
	presence, reads redis.Conn
	mu              sync.Mutex // guards commands
	commands        redis.Conn
}

func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	c := &consumer{Inbox: sdk.NewInbox[address](spec.ResizerWindow()), scope: scopeOf(spec.Destination), binder: b, spec: spec}
	c.member = memberPrefix + rand.Text()
	c.group = cmp.Or(nameRule.Escape(spec.Group), c.member)
	partitions := 1
	if spec.Partitioned {
		c.partition, partitions = spec.InstanceIndex, max(spec.InstanceCount, spec.InstanceIndex+1)
	}
	if err := c.join(ctx, partitions); err != nil {
		c.disconnect()
		return nil, err
	}
	go func() { // until the connection closes
		for {
			if _, err := redis.ReceiveWithTimeout(c.presence, 0); err != nil {
				c.Fail(fmt.Errorf("the connection to Redis was lost: %w", err))
				return
			}
		}
	}()
	return lease.NewConsumer(context.WithoutCancel(ctx), c.Inbox, lease.Source[address]{
		Fetch: c.fetch, Ack: c.ack, Renew: c.renew, Lease: b.Lease, Close: c.close,
		Ping:    func(context.Context) error { return explain("reach Redis", c.run("ping")) },
		Unacked: func(ctx context.Context) (int64, error) { return redis.Int64(b.once(ctx, c.args("backlog"))) },
	}), nil
}

func (c *consumer) join(ctx context.Context, partitions int) (err error) {
	for _, conn := range []*redis.Conn{&c.presence, &c.reads, &c.commands} {
		if *conn, err = c.binder.dial(ctx); err != nil {
			return err
		}
	}
	defer context.AfterFunc(ctx, c.disconnect)()
	if err := c.binder.checkServer(c.commands, c.key); err != nil {
		return err
	}
	if _, err = c.presence.Do("SUBSCRIBE", c.member); err == nil {
		err = c.run("join", partitions, c.binder.Lease.Milliseconds())
	}
	return explain("join a group of "+c.key, err)
}

func (c *consumer) run(operation string, more ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := script.Do(c.commands, c.args(operation, more...)...)
	return err
}

// renew extends one lease, which stands for all of the member's messages.
func (c *consumer) renew(context.Context, []address) error {
	return explain("renew the lease", c.run("renew", c.binder.Lease.Milliseconds(), c.binder.Retention.Milliseconds()))
}

// standing is the answer to the script's check.
type standing struct {
	owner                 bool
	abandoned, partitions int
}

// check sends what is buffered, and then asks where the member stands. It returns the first reply too.
func (c *consumer) check() (first any, s standing, err error) {
	_ = script.SendHash(c.reads, c.args("check")...) // a failure breaks the connection, which Do reports
	replies, err := redis.Values(c.reads.Do(""))
	if err != nil {
		return nil, s, err
	}
	if refusal, refused := replies[0].(redis.Error); refused {
		return nil, s, refusal
	}
	answer, err := redis.Values(replies[len(replies)-1], nil)
	if err == nil {
		_, err = redis.Scan(answer, &s.owner, &s.abandoned, &s.partitions)
	}
	return replies[0], s, err
}

// fetch follows each read with a check, so that no message overtakes what a dead member has left,
// and a member whose lease has run out delivers no more.
func (c *consumer) fetch(ctx context.Context) error {
	defer dial.CloseWith(ctx, c.reads)()
	var s standing
	err := lease.AwaitTurn(ctx, c.spec, func() (_ bool, err error) {
		_, s, err = c.check()
		return s.owner, err
	})
	var foreign sdk.HeaderBuilder
	largest, busy := 1<<20, 1 // guesses for the next read: a message's size, and the streams that have any
	for err == nil {
		var room sdk.Limit
		if room, err = c.Room(ctx); err != nil {
			break
		}
		count, claiming := min(room.Messages, maxFetch, 1+room.Bytes/largest), s.abandoned > 0
		if claiming {
			_ = script.SendHash(c.reads, c.args("claim", count)...)
		} else {
			_ = c.reads.Send("XREADGROUP", c.readArgs(max(count/busy, 1), s.partitions)...)
		}
		var reply any
		if reply, s, err = c.check(); err != nil {
			break
		}
		entries, streams := entriesOf(reply)
		if len(entries) > 0 {
			largest, busy = max(largest/4, 1), streams
		}
		for (claiming || s.abandoned == 0) && len(entries) > 0 && room.Messages > 0 && room.Bytes > 0 {
			d := entries[0].delivery(c.partition, &foreign)
			c.Put(d, entries[0].address)
			entries, largest = entries[1:], max(largest, d.Size())
			room.Messages, room.Bytes = room.Messages-1, room.Bytes-d.Size()
		}
		s.abandoned += len(entries)
		err = c.giveBack(entries)
	}
	return explain("read "+c.key, err)
}

func (c *consumer) readArgs(count, partitions int) redis.Args {
	var streams, positions redis.Args
	for partition := range partitions {
		if c.partition == partition || c.partition == sdk.NoPartition {
			streams, positions = streams.Add(c.stream(partition)), positions.Add(">")
		}
	}
	args := redis.Args{"GROUP", c.group, c.member, "COUNT", count, "BLOCK", pollWait.Milliseconds(), "STREAMS"}
	return args.Add(streams...).Add(positions...)
}

// giveBack leaves entries that came too early, or past the window, for any member to claim.
func (c *consumer) giveBack(entries []entry) error {
	for _, e := range entries {
		_ = c.reads.Send("XCLAIM", e.stream, c.group, nobody, 0, e.id, "RETRYCOUNT", e.deliveries, "JUSTID")
	}
	return await(c.reads)
}

// await sends the buffered commands, and returns the first error of any.
func await(conn redis.Conn) error {
	replies, err := conn.Do("")
	for _, reply := range list(replies) {
		if refusal, refused := reply.(redis.Error); refused {
			return refusal
		}
	}
	return err
}

func (c *consumer) ack(ctx context.Context, acked []address) error {
	byStream := map[string][]any{}
	for _, a := range acked {
		byStream[a.stream] = append(byStream[a.stream], a.id)
	}
	defer dial.CloseWith(ctx, c.commands)()
	c.mu.Lock()
	defer c.mu.Unlock()
	for stream, ids := range byStream {
		_ = c.commands.Send("XACK", redis.Args{stream, c.group}.Add(ids...)...)
	}
	return explain("ack", await(c.commands))
}

// close need give nothing back: the others claim what a member leaves.
func (c *consumer) close(ctx context.Context) error {
	defer c.disconnect()
	defer dial.CloseWith(ctx, c.commands)()
	return explain("leave the group", c.run("leave"))
}

func (c *consumer) disconnect() {
	for _, conn := range []redis.Conn{c.presence, c.reads, c.commands} {
		if conn != nil {
			_ = conn.Close()
		}
	}
}
