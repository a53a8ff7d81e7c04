// Package credential keeps credentials that expire, for binders that log in with them.
package credential

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	fetchTimeout = 20 * time.Second
	// renewalPatience is how long a caller waits for a renewal while the credential before it is valid.
	renewalPatience = time.Second
	// failurePause spares a server that is down a request for each attempt to connect.
	failurePause = time.Second
	// leastPause and mostPause bound the time between attempts to renew.
	leastPause, mostPause = 100 * time.Millisecond, 30 * time.Second
)

// Cache holds a token or a ticket, and renews it after half of its life. While
// renewals fail or hang, the one that it has serves until it expires. It is safe for concurrent use.
type Cache[T any] struct {
	// Fetch gets a new credential. One call runs at a time.
	Fetch func(context.Context) (credential T, expiry time.Time, err error)
	Log   *slog.Logger

	fetches     singleflight.Group
	mu          sync.Mutex
	value       T
	due, expiry time.Time
	failure     error // of the last fetch
}

// Get returns a credential that has not expired.
func (c *Cache[T]) Get(ctx context.Context) (T, error) {
	due, expiry := c.times()
	if time.Now().Before(due) {
		return c.current()
	}
	var impatient <-chan time.Time
	if left := time.Until(expiry); left > 0 {
		impatient = time.After(min(renewalPatience, left/2))
	}
	select {
	case <-ctx.Done():
		var zero T
		return zero, context.Cause(ctx)
	case <-impatient:
	case <-c.fetches.DoChan("", c.renew):
	}
	return c.current()
}

func (c *Cache[T]) current() (value T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil && time.Now().After(c.expiry) {
		return value, c.failure
	}
	return c.value, nil
}

// UntilDue returns how long to wait before [Cache.Get] may give another credential.
func (c *Cache[T]) UntilDue() time.Duration {
	due, _ := c.times()
	return max(time.Until(due), leastPause)
}

// Refused has the next [Cache.Get] renew the credential, since a server has turned it down.
func (c *Cache[T]) Refused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = time.Time{}
}

// times go by the wall clock, which counts the time that a machine was suspended.
func (c *Cache[T]) times() (due, expiry time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.due.Round(0), c.expiry.Round(0)
}

// renew serves every caller that waits, so it follows no one's context.
func (c *Cache[T]) renew() (any, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	value, expiry, err := c.Fetch(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	switch left := time.Until(c.expiry); {
	case err == nil:
		c.value, c.expiry, c.due = value, expiry, time.Now().Add(time.Until(expiry)/2)
	case left > 0:
		c.due = time.Now().Add(min(left/4, mostPause))
		c.Log.Warn("cannot renew the login; the present one serves until it expires", "in", left.Round(time.Second), "error", err)
	default:
		c.due = time.Now().Add(failurePause)
	}
	return nil, err
}
