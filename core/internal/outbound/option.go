package outbound

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/sdk"
)

// Option sets something on one message.
type Option struct {
	kind       optionKind
	name, text string
	value      any
	duration   time.Duration
	headers    sdk.Headers
}

type optionKind uint8

const (
	optionTextHeader optionKind = iota + 1
	optionHeader
	optionCopyHeaders
	optionKey
	optionContentType
	optionRoute
	optionDelay
	optionTTL
	optionTo
	optionWithout
	optionID
	optionEvent
)

// TextHeader is [Header] for text, without an allocation.
func TextHeader(name, text string) Option {
	return Option{kind: optionTextHeader, name: name, text: text}
}

// Header sets a header.
func Header(name string, value any) Option {
	return Option{kind: optionHeader, name: name, value: value}
}

// CopyHeaders sets those of a received message.
func CopyHeaders(headers sdk.Headers) Option {
	return Option{kind: optionCopyHeaders, headers: headers}
}

// Without drops the named headers from those that have been copied.
func Without(names []string) Option { return Option{kind: optionWithout, value: names} }

// Key sets the key.
func Key(key string) Option { return Option{kind: optionKey, text: key} }

// TypedKey is [Key] with the value that the text stands for, which a schema may encode.
func TypedKey(text string, value any) Option {
	return Option{kind: optionKey, text: text, value: value}
}

// ContentType sets the content type, unless it is empty.
func ContentType(contentType string) Option {
	return Option{kind: optionContentType, text: contentType}
}

// Route sets the address within the destination.
func Route(route string) Option { return Option{kind: optionRoute, text: route} }

// Delay holds the message back.
func Delay(delay time.Duration) Option { return Option{kind: optionDelay, duration: delay} }

// TTL lets the message expire.
func TTL(ttl time.Duration) Option { return Option{kind: optionTTL, duration: ttl} }

// To chooses another output.
func To(name string) Option { return Option{kind: optionTo, text: name} }

// ID sets the id, unless it is empty.
func ID(id string) Option { return Option{kind: optionID, text: id} }

// Event makes the message a CloudEvent. Its Err refuses the message.
func Event(event *cloudevent.Event) Option { return Option{kind: optionEvent, value: event} }

// DerivedEvent makes the message another event, with the attributes of a structured one.
func DerivedEvent(from cloudevent.Attributes) Option {
	from.ID = ""
	return Event(&cloudevent.Event{Attributes: from, Structured: true})
}

// Forward returns the options that send a received message on as it is.
func Forward(headers sdk.Headers, key []byte, contentType string) []Option {
	options := []Option{CopyHeaders(headers), ContentType(contentType), {}}
	if key != nil {
		options[2] = Key(string(key))
	}
	return options
}

// Carried returns the options of one result that apply to the results made from
// it. A content type and an id describe one payload, and so are not among them.
func Carried(options []Option) []Option {
	return slices.DeleteFunc(slices.Clone(options), func(o Option) bool { return o.kind == optionContentType || o.kind == optionID })
}

func redirect(options []Option) (name string, ok bool) {
	for i := range options {
		if options[i].kind == optionTo {
			name, ok = options[i].text, true
		}
	}
	return name, ok
}

var builders = sync.Pool{New: func() any { return new(sdk.HeaderBuilder) }}

// Apply sets the options on a message. It also returns the headers that were set one by one.
func Apply(m *sdk.Message, options []Option) (own sdk.Headers, err error) {
	if len(options) == 0 {
		return own, nil
	}
	headers := builders.Get().(*sdk.HeaderBuilder)
	for i := range options {
		switch option := &options[i]; option.kind {
		case optionTextHeader:
			headers.AddText(option.name, option.text)
		case optionHeader:
			if failed := headers.Add(option.name, option.value); failed != nil {
				err = failed
			}
		case optionCopyHeaders:
			m.Headers = m.Headers.With(option.headers.WithoutID())
		case optionWithout:
			m.Headers = m.Headers.Without(func(name string) bool { return slices.Contains(option.value.([]string), name) })
		case optionKey:
			m.Key = []byte(option.text)
		case optionContentType:
			if option.text != "" {
				m.ContentType = option.text
			}
		case optionRoute:
			m.Route = option.text
		case optionDelay:
			m.Delay = option.duration
		case optionTTL:
			m.TTL = max(option.duration, 0)
		}
	}
	own = headers.Headers()
	builders.Put(headers)
	if own.Packed() != "" {
		m.Headers = m.Headers.With(own)
	}
	return own, err
}

// withoutCopied drops the named headers, except where the sender has set them itself.
func withoutCopied(all, own sdk.Headers, names []string) sdk.Headers {
	present := func(name string) bool { return strings.Contains(all.Packed(), name) }
	if all.Packed() == own.Packed() || !slices.ContainsFunc(names, present) {
		return all
	}
	return all.Without(func(name string) bool { return slices.Contains(names, name) }).With(own)
}
