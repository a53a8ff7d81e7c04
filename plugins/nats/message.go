package nats

import (
	"encoding/base64"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/sdk"
)

// NATS headers hold only lines of text, so these hold base64.
const (
	keyHeader     = "Streamhost-Key"
	typeHeader    = "Streamhost-Content-Type"
	headersHeader = "Streamhost-Headers"
	nullHeader    = "Streamhost-Null"
)

func encode(subject string, m *sdk.Message) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: m.Payload, Header: nats.Header{}}
	put := func(name string, value []byte) { msg.Header.Set(name, base64.StdEncoding.EncodeToString(value)) }
	put(typeHeader, []byte(m.ContentType))
	put(headersHeader, []byte(m.Headers.Packed()))
	if m.Key != nil {
		put(keyHeader, m.Key)
	}
	if m.Payload == nil {
		put(nullHeader, nil)
	}
	return msg
}

// decode reports a message that it cannot read as a fault, which the host parks.
func decode(msg jetstream.Msg, meta *jetstream.MsgMetadata, partition int) sdk.Delivery {
	d := sdk.Delivery{Offset: int64(meta.Sequence.Stream), Time: meta.Timestamp, Redelivered: meta.NumDelivered > 1}
	var fault error
	get := func(name string) []byte {
		if msg.Headers()[name] == nil {
			return nil
		}
		value, err := base64.StdEncoding.DecodeString(msg.Headers().Get(name))
		fault = errors.Join(fault, err)
		return value
	}
	headers, err := sdk.UnpackHeaders(string(get(headersHeader)))
	d.Message = sdk.Message{Key: get(keyHeader), ContentType: string(get(typeHeader)), Headers: headers, Partition: partition}
	if get(nullHeader) == nil {
		d.Payload = append([]byte{}, msg.Data()...)
	}
	fault = errors.Join(fault, err)
	if fault != nil {
		d.Fault = "unreadable Streamhost header: " + fault.Error()
	}
	return d
}
