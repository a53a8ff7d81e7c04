package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

const (
	firstRebindWait = 20 * time.Millisecond
	lastRebindWait  = 5 * time.Second
	// stableTime is how long a binding must last for its failure to count as the first.
	stableTime = 2 * time.Second
)

// link keeps one producer or consumer bound. Lost connections and dead plugins
// are both mended here, by binding again.
type link[E any] struct {
	log     *slog.Logger
	bind    func(context.Context) (E, error)
	maxWait time.Duration

	problem problem
	// wait comes before the first try at binding again. It grows while bindings do not last.
	wait    time.Duration
	boundAt time.Time
	logged  string
}

// problem holds what is wrong with a binding, for its health.
type problem struct{ err atomic.Pointer[error] }

func (p *problem) set(err error) { p.err.Store(&err) }

func (p *problem) get() error {
	if err := p.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *link[E]) try(ctx context.Context) (E, error) {
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	endpoint, err := l.bind(ctx)
	l.problem.set(err)
	l.boundAt = time.Now()
	return endpoint, err
}

// first binds for the first time. With a retry interval, a failure that time
// may mend is no error, and leaves the binding to again.
func (l *link[E]) first(ctx context.Context, retryInterval time.Duration) (endpoint E, bound bool, err error) {
	endpoint, err = l.try(ctx)
	if err == nil || retryInterval <= 0 || ctx.Err() != nil || errors.Is(err, sdk.ErrInvalid) {
		return endpoint, err == nil, err
	}
	l.log.Warn("cannot bind yet, and will keep trying", "error", err)
	l.maxWait = min(retryInterval, cmp.Or(l.maxWait, lastRebindWait))
	return endpoint, false, nil
}

// lost records why the endpoint broke.
func (l *link[E]) lost(cause error) {
	if time.Since(l.boundAt) > stableTime {
		l.wait, l.logged = 0, ""
	}
	if errors.Is(cause, sdk.ErrUnroutable) {
		l.warn("results wait for a subscription", cause)
	} else {
		l.warn("binding lost, and will be bound again", cause)
		cause = fmt.Errorf("binding lost: %w", cause)
	}
	l.problem.set(cause)
}

// warn logs a problem, unless it is the same as the last.
func (l *link[E]) warn(what string, err error) {
	if err.Error() != l.logged {
		l.logged = err.Error()
		l.log.Warn(what, "error", err)
	}
}

// again binds with back-off. It reports false if the context ended first.
func (l *link[E]) again(ctx context.Context) (endpoint E, bound bool) {
	wait := l.wait
	l.wait = l.longer(wait)
	// Jitter keeps the members of a group from coming back in step.
	for waiting := errors.Is(l.problem.get(), sdk.ErrUnroutable); sleep(ctx, wait/2+rand.N(wait/2+1)); wait = l.longer(wait) {
		endpoint, err := l.try(ctx)
		if err == nil {
			if !waiting {
				l.log.Info("bound")
			}
			return endpoint, true
		}
		if ctx.Err() != nil {
			break
		}
		l.warn("cannot bind, and will keep trying", err)
	}
	return endpoint, false
}

func (l *link[E]) longer(wait time.Duration) time.Duration {
	return min(max(2*wait, firstRebindWait), cmp.Or(l.maxWait, lastRebindWait))
}
