package core

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/streamhost/streamhost/internal/convert"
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
	// Rounds counts how often the message has been parked and has come back.
	Rounds int
	// Redelivered is true when the broker knows of an earlier delivery.
	Redelivered bool
}

// metadataOf describes a message. The attempt is nil for one that no input has delivered.
func metadataOf(d *sdk.Delivery, a *attempt) (m Metadata) {
	m.describe(d, a)
	return m
}

func (m *Metadata) describe(d *sdk.Delivery, a *attempt) {
	m.Key, m.Headers, m.ContentType, m.Destination, m.Partition = d.Key, d.Headers, d.ContentType, d.Source, d.Partition
	m.Route, m.Offset, m.Time, m.Attempt, m.Rounds, m.Redelivered = d.Route, d.Offset, d.Time, 1, d.Rounds, d.Redelivered
	if a != nil {
		binding := &a.input().config
		m.Binding, m.Group, m.Attempt = binding.Name, binding.Group, int(a.number)
	}
}

// deliveryOf undoes rawMessage.
func deliveryOf(m Message[[]byte]) *sdk.Delivery {
	return &sdk.Delivery{
		Message: sdk.Message{Payload: m.Payload, Key: m.Key, Headers: m.Headers, ContentType: m.ContentType, Partition: m.Partition, Route: m.Route},
		Source:  m.Destination, Offset: m.Offset, Time: m.Time, Rounds: m.Rounds, Redelivered: m.Redelivered,
	}
}

// rawMessage copies the payload, since a retry or the binder may need it unchanged.
func rawMessage(d *sdk.Delivery, a *attempt) Message[[]byte] {
	return Message[[]byte]{bytes.Clone(d.Payload), metadataOf(d, a)}
}

// reply lets a handler send a Message, with its headers, key and content type.
func (m Message[T]) reply() Reply {
	return ReplyWith(m.Payload, CopyHeaders(m.Headers), Key(m.Key), ContentType(m.ContentType))
}

// complete fills in what a binder may leave out of a delivery.
func complete(d *sdk.Delivery, destination, contentType string) {
	if d.Source == "" {
		d.Source = destination
	}
	if d.ContentType == "" {
		d.ContentType = contentType
	}
}

// Decode decodes a message as the host would for a handler of T. It is for
// middleware, error handlers and parked messages.
func Decode[T any](h *Host, m Message[[]byte]) (Message[T], error) {
	payload, err := decode[T](h.converters, deliveryOf(m))
	return Message[T]{payload, m.Metadata}, err
}

// decode returns the payload as a T. Its errors are permanent. It works on a copy,
// since an application's types and converters may change or keep what they are given.
func decode[T any](converters *convert.Registry, d *sdk.Delivery) (payload T, err error) {
	body := bytes.Clone(d.Payload)
	if raw, ok := any(&payload).(*[]byte); ok {
		*raw = body
		return payload, nil
	}
	if payload, err = convertTo[T](converters, d.ContentType, body); err != nil {
		return payload, Permanent(fmt.Errorf("cannot decode %s into %s: %w", d.ContentType, reflect.TypeFor[T](), err))
	}
	return payload, nil
}

var errNull = errors.New("the payload is null; use a pointer to receive such messages")

// convertTo stands apart from decode because its result escapes to the heap.
func convertTo[T any](converters *convert.Registry, contentType string, body []byte) (payload T, err error) {
	kind := reflect.TypeFor[T]().Kind()
	if body == nil || kind != reflect.String && string(convert.TrimJSON(body)) == "null" && convert.IsJSON(contentType) {
		if !nillable(kind) {
			err = errNull
		}
		return payload, err
	}
	converter, err := converters.For(contentType)
	if err == nil {
		err = converter.Unmarshal(body, &payload)
	}
	return payload, err
}

// encode returns the body for a payload, which is null for nil.
func encode(converters *convert.Registry, contentType string, payload any) ([]byte, error) {
	if isNil(payload) {
		return nil, nil
	}
	converter, err := converters.For(contentType)
	if err != nil {
		return nil, err
	}
	body, err := converter.Marshal(payload)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T as %s: %w", payload, contentType, err)
	}
	if body == nil {
		body = []byte{}
	}
	return body, nil
}

func nillable(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface
}

func isNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || nillable(v.Kind()) && v.IsNil()
}
