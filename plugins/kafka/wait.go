package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

// await waits for a signal or a timeout, either of which may be nil, and reports whether the context is still live.
func await(ctx context.Context, signal wake.Signal, timeout <-chan time.Time) bool {
	select {
	case <-signal:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// crew runs a goroutine for each broker that has work. Its owner's lock guards it.
type crew struct {
	ctx     context.Context
	work    func(ctx context.Context, address string, work wake.Signal)
	wakes   map[string]wake.Signal
	running sync.WaitGroup
}

func newCrew(ctx context.Context, work func(context.Context, string, wake.Signal)) *crew {
	return &crew{ctx: ctx, work: work, wakes: map[string]wake.Signal{}}
}

func (c *crew) wake(address string) {
	signal, started := c.wakes[address]
	if !started && c.ctx.Err() == nil {
		signal = wake.NewSignal()
		c.wakes[address] = signal
		c.running.Go(func() { c.work(c.ctx, address, signal) })
	}
	signal.Raise()
}
