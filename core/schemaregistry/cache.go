package schemaregistry

import (
	"context"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/streamhost/streamhost/internal/serde"
)

const (
	maxCached   = 1000
	refusalTime = 5 * time.Second
)

// cache keeps what the registry has answered. Refusals are kept apart, so that
// messages with made-up ids cannot push out the schemas that are in use.
type cache[K comparable, V any] struct {
	load     func(context.Context, K) (V, error)
	values   *lru.Cache[K, V]
	refusals *lru.Cache[K, refusal]
	loading  singleflight.Group
}

type refusal struct {
	err   error
	asked time.Time
}

func newCache[K comparable, V any](load func(context.Context, K) (V, error)) *cache[K, V] {
	c := &cache[K, V]{load: load}
	c.values, _ = lru.New[K, V](maxCached) // which fails only for a size below 1
	c.refusals, _ = lru.New[K, refusal](maxCached)
	return c
}

// get repeats a recent refusal, unless that is from before since.
func (c *cache[K, V]) get(ctx context.Context, key K, since time.Time) (value V, _ error) {
	if value, ok := c.values.Get(key); ok {
		return value, nil
	} else if r, ok := c.refusals.Get(key); ok && !r.asked.Before(since) && time.Since(r.asked) < refusalTime {
		return value, r.err
	}
	select {
	case result := <-c.reload(key):
		value, _ = result.Val.(V)
		return value, result.Err
	case <-ctx.Done():
		return value, fmt.Errorf("%w: no answer yet: %w", serde.ErrUnavailable, ctx.Err())
	}
}

// reload serves all who ask meanwhile, and so has no caller's context. After a failure the old value stays.
func (c *cache[K, V]) reload(key K) <-chan singleflight.Result {
	return c.loading.DoChan(fmt.Sprintf("%#v", key), func() (value any, err error) {
		defer catch(&err)
		asked := time.Now()
		loaded, err := c.load(context.Background(), key)
		if err == nil {
			c.values.Add(key, loaded)
		} else if !errors.Is(err, serde.ErrUnavailable) {
			c.refusals.Add(key, refusal{err, asked})
		}
		return loaded, err
	})
}

// catch keeps a schema or body that trips up a library from ending the process. It must be deferred.
func catch(err *error) {
	if recovered := recover(); recovered != nil {
		*err = fmt.Errorf("the codec panicked: %v", recovered)
	}
}
