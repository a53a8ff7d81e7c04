package probe

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/sdk"
)

// Spec is that of a member with those options.
func (g *Group) Spec(options ...MemberOption) sdk.ConsumerSpec { return g.newMember(options).Spec }

// Lag asks where the group stands, as a member with those options would read it.
func (g *Group) Lag(ctx context.Context, options ...MemberOption) ([]sdk.Position, error) {
	m := g.newMember(options)
	if reporter, ok := m.Process.Unwrapped.(sdk.LagReporter); ok {
		return reporter.Lag(ctx, m.Spec)
	}
	return nil, errors.ErrUnsupported
}
