package message

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk"
)

// The limits on one message, beside the configured max-message-size.
const (
	maxHeaders     = 1024
	maxHeaderBytes = 1 << 20
)

// Codec has a host's converters, and its limits on a message.
type Codec struct {
	converters *convert.Registry
	maxSize    int
	// custom is set once the application has added a converter, and perMessage once that is a [PerMessage].
	custom, perMessage bool
	serdes             sync.Map // serdeKey -> serde.Serde
}

// NewCodec returns a codec with the built-in converters.
func NewCodec(maxSize int) *Codec { return &Codec{converters: convert.NewRegistry(), maxSize: maxSize} }

// Register adds an application's converter.
func (c *Codec) Register(mediaType string, converter convert.Converter) error {
	if converter != nil {
		_, perMessage := converter.(PerMessage)
		c.perMessage = c.perMessage || perMessage
		c.custom, converter = true, fallible{converter}
	}
	return c.converters.Register(mediaType, converter)
}

// PerMessage is a converter that needs to see the whole message.
type PerMessage interface {
	For(*Message) convert.Converter
}

// converter returns the one for a content type, as it applies to a message.
func (m *Message) converter(contentType string) (convert.Converter, error) {
	converter, err := m.Codec.converters.For(contentType)
	if err != nil || !m.Codec.perMessage {
		return converter, err
	}
	shown := new(*m)
	return convert.Replace(converter, func(registered convert.Converter) convert.Converter {
		own, _ := registered.(fallible)
		if each, ok := own.Converter.(PerMessage); ok {
			return fallible{each.For(shown)}
		}
		return registered
	}), nil
}

// fallible is an application's converter. It may depend on a service, so unlike
// those of a built-in one its errors are worth another attempt.
type fallible struct{ convert.Converter }

func (f fallible) Marshal(payload any) ([]byte, error) {
	body, err := f.Converter.Marshal(payload)
	return body, failure.MarkDefault(err, failure.Transient)
}

func (f fallible) Unmarshal(body []byte, into any) error {
	return failure.MarkDefault(f.Converter.Unmarshal(body, into), failure.Transient)
}

// CheckLimits returns an error that wraps [sdk.ErrTooLarge], or nil.
func (c *Codec) CheckLimits(m *sdk.Message) error {
	headers := m.Headers
	if len(headers.Packed()) > 2*maxHeaders {
		headers = headers.WithoutID() // the limits are on the sender's own
	}
	switch size := len(headers.Packed()); {
	case len(m.Payload)+len(m.Key) > c.maxSize:
		return fmt.Errorf("%w: %d bytes, and streamhost.max-message-size is %d", sdk.ErrTooLarge, len(m.Payload)+len(m.Key), c.maxSize)
	case size > maxHeaderBytes:
		return fmt.Errorf("%w: %d bytes of headers, and the limit is %d", sdk.ErrTooLarge, size, maxHeaderBytes)
	case size > 2*maxHeaders && headers.Len() > maxHeaders: // no header takes less than two bytes
		return fmt.Errorf("%w: %d headers, and the limit is %d", sdk.ErrTooLarge, headers.Len(), maxHeaders)
	}
	return nil
}

// Encode returns the body for a payload, which is null for nil. It shares no memory with the payload.
func (c *Codec) Encode(contentType string, payload any) ([]byte, error) {
	return c.EncodeIn(context.Background(), &sdk.Message{ContentType: contentType}, "", "", payload)
}

// EncodeIn is [Codec.Encode] for the payload of a message that an output is building.
func (c *Codec) EncodeIn(ctx context.Context, in *sdk.Message, binding, destination string, payload any) ([]byte, error) {
	m := Message{Context: ctx, Codec: c, Attempt: 1}
	if c.perMessage {
		m.Raw, m.Origin = &sdk.Delivery{Message: *in, Source: destination}, &Origin{Binding: binding}
	}
	return m.encode(in.ContentType, payload)
}

func (m *Message) encode(contentType string, payload any) ([]byte, error) {
	if IsNil(payload) {
		return nil, nil
	}
	converter, err := m.converter(contentType)
	if err != nil {
		return nil, err
	}
	body, err := converter.Marshal(payload)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T as %s: %w", payload, contentType, err)
	}
	kind := reflect.Indirect(reflect.ValueOf(payload)).Kind()
	if !m.Codec.custom && (kind == reflect.Struct || kind == reflect.Map) && convert.IsJSON(contentType) {
		return body, nil
	}
	return append([]byte{}, body...), nil // it may be the payload's own bytes
}

// Decode returns the payload as a T. That shares no memory with the delivery,
// whose payload is used again once it is settled.
func Decode[T any](m Message) (payload T, err error) {
	var body []byte
	values, contentType := m.Serdes().Of(serde.Value), m.Raw.ContentType
	if values != nil && m.Value != nil { // a function's result, which the input's format does not describe
		contentType = ""
	}
	if m.Value == nil {
		body = m.Raw.Payload
	} else if value, ok := m.Value.(T); ok {
		return value, nil
	} else if body, err = m.encode(contentType, m.Value); err != nil {
		return payload, failure.MarkDefault(err, failure.Permanent)
	}
	if raw, ok := any(&payload).(*[]byte); ok {
		*raw = bytes.Clone(body)
		return payload, nil
	}
	if values != nil && (m.Value == nil || serde.Framed(body)) {
		if payload, err = deserialize[T](m.Ctx(), values, body); err != nil {
			err = blame(fmt.Errorf("cannot decode the value into %s: %w", reflect.TypeFor[T](), err))
		}
		return payload, err
	}
	payload, err = unmarshal[T](&m, contentType, body)
	if err != nil {
		err = fmt.Errorf("cannot decode %s into %s: %w", m.Raw.ContentType, reflect.TypeFor[T](), err)
		return payload, failure.MarkDefault(err, failure.Permanent)
	}
	return payload, nil
}

// DecodeElements follows a failure of [Decode]. As in Spring, a handler of single
// values gets the elements of a JSON array. It is nil for any other payload.
func DecodeElements[T any](m Message) []*T {
	kind := reflect.TypeFor[T]().Kind()
	if kind != reflect.Struct && kind != reflect.Pointer && kind != reflect.Map || !convert.IsJSON(m.Raw.ContentType) || m.Serdes().Of(serde.Value) != nil && m.Value == nil {
		return nil
	}
	elements, err := Decode[[]*T](m)
	if err != nil || slices.Contains(elements, nil) {
		return nil
	}
	return elements
}

var errNull = errors.New("the payload is null; use a pointer to receive such messages")

// unmarshal stands apart from Decode because its result escapes to the heap.
func unmarshal[T any](m *Message, contentType string, body []byte) (payload T, err error) {
	kind := reflect.TypeFor[T]().Kind()
	if body == nil || kind != reflect.String && convert.IsNull(contentType, body) {
		if !nillable(kind) {
			err = errNull
		}
		return payload, err
	}
	converter, err := m.converter(contentType)
	if err == nil {
		err = converter.Unmarshal(body, &payload)
	}
	return payload, err
}

// deserialize is unmarshal for a schema registry's formats.
func deserialize[T any](ctx context.Context, with serde.Serde, body []byte) (payload T, err error) {
	if body != nil {
		err = with.Decode(ctx, body, &payload)
	} else if !nillable(reflect.TypeFor[T]().Kind()) {
		err = errNull
	}
	return payload, err
}

func nillable(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface
}

// IsNil is true also for a typed nil.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || nillable(v.Kind()) && v.IsNil()
}
