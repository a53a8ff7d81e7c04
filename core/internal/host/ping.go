package host

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/streamhost/streamhost/sdk"
)

// PingError says that a binder's broker does not answer.
type PingError struct {
	Binder string
	Err    error
}

func (e *PingError) Error() string { return fmt.Sprintf("binder %q: %v", e.Binder, e.Err) }

func (e *PingError) Unwrap() error { return e.Err }

// Ping returns nil or a [PingError] for each binder. It asks them side by side, so that a silent broker fails no other.
func (h *Host) Ping(ctx context.Context) []error {
	all := h.Binders.All()
	errs := make([]error, len(all))
	var pings sync.WaitGroup
	for i, b := range all {
		if pinger, ok := b.Binder.(sdk.Pinger); ok {
			pings.Go(func() {
				switch err := pinger.Ping(ctx); {
				case errors.Is(err, context.DeadlineExceeded):
					errs[i] = &PingError{b.Config.Name, fmt.Errorf("the broker does not answer: %w", err)}
				case err != nil && !errors.Is(err, errors.ErrUnsupported):
					errs[i] = &PingError{b.Config.Name, err}
				}
			})
		}
	}
	pings.Wait()
	return errs
}
