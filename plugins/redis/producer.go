package redis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/dial"
	"github.com/streamhost/streamhost/sdk/envelope"
	"github.com/streamhost/streamhost/sdk/serial"
)

// The fields of an entry. The first holds the rest of the message, as [envelope.Append] writes it.
const (
	messageField = "streamhost"
	payloadField = "payload"
)

const defaultMaxField = 512 << 20

type producer struct {
	*binder
	scope
	conn     redis.Conn
	spec     sdk.ProducerSpec
	streams  []any // by partition
	nextTrim time.Time
}

func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	conn, err := b.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer dial.CloseWith(ctx, conn)()
	p := &producer{binder: b, scope: scopeOf(spec.Destination), conn: conn, spec: spec}
	if err := p.declare(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	settings, _ := redis.StringMap(conn.Do("CONFIG", "GET", "proto-max-bulk-len")) // a login need not be allowed to ask
	maxField, _ := strconv.Atoi(settings["proto-max-bulk-len"])
	check := serial.Within(spec, cmp.Or(maxField, defaultMaxField)-envelope.Overhead, "the server's proto-max-bulk-len")
	return serial.NewProducer(serial.Store{Check: check, Write: p.write, Close: conn.Close}), nil
}

func (p *producer) declare() error {
	if err := p.checkServer(p.conn, p.key); err != nil {
		return err
	}
	for partition := range max(p.spec.PartitionCount, 1) {
		p.streams = append(p.streams, p.stream(partition))
	}
	args := p.args("declare", len(p.streams))
	for _, group := range p.spec.RequiredGroups {
		args = args.Add(nameRule.Escape(group))
	}
	_, err := script.Do(p.conn, args...)
	return explain("declare "+p.key, err)
}

// write uses a transaction, since a full server could reject one command and accept the next.
func (p *producer) write(ctx context.Context, messages []*sdk.Message) (int, error) {
	defer dial.CloseWith(ctx, p.conn)()
	if p.spec.AllowUnroutable && time.Now().After(p.nextTrim) { // there may be no consumer to do it
		p.nextTrim = time.Now().Add(p.Lease / 4)
		if _, err := script.Do(p.conn, p.args("trim", p.Retention.Milliseconds(), true)...); err != nil {
			return 0, err
		}
	}
	// A failed Send breaks the connection, which EXEC then reports.
	_ = p.conn.Send("MULTI")
	var encoded []byte
	args := []any{p.streams[0], "NOMKSTREAM", "*", messageField, nil, payloadField, nil}
	for _, m := range messages {
		if p.spec.Partitioned {
			args[0] = p.streams[m.Partition]
		}
		encoded = envelope.Append(encoded[:0], &sdk.Message{Key: m.Key, ContentType: m.ContentType, Headers: m.Headers})
		args[4], args[6] = encoded, m.Payload
		if m.Payload == nil {
			_ = p.conn.Send("XADD", args[:5]...)
		} else {
			_ = p.conn.Send("XADD", args...)
		}
	}
	ids, err := redis.Values(p.conn.Do("EXEC"))
	if err != nil {
		return 0, fmt.Errorf("add to %s: %w", p.key, err)
	}
	if i := slices.IndexFunc(ids, func(id any) bool { _, stored := id.([]byte); return !stored }); i >= 0 {
		return i, fmt.Errorf("add to %s: a stream was deleted or replaced (%v)", p.key, ids[i])
	}
	return len(ids), nil
}
