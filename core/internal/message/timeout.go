package message

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/work"
)

var errTimeout = fmt.Errorf("%w", context.DeadlineExceeded)

// Timed calls a handler within consumer.handler-timeout, if that is set. It waits for one that
// overruns, since the next of its partition must not run beside it.
func Timed(unit *work.Unit, limit time.Duration, handler func(context.Context) error) error {
	if limit == 0 {
		return handler(unit)
	}
	ctx, cancel := context.WithTimeoutCause(unit, limit, errTimeout)
	defer func() {
		if !unit.Deferred() { // whoever holds the message may go on using the context
			cancel()
		}
	}()
	watched, waited := WatchWaits(ctx)
	err := failure.UnlessSkip(handler(watched))
	if !errors.Is(context.Cause(ctx), errTimeout) {
		return err
	} else if err == nil {
		err = errTimeout
	}
	if waited.Load() { // the time was not all its own, so this uses up no attempt
		err = failure.Mark(err, failure.Requeue)
	}
	return fmt.Errorf("the handler took longer than consumer.handler-timeout, which is %s: %w", limit, err)
}
