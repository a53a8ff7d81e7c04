package probe

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

// ParkReason is why cases park a message.
const ParkReason = "the handler failed: naïve input"

// Park parks deliveries in one call, which must succeed.
func (m *Member) Park(deliveries ...*Delivery) { m.SettleBecause(ParkReason, sdk.Park, deliveries...) }

// Parked reads the group's parked messages to their end, and holds them.
func (g *Group) Parked(options ...MemberOption) *Member {
	parking := &Group{Received: newReceived(g.p, "the parked messages of "+g.Label), Destination: g.Destination, Name: g.Name}
	// The window has room for all that the case has sent.
	room := Window(DefaultWindow.Messages + Read(g.p, func() int { return g.p.Serial }))
	m := parking.Join(append([]MemberOption{room, func(m *Member) { m.Label, m.Spec.Parked = "the listing of "+parking.Label, true }}, options...)...)
	g.p.Await(func() string {
		if m.drained {
			return ""
		}
		return fmt.Sprintf("%s did not end with io.EOF after %d messages", m.Label, len(m.All))
	})
	return m
}

// WithReturns binds the member's return path, as the host does, and returns who gets its replays.
func (m *Member) WithReturns() *Member {
	if m.p.Caps.ReplaysToGroup {
		return m
	}
	return m.Group.Join(Replacing(m), func(returns *Member) {
		returns.Label, returns.Spec.Returned = "the return path of "+m.Label, true
	})
}

// Replay sends back the parked messages, which must be just these.
func (g *Group) Replay(action sdk.Action, ids ...string) {
	listing := g.Parked()
	listing.Settle(action, listing.HasOnly(ids...)...)
	listing.Leave()
}

// ParkedOrDelivered checks that each message is parked or has come to the member, after a settlement whose outcome is unknown.
func (g *Group) ParkedOrDelivered(m *Member, ids ...string) {
	g.p.Eventually(func() string {
		listing := g.Parked()
		listing.Leave()
		return Read(g.p, func() string {
			lost := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return len(listing.ByID[id])+len(m.Group.ByID[id]) > 0 })
			if len(lost) > 0 {
				return sample.List(lost) + " neither came again, nor is parked"
			}
			return ""
		})
	})
}

// ForGroup sends to a group's return path or, given a name, to a waiting destination. An anonymous group stands for an output.
func ForGroup(g *Group, waiting string) ProducerOption {
	return func(o *Producer) {
		o.Spec.ReturnTo, o.Spec.Waiting = g.Name, waiting
		if g.Name != "" {
			o.Spec.Options = o.p.Rig.ConsumerOptions
		}
	}
}

// Retried gives messages the header of the group's first retry from a partition.
func (g *Group) Retried(partition int, messages ...sdk.Message) []sdk.Message {
	retry, err := json.Marshal(sdk.Retry{Group: g.Name, Count: 1, Source: g.Destination.Name, Partition: partition})
	g.p.Must("encoding a retry", err)
	for i := range messages {
		messages[i].Headers = messages[i].Headers.With(sample.HeadersOf(map[string]any{sdk.RetryHeader: retry}))
	}
	return messages
}
