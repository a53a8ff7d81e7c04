package inbound

import (
	"context"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// awaitSchemas keeps deliveries from the queue until their schemas are at hand, so
// that no attempt meets a registry that is down. It returns those left to push.
func (s *session) awaitSchemas(ctx context.Context, received []sdk.Delivery) []sdk.Delivery {
	serdes, since, waiting := s.run.input.origin.Serdes, time.Now(), 0
	err := serdes.Await(ctx, func() error {
		ready, err := serdes.Fetch(ctx, received, since)
		if err != nil {
			s.hold(len(received)-ready-waiting, 0)
			s.push(received[:ready])
			received = slices.DeleteFunc(slices.Clone(received[ready:]), func(d sdk.Delivery) bool {
				revoked := s.revoked(&d)
				if revoked {
					s.submit(sdk.Settlement{Token: d.Token, Action: sdk.Release}, 0)
				}
				return revoked
			})
			waiting = len(received)
		}
		return err
	})
	s.hold(-waiting, 0)
	if err != nil {
		return nil // the session ends, which gives them back
	}
	return received
}
