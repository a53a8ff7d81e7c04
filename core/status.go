package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/telemetry"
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
	// Stall says why some of its work makes no progress. It does not fail [Host.Ready].
	Stall string
	Stats
}

// Stats counts what a binding has done since the host started.
type Stats struct {
	// These count an input's messages.
	Received, Acked, Retried, Requeued, Parked, Dropped int64
	// These count an output's messages. Failed ones were refused or not confirmed.
	Confirmed, Failed int64
	// InFlight is how many messages are unsettled or unconfirmed now.
	InFlight int64
	// Latency is the time in handlers for an input, and to the confirm for an output.
	Latency Histogram
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] counts the durations above Bounds[i-1] and up to Bounds[i]. The
	// last count has no bound.
	Counts []int64
	Bounds []time.Duration
	Sum    time.Duration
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
	for _, in := range h.inner.Inputs() {
		s := statusOf(in.Binding, in.Observer, in)
		s.Input, s.Group, s.Outputs, s.Err = true, in.Binding.Group, slices.Clone(in.Planned.Feeds), in.Problem()
		all = append(all, s)
	}
	for _, out := range h.inner.Outputs.All() {
		s := statusOf(out.Binding, out.Observer, out)
		s.Dynamic = out.Dynamic()
		if s.State != Stopped {
			s.Err = cmp.Or(out.Problem.Get(), out.Serdes().Problem())
		}
		all = append(all, s)
	}
	slices.SortStableFunc(all, func(a, b BindingStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// binding is what inputs and outputs both report.
type binding interface {
	Binder() *binders.Binder
	State() (running, paused bool)
	InFlight() int64
}

func statusOf(settings config.Binding, o *telemetry.Observer, b binding) BindingStatus {
	s := BindingStatus{Name: settings.Name, Destination: settings.Destination, State: Stopped, Stall: o.Stall(), Stats: Stats{
		Received: o.Received.Load(), Acked: o.Acked.Load(), Retried: o.Retried.Load(), Requeued: o.Requeued.Load(), Parked: o.Parked.Load(),
		Dropped: o.Dropped.Load(), Confirmed: o.Confirmed.Load(), Failed: o.Failed.Load(), InFlight: b.InFlight(),
	}}
	s.Latency.Counts, s.Latency.Bounds, s.Latency.Sum = o.Latencies()
	if binder := b.Binder(); binder != nil {
		s.Binder, s.BinderType = binder.Config.Name, binder.Config.Type
	}
	switch running, paused := b.State(); {
	case running && paused:
		s.State = Paused
	case running:
		s.State = Running
	}
	return s
}

// Binders describes the binders that the host has opened, by name.
func (h *Host) Binders() []BinderStatus {
	var all []BinderStatus
	for _, b := range h.inner.Binders.All() {
		state := b.State()
		all = append(all, BinderStatus{
			Name: b.Config.Name, Type: b.Config.Type, Version: b.Spec.Version,
			Linked: b.Supervisor == nil, PID: state.PID, Restarts: state.Restarts, Err: state.Err,
		})
	}
	return all
}

// Ready returns nil if the host is running, its brokers answer, and every
// binding works or has been paused or stopped on purpose. Its error names each
// one that does not.
func (h *Host) Ready(ctx context.Context) error {
	if err := h.inner.CheckRunning(); err != nil {
		return err
	}
	var errs []error
	for _, binding := range h.Bindings() {
		if binding.Err != nil {
			errs = append(errs, fmt.Errorf("binding %q: %w", binding.Name, binding.Err))
		}
	}
	return errors.Join(append(errs, h.inner.Ping(ctx)...)...)
}

// Backlog counts the messages that an input has not handled yet: those at the
// broker, and those that it has fetched. The error is [errors.ErrUnsupported] if its binder cannot tell.
func (h *Host) Backlog(ctx context.Context, name string) (int64, error) {
	in, ok := h.inner.FindInput(name)
	if !ok {
		return 0, fmt.Errorf("%w: %q", ErrUnknownBinding, name)
	}
	return in.Backlog(ctx)
}

// Waiting counts an input's messages that wait for a delayed retry. The error is
// [errors.ErrUnsupported] if its binder cannot tell.
func (h *Host) Waiting(ctx context.Context, name string) (int64, error) {
	return h.inner.Waiting(ctx, name)
}

// RetryNow ends the wait of an input's messages that wait for a delayed retry, and returns
// before they are handled. One that fails again waits as usual. Unless the broker itself holds
// them back, instances share them, and it covers this one's share. The error is as for [Host.Waiting].
func (h *Host) RetryNow(ctx context.Context, name string) error {
	return h.inner.RetryNow(ctx, name)
}
