package core

import (
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
)

// Event has the attributes of a CloudEvent.
type Event struct {
	// ID and Source together tell events apart. Type says what has happened.
	ID, Source, Type string
	// These are optional.
	Subject, DataSchema string
	Time                time.Time
	// Extensions are named in lower-case letters and digits. In binary mode all arrive as text.
	Extensions map[string]any
}

// AsEvent sends a CloudEvent, in binary mode unless producer.cloud-events says
// otherwise. What is not set defaults to the message's id, spring.application.name
// or the binding's name, the payload's Go type or the destination, and the present time.
func AsEvent(event Event) SendOption {
	e := &cloudevent.Event{Attributes: cloudevent.Attributes(event)}
	e.Err = e.Check()
	return outbound.Event(e)
}

// OfType holds for the CloudEvents that have one of the types.
func OfType(types ...string) Condition {
	return Condition{func() (func(message.Message) (bool, error), error) {
		return func(m message.Message) (bool, error) {
			return m.Event != nil && slices.Contains(types, m.Event.Type), nil
		}, nil
	}}
}
