package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// controllable is a binding whose state can be changed.
type controllable interface {
	start(context.Context) error
	stop(context.Context) error
	setPaused(bool)
}

// Pause holds a binding without leaving its group. An input starts no more
// handlers or retries, and keeps what it has fetched. An output's sends wait,
// until their deadlines.
func (h *Host) Pause(name string) error { return h.pause(name, true) }

// Resume undoes [Host.Pause].
func (h *Host) Resume(name string) error { return h.pause(name, false) }

func (h *Host) pause(name string, paused bool) error {
	b, err := h.controllable(name)
	if err == nil {
		b.setPaused(paused)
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
	stop := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, h.config.ShutdownGrace)
		defer cancel()
		defer context.AfterFunc(h.grace, cancel)()
		return b.stop(ctx)
	}
	if a := attemptOf(ctx); a != nil {
		for d := range a.deliveries() {
			if r := d.session.run; controllable(r.input) == b && r == r.input.run.Load() {
				r.endIntake()
				go func() {
					if err := stop(context.Background()); err != nil {
						h.log.Warn("stopping a binding", "error", err)
					}
				}()
				return nil
			}
		}
	}
	return stop(ctx)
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
	return b.start(ctx)
}

func (h *Host) controllable(name string) (controllable, error) {
	if err := h.checkRunning(); err != nil {
		return nil, err
	}
	in, out := h.findInput(name), h.findOutput(name)
	switch {
	case in != nil && (in.config.Name == name || out == nil || out.config.Name != name):
		return in, nil
	case out != nil:
		return out, nil
	}
	var names []string
	for _, binding := range h.Bindings() {
		names = append(names, binding.Name)
	}
	return nil, fmt.Errorf("%w: %q%s", ErrUnknownBinding, name, hint(name, names))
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

func (h *Host) findInput(name string) *input {
	inputs := h.allInputs()
	at := slices.IndexFunc(inputs, func(in *input) bool { return in.config.Name == name })
	if at < 0 {
		at = slices.IndexFunc(inputs, func(in *input) bool { return slices.Contains(in.aliases, name) })
	}
	if at < 0 {
		return nil
	}
	return inputs[at]
}

func (h *Host) findOutput(name string) *output {
	h.mu.Lock()
	defer h.mu.Unlock()
	if out := h.outputs[name]; out != nil {
		return out
	}
	for _, out := range h.outputs {
		if slices.Contains(out.aliases(), name) {
			return out
		}
	}
	return nil
}

func (h *Host) awaitSends(ctx context.Context) {
	for _, o := range h.outputsWithDynamic() {
		if o.state() == Running {
			o.outbox.waitEmpty(ctx)
		}
	}
}
