package failure

import (
	"errors"
	"fmt"
	"time"
)

// MaxRetryAfter is the longest wait that a handler can ask for.
const MaxRetryAfter = 30 * 24 * time.Hour

type postponed struct {
	error
	wait time.Duration
}

func (p postponed) Unwrap() error { return p.error }

// After marks an error with the wait before the next attempt. A wait out of range makes it permanent. It returns nil for nil.
func After(wait time.Duration, err error) error {
	switch {
	case err == nil:
		return nil
	case wait < 0 || wait > MaxRetryAfter:
		return Mark(fmt.Errorf("core.RetryAfter takes a wait from 0 to 30 days, not %s: %w", wait, err), Permanent)
	}
	return postponed{Mark(err, Transient), wait}
}

// MarkLike gives an error the marks of another.
func MarkLike(err, model error) error {
	if asked, ok := errors.AsType[postponed](model); ok {
		err = After(asked.wait, err)
	}
	return Mark(err, KindOf(model))
}

// again says whether a transient failure gets another attempt, and how.
func (p Policy) again(err error, attempt, retries int) (Decision, bool) {
	asked, isAsked := errors.AsType[postponed](err)
	rounds := len(p.Delays)
	if rounds == 0 {
		rounds = max(p.MaxAttempts-1, 1)
	}
	switch {
	case isAsked && p.Returns:
		return Decision{Action: Delay, Delay: asked.wait}, retries < rounds
	case isAsked:
		return Decision{Action: Retry, Wait: asked.wait}, attempt <= rounds
	case attempt < p.MaxAttempts:
		return Decision{Action: Retry, Wait: p.Wait(attempt)}, true
	case retries < len(p.Delays):
		return Decision{Action: Delay, Delay: p.Delays[retries]}, true
	}
	return Decision{}, false
}
