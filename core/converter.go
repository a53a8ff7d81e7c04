package core

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/serde"
)

// MessageConverter is a [Converter] that needs more than the payload. The host calls these
// methods in place of Marshal and Unmarshal, with the context of the send or of the attempt.
type MessageConverter interface {
	Converter
	// MarshalMessage gets what the send's options have set, and the output's binding and destination.
	MarshalMessage(ctx context.Context, m Metadata, payload any) ([]byte, error)
	UnmarshalMessage(ctx context.Context, m Metadata, body []byte, into any) error
}

// perMessage adapts a MessageConverter for the codec.
type perMessage struct {
	MessageConverter
	from *message.Message
}

func (c perMessage) For(m *message.Message) convert.Converter {
	return perMessage{c.MessageConverter, m}
}

func (c perMessage) Marshal(payload any) ([]byte, error) {
	var m Metadata
	m.describe(*c.from)
	return c.MarshalMessage(c.from.Ctx(), m, payload)
}

func (c perMessage) Unmarshal(body []byte, into any) error {
	var m Metadata
	m.describe(*c.from)
	return c.UnmarshalMessage(c.from.Ctx(), m, body, into)
}

// DecodeKey decodes a message's key: by its schema if the input has a key.deserializer
// for a schema registry, and else as text or JSON. A missing key needs a K that can be nil.
func DecodeKey[K any](m Metadata) (K, error) { return message.DecodeKey[K](m.serdes, m.Key) }

// AsJSON returns a received message with JSON in place of a payload or key that is in a
// schema registry's format. What cannot be decoded stays as it is. It fails only if the registry does.
func AsJSON(ctx context.Context, m Message[[]byte]) (Message[[]byte], error) {
	payload, payloadErr := m.serdes.JSON(ctx, serde.Value, m.Payload)
	if errors.Is(payloadErr, serde.ErrUnavailable) {
		return m, payloadErr
	}
	key, keyErr := m.serdes.JSON(ctx, serde.Key, m.Key)
	if errors.Is(keyErr, serde.ErrUnavailable) {
		return m, keyErr
	}
	if payloadErr == nil && m.serdes.Of(serde.Value) != nil {
		m.Payload, m.ContentType = payload, "application/json"
	}
	if keyErr == nil {
		m.Key = key
	}
	m.serdes = nil
	return m, nil
}
