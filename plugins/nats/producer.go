package nats

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/envelope"
	"github.com/streamhost/streamhost/sdk/serial"
)

// What ends the reply subject of a message in a fast batch.
const (
	startBatch  = ".0.$FI"
	extendBatch = ".1.$FI"
	commitBatch = ".2.$FI"
)

const maxHeaderBytes = 64<<10 - 1 // the server's limit

type producer struct {
	conn        *connection
	subjects    string
	partitioned bool
	text        envelope.Text
	// confirmEvery is 1 until a write has succeeded. A server that runs out of storage does not say how
	// much of a batch it has stored, so a sender with few confirms would repeat the same start for ever.
	confirmEvery int
}

// BindProducer has nothing to do for required groups: a new group starts at the oldest message.
func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	conn, stream, err := b.stream(ctx, b.streamConfig(spec.Destination, spec.Waiting))
	if err != nil {
		return nil, err
	}
	config := stream.CachedInfo().Config
	if config.AllowAtomicPublish && !config.AllowBatchPublish { // as earlier releases made it
		config.AllowBatchPublish = true
		if stream, err = conn.js.UpdateStream(ctx, config); err != nil {
			return nil, explain("stream "+config.Name, err)
		}
		config = stream.CachedInfo().Config
	}
	keeps := config.Retention == jetstream.LimitsPolicy || config.Retention == jetstream.WorkQueuePolicy && spec.Waiting != ""
	if !config.AllowBatchPublish || !keeps {
		return nil, fmt.Errorf("%w: stream %s needs limits retention, and allow_batched on a server of 2.14 or later", sdk.ErrInvalid, config.Name)
	}
	text := envelope.Text{MaxHeaderBytes: maxHeaderBytes, MaxBytes: int(conn.MaxPayload())}
	if config.MaxMsgSize > 0 {
		text.MaxBytes = min(text.MaxBytes, int(config.MaxMsgSize))
	}
	p := &producer{conn: conn, subjects: subjects(spec.Destination), partitioned: spec.Partitioned, text: text, confirmEvery: 1}
	check := serial.Within(spec, text.MaxBytes-envelope.TextOverhead, "max_payload or the stream's max_msg_size")
	return serial.NewProducer(serial.Store{Check: check, Write: p.write}), nil
}

// write sends one fast batch, which the server ends at the first message that it misses or rejects.
// With plain publishes, it would go on to store the next.
func (p *producer) write(ctx context.Context, messages []*sdk.Message) (int, error) {
	id := nats.InboxPrefix + rand.Text()[:16]
	replies := make(chan *nats.Msg, 2*len(messages)+2)
	subscription, err := p.conn.ChanSubscribe(id+".>", replies)
	if err != nil {
		return 0, err
	}
	defer subscription.Unsubscribe() //nolint:errcheck // It fails only with the connection.
	msg, plain, reply := nats.NewMsg(""), p.subjects+"0", fmt.Appendf(nil, "%s.%d.fail.", id, p.confirmEvery)
	reply, p.confirmEvery = slices.Grow(reply, 32), 500
	for i, m := range messages {
		operation := extendBatch
		if i == len(messages)-1 {
			operation = commitBatch
		} else if i == 0 {
			operation = startBatch
		}
		msg.Subject, msg.Reply = plain, string(append(strconv.AppendInt(reply, int64(i+1), 10), operation...))
		if p.partitioned {
			msg.Subject = p.subjects + strconv.Itoa(m.Partition)
		}
		msg.Data = p.text.Encode(msg.Header, m)
		if err := p.conn.PublishMsg(msg); err != nil {
			return 0, err
		}
	}
	confirmed, err := p.await(ctx, replies)
	if err != nil {
		err = fmt.Errorf("publish to %s*: %w", p.subjects, err)
	}
	return min(confirmed, len(messages)), err
}

// await reads replies until one ends the batch. Its error counts only if some messages are not confirmed.
func (p *producer) await(ctx context.Context, replies <-chan *nats.Msg) (confirmed int, err error) {
	err = errors.New("the server missed a message")
	for {
		reply, lost := p.conn.next(ctx, replies)
		if lost != nil {
			return confirmed, lost
		}
		var answer struct {
			Type       string
			Seq, Count int
			Error      *jetstream.APIError
		}
		if json.Unmarshal(reply.Data, &answer) != nil {
			return confirmed, jetstream.ErrNoStreamResponse
		}
		if answer.Error != nil {
			err, answer.Count = answer.Error, 0
		}
		switch answer.Type {
		case "ack":
			confirmed = answer.Seq
		case "":
			return max(confirmed, answer.Count), err
		}
	}
}
