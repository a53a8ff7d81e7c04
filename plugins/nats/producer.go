package nats

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
)

const (
	maxBatch    = 1000     // the server's limit on an atomic batch
	maxHeaders  = 64 << 10 // and on a message's headers
	batchFields = 256      // room for the headers that make a batch
	replyWait   = 10 * time.Second
)

type producer struct {
	conn    *nats.Conn
	spec    sdk.ProducerSpec
	maxSize int
	broken  error
}

// BindProducer has nothing to do for required groups: a new group starts at the oldest message.
func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	conn, stream, err := b.stream(ctx, spec.Destination)
	if err != nil {
		return nil, err
	}
	p, config := &producer{conn: conn, spec: spec, maxSize: int(conn.MaxPayload())}, stream.CachedInfo().Config
	if !config.AllowAtomicPublish || config.Retention != jetstream.LimitsPolicy {
		return nil, fmt.Errorf("%w: stream %s needs allow_atomic and limits retention", sdk.ErrInvalid, config.Name)
	} else if config.MaxMsgSize > 0 {
		p.maxSize = min(p.maxSize, int(config.MaxMsgSize))
	}
	return p, nil
}

// Send stores atomic batches one by one. With plain publishes in flight, the
// server could reject one and store the next.
func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	var msgs []*nats.Msg
	for i, m := range batch.Messages {
		if !p.spec.Partitioned {
			m.Partition = 0
		}
		msg := encode(subjects(p.spec.Destination)+strconv.Itoa(m.Partition), &m)
		if size := msg.Size() + batchFields; size > p.maxSize || size-len(msg.Data) > maxHeaders {
			batch.Resolve(i, fmt.Errorf("%w: NATS takes %d bytes, of which %d for headers", sdk.ErrTooLarge, p.maxSize, maxHeaders))
			continue
		}
		msgs = append(msgs, msg)
	}
	for chunk := range slices.Chunk(msgs, maxBatch) {
		if p.broken == nil {
			p.broken = p.store(ctx, chunk)
		}
	}
	batch.ResolveRest(p.broken)
	return p.broken
}

func (p *producer) store(ctx context.Context, msgs []*nats.Msg) error {
	id, last := rand.Text(), msgs[len(msgs)-1]
	for i, msg := range msgs {
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if msg == last {
			msg.Header.Set("Nats-Batch-Commit", "1")
		} else if err := p.conn.PublishMsg(msg); err != nil {
			return err
		}
	}
	reply, err := request(ctx, p.conn, last)
	if err != nil {
		return err
	}
	var ack struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(reply.Data, &ack); err != nil || ack.Error == nil {
		return err
	}
	return ack.Error
}

func (*producer) Close(context.Context) error { return nil }

func request(ctx context.Context, conn *nats.Conn, msg *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, replyWait)
	defer cancel()
	return conn.RequestMsgWithContext(ctx, msg)
}
