package binders

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// parallelBinds spares a broker when an application has hundreds of bindings.
	parallelBinds = 32
	// CloseTime is what each step of closing still gets once the grace period is over.
	CloseTime = 2 * time.Second
)

// BindAll binds side by side, until the first error.
func BindAll[B any](ctx context.Context, bindings []B, bind func(B, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBinds)
	for _, b := range bindings {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return bind(b, ctx)
		})
	}
	return group.Wait()
}

// StopAll stops side by side, and returns every error.
func StopAll[B any](ctx context.Context, bindings []B, stop func(B, context.Context) error) error {
	errs := make([]error, len(bindings))
	var group sync.WaitGroup
	for i, b := range bindings {
		group.Go(func() { errs[i] = stop(b, ctx) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Lingering returns a context that ends [CloseTime] after the given one, so that
// acks and commits still get out when handlers have used up the grace period.
func Lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		wake.Sleep(later, CloseTime)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

// Wait gives up on goroutines that are stuck in an application's code.
func Wait(ctx context.Context, group *sync.WaitGroup) {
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
