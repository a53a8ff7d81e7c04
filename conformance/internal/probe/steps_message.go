package probe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// Carries sends the messages one by one, and checks that each arrives unchanged.
func (p *Probe) Carries(messages ...sdk.Message) { p.roundTrips(messages, false) }

// CarriesOrRefuses is carries, for messages that a binder may refuse.
func (p *Probe) CarriesOrRefuses(messages ...sdk.Message) { p.roundTrips(messages, true) }

func (p *Probe) roundTrips(messages []sdk.Message, mayRefuse bool) {
	out, g := p.Pipe()
	m := g.Join(Acking)
	var due []string
	for _, message := range messages {
		if p.Caps.Duplicates {
			message = out.Label(message) // to tell it from a repeat of the last
		}
		outcome := p.Outcomes(out.Post(message))[0]
		if errors.Is(outcome, sdk.ErrRefused) && (mayRefuse || p.Rig.Spec.Limits.CheckMessage(&message) != nil) {
			continue
		}
		if outcome != nil {
			p.Stop(&Verdict{Symptom: Unconfirmed, Seen: fmt.Sprintf("the message %s with the key %s and the headers %.60s was %s",
				Describe(message.Payload), Describe(message.Key), message.Headers, Fate(outcome))})
		}
		due = append(due, idOfMessage(&message))
		p.Same(message, m.Gets(due...)[len(due)-1])
	}
	m.GetsOnly(out, due...)
}

// Same checks a delivery against what was sent.
func (p *Probe) Same(sent sdk.Message, got *Delivery) {
	if v := difference(&sent, got); v != nil {
		p.Stop(v)
	}
}

// Dressed makes a numbered message that uses every part which all binders carry.
func (o *Producer) Dressed() sdk.Message {
	message := o.Padded(1, 100)[0]
	message.Key, message.ContentType = []byte("customer-7"), "application/octet-stream"
	message.Headers = HeadersOf(map[string]any{"tenant": "north", "priority-class": int32(3)})
	return message
}

// WithHeaders makes a message that has these.
func WithHeaders(values map[string]any) sdk.Message {
	return sdk.Message{Payload: []byte("headers"), Headers: HeadersOf(values)}
}

// HeadersOf packs values that are known to be valid.
func HeadersOf(values map[string]any) sdk.Headers {
	headers, err := sdk.NewHeaders(values)
	if err != nil {
		panic(err)
	}
	return headers
}

// EveryByte returns each of the 256 once.
func EveryByte() []byte {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

// Fate puts an outcome into words.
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

// Specimens makes numbered messages of the shapes that a second way of storing
// messages, as for a release, a delay or parking, tends to lose.
func (o *Producer) Specimens() []sdk.Message {
	messages := []sdk.Message{
		o.Dressed(), o.Numbered(1)[0], o.Padded(1, AtMost(400<<10, o.p.Rig.Spec.Limits.MessageBytes)/2)[0],
		o.Label(sdk.Message{Key: []byte("removed")}),
		o.Label(sdk.Message{Payload: []byte{}, Key: []byte{}}),
		o.Label(sdk.Message{Payload: EveryByte(), Key: EveryByte()[128:], ContentType: "text/plain;charset=ISO-8859-1"}),
		o.Label(WithHeaders(map[string]any{"bytes": EveryByte()[120:140], "int32": int32(7), "int64": int64(7), "float": 2.0})),
		o.Label(WithHeaders(map[string]any{"Empty": "", "no": false, "x-tenant": " north\n", "_private": "1"})),
	}
	return slices.DeleteFunc(messages, func(m sdk.Message) bool { return o.p.Rig.Spec.Limits.CheckMessage(&m) != nil })
}
