package rig

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// Process is one open binder: a running program, or one Open of a linked plugin.
type Process struct {
	Spec sdk.Spec
	// Binder has the host's parking, and so every optional interface.
	Binder sdk.Binder
	// Kill is nil for a linked plugin.
	Kill func()
	// ReusesPayloads is set for a program, whose client uses a settled payload's memory again.
	ReusesPayloads bool
	// Network is set for a linked binder that simulates one.
	Network Network
	// Unwrapped is the binder without the host's parking.
	Unwrapped sdk.Binder
	// Log has read all that the binder logged.
	Log *secret.Detector
	// Ended is set once it is stopped or killed.
	Ended atomic.Bool
}

type launchFunc func(context.Context, sdk.Config) (*Process, error)

// NewProcess adds the host's parking to an open binder.
func NewProcess(spec sdk.Spec, binder sdk.Binder, kill func()) *Process {
	return &Process{Spec: spec, Binder: parking.Wrap(binder, spec), Kill: kill, Unwrapped: binder}
}

// Stop closes the binder, and leaves no program running even if that fails.
func (p *Process) Stop(ctx context.Context, patience time.Duration) error {
	if p.Ended.Swap(true) {
		return nil
	}
	err := Bounded(ctx, patience, p.Binder.Close)
	if err != nil && p.Kill != nil {
		p.Kill()
	}
	return err
}

// ErrHung is how [Bounded] reports a call that does not return.
var ErrHung = errors.New("no answer")

// Bounded makes a call to a binder, which may hang or panic. The call's context
// outlives a call that returns, so that only the case about contexts depends on
// what the binder does with it.
func Bounded(ctx context.Context, patience time.Duration, call func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- Guarded(func() error { return call(ctx) }) }()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return fmt.Errorf("%w within %v", ErrHung, patience)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Guarded turns the panic of a linked binder into an error.
func Guarded(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return call()
}

// Network is the way from a binder to its broker: a [faultproxy.Proxy], or the
// reference binder's simulation of one.
type Network interface {
	Impair(faultproxy.Fault)
	Cut()
	CutClientSide()
	CutBrokerSide()
	CutHalfOpen()
	Accepted() int
	OpenAmong(n int) int
	Carried() int
}
