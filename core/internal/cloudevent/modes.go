package cloudevent

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// MediaType is that of a structured event.
	MediaType = "application/cloudevents+json"
	batchType = "application/cloudevents-batch+json"
	// OpaqueType is that of data which has no other.
	OpaqueType = "application/octet-stream"
	// DefaultPrefix starts the names of attributes in headers, where a broker has no convention.
	DefaultPrefix = "ce-"
	// TypeHeader is where the protocol bindings put the content type.
	TypeHeader = "content-type"
)

// prefixes are those of Spring Cloud Function and HTTP, Kafka, and AMQP.
var prefixes = []string{DefaultPrefix, "ce_", "cloudEvents_", "cloudEvents:"}

func attributeOf(header string) (name string, ok bool) {
	for _, prefix := range prefixes {
		if name, ok = strings.CutPrefix(header, prefix); ok {
			break
		}
	}
	return name, ok
}

func hasType(contentType, mediaType string) bool {
	return len(contentType) >= len(mediaType) && strings.EqualFold(contentType[:len(mediaType)], mediaType)
}

// Read returns nil for a message that is no event. It shares no memory with the payload.
func Read(m *sdk.Message) *Event {
	switch {
	case hasType(m.ContentType, MediaType):
		return readStructured(m)
	case hasType(m.ContentType, batchType):
		return &Event{Structured: true, Err: errors.New("it is a batch of events; receive it as a slice of a struct with a specversion field")}
	case strings.Contains(m.Headers.Packed(), versionName):
		return ReadHeaders(m.Headers, m.ContentType)
	}
	return nil
}

// ReadEnvelope is [Read] for structured mode, and is nil also for an event that cannot be read.
func ReadEnvelope(m *sdk.Message) *Event {
	if hasType(m.ContentType, MediaType) {
		if e := readStructured(m); e.Err == nil {
			return e
		}
	}
	return nil
}

// ReadHeaders is [Read] for binary mode.
func ReadHeaders(headers sdk.Headers, contentType string) *Event {
	e, found := &Event{DataType: contentType}, false
	for header, value := range headers.All() {
		if name, ok := attributeOf(header); ok {
			e.set(name, value)
			found = found || name == versionName
		}
	}
	if !found {
		return nil
	}
	return e
}

func readStructured(m *sdk.Message) *Event {
	e := &Event{Structured: true}
	var members map[string]jsontext.Value
	body, err := convert.UTF8(m.ContentType, m.Payload)
	if err == nil {
		err = json.Unmarshal(body, &members)
	}
	if err == nil && members[versionName] == nil {
		err = errors.New("it has no specversion")
	}
	for name, raw := range members {
		var value any
		if name == "data" || name == "data_base64" || json.Unmarshal(raw, &value) != nil {
			continue
		}
		if number, ok := value.(float64); ok && number == math.Trunc(number) && math.Abs(number) <= math.MaxInt32 {
			value = int32(number)
		} else if ok {
			value = string(raw) // an id must keep each digit
		}
		e.set(name, value)
	}
	e.Err = cmp.Or(err, e.readData(members["data"], members["data_base64"]))
	return e
}

func (e *Event) readData(data, encoded jsontext.Value) (err error) {
	e.DataType = cmp.Or(e.DataType, "application/json")
	switch {
	case encoded != nil && encoded.Kind() != 'n':
		return json.Unmarshal(encoded, &e.Data)
	case data.Kind() == 'n':
	case data.Kind() == '"' && !convert.IsJSON(e.DataType):
		e.Data, err = jsontext.AppendUnquote([]byte{}, data)
		e.DataType, _, _ = strings.Cut(e.DataType, ";") // whatever its charset was, it is UTF-8 now
	default:
		e.Data = data
	}
	return err
}

// Header returns an attribute by its name under any of the prefixes.
func (e *Event) Header(header string) (any, bool) {
	if want, ok := attributeOf(header); ok {
		for name, value := range e.all() {
			if name == want {
				return value, true
			}
		}
	}
	return nil, false
}

// Strip leaves a message with only an event's data. The event may be nil.
func (e *Event) Strip(m *sdk.Message) {
	if e == nil {
		return
	}
	if e.Structured {
		m.Payload, m.ContentType = e.Data, e.DataType
	}
	m.Headers = m.Headers.Without(func(header string) bool {
		_, isAttribute := attributeOf(header)
		return isAttribute || strings.EqualFold(header, TypeHeader)
	})
}

// WriteBinary adds the attributes to a message's headers.
func (a *Attributes) WriteBinary(m *sdk.Message, prefix string) {
	var headers sdk.HeaderBuilder
	for name, value := range a.all() {
		headers.AddText(prefix+name, textOf(value))
	}
	m.Headers = m.Headers.With(headers.Headers())
}

// WriteStructured replaces a message's payload with an envelope that holds it.
func (a *Attributes) WriteStructured(m *sdk.Message) error {
	members := map[string]any{dataTypeName: cmp.Or(m.ContentType, OpaqueType)}
	for name, value := range a.all() {
		members[name] = value
	}
	switch {
	case m.Payload == nil:
	case convert.IsJSON(m.ContentType) && jsontext.Value(m.Payload).IsValid():
		members["data"] = jsontext.Value(m.Payload)
	case hasType(m.ContentType, "text/") && !convert.IsJSON(m.ContentType) && !strings.Contains(m.ContentType, ";") && utf8.Valid(m.Payload):
		members["data"] = string(m.Payload)
	default:
		members["data_base64"] = m.Payload
	}
	body, err := json.Marshal(members, json.Deterministic(true))
	if err != nil {
		return fmt.Errorf("cannot write the event: %w", err)
	}
	m.Payload, m.ContentType = body, MediaType
	return nil
}
