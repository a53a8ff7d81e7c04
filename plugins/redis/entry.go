package redis

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/envelope"
)

// address is where an entry lies.
type address struct {
	stream string
	id     any // as the reply had it
}

type entry struct {
	address
	fields []any
	// deliveries counts the earlier ones.
	deliveries int64
}

// entriesOf reads the reply of XREADGROUP, or of the script's claim.
func entriesOf(reply any) (entries []entry, streams int) {
	for _, stream := range list(reply) {
		key, _ := redis.String(list(stream)[0], nil)
		items := list(list(stream)[1])
		entries = slices.Grow(entries, len(items))
		for _, item := range items {
			parts := list(item)
			e := entry{address: address{key, parts[0]}, fields: list(parts[1])}
			if len(parts) > 2 {
				e.deliveries, _ = parts[2].(int64)
			}
			entries = append(entries, e)
		}
	}
	return entries, len(list(reply))
}

func list(reply any) []any {
	items, _ := reply.([]any)
	return items
}

// delivery makes text headers of the fields that other software has added.
func (e *entry) delivery(partition int, foreign *sdk.HeaderBuilder) sdk.Delivery {
	var (
		d       sdk.Delivery
		payload []byte
	)
	for i := 0; i+1 < len(e.fields); i += 2 {
		name, _ := e.fields[i].([]byte)
		value, _ := e.fields[i+1].([]byte)
		switch string(name) {
		case payloadField:
			payload = value
		case messageField:
			var err error
			if d.Message, err = envelope.Parse(value); err != nil {
				d.Fault = "the field " + messageField + ": " + err.Error()
			}
		default:
			foreign.AddText(string(name), string(value))
		}
	}
	if headers := foreign.Headers(); headers != (sdk.Headers{}) {
		d.Headers = d.Headers.With(headers)
	}
	id, _ := e.id.([]byte)
	stamp, _, _ := bytes.Cut(id, []byte("-"))
	millis, _ := strconv.ParseInt(string(stamp), 10, 64)
	d.Payload, d.Partition, d.Time, d.Redelivered = payload, partition, time.UnixMilli(millis), e.deliveries > 0
	if d.ID() == "" {
		d.BrokerID = e.stream + "/" + string(id)
	}
	return d
}
