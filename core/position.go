package core

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Position is where a group stands in one partition.
type Position = sdk.Position

// Lag returns where an input's whole group stands in each partition, as its broker
// sees it. The error wraps [errors.ErrUnsupported] if the binder cannot tell.
//
// As for [Host.VisitParked], the input needs no handler, and the host need not have started.
func (h *Host) Lag(ctx context.Context, name string) ([]Position, error) {
	return h.inner.Lag(ctx, name)
}

// Seek moves an input's group to the first messages from a time on, or to the end
// where there are none. It shows approve each partition's position before and
// after, and changes nothing if that returns an error. It fails while the group
// has members, and with [errors.ErrUnsupported] if the binder keeps no log.
func (h *Host) Seek(ctx context.Context, name string, at time.Time, approve func(from, to []Position) error) error {
	if at.Unix() < 0 {
		at = time.Unix(0, 0) // the protocol takes the zero time for none
	}
	return h.inner.Seek(ctx, name, at, approve)
}
