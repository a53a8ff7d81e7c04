package kafka

import (
	"context"
	"sync"
	"time"
)

// backoff spaces the attempts of one run of failures. The zero value is ready.
type backoff struct{ since time.Time }

// pause waits a little, and reports whether to try again.
func (b *backoff) pause(ctx context.Context, limit time.Duration) bool {
	if b.since.IsZero() {
		b.since = time.Now()
	}
	failing := time.Since(b.since)
	return failing < limit && sleep(ctx, min(5*time.Millisecond+failing/4, 500*time.Millisecond), nil)
}

// sleep waits for a time or a signal, and reports whether the context is still live.
func sleep(ctx context.Context, duration time.Duration, wake signal) bool {
	select {
	case <-time.After(duration):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) wait(ctx context.Context) bool {
	select {
	case <-s:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// crew runs a goroutine for each broker that has work. Its owner's lock guards it.
type crew struct {
	ctx     context.Context
	work    func(ctx context.Context, address string, wake signal)
	wakes   map[string]signal
	running sync.WaitGroup
}

func newCrew(ctx context.Context, work func(context.Context, string, signal)) *crew {
	return &crew{ctx: ctx, work: work, wakes: map[string]signal{}}
}

func (c *crew) wake(address string) {
	wake, started := c.wakes[address]
	if !started && c.ctx.Err() == nil {
		wake = newSignal()
		c.wakes[address] = wake
		c.running.Go(func() { c.work(c.ctx, address, wake) })
	}
	wake.raise()
}
