// Package message converts payloads, and shows messages to handlers and expressions.
package message

import (
	"context"
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// Message is a message on its way through the host.
type Message struct {
	Raw *sdk.Delivery
	Identity
	// Value is the payload, if that has not been encoded yet.
	Value any
	Codec *Codec
	// Origin is nil unless an input has received the message.
	Origin *Origin
	// Retry is nil unless the message has come back after a delay.
	Retry *sdk.Retry
	// Attempt counts from 1.
	Attempt int
	// Context is that of the attempt or send, for converters. It may be nil.
	Context context.Context
}

// Ctx is never nil.
func (m *Message) Ctx() context.Context {
	if m.Context == nil {
		return context.Background()
	}
	return m.Context
}

// Origin describes an input.
type Origin struct {
	Binding, Group  string
	MetadataHeaders map[string]sdk.Field
	Serdes          *Serdes
}

// Handler handles a message. Its context derives from the attempt's unit of work.
type Handler func(context.Context, Message) error

// Complete fills in what a binder may leave out of a delivery.
func Complete(d *sdk.Delivery, destination, contentType string) {
	if d.Source == "" {
		d.Source = destination
	}
	if d.ContentType == "" {
		d.ContentType = contentType
	}
}

// Compile returns nil for a setting that is empty. instead is what to use in Go
// for an expression that is refused.
func Compile(setting, source, instead string) (*spel.Expression, error) {
	return CompileWith(spel.Compile, setting, source, instead)
}

// CompileWith is [Compile] with another compiler.
func CompileWith(compile func(string) (*spel.Expression, error), setting, source, instead string) (*spel.Expression, error) {
	if source == "" {
		return nil, nil
	}
	expression, err := compile(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; in Go, use %s", setting, err, instead)
	}
	return expression, nil
}

// Payload is what expressions see of it.
func (m *Message) Payload() (any, error) {
	if m.Event != nil && m.Event.Structured && m.Value == nil {
		data, err := m.Data()
		if err != nil {
			return nil, err
		}
		data.Event = nil
		return data.Payload()
	}
	d := m.Raw
	switch {
	case m.Value != nil:
		return m.Value, nil
	case d.Payload == nil:
		return nil, nil
	case m.Serdes().Of(serde.Value) != nil:
		text, err := m.Serdes().JSON(m.Ctx(), serde.Value, d.Payload)
		return spel.JSON(text), err
	case convert.IsJSON(d.ContentType):
		text, err := convert.UTF8(d.ContentType, d.Payload)
		return spel.JSON(text), err
	case strings.HasPrefix(strings.ToLower(d.ContentType), "text/"):
		return Decode[string](*m)
	default:
		return d.Payload, nil
	}
}

// Header gives expressions the headers, and the broker's names for the metadata.
func (m *Message) Header(name string) (any, bool) {
	if m.Event != nil {
		if value, ok := m.Event.Header(name); ok {
			return value, true
		}
	}
	d := m.Raw
	if value, ok := d.Headers.Get(name); ok {
		return value, true
	}
	if name == "contentType" {
		return d.ContentType, true
	}
	if m.Origin == nil {
		return nil, false
	}
	switch m.Origin.MetadataHeaders[name] {
	case sdk.FieldKey:
		if m.Serdes().Of(serde.Key) != nil && d.Key != nil {
			text, err := m.Serdes().JSON(m.Ctx(), serde.Key, d.Key)
			if err != nil {
				return spel.Failed{Err: err}, true
			}
			return spel.JSON(text), true
		}
		return d.Key, d.Key != nil
	case sdk.FieldPartition:
		return int32(d.Partition), true
	case sdk.FieldRoute:
		return d.Route, true
	case sdk.FieldSource:
		return d.Source, true
	case sdk.FieldGroup:
		return m.Origin.Group, true
	case sdk.FieldOffset:
		return d.Offset, true
	case sdk.FieldTime:
		return d.Time.UnixMilli(), true
	case sdk.FieldID:
		return m.ID, m.ID != ""
	case sdk.FieldRedelivered:
		return d.Redelivered, true
	default:
		return nil, false
	}
}
