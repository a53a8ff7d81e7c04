package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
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
	limited, cancel := e.limit(ctx)
	defer cancel()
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
	if values := o.origin.Serdes.Of(serde.Value); values != nil {
		if value == nil && m.Payload != nil {
			value = m.Payload
		}
		m.Payload, err = e.serialize(ctx, values, value)
		// Confluent's serializers give a record no content type, and JSON would be the wrong one.
		switch m.ContentType = o.Binding.ContentType; {
		case !convert.IsJSON(m.ContentType):
		case o.Binding.Producer.CloudEvents != "":
			m.ContentType = "application/octet-stream"
		default:
			m.ContentType = ""
		}
	} else if value != nil {
		m.Payload, err = o.set.Codec.EncodeIn(ctx, m, o.Binding.Name, o.Binding.Destination, value)
	}
	if keys := o.origin.Serdes.Of(serde.Key); keys != nil && err == nil && m.Key != nil && o.addressing.key == nil {
		var key any
		for i := range options {
			if options[i].kind == optionKey {
				key = options[i].value
			}
		}
		if key == nil {
			key = m.Key
		}
		m.Key, err = e.serialize(ctx, keys, key)
	}
	return err
}

func (e *entry) serialize(ctx context.Context, with serde.Serde, value any) ([]byte, error) {
	if message.IsNil(value) {
		return nil, nil
	}
	data, err := with.Encode(ctx, e.output.subject(), value)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T: %w", value, err)
	}
	return data, nil
}

// evalKey applies the output's key expression.
func (e *entry) evalKey(view *message.Message) ([]byte, error) {
	expression, keys := e.output.addressing.key, e.output.origin.Serdes.Of(serde.Key)
	if keys == nil {
		return evalKey(expression, view)
	}
	key, err := expression.Eval(view)
	if err == nil {
		key, err = message.Plain(key)
	}
	if err != nil {
		return nil, err
	}
	return e.serialize(view.Context, keys, key)
}
