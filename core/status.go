package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// State is what a binding has been told to do.
type State string

// The states of a binding.
const (
	Running State = "running"
	Paused  State = "paused"
	Stopped State = "stopped"
)

// BindingStatus describes a binding at one moment.
type BindingStatus struct {
	Name, Destination, Group string
	Binder, BinderType       string
	Input                    bool
	// Outputs names the outputs that an input's results are sent to.
	Outputs []string
	// Dynamic is true for a dynamic destination, whose state cannot be changed.
	Dynamic bool
	State   State
	// Err says why a binding that should be working is not.
	Err error
	Stats
}

// BinderStatus describes a binder at one moment.
type BinderStatus struct {
	Name, Type, Version string
	// PID is that of the plugin's process, and zero if it is linked or not running.
	PID      int
	Linked   bool
	Restarts int
	// Err says why the plugin is not running.
	Err error
}

// Bindings describes the host's bindings, by name.
func (h *Host) Bindings() []BindingStatus {
	var all []BindingStatus
	for _, in := range h.allInputs() {
		all = append(all, in.status())
	}
	for _, out := range h.allOutputs() {
		all = append(all, out.status())
	}
	for _, out := range h.dynamic.all() {
		all = append(all, out.status())
		all[len(all)-1].Dynamic = true
	}
	slices.SortStableFunc(all, func(a, b BindingStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func statusOf(binding config.Binding, stats *stats) BindingStatus {
	return BindingStatus{Name: binding.Name, Destination: binding.Destination, State: Stopped, Stats: stats.snapshot()}
}

func (in *input) status() BindingStatus {
	s := statusOf(in.config, &in.stats)
	if s.Input, s.Group, s.Outputs = true, in.config.Group, slices.Clone(in.outputs); in.prepared.Load() {
		s.Binder, s.BinderType = in.binder.config.Name, in.binder.config.Type
	}
	if r := in.run.Load(); r != nil {
		if s.State, s.Err = Running, r.problem(); r.stopping.Load() {
			s.State = Stopped
		} else if r.queue.isPaused() {
			s.State = Paused
		}
	}
	return s
}

func (o *output) status() BindingStatus {
	s := statusOf(o.config, &o.stats)
	if o.prepared.Load() {
		s.Binder, s.BinderType = o.binder.config.Name, o.binder.config.Type
	}
	if s.State, s.InFlight = o.state(), int64(o.outbox.size()); s.State != Stopped {
		s.Err = o.link.problem.get()
	}
	return s
}

func (o *output) state() State {
	o.outbox.mu.Lock()
	defer o.outbox.mu.Unlock()
	switch {
	case o.outbox.state != outboxRunning:
		return Stopped
	case o.outbox.paused:
		return Paused
	default:
		return Running
	}
}

// Binders describes the binders that the host has opened, by name.
func (h *Host) Binders() []BinderStatus {
	var all []BinderStatus
	for _, b := range h.binders.all() {
		s := BinderStatus{Name: b.config.Name, Type: b.config.Type, Version: b.spec.Version, Linked: b.supervisor == nil}
		if !s.Linked {
			state := b.supervisor.State()
			if s.Restarts = state.Restarts; state.Running {
				s.PID = state.PID
			} else {
				s.Err = state.Err
			}
		}
		all = append(all, s)
	}
	return all
}

// Ready returns nil if the host is running, its brokers answer, and every
// binding works or has been paused or stopped on purpose. Its error names each
// one that does not.
func (h *Host) Ready(ctx context.Context) error {
	if err := h.checkRunning(); err != nil {
		return err
	}
	var errs []error
	for _, binding := range h.Bindings() {
		if binding.Err != nil {
			errs = append(errs, fmt.Errorf("binding %q: %w", binding.Name, binding.Err))
		}
	}
	for _, b := range h.binders.all() {
		if pinger, ok := b.Binder.(sdk.Pinger); ok {
			if err := pinger.Ping(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
				errs = append(errs, fmt.Errorf("binder %q: %w", b.config.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// Backlog asks the broker how many messages wait for an input. The error is
// [errors.ErrUnsupported] if its binder cannot tell.
func (h *Host) Backlog(ctx context.Context, name string) (int64, error) {
	in := h.findInput(name)
	if in == nil {
		return 0, fmt.Errorf("%w: %q", ErrUnknownBinding, name)
	}
	return in.backlog(ctx)
}

func (in *input) backlog(ctx context.Context) (total int64, _ error) {
	r := in.run.Load()
	if r == nil {
		return 0, in.wrap(errNotBound)
	}
	for _, sub := range r.subscriptions {
		s := sub.current.Load()
		if s == nil {
			return 0, in.wrap(errNotBound)
		}
		backlogger, ok := s.consumer.(sdk.Backlogger)
		if !ok {
			return 0, errors.ErrUnsupported
		}
		count, err := backlogger.Backlog(ctx)
		if err != nil {
			return 0, in.wrap(err)
		}
		total += count
	}
	for _, sub := range r.returns {
		if s := sub.current.Load(); s != nil {
			count, _ := s.consumer.(sdk.Backlogger).Backlog(ctx) // zero if the return path fails
			total += count
		}
	}
	return total, nil
}
