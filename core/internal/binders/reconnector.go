package binders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	firstRebindWait = 20 * time.Millisecond
	// MaxRebindWait is the longest wait between tries, unless a setting gives another.
	MaxRebindWait = 5 * time.Second
	// stableTime is how long a binding must last for its failure to count as the first.
	stableTime = 2 * time.Second
	// bindTimeout ends a bind that a broker neither answers nor refuses. It leaves
	// room for a group's rebalance.
	bindTimeout = 2 * time.Minute
)

// Problem holds what is wrong with a binding, for its health. It is safe for concurrent use.
type Problem struct{ current atomic.Pointer[problem] }

type problem struct {
	err   error
	since time.Time
}

// Set records the problem, or clears it.
func (p *Problem) Set(err error) {
	if err == nil {
		p.current.Store(nil)
	} else {
		p.current.Store(&problem{err, time.Now().Add(-p.Age())})
	}
}

// Get returns the problem, or nil.
func (p *Problem) Get() error {
	if current := p.current.Load(); current != nil {
		return current.err
	}
	return nil
}

// Age is how long there has been one problem or another.
func (p *Problem) Age() time.Duration {
	if current := p.current.Load(); current != nil {
		return time.Since(current.since)
	}
	return 0
}

// Reconnector keeps one producer or consumer bound. Lost connections and dead
// plugins are both mended here, by binding again. It serves one goroutine.
type Reconnector[E any] struct {
	Log     *slog.Logger
	Bind    func(context.Context) (E, error)
	MaxWait time.Duration
	Problem *Problem

	// wait comes before the first try at binding again. It grows while bindings do not last.
	wait    time.Duration
	boundAt time.Time
	logged  string
	quiet   bool
}

// newBackOff returns the waits between tries at a broker. Their jitter keeps the
// members of a group from coming back in step.
func newBackOff(first, longest time.Duration) *backoff.ExponentialBackOff {
	// With the jitter, no wait is longer than asked.
	longest = cmp.Or(longest, MaxRebindWait) * 3 / 4
	return &backoff.ExponentialBackOff{InitialInterval: min(max(first, firstRebindWait), longest), Multiplier: 2, MaxInterval: longest, RandomizationFactor: 1.0 / 3}
}

func (r *Reconnector[E]) try(ctx context.Context) (E, error) {
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	endpoint, err := r.Bind(ctx)
	r.Problem.Set(err)
	r.boundAt = time.Now()
	return endpoint, err
}

// First binds for the first time. With a retry interval, a failure that time
// may mend is no error, and leaves the binding to [Reconnector.Again].
func (r *Reconnector[E]) First(ctx context.Context, retryInterval time.Duration) (endpoint E, bound bool, err error) {
	endpoint, err = r.try(ctx)
	if err == nil || retryInterval <= 0 || ctx.Err() != nil || errors.Is(err, sdk.ErrInvalid) {
		return endpoint, err == nil, err
	}
	r.warn("cannot bind yet, and will keep trying", err)
	r.MaxWait = min(retryInterval, cmp.Or(r.MaxWait, MaxRebindWait))
	return endpoint, false, nil
}

// Reset makes the next failure count as the first.
func (r *Reconnector[E]) Reset() { r.wait, r.logged = 0, "" }

// Lost records why the endpoint broke. One that only had a message turned away
// is bound again in silence, and a full queue is no problem of this host's.
func (r *Reconnector[E]) Lost(cause error) {
	if time.Since(r.boundAt) > stableTime {
		r.Reset()
	}
	r.quiet = true
	switch {
	case errors.Is(cause, sdk.ErrFull):
	case errors.Is(cause, sdk.ErrUnroutable):
		r.Problem.Set(cause)
	default:
		r.quiet = false
		r.warn("binding lost, and will be bound again", cause)
		r.Problem.Set(fmt.Errorf("binding lost: %w", cause))
	}
}

// warn logs a problem, unless it is the same as the last.
func (r *Reconnector[E]) warn(what string, err error) {
	if err.Error() != r.logged {
		r.logged = err.Error()
		r.Log.Warn(what, "error", err)
	}
}

// Again binds with back-off. It reports false if the context ended first.
func (r *Reconnector[E]) Again(ctx context.Context) (endpoint E, bound bool) {
	wait, waits := r.wait, newBackOff(2*r.wait, r.MaxWait)
	r.wait = waits.InitialInterval
	for ; wake.Sleep(ctx, wait); wait = waits.NextBackOff() {
		endpoint, err := r.try(ctx)
		if err == nil {
			if !r.quiet && r.logged != "" {
				r.Log.Info("bound")
			}
			return endpoint, true
		}
		if ctx.Err() != nil {
			break
		}
		r.warn("cannot bind, and will keep trying", err)
	}
	return endpoint, false
}
