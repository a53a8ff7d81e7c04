package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/envelope"
	"github.com/streamhost/streamhost/sdk/lease"
)

const (
	maxPull = 1024
	// maxPullBytes keeps the server from dropping the connection as a slow consumer.
	maxPullBytes = 4 << 20
	maxReplyAge  = time.Hour
)

// What a member sends to a delivery's reply subject.
const ack, nak, inProgress = "+ACK", "-NAK", "+WPI"

// delivered is a message that the member holds.
type delivered struct {
	reply    string
	sequence uint64
}

type consumer struct {
	*sdk.Inbox[delivered]
	*options
	conn         *connection
	stream, name string
	partition    int
	spec         sdk.ConsumerSpec
	inbox        *nats.Subscription
	pulled       chan *nats.Msg
	// presence answers for this member, in the group and as a partition's owner.
	presence []*nats.Subscription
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
		Inbox: sdk.NewInbox[delivered](spec.ResizerWindow()), options: &b.options, conn: conn, stream: wanted.Name,
		partition: sdk.NoPartition, spec: spec, pulled: make(chan *nats.Msg, 2*maxPull),
	}
	config := jetstream.ConsumerConfig{Durable: groupName(spec.Group), AckWait: b.AckWait, MaxAckPending: -1}
	if spec.Partitioned {
		c.partition = spec.InstanceIndex
		config.Durable += "@" + strconv.Itoa(c.partition)
		config.FilterSubject = subjects(spec.Destination) + strconv.Itoa(c.partition)
	}
	if spec.Group == "" {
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
	return lease.NewConsumer(conn.life, c.Inbox, lease.Source[delivered]{
		Fetch: c.fetch, Renew: c.renew, Lease: b.AckWait, Ping: c.confirm, Unacked: c.unacked, Close: c.close,
		Ack: func(_ context.Context, acked []delivered) error { return c.answer(acked, ack) },
	}), nil
}

func (c *consumer) fetch(ctx context.Context) error {
	if err := c.join(ctx); err != nil {
		return fmt.Errorf("join %s: %w", c.name, err)
	}
	var last uint64
	text, repeats := envelope.Text{Reserved: "Nats-"}, lease.NewRepeats(c.Inbox, func(d delivered) uint64 { return d.sequence })
	put := func(msg *nats.Msg, meta *nats.MsgMetadata) error {
		if c.spec.Partitioned && last != 0 && meta.Sequence.Consumer > last+1 {
			return errors.New("a message of the partition was lost on its way, or went to another member")
		}
		last = meta.Sequence.Consumer
		if repeats.Holds(meta.Sequence.Stream, meta.NumDelivered > 1) {
			return nil
		}
		d := text.Decode(msg.Header, msg.Data)
		d.Partition, d.Offset, d.Time, d.Redelivered = c.partition, int64(meta.Sequence.Stream), meta.Timestamp, meta.NumDelivered > 1
		if d.ID() == "" { // the time tells a stream from an earlier one with its name
			d.BrokerID = c.stream + "-" + strconv.FormatInt(d.Offset, 10) + "-" + strconv.FormatInt(d.Time.UnixNano(), 10)
		}
		c.Put(d, delivered{msg.Reply, meta.Sequence.Stream})
		return nil
	}
	for {
		room, err := c.Room(ctx)
		if err == nil {
			_, err = c.pull(ctx, room, min(c.AckWait, replyWait)/2, put)
		}
		if err != nil {
			return err
		}
		repeats.Fetched()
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
func (c *consumer) answer(leases []delivered, text string) (err error) {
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
func (c *consumer) renew(ctx context.Context, leases []delivered) error {
	return cmp.Or(c.answer(leases, inProgress), c.confirm(ctx))
}

func (c *consumer) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	source, err := c.conn.js.Consumer(ctx, c.stream, c.name)
	if err != nil {
		return nil, err
	}
	return source.CachedInfo(), nil
}

func (c *consumer) unacked(ctx context.Context) (int64, error) {
	if err := c.confirm(ctx); err != nil {
		return 0, err
	}
	info, err := c.info(ctx)
	if err != nil {
		return 0, err
	}
	return int64(info.NumPending) + int64(info.NumAckPending), nil
}

func (c *consumer) close(ctx context.Context) error {
	defer c.leave()
	if c.spec.Group == "" {
		return errors.Join(c.inbox.Unsubscribe(), c.conn.js.DeleteConsumer(ctx, c.stream, c.name))
	}
	// After this round trip the last pull has brought all that it will.
	if err := cmp.Or(c.inbox.Drain(), c.confirm(ctx)); err != nil || c.spec.Partitioned {
		return err // a partition's next owner takes what is left
	}
	leases := c.Unsettled()
	for len(c.pulled) > 0 {
		if msg := <-c.pulled; msg.Reply != "" {
			leases = append(leases, delivered{reply: msg.Reply})
		}
	}
	return cmp.Or(c.answer(leases, nak), c.confirm(ctx))
}
