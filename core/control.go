package core

import (
	"context"
	"errors"
	"fmt"
)

// controllable is a binding whose state can be changed.
type controllable interface {
	start(context.Context) error
	stop(context.Context) error
	setPaused(bool)
}

// Pause holds a binding without leaving its group. An input starts no more
// handlers, and keeps what it has fetched. An output's sends wait, until their deadlines.
func (h *Host) Pause(name string) error { return h.pause(name, true) }

// Resume undoes [Host.Pause].
func (h *Host) Resume(name string) error { return h.pause(name, false) }

func (h *Host) pause(name string, paused bool) error {
	return h.control(name, func(b controllable) error {
		b.setPaused(paused)
		return nil
	})
}

// StopBinding drains a binding as [Host.Shutdown] does. An input leaves its
// group. An output refuses sends, except that the results of handlers wait for it.
func (h *Host) StopBinding(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, h.config.ShutdownGrace)
	defer cancel()
	return h.control(name, func(b controllable) error { return b.stop(ctx) })
}

// StartBinding starts a binding that is stopped, as by auto-startup=false.
func (h *Host) StartBinding(ctx context.Context, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.quit, cancel)()
	return h.control(name, func(b controllable) error { return b.start(ctx) })
}

func (h *Host) control(name string, change func(controllable) error) error {
	// Checked before the lock too, so that a handler does not wait for a shutdown that waits for it.
	if h.quit.Err() != nil {
		return errShutDown
	}
	h.lifecycle.Lock()
	defer h.lifecycle.Unlock()
	if !h.isRunning() {
		return errors.New("the host is not running")
	}
	in := h.findInput(name)
	h.mu.Lock()
	out := h.outputs[name]
	if out == nil {
		out = h.outputs[name+outputSuffix]
	}
	h.mu.Unlock()
	switch {
	case in != nil && (in.config.Name == name || out == nil || out.config.Name != name):
		return change(in)
	case out != nil:
		return change(out)
	}
	var names []string
	for _, binding := range h.Bindings() {
		names = append(names, binding.Name)
	}
	return fmt.Errorf("%w: %q%s", ErrUnknownBinding, name, hint(name, names))
}
