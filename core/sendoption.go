package core

import (
	"fmt"
	"reflect"
	"time"

	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
)

// SendOption sets something on one message.
type SendOption = outbound.Option

// contentTypeHeader is where Spring keeps the content type.
const contentTypeHeader = "contentType"

// Header sets a header. The value keeps its type, as [Headers] describes.
func Header[V any](name string, value V) SendOption {
	text, isText := any(value).(string)
	switch {
	case isText && name == contentTypeHeader:
		return ContentType(text)
	case isText:
		return outbound.TextHeader(name, text)
	default:
		return outbound.Header(name, value)
	}
}

// CopyHeaders sets the given headers, such as those of a received message, except
// any by which the broker would route the message. [Header] takes precedence, and sets those too.
func CopyHeaders(headers Headers) SendOption {
	return outbound.CopyHeaders(headers)
}

// Key sets the message's key: bytes as they are, and anything else as text,
// unless the output has a key.serializer for a schema registry. A nil key sets none.
func Key[K any](key K) SendOption {
	switch key := any(key).(type) {
	case string:
		return outbound.Key(key)
	case []byte:
		if key == nil {
			return SendOption{}
		}
		return outbound.Key(string(key))
	}
	return keyOf(key)
}

func keyOf(key any) SendOption {
	_, printable := key.(fmt.Stringer)
	switch v := reflect.ValueOf(key); {
	case message.IsNil(key):
		return SendOption{}
	case printable:
	case v.Kind() == reflect.Pointer:
		return keyOf(v.Elem().Interface())
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return outbound.Key(string(v.Bytes()))
	}
	return outbound.TypedKey(fmt.Sprint(key), key)
}

// ID sets the message's id, in place of the one that the host makes. Receivers may
// drop a message whose id they have seen, so no two different ones may share it.
// Empty text sets none.
func ID(id string) SendOption { return outbound.ID(id) }

// ContentType encodes and labels the message with another type than the binding's.
func ContentType(contentType string) SendOption {
	return outbound.ContentType(contentType)
}

// Route sets the broker's own address within the destination, such as a routing key.
func Route(route string) SendOption { return outbound.Route(route) }

// Delay holds the message back. On a binder that cannot, the host does, and needs
// producer.max-delay. A delay below 0 or above that is refused.
func Delay(delay time.Duration) SendOption { return outbound.Delay(delay) }

// TTL lets the broker discard the message if it is not delivered in time. A
// binder that cannot refuses it.
func TTL(ttl time.Duration) SendOption { return outbound.TTL(ttl) }

// To sends the message elsewhere: to the binding of that name, or else to a
// destination that dynamic-destinations allows, on the same binder.
func To(name string) SendOption { return outbound.To(name) }
