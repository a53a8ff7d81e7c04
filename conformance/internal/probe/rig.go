package probe

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

const maxMessageBytes = 8 << 20

// Rig holds what the cases of one run share. Most of it is as in the suite's Target.
type Rig struct {
	Options, ProducerOptions, ConsumerOptions sdk.Options
	RestartBroker, CutConnections             func(context.Context) error
	Seed                                      uint64
	Patience                                  time.Duration
	Logger                                    *slog.Logger

	Launch   launchFunc
	Spec     sdk.Spec
	Killable bool
	// Idle holds binders that have passed their last case, to be used again.
	Idle chan *Process
}

func (r *Rig) Start(ctx context.Context) (*Process, error) {
	// The launcher gives up by itself when the context ends, and leaves no program behind.
	ctx, cancel := context.WithTimeout(ctx, 3*r.Patience)
	defer cancel()
	return r.Launch(ctx, sdk.Config{Name: "conformance", Options: r.Options, MaxMessageBytes: maxMessageBytes, Logger: r.Logger})
}

func (r *Rig) StopIdle(ctx context.Context) {
	var stopping sync.WaitGroup
	for len(r.Idle) > 0 {
		idle := <-r.Idle
		// The case binder/close judges what Close returns.
		stopping.Go(func() { _ = idle.Stop(ctx, r.Patience) })
	}
	stopping.Wait()
}
