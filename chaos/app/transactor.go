//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core"
)

// registerTransactor passes numbered records on under their keys, at the given rate
// until it is told to hurry. An attempt that fails has emitted its result first.
func (a *app) registerTransactor() {
	const run = 20
	out, tick := core.Output[[]byte](a.host, "forward"), time.Tick(run*time.Second/time.Duration(*rate))
	var calls atomic.Int64
	core.Consume(a.host, "take", func(ctx context.Context, m message) error {
		if calls.Add(1)%run == 0 && !a.hurries.Load() {
			<-tick
		}
		err := out.Emit(ctx, m.Payload, core.Key(m.Key))
		switch n := binary.BigEndian.Uint64(m.Payload); {
		case n%poisonEvery == 0:
			return core.Permanent(errors.New("poison"))
		case n%flakyEvery == 0 && m.Attempt == 1:
			return errors.New("flaky")
		}
		return err
	})
}
