package host

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// ErrUnknownBinding means that the host has no binding of that name.
var ErrUnknownBinding = errors.New("unknown binding")

// controllable is a binding whose state can be changed.
type controllable interface {
	Start(context.Context) error
	SetPaused(bool)
}

// Side tells an input from an output of the same name.
type Side int

// EitherSide prefers the input.
const (
	EitherSide Side = iota
	InputSide
	OutputSide
)

// SetPaused pauses or resumes a binding.
func (h *Host) SetPaused(name string, side Side, paused bool) error {
	b, err := h.controllable(name, side)
	if err == nil {
		b.SetPaused(paused)
	}
	return err
}

// StopBinding drains a binding, in the background if one of its own handlers asks.
func (h *Host) StopBinding(ctx context.Context, name string, side Side) error {
	b, err := h.controllable(name, side)
	if err != nil {
		return err
	}
	in, isInput := b.(Input)
	own := isInput && in.Handles(ctx)
	if own {
		ctx = context.Background()
	}
	ctx, cancel := context.WithTimeout(ctx, h.Config.ShutdownGrace)
	unlink := context.AfterFunc(h.grace, cancel)
	release := func() {
		unlink()
		cancel()
	}
	if own {
		wait := in.BeginStop(ctx)
		go func() {
			defer release()
			if err := wait(); err != nil {
				h.Telemetry.Log.Warn("stopping a binding", "error", err)
			}
		}()
		return nil
	}
	defer release()
	if isInput {
		return in.BeginStop(ctx)()
	}
	return b.(*outbound.Output).Stop(ctx)
}

// StartBinding starts a binding that is stopped.
func (h *Host) StartBinding(ctx context.Context, name string, side Side) error {
	b, err := h.controllable(name, side)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.quit, cancel)()
	err = b.Start(ctx)
	if in, isInput := b.(Input); isInput && err == nil {
		return h.waiting.StartRetries(ctx, in.Input)
	}
	return err
}

func (h *Host) controllable(name string, side Side) (controllable, error) {
	if err := h.CheckRunning(); err != nil {
		return nil, err
	}
	in, isInput := h.FindInput(name)
	out, isOutput := find(h.Outputs.Bindings(), name, func(out *outbound.Output) []string { return out.Aliases })
	isInput, isOutput = isInput && side != OutputSide, isOutput && side != InputSide
	switch {
	case isInput && (in.Binding.Name == name || !isOutput || out.Binding.Name != name):
		return in, nil
	case isOutput:
		return out, nil
	}
	var names []string
	for _, in := range h.Inputs() {
		if side != OutputSide {
			names = append(names, in.Binding.Name)
		}
	}
	for _, out := range h.Outputs.Bindings() {
		if side != InputSide {
			names = append(names, out.Binding.Name)
		}
	}
	return nil, fmt.Errorf("%w: %q%s", ErrUnknownBinding, name, plan.Hint(name, names))
}

// CheckRunning fails before the start, and once the shutdown has begun.
func (h *Host) CheckRunning() error {
	select {
	case <-h.started:
	default:
		return errors.New("the host has not started")
	}
	if h.quit.Err() != nil {
		return errors.New("the host is shutting down")
	}
	return nil
}

// Quit ends when the shutdown begins.
func (h *Host) Quit() context.Context { return h.quit }

// FindInput takes any of its aliases.
func (h *Host) FindInput(name string) (Input, bool) {
	return find(h.Inputs(), name, func(in Input) []string { return in.Planned.Aliases })
}

// find prefers a binding's own name, which is its first alias.
func find[B any](bindings []B, name string, aliases func(B) []string) (found B, ok bool) {
	at := slices.IndexFunc(bindings, func(b B) bool { return aliases(b)[0] == name })
	if at < 0 {
		at = slices.IndexFunc(bindings, func(b B) bool { return slices.Contains(aliases(b), name) })
	}
	if at < 0 {
		return found, false
	}
	return bindings[at], true
}

// PreparedInput returns a running input, or one that serves only to reach its parked messages.
func (h *Host) PreparedInput(ctx context.Context, name string) (*inbound.Input, error) {
	if in, ok := h.FindInput(name); ok && in.Binder() != nil {
		return in.Input, nil
	}
	binding, err := plan.Resolve(h.Config, name, plan.InputSuffix, plan.IfConfigured)
	if err != nil {
		return nil, err
	}
	in := inbound.New(&h.inbound, binding)
	return in, in.Prepare(ctx)
}
