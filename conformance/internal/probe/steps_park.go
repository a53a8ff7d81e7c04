package probe

import (
	"fmt"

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
