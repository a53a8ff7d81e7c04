package message

import (
	"context"
	"sync"
	"time"
)

// LazyDeadline is a context that sets its timer only when someone asks about its end.
// Nobody does while schemas are cached, and a timer costs more than encoding does.
type LazyDeadline struct {
	context.Context
	// Left is how long it may last from then. Zero is for ever.
	Left time.Duration

	once    sync.Once
	limited context.Context
	cancel  context.CancelFunc
}

func (c *LazyDeadline) get() context.Context {
	c.once.Do(func() {
		c.limited = c.Context
		if c.Left != 0 {
			c.limited, c.cancel = context.WithTimeout(c.Context, c.Left)
		}
	})
	return c.limited
}

// Deadline implements [context.Context].
func (c *LazyDeadline) Deadline() (time.Time, bool) { return c.get().Deadline() }

// Done implements [context.Context].
func (c *LazyDeadline) Done() <-chan struct{} { return c.get().Done() }

// Err implements [context.Context].
func (c *LazyDeadline) Err() error { return c.get().Err() }

// Release frees the timer, if there is one.
func (c *LazyDeadline) Release() {
	c.once.Do(func() { c.limited = c.Context })
	if c.cancel != nil {
		c.cancel()
	}
}
