package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk"
)

// Expect tells the output of a type that it will send, so that its schema is checked when the output starts.
func (o *Output) Expect(t reflect.Type) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t != nil && !slices.Contains(o.expected, t) {
		o.expected = append(o.expected, t)
	}
}

// Serdes is nil until the output is prepared.
func (o *Output) Serdes() *message.Serdes {
	if o.Binder() == nil {
		return nil
	}
	return o.origin.Serdes
}

func (o *Output) subject() string { return cmp.Or(o.Subject, o.Binding.Destination) }

// checkSchemas leaves it to the sends to wait for a registry that is down.
func (o *Output) checkSchemas(ctx context.Context) error {
	values := o.Serdes().Of(serde.Value)
	o.mu.Lock()
	expected := o.expected
	o.mu.Unlock()
	for i := 0; i < len(expected) && values != nil; i++ {
		switch err := values.Check(ctx, o.subject(), expected[i]); {
		case errors.Is(err, serde.ErrUnavailable) && (!errors.Is(err, serde.ErrLogin) || isClosed(o.set.Started)):
			o.Observer.Log.Warn("cannot check the output's schemas yet", "error", err)
			return nil
		case err != nil:
			return o.wrap(fmt.Errorf("cannot send %s: %w", expected[i], err))
		}
	}
	return nil
}

// composePatiently waits while a schema registry is down, as a send does for a broker.
func (e *entry) composePatiently(ctx context.Context, payload Payload, options []Option) (id string, err error) {
	limited := &message.LazyDeadline{Context: ctx}
	if e.deadline != 0 {
		limited.Left = max(e.deadline.Since(telemetry.Now()), 1)
	}
	defer limited.Release()
	o := e.output
	err = o.origin.Serdes.Await(limited, func() (err error) {
		e.message = sdk.Message{}
		id, err = e.compose(limited, payload, options)
		switch {
		case !errors.Is(err, serde.ErrUnavailable):
		case isClosed(o.set.closed):
			return fmt.Errorf("%w: %s", errShutDown, err.Error())
		case e.unit.Withdraw():
			return failure.Mark(errWithdrawn, failure.Requeue)
		}
		return err
	})
	switch {
	case errors.Is(err, errWithdrawn):
		return "", o.withdrawn()
	case errors.Is(err, serde.ErrUnavailable): // a handler that returns this uses up no attempt
		return "", failure.Mark(o.unconfirmed(errors.Join(limited.Err(), err)), failure.Requeue)
	case err != nil:
		return "", o.refused(err)
	}
	return id, nil
}

var errWithdrawn = errors.New("withdrawn")

// encode gives the message its body, and its key's final form unless an expression is to.
func (e *entry) encode(ctx context.Context, value any, options []Option) (err error) {
	o, m := e.output, &e.message
	if o.origin.Serdes.Of(serde.Value) != nil {
		err = o.serialize(ctx, m, value)
	} else if value != nil {
		m.Payload, err = o.set.Codec.EncodeIn(ctx, m, o.Binding.Name, o.Binding.Destination, value)
	}
	if o.origin.Serdes.Of(serde.Key) != nil && err == nil && m.Key != nil && o.addressing.key == nil {
		var key any
		for i := range options {
			if options[i].kind == optionKey {
				key = options[i].value
			}
		}
		if key == nil {
			key = m.Key
		}
		m.Key, err = o.origin.Serdes.Encode(ctx, serde.Key, o.subject(), key)
	}
	return err
}

// serialize writes a payload in the wire format. Of a structured event in bytes, that is the data.
func (o *Output) serialize(ctx context.Context, m *sdk.Message, value any) (err error) {
	var event *cloudevent.Event
	if value == nil {
		value, event = m.Payload, cloudevent.ReadEnvelope(m)
	}
	if event != nil {
		value = event.Data
	}
	m.Payload, err = o.origin.Serdes.Encode(ctx, serde.Value, o.subject(), value)
	// Confluent's serializers give a record no content type, and JSON would be the wrong one.
	switch m.ContentType = o.Binding.ContentType; {
	case !convert.IsJSON(m.ContentType):
	case o.Binding.Producer.CloudEvents != "":
		m.ContentType = cloudevent.OpaqueType
	default:
		m.ContentType = ""
	}
	if event != nil && err == nil {
		return event.WriteStructured(m)
	}
	return err
}

// evalKey applies the output's key expression.
func (e *entry) evalKey(view *message.Message) ([]byte, error) {
	o := e.output
	if o.origin.Serdes.Of(serde.Key) == nil {
		return evalKey(o.addressing.key, view)
	}
	return o.origin.Serdes.EvalKey(o.addressing.key, view, o.subject())
}
