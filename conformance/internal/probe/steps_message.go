package probe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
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
			p.Stop(&verdict.Verdict{Symptom: verdict.Unconfirmed, Seen: fmt.Sprintf("the message %s with the key %s and the headers %.60s was %s",
				sample.Describe(message.Payload), sample.Describe(message.Key), message.Headers, sample.Fate(outcome))})
		}
		due = append(due, sample.IDOfMessage(&message))
		p.Same(message, m.Gets(due...)[len(due)-1])
	}
	m.GetsOnly(out, due...)
}

// Same checks a delivery against what was sent.
func (p *Probe) Same(sent sdk.Message, got *Delivery) {
	if v := verdict.Difference(&sent, &got.Delivery); v != nil {
		p.Stop(v)
	}
}

// Dressed makes a numbered message that uses every part which all binders carry.
func (o *Producer) Dressed() sdk.Message {
	message := o.Padded(1, 100)[0]
	message.Key, message.ContentType = []byte("customer-7"), "application/octet-stream"
	message.Headers = sample.HeadersOf(map[string]any{"tenant": "north", "priority-class": int32(3)})
	return message
}

// Specimens makes numbered messages of the shapes that a second way of storing
// messages, as for a release, a delay or parking, tends to lose.
func (o *Producer) Specimens() []sdk.Message {
	messages := []sdk.Message{
		o.Dressed(), o.Numbered(1)[0], o.Padded(1, sample.AtMost(400<<10, o.p.Rig.Spec.Limits.MessageBytes)/2)[0],
		o.Label(sdk.Message{Key: []byte("removed")}),
		o.Label(sdk.Message{Payload: []byte{}, Key: []byte{}}),
		o.Label(sdk.Message{Payload: sample.EveryByte(), Key: sample.EveryByte()[128:], ContentType: "text/plain;charset=ISO-8859-1"}),
		o.Label(sample.WithHeaders(map[string]any{"bytes": sample.EveryByte()[120:140], "int32": int32(7), "int64": int64(7), "float": 2.0})),
		o.Label(sample.WithHeaders(map[string]any{"Empty": "", "no": false, "x-tenant": " north\n", "_private": "1"})),
	}
	return slices.DeleteFunc(messages, func(m sdk.Message) bool { return o.p.Rig.Spec.Limits.CheckMessage(&m) != nil })
}
