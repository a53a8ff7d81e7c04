package probe

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/streamhost/streamhost/sdk"
)

// Carries sends the messages one by one, and checks that each arrives unchanged.
func (p *Probe) Carries(messages ...sdk.Message) { p.roundTrips(messages, false) }

// CarriesOrRefuses is carries, for messages that a binder may refuse.
func (p *Probe) CarriesOrRefuses(messages ...sdk.Message) { p.roundTrips(messages, true) }

func (p *Probe) roundTrips(messages []sdk.Message, mayRefuse bool) {
	out, g := p.Pipe()
	m := g.Join()
	var due []string
	for _, message := range messages {
		outcome := p.Outcomes(out.Post(message))[0]
		if mayRefuse && errors.Is(outcome, sdk.ErrRefused) {
			continue
		}
		if outcome != nil {
			p.Failf("the message %s with headers %.60s was %s", Describe(message.Payload), message.Headers, Fate(outcome))
		}
		due = append(due, "")
		p.Same(message, m.Gets(due...)[len(due)-1])
	}
	m.GetsOnly(out, due...)
}

// Same checks a delivery against what was sent.
func (p *Probe) Same(sent sdk.Message, got *Delivery) {
	differ := func(a, b []byte) bool { return !bytes.Equal(a, b) || (a == nil) != (b == nil) }
	switch {
	case got.Fault != "":
		p.Failf("the binder could not read its own message: %s", got.Fault)
	case differ(sent.Payload, got.Payload):
		p.Failf("the payload %s came as %s", Describe(sent.Payload), Describe(got.Payload))
	case differ(sent.Key, got.Key):
		p.Failf("the key %s came as %s", Describe(sent.Key), Describe(got.Key))
	case sent.ContentType != "" && sent.ContentType != got.ContentType:
		p.Failf("the content type %q came as %q", sent.ContentType, got.ContentType)
	}
	for name, want := range sent.Headers.All() {
		if value, ok := got.Headers.Get(name); !ok {
			p.Failf("the header %.40q is missing", name)
		} else if !reflect.DeepEqual(value, want) {
			p.Failf("the header %.40q, %s, came as %s", name, typed(want), typed(value))
		}
	}
}

func typed(value any) string { return fmt.Sprintf("%T %.60q", value, fmt.Sprint(value)) }

// Dressed makes a numbered message that uses every part which all binders carry.
func (o *Producer) Dressed() sdk.Message {
	message := o.Padded(1, 100)[0]
	message.Key, message.ContentType = []byte("customer-7"), "application/octet-stream"
	message.Headers = HeadersOf(map[string]any{"tenant": "north", "priority-class": int32(3)})
	return message
}

func WithHeaders(values map[string]any) sdk.Message {
	return sdk.Message{Payload: []byte("headers"), Headers: HeadersOf(values)}
}

func HeadersOf(values map[string]any) sdk.Headers {
	headers, err := sdk.NewHeaders(values)
	if err != nil {
		panic(err)
	}
	return headers
}

func EveryByte() []byte {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}
func Fate(outcome error) string {
	switch {
	case outcome == nil:
		return "confirmed"
	case errors.Is(outcome, sdk.ErrRefused):
		return fmt.Sprintf("refused (%v)", outcome)
	default:
		return fmt.Sprintf("given an unknown outcome (%v)", outcome)
	}
}
