package core

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk"
)

// Headers is an immutable set of named values.
type Headers = sdk.Headers

// NoPartition is the partition of a message from a subscription that has none.
const NoPartition = sdk.NoPartition

// Message is a received message, with its payload decoded into a T. A null
// payload needs a T that can be nil.
type Message[T any] struct {
	Payload T
	Metadata
}

// Metadata is all of a message but its payload.
type Metadata struct {
	// ID is the same in every delivery of the message, also after a retry or a replay.
	// It is empty only if neither the sender nor the broker tells messages apart.
	ID string
	// Event is read-only, and nil unless the message is a CloudEvent.
	Event *Event
	// Key is read-only, and nil if the message has none.
	Key     []byte
	Headers Headers
	// ContentType is the message's own, or else the binding's.
	ContentType string
	// Binding and Group are the input's. Group is empty for an anonymous one.
	Binding, Group string
	Destination    string
	Partition      int
	// Route is the routing key, and Offset the position in the partition, where the broker has them.
	Route  string
	Offset int64
	// Time is the broker's timestamp, if it keeps one.
	Time time.Time
	// Attempt counts the handler's tries since the message was delivered, from 1.
	Attempt int
	// Retries counts how often the message has come back after a delay, and LastError says why it last left.
	Retries   int
	LastError string
	// Rounds counts how often the message has been parked and has come back.
	Rounds int
	// Redelivered is true when the broker knows of an earlier delivery.
	Redelivered bool
	// unwrapped is set if the payload is the data of a structured event.
	unwrapped bool
	serdes    *message.Serdes
}

func (m *Metadata) describe(from message.Message) {
	d := from.Raw
	m.Key, m.Headers, m.ContentType, m.Destination, m.Partition = d.Key, d.Headers.WithoutID(), d.ContentType, d.Source, d.Partition
	m.Route, m.Offset, m.Time, m.Attempt, m.Rounds, m.Redelivered = d.Route, d.Offset, d.Time, from.Attempt, d.Rounds, d.Redelivered
	m.ID = from.ID
	if from.Event != nil {
		m.Event, m.unwrapped = (*Event)(&from.Event.Attributes), from.Event.Structured && d.ContentType == from.Event.DataType
	}
	if from.Retry != nil {
		m.Retries, m.LastError = from.Retry.Count, from.Retry.Error
	}
	if from.Origin != nil {
		m.Binding, m.Group, m.serdes = from.Origin.Binding, from.Origin.Group, from.Origin.Serdes
	}
}

// rawMessage copies the payload, since a retry or the binder may need it unchanged.
func rawMessage(from message.Message) (m Message[[]byte]) {
	m.Payload = bytes.Clone(from.Raw.Payload)
	m.describe(from)
	return m
}

// messageOf undoes rawMessage.
func (h *Host) messageOf(m Message[[]byte], origin *message.Origin) message.Message {
	from := message.Message{Codec: h.inner.Codec, Origin: origin, Attempt: m.Attempt, Raw: &sdk.Delivery{
		Message: sdk.Message{Payload: m.Payload, Key: m.Key, Headers: m.Headers, ContentType: m.ContentType, Partition: m.Partition, Route: m.Route},
		Source:  m.Destination, Offset: m.Offset, Time: m.Time, Rounds: m.Rounds, Redelivered: m.Redelivered,
	}}
	if m.Retries > 0 {
		from.Retry = &sdk.Retry{Count: m.Retries, Error: m.LastError}
	}
	from.Identity = message.Identify(from.Raw)
	from.ID = cmp.Or(m.ID, from.ID)
	return from
}

// Decode decodes a message as the host would for a handler of T. It is for
// middleware, error handlers and parked messages.
func Decode[T any](h *Host, m Message[[]byte]) (Message[T], error) {
	return decode[T](h.messageOf(m, &message.Origin{Binding: m.Binding, Group: m.Group, Serdes: m.serdes}))
}

func decode[T any](from message.Message) (m Message[T], err error) {
	from, err = message.For[T](from)
	m.describe(from)
	if err == nil {
		m.Payload, err = message.Decode[T](from)
	}
	return m, err
}

// decoding returns a handler that calls a typed one for each message, or for each element of an array.
func decoding[T any](handle func(context.Context, message.Message, Message[T]) error) message.Handler {
	return func(ctx context.Context, whole message.Message) error {
		from, err := message.For[T](whole)
		if err != nil {
			return err
		}
		var m Message[T] // filled in place, since it is large
		m.describe(from)
		m.Payload, err = message.Decode[T](from)
		if err == nil {
			return failure.UnlessSkip(handle(ctx, whole, m))
		}
		elements := message.DecodeElements[T](from)
		if elements == nil {
			return err
		}
		for i, element := range elements {
			m.Payload, m.ID = *element, message.ElementID(from.ID, i)
			whole.ID = m.ID
			if err := failure.UnlessSkip(handle(ctx, whole, m)); err != nil {
				return err
			}
		}
		return nil
	}
}

// decoder is for the forms that take over their input, and so add the middleware themselves.
func decoder[T any](h *Host) inbound.Decoder[Message[T]] {
	return func(yield func(context.Context, Message[T]) error) message.Handler {
		return h.withMiddleware(decoding(func(ctx context.Context, _ message.Message, m Message[T]) error { return yield(ctx, m) }))
	}
}

// Reply is a result with options for sending it.
type Reply struct {
	Payload any
	Options []SendOption
}

// ReplyWith returns a [Reply].
func ReplyWith(payload any, options ...SendOption) Reply { return Reply{payload, options} }

func (r Reply) reply() Reply { return r }

// reply lets a handler send a Message, with its headers, key and content type.
func (m Message[T]) reply() Reply {
	if _, isBytes := any(&m.Payload).(*[]byte); !isBytes && m.serdes.Of(serde.Value) != nil {
		m.ContentType = "" // it describes the bytes, and no converter writes it
	}
	options := outbound.Forward(m.Headers, m.Key, m.ContentType)
	if m.unwrapped && m.Event != nil {
		options = append(options, outbound.DerivedEvent(cloudevent.Attributes(*m.Event)))
	}
	return Reply{m.Payload, options}
}

// sentType returns the type of the payloads that a T stands for, as far as that is known before a send.
func sentType[T any]() reflect.Type {
	t := reflect.TypeFor[T]()
	if !t.Implements(reflect.TypeFor[interface{ reply() Reply }]()) {
		return t
	} else if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	payload, _ := t.FieldByName("Payload")
	return payload.Type
}

// unwrap turns a payload that is a [Reply] or a [Message] into what it holds, and its options.
func unwrap(payload any) (any, []SendOption) {
	wrapper, ok := payload.(interface{ reply() Reply })
	if !ok || message.IsNil(wrapper) {
		return payload, nil
	}
	reply := wrapper.reply()
	payload, options := unwrap(reply.Payload)
	return payload, concat(options, reply.Options)
}

// concat allocates only if it must.
func concat(first, second []SendOption) []SendOption {
	if len(first) == 0 {
		return second
	}
	return slices.Concat(first, second)
}

// pass hands a function's results to the next step.
func pass(ctx context.Context, from message.Message, next function.Sink, result any) error {
	if replies, ok := result.([]Reply); ok {
		for _, reply := range replies {
			payload, options := unwrap(reply)
			if err := next(ctx, from, payload, options); err != nil {
				return err
			}
		}
		return nil
	}
	if reply, ok := result.(Reply); ok && reply.Payload == nil && reply.Options == nil || message.IsNil(result) {
		return nil
	}
	payload, options := unwrap(result)
	return next(ctx, from, payload, options)
}
