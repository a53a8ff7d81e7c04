package message

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

// Identity says which message this is.
type Identity struct {
	// ID is empty for a message that has none.
	ID string
	// Event is nil unless the message is a CloudEvent.
	Event *cloudevent.Event
}

// Identify reads a delivery that has been completed.
func Identify(d *sdk.Delivery) (i Identity) {
	i.Event = cloudevent.Read(&d.Message)
	if i.Event != nil {
		i.ID = i.Event.MessageID()
	}
	if i.ID == "" {
		i.ID = cmp.Or(d.ID(), d.BrokerID)
	}
	return i
}

// ElementID returns the id of an element of an array.
func ElementID(id string, index int) string {
	if id == "" {
		return ""
	}
	return work.DigestID([]byte("element " + strconv.Itoa(index) + " " + id))
}

// Data returns a structured event's data in its place, and any other message as it is.
func (m Message) Data() (Message, error) {
	e := m.Event
	if e == nil || !e.Structured || m.Value != nil {
		return m, nil
	} else if e.Err != nil {
		return m, failure.Mark(fmt.Errorf("cannot read the CloudEvent: %w", e.Err), failure.Permanent)
	}
	m.Raw = new(*m.Raw)
	m.Raw.Payload, m.Raw.ContentType = e.Data, e.DataType
	return m, nil
}

// For returns what a handler of T sees: the data of an event, unless T is bytes or an envelope.
func For[T any](m Message) (Message, error) {
	if m.Event == nil || !m.Event.Structured || isEnvelope(reflect.TypeFor[T]()) {
		return m, nil
	}
	return m.Data()
}

var envelopes sync.Map

func isEnvelope(t reflect.Type) bool {
	known, ok := envelopes.Load(t)
	if !ok {
		known = t == reflect.TypeFor[[]byte]() || hasVersionField(t)
		envelopes.Store(t, known)
	}
	return known.(bool)
}

func hasVersionField(t reflect.Type) bool {
	for depth := 0; depth < 3 && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice); depth++ {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	// The official SDK's Event keeps its attributes behind methods.
	_, found := reflect.PointerTo(t).MethodByName("SpecVersion")
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		found = found || strings.EqualFold(cmp.Or(name, field.Name), "specversion")
	}
	return found
}
