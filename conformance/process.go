package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

// process is one open binder: a running program, or one Open of a linked plugin.
type process struct {
	spec sdk.Spec
	// binder has the host's parking, and so every optional interface.
	binder sdk.Binder
	// kill is nil for a linked plugin.
	kill func()
	// reusesPayloads is set for a program, whose client uses a settled payload's memory again.
	reusesPayloads bool
	ended          atomic.Bool
}

type launchFunc func(context.Context, sdk.Config) (*process, error)

func newProcess(spec sdk.Spec, binder sdk.Binder, kill func()) *process {
	return &process{spec: spec, binder: parking.Wrap(binder, spec), kill: kill}
}

func (t Target) launch(ctx context.Context, config sdk.Config) (*process, error) {
	if (t.Plugin == nil) == (t.Command == "") {
		return nil, errors.New("set either Command or Plugin in the Target")
	}
	if t.Plugin != nil {
		binder, err := t.Plugin.Open(ctx, config)
		if err != nil {
			return nil, err
		}
		return newProcess(t.Plugin.Spec, binder, nil), nil
	}
	manifest := registry.Manifest{Types: []string{config.Name}, Command: t.Command, Args: t.Args, Env: t.Env, SHA256: t.SHA256}
	program, err := launcher.Start(ctx, manifest, config.Logger)
	if err != nil {
		return nil, err
	}
	binder, err := program.Open(ctx, config)
	if err != nil {
		program.Kill()
		return nil, err
	}
	p := newProcess(program.Spec(), binder, func() { program.Kill() })
	p.reusesPayloads = true
	return p, nil
}

// stop closes the binder, and leaves no program running even if that fails.
func (p *process) stop(ctx context.Context, patience time.Duration) error {
	if p.ended.Swap(true) {
		return nil
	}
	err := bounded(ctx, patience, p.binder.Close)
	if err != nil && p.kill != nil {
		p.kill()
	}
	return err
}

var errHung = errors.New("no answer")

// bounded makes a call to a binder, which may hang or panic. The call's context
// outlives a call that returns, so that only the case about contexts depends on
// what the binder does with it.
func bounded(ctx context.Context, patience time.Duration, call func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- guarded(func() error { return call(ctx) }) }()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return fmt.Errorf("%w within %v", errHung, patience)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// guarded turns the panic of a linked binder into an error.
func guarded(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return call()
}
