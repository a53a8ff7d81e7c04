package core

import (
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// SendOption sets something on one message.
type SendOption struct {
	kind       sendOptionKind
	name, text string
	value      any
	duration   time.Duration
	headers    Headers
}

type sendOptionKind uint8

const (
	optionTextHeader sendOptionKind = iota + 1
	optionHeader
	optionHeaders
	optionKey
	optionContentType
	optionRoute
	optionDelay
	optionTTL
	optionTo
)

// contentTypeHeader is where Spring keeps the content type.
const contentTypeHeader = "contentType"

// Header sets a header. The value keeps its type, as [Headers] describes.
func Header[V any](name string, value V) SendOption {
	text, isText := any(value).(string)
	switch {
	case isText && name == contentTypeHeader:
		return ContentType(text)
	case isText:
		return SendOption{kind: optionTextHeader, name: name, text: text}
	default:
		return SendOption{kind: optionHeader, name: name, value: value}
	}
}

// CopyHeaders sets all the given headers, such as those of a received message.
// [Header] takes precedence.
func CopyHeaders(headers Headers) SendOption {
	return SendOption{kind: optionHeaders, headers: headers}
}

// Key sets the message's key: bytes as they are, and anything else as text. A
// nil key sets none.
func Key[K any](key K) SendOption {
	switch key := any(key).(type) {
	case string:
		return SendOption{kind: optionKey, text: key}
	case []byte:
		if key == nil {
			return SendOption{}
		}
		return SendOption{kind: optionKey, text: string(key)}
	}
	return keyOf(key)
}

func keyOf(key any) SendOption {
	_, printable := key.(fmt.Stringer)
	switch v := reflect.ValueOf(key); {
	case isNil(key):
		return SendOption{}
	case printable:
	case v.Kind() == reflect.Pointer:
		return keyOf(v.Elem().Interface())
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return SendOption{kind: optionKey, text: string(v.Bytes())}
	}
	return SendOption{kind: optionKey, text: fmt.Sprint(key)}
}

// ContentType encodes and labels the message with another type than the binding's.
func ContentType(contentType string) SendOption {
	return SendOption{kind: optionContentType, text: contentType}
}

// Route sets the broker's own address within the destination, such as a routing key.
func Route(route string) SendOption { return SendOption{kind: optionRoute, text: route} }

// Delay holds the message back. A binder that cannot refuses it.
func Delay(delay time.Duration) SendOption { return SendOption{kind: optionDelay, duration: delay} }

// TTL lets the broker discard the message if it is not delivered in time. A
// binder that cannot refuses it.
func TTL(ttl time.Duration) SendOption { return SendOption{kind: optionTTL, duration: ttl} }

// To sends the message elsewhere: to the binding of that name, or else to a
// destination that dynamic-destinations allows, on the same binder.
func To(name string) SendOption { return SendOption{kind: optionTo, text: name} }

func applyOptions(m *sdk.Message, options []SendOption) error {
	if len(options) == 0 {
		return nil
	}
	headers := builders.Get().(*sdk.HeaderBuilder)
	var err error
	for i := range options {
		switch option := &options[i]; option.kind {
		case optionTextHeader:
			headers.AddText(option.name, option.text)
		case optionHeader:
			if failed := headers.Add(option.name, option.value); failed != nil {
				err = failed
			}
		case optionHeaders:
			m.Headers = m.Headers.With(option.headers)
		case optionKey:
			m.Key = []byte(option.text)
		case optionContentType:
			if option.text != "" {
				m.ContentType = option.text
			}
		case optionRoute:
			m.Route = option.text
		case optionDelay:
			m.Delay = max(option.duration, 0)
		case optionTTL:
			m.TTL = max(option.duration, 0)
		}
	}
	if added := headers.Headers(); added.Packed() != "" {
		m.Headers = m.Headers.With(added)
	}
	builders.Put(headers)
	return err
}

var builders = sync.Pool{New: func() any { return new(sdk.HeaderBuilder) }}
