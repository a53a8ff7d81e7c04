package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// controllable is a binding whose state can be changed.
type controllable interface {
	Start(context.Context) error
	SetPaused(bool)
}

// Pause holds a binding without leaving its group. An input starts no more
// handlers or retries, keeps what it has fetched, and asks for no more. An
// output's sends wait, until their deadlines.
func (h *Host) Pause(name string) error { return h.pause(name, true) }

// Resume undoes [Host.Pause].
func (h *Host) Resume(name string) error { return h.pause(name, false) }

func (h *Host) pause(name string, paused bool) error {
	b, err := h.controllable(name)
	if err == nil {
		b.SetPaused(paused)
	}
	return err
}

// StopBinding drains a binding as [Host.Shutdown] does. An input leaves its
// group. An output refuses sends, except that the results of handlers wait for it.
// Given the context of one of the input's own handlers, it returns at once.
func (h *Host) StopBinding(ctx context.Context, name string) error {
	b, err := h.controllable(name)
	if err != nil {
		return err
	}
	in, isInput := b.(input)
	own := isInput && in.Handles(ctx)
	if own {
		ctx = context.Background()
	}
	ctx, cancel := context.WithTimeout(ctx, h.config.ShutdownGrace)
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
				h.telemetry.Log.Warn("stopping a binding", "error", err)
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

// StartBinding starts a binding that is stopped, as by auto-startup=false.
func (h *Host) StartBinding(ctx context.Context, name string) error {
	b, err := h.controllable(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.quit, cancel)()
	return b.Start(ctx)
}

func (h *Host) controllable(name string) (controllable, error) {
	if err := h.checkRunning(); err != nil {
		return nil, err
	}
	in, isInput := h.findInput(name)
	out, isOutput := find(h.outputs.Bindings(), name, func(out *outbound.Output) []string { return out.Aliases })
	switch {
	case isInput && (in.Binding.Name == name || !isOutput || out.Binding.Name != name):
		return in, nil
	case isOutput:
		return out, nil
	}
	var names []string
	for _, binding := range h.Bindings() {
		names = append(names, binding.Name)
	}
	return nil, fmt.Errorf("%w: %q%s", ErrUnknownBinding, name, plan.Hint(name, names))
}

func (h *Host) checkRunning() error {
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

func (h *Host) findInput(name string) (input, bool) {
	return find(h.allInputs(), name, func(in input) []string { return in.planned.Aliases })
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
