package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// autoStart starts an input and its retries, in that order, since their destinations are modelled on the input's.
func (h *Host) autoStart(ctx context.Context, in Input) error {
	if err := in.AutoStart(ctx); err != nil || !in.Binding.Consumer.AutoStartup {
		return err
	}
	return h.waiting.StartRetries(ctx, in.Input)
}

// addDelayingOutputs makes the configured outputs with a max-delay, though the application has not
// asked for them yet. What an earlier run has delayed would otherwise wait for the first send.
func (h *Host) addDelayingOutputs(inputs []Input) {
	for _, name := range h.Config.BindingNames() {
		b, err := h.Config.Binding(name)
		isInput := b.Group != "" || strings.Contains(name, "-in-") || slices.ContainsFunc(inputs, func(in Input) bool { return in.Binding.Name == b.Name })
		if err == nil && b.Producer.MaxDelay > 0 && b.Producer.AutoStartup && !isInput {
			_, _ = h.Outputs.Named(name, plan.Never) // a mistake in it is for whoever uses it to report
		}
	}
}

// checkWaiting tells each binding why its delayed messages do not move.
func (h *Host) checkWaiting() {
	for _, in := range h.inputs {
		var reasons []string
		for _, destination := range in.Binding.Destinations() {
			if reason := h.waiting.Stall(in.Binder(), destination, in.Binding.Group); reason != "" && in.Binding.Group != "" {
				reasons = append(reasons, reason)
			}
		}
		in.Observer.Stalled(h.waiting, strings.Join(slices.Compact(reasons), "; "))
	}
	for _, out := range h.Outputs.All() {
		if binder := out.Binder(); binder != nil && out.Binding.Producer.MaxDelay > 0 {
			out.Observer.Stalled(h.waiting, h.waiting.Stall(binder, out.Binding.Destination, ""))
		}
	}
}

// Waiting counts an input's messages that wait for a retry.
func (h *Host) Waiting(ctx context.Context, name string) (int64, error) {
	return h.retries(ctx, name, false)
}

// RetryNow ends their wait.
func (h *Host) RetryNow(ctx context.Context, name string) error {
	_, err := h.retries(ctx, name, true)
	return err
}

func (h *Host) retries(ctx context.Context, name string, now bool) (total int64, err error) {
	in, ok := h.FindInput(name)
	if !ok {
		return 0, fmt.Errorf("%w: %q", ErrUnknownBinding, name)
	}
	if err := h.CheckRunning(); err != nil || in.Binding.Group == "" {
		return 0, err
	}
	binder := in.Binder()
	for _, spec := range in.DestinationSpecs() {
		var count int64
		switch keeper, keeps := binder.Unwrapped.(sdk.RetryKeeper); {
		case keeps && binder.Spec.Capabilities.Delay:
			count, err = keeper.Retries(ctx, spec, now)
		case binder.Spec.Capabilities.Delay:
			err = errors.ErrUnsupported
		case now:
			parking.Hurry(binder.Binder, spec.Destination, spec.Group)
		default:
			count, err = h.waiting.Count(ctx, binder, spec.Destination, spec.Group)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = fmt.Errorf("the %s binder cannot reach the retries that wait: %w", binder.Spec.Name, err)
		}
		if err != nil {
			return 0, in.Wrap(err)
		}
		total += count
	}
	return total, nil
}
