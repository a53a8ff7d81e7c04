// Package envelope writes a whole message as bytes, and reads it back.
package envelope

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/streamhost/streamhost/sdk"
)

// Overhead is the most that [Append] adds to [sdk.Message.Size].
const Overhead = 5 * 6

// The fields of the protocol's Message. They are a stored format.
const (
	payloadField     = 1
	keyField         = 2
	contentTypeField = 3
	headersField     = 4
	routeField       = 6
)

// Append appends a message's payload, key, content type, headers and
// route, for a broker that carries only bytes. The form is the protocol's Message.
func Append(to []byte, m *sdk.Message) []byte {
	if m.Payload != nil {
		to = protowire.AppendBytes(protowire.AppendTag(to, payloadField, protowire.BytesType), m.Payload)
	}
	if m.Key != nil {
		to = protowire.AppendBytes(protowire.AppendTag(to, keyField, protowire.BytesType), m.Key)
	}
	to = appendText(to, contentTypeField, m.ContentType)
	to = appendText(to, headersField, m.Headers.Packed())
	return appendText(to, routeField, m.Route)
}

func appendText(to []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return to
	}
	return protowire.AppendString(protowire.AppendTag(to, field, protowire.BytesType), text)
}

// Parse reads what [Append] wrote. The payload and key point into
// data, and the partition is [sdk.NoPartition]. Put its error in [sdk.Delivery.Fault].
func Parse(data []byte) (sdk.Message, error) {
	m := sdk.Message{Partition: sdk.NoPartition}
	for len(data) > 0 {
		field, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return sdk.Message{}, fmt.Errorf("unreadable message: %w", protowire.ParseError(length))
		}
		_, _, tagLength := protowire.ConsumeTag(data)
		value, _ := protowire.ConsumeBytes(data[tagLength:length:length])
		data = data[length:]
		if kind != protowire.BytesType {
			continue
		}
		switch field {
		case payloadField:
			m.Payload = value
		case keyField:
			m.Key = value
		case contentTypeField:
			m.ContentType = string(value)
		case routeField:
			m.Route = string(value)
		case headersField:
			headers, err := sdk.UnpackHeaders(string(value))
			if err != nil {
				return sdk.Message{}, fmt.Errorf("unreadable headers: %w", err)
			}
			m.Headers = headers
		}
	}
	return m, nil
}
