package probe

import (
	"context"
	"errors"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Lag asks where the group stands, as a member with those options would read it.
func (g *Group) Lag(ctx context.Context, options ...MemberOption) ([]sdk.Position, error) {
	m := g.newMember(options)
	reporter, ok := m.Process.unwrapped.(sdk.LagReporter)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return reporter.Lag(ctx, m.Spec)
}

// Locate asks where the group would stand at a time.
func (g *Group) Locate(ctx context.Context, at time.Time) ([]sdk.Position, error) {
	m := g.newMember(nil)
	seeker, ok := m.Process.unwrapped.(sdk.Seeker)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return seeker.Locate(ctx, m.Spec, at)
}

// SeekTo moves the group.
func (g *Group) SeekTo(ctx context.Context, to []sdk.Position, options ...MemberOption) error {
	m := g.newMember(options)
	seeker, ok := m.Process.unwrapped.(sdk.Seeker)
	if !ok {
		return errors.ErrUnsupported
	}
	return seeker.Seek(ctx, m.Spec, to)
}
