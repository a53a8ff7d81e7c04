package core

import (
	"context"
	"sync"
	"time"
)

// lingering returns a context that ends closeTime after the given one, so that
// acks and commits still get out when handlers have used up the grace period.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		sleep(later, closeTime)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// event wakes every goroutine that waits for its next occurrence.
type event struct {
	mu       sync.Mutex
	occurred chan struct{}
}

func (e *event) next() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.occurred == nil {
		e.occurred = make(chan struct{})
	}
	return e.occurred
}

func (e *event) announce() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.occurred != nil {
		close(e.occurred)
		e.occurred = nil
	}
}

// wait gives up on goroutines that are stuck in an application's code.
func wait(ctx context.Context, group *sync.WaitGroup) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// instant is a reading of the monotonic clock, which is cheaper than [time.Now].
type instant time.Duration

var epoch = time.Now()

func now() instant { return instant(time.Since(epoch)) }

func (i instant) since(earlier instant) time.Duration { return time.Duration(i - earlier) }
