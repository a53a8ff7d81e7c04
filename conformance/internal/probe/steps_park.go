package probe

import (
	"fmt"

	"github.com/streamhost/streamhost/sdk"
)

const ParkReason = "the handler failed: naïve input"

func (m *Member) Park(deliveries ...*Delivery) { m.SettleBecause(ParkReason, sdk.Park, deliveries...) }

// Parked reads the group's parked messages to their end, and holds them.
func (g *Group) Parked() *Member {
	parking := &Group{Received: newReceived(g.p, "the parked messages of "+g.Label), Destination: g.Destination, Name: g.Name}
	m := parking.Join(func(m *Member) { m.Label, m.Spec.Parked = "the listing of "+parking.Label, true })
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
