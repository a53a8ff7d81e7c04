package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
)

const (
	maxPull = 1024
	// maxPullBytes keeps the server from dropping the connection as a slow consumer.
	maxPullBytes = 4 << 20
	maxReplyAge  = time.Hour
)

// What a member sends to a delivery's reply subject.
const ack, nak, inProgress = "+ACK", "-NAK", "+WPI"

// lease is a message that the member holds.
type lease struct {
	reply    string
	sequence uint64
}

type consumer struct {
	*sdk.Inbox[lease]
	*options
	conn         *connection
	stream, name string
	partition    int
	anonymous    bool
	inbox        *nats.Subscription
	pulled       chan *nats.Msg
	// presence answers for this member, in the group and as a partition's owner.
	presence []*nats.Subscription
	stop     context.CancelFunc
	workers  sync.WaitGroup
}

func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	wanted := b.streamConfig(spec.Destination, spec.Waiting)
	if spec.Replies && strings.HasSuffix(spec.Destination, ".replies") { // any other may have groups too
		wanted.MaxAge = cmp.Or(min(wanted.MaxAge, maxReplyAge), maxReplyAge)
	}
	conn, stream, err := b.stream(ctx, wanted)
	if err != nil {
		return nil, err
	}
	c := &consumer{
		Inbox: sdk.NewInbox[lease](spec.ResizerWindow()), options: &b.options, conn: conn, stream: wanted.Name,
		partition: sdk.NoPartition, anonymous: spec.Group == "", pulled: make(chan *nats.Msg, 2*maxPull),
	}
	config := jetstream.ConsumerConfig{Durable: groupName(spec.Group), AckWait: b.AckWait, MaxAckPending: -1}
	if spec.Partitioned {
		c.partition = spec.InstanceIndex
		config.Durable += "@" + strconv.Itoa(c.partition)
		config.FilterSubject = subjects(spec.Destination) + strconv.Itoa(c.partition)
	}
	if c.anonymous {
		config.Durable, config.DeliverPolicy, config.InactiveThreshold = "", jetstream.DeliverNewPolicy, 2*b.AckWait
	}
	source, err := stream.CreateOrUpdateConsumer(ctx, config)
	if err == nil {
		c.name = source.CachedInfo().Name
		c.inbox, err = conn.ChanSubscribe(nats.NewInbox(), c.pulled)
	}
	if err != nil {
		return nil, explain("group "+spec.Group, err)
	}
	ctx, c.stop = context.WithCancel(conn.life)
	context.AfterFunc(ctx, func() { c.Fail(context.Cause(ctx)) })
	c.workers.Go(func() { c.Fail(c.fetch(ctx, spec.Stalled)) })
	c.workers.Go(func() { c.Renew(ctx, b.AckWait, c.renew) })
	return c, nil
}

// Resize implements [sdk.Resizer].
func (c *consumer) Resize(ctx context.Context, messages int) error {
	c.SetWindow(messages)
	ctx, cancel := context.WithTimeout(ctx, replyWait)
	defer cancel()
	return c.conn.FlushWithContext(ctx)
}

func (c *consumer) fetch(ctx context.Context, stalled func(string)) error {
	if err := c.join(ctx, stalled); err != nil {
		return fmt.Errorf("join %s: %w", c.name, err)
	}
	var last uint64
	var foreign sdk.HeaderBuilder
	// held is costly to make, so it lasts while pulls bring only its messages.
	var held map[uint64]bool
	var skipped int
	put := func(msg *nats.Msg, meta *nats.MsgMetadata) error {
		if c.partition != sdk.NoPartition && last != 0 && meta.Sequence.Consumer > last+1 {
			return errors.New("a message of the partition was lost on its way, or went to another member")
		}
		last = meta.Sequence.Consumer
		if meta.NumDelivered > 1 && held == nil {
			held = map[uint64]bool{}
			for _, l := range c.Unsettled() {
				held[l.sequence] = true
			}
		}
		if held[meta.Sequence.Stream] {
			skipped++
			return nil // its renewal came late, and the first delivery's ack still counts
		}
		d := sdk.Delivery{Offset: int64(meta.Sequence.Stream), Time: meta.Timestamp, Redelivered: meta.NumDelivered > 1}
		var fault error
		if d.Message, fault = decode(msg, &foreign); fault != nil {
			d.Fault = "unreadable Streamhost header: " + fault.Error()
		}
		d.Partition = c.partition
		if d.ID() == "" { // the time tells a stream from an earlier one with its name
			d.BrokerID = c.stream + "-" + strconv.FormatInt(d.Offset, 10) + "-" + strconv.FormatInt(d.Time.UnixNano(), 10)
		}
		c.Put(d, lease{msg.Reply, meta.Sequence.Stream})
		return nil
	}
	for {
		room, err := c.Room(ctx)
		if err != nil {
			return err
		}
		skipped = 0
		count, err := c.pull(ctx, room, min(c.AckWait, replyWait)/2, put)
		if err != nil {
			return err
		}
		if count == 0 || skipped < count {
			held = nil
		}
	}
}

// pull hands over the messages that come within the limit and the wait, and counts them.
func (c *consumer) pull(ctx context.Context, limit sdk.Limit, wait time.Duration, use func(*nats.Msg, *nats.MsgMetadata) error) (count int, err error) {
	batch, bytes := min(limit.Messages, maxPull), min(limit.Bytes, maxPullBytes)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"no_wait":%t}`, batch, bytes, wait, wait == 0)
	err = c.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+c.stream+"."+c.name, c.inbox.Subject, request)
	for used := 0; err == nil && count < batch && (bytes == 0 || used < bytes); {
		msg, err := c.conn.next(ctx, c.pulled)
		if err != nil {
			return count, err
		}
		if msg.Reply == "" {
			switch status, text := msg.Header.Get("Status"), msg.Header.Get("Description"); {
			case text == "Batch Completed": // of the last pull
				continue
			case strings.HasSuffix(text, "Exceeds MaxBytes") && count == 0: // one large message always gets through
				return c.pull(ctx, sdk.Limit{Messages: 1}, wait, use)
			case strings.HasSuffix(text, "Exceeds MaxBytes") || status == "404" || status == "408":
				return count, nil
			default:
				return count, fmt.Errorf("pull from %s: %s %s", c.name, status, text)
			}
		}
		meta, err := msg.Metadata()
		if err == nil {
			err = use(msg, meta)
		}
		if err != nil {
			return count, err
		}
		count, used = count+1, used+msg.Size()
	}
	return count, err
}

// answer settles deliveries, or renews their leases, without waiting.
func (c *consumer) answer(leases []lease, text string) (err error) {
	data := []byte(text)
	for _, l := range leases {
		err = cmp.Or(err, c.conn.Publish(l.reply, data))
	}
	return err
}

// replyTo is the reply subject of a delivery with these sequence numbers.
func (c *consumer) replyTo(stream, consumer uint64) string {
	return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", c.stream, c.name, stream, consumer)
}

// confirm waits until the server has applied all answers so far. It takes them
// in order, so its reply to a harmless one stands for them all.
func (c *consumer) confirm(ctx context.Context) error {
	return explain("settle with "+c.name, c.conn.request(ctx, c.replyTo(1<<62, 1), inProgress, replyWait))
}

// renew also notices that the group was deleted, although nothing is pulled.
func (c *consumer) renew(ctx context.Context, leases []lease) error {
	return cmp.Or(c.answer(leases, inProgress), c.confirm(ctx))
}

func (c *consumer) Settle(_ context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	return c.SettleBatch(settlements, func(leases []lease) error { return c.answer(leases, ack) })
}

func (c *consumer) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	source, err := c.conn.js.Consumer(ctx, c.stream, c.name)
	if err != nil {
		return nil, err
	}
	return source.CachedInfo(), nil
}

// Backlog counts what the group has not acked, less what Receive has returned here.
func (c *consumer) Backlog(ctx context.Context) (int64, error) {
	if err := c.confirm(ctx); err != nil {
		return 0, err
	}
	info, err := c.info(ctx)
	if err != nil {
		return 0, err
	}
	return max(0, int64(info.NumPending)+int64(info.NumAckPending-c.Received())), nil
}

func (c *consumer) Close(ctx context.Context) error {
	c.stop()
	c.workers.Wait()
	defer c.leave()
	if c.anonymous {
		return errors.Join(c.inbox.Unsubscribe(), c.conn.js.DeleteConsumer(ctx, c.stream, c.name))
	}
	// After this round trip the last pull has brought all that it will.
	if err := cmp.Or(c.inbox.Drain(), c.confirm(ctx)); err != nil || c.partition != sdk.NoPartition {
		return err // a partition's next owner takes what is left
	}
	leases := c.Unsettled()
	for len(c.pulled) > 0 {
		if msg := <-c.pulled; msg.Reply != "" {
			leases = append(leases, lease{reply: msg.Reply})
		}
	}
	return cmp.Or(c.answer(leases, nak), c.confirm(ctx))
}
