package host

import (
	"context"
	"errors"
	"slices"

	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// Check validates each configured binding of a host that is not to start, and shuts it down.
func (h *Host) Check(ctx context.Context) (warnings []string, err error) {
	cfg := h.Config
	warnings, h.Outputs.Checking = slices.Clone(cfg.Warnings), true
	h.Binders.Warn = func(more ...string) { warnings = append(warnings, more...) }
	h.Binders.Direction = cfg.GuessDirection
	h.Binders.RetryFailures(false)
	_, routingErr := message.Compile("routing-expression", cfg.RoutingExpression, "core.Consume with core.If")
	_, pipesErr := function.Pipes(h.Outputs)
	errs := []error{routingErr, pipesErr}
	for _, name := range cfg.BindingNames() {
		out, err := h.Outputs.Named(name, plan.Never)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		errs = append(errs, inbound.New(&h.inbound, out.Binding).Prepare(ctx), out.Prepare(ctx))
	}
	// An application need declare no binding, and its binder's keys still deserve a check.
	if undeclared, err := cfg.Binding("undeclared"); err == nil && len(cfg.BindingNames()) == 0 && h.Binders.Chooses(undeclared) {
		_, err = h.Binders.Of(ctx, undeclared)
		errs = append(errs, err)
	}
	errs = append(errs, h.Shutdown(ctx))
	return distinct(warnings, func(w string) string { return w }), joinDistinct(errs)
}

func joinDistinct(errs []error) error {
	return errors.Join(distinct(slices.DeleteFunc(errs, func(err error) bool { return err == nil }), error.Error)...)
}

// distinct drops repeats, which arise when bindings share a binder or a default.
func distinct[T any](items []T, text func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		repeated := seen[text(item)]
		seen[text(item)] = true
		return repeated
	})
}

// checkTransactions refuses a transactional input whose results could not commit with it.
func (h *Host) checkTransactions(in Input) error {
	if in.Binder() == nil || !in.Binder().Transactional {
		return nil
	}
	var errs []error
	for _, out := range h.Outputs.Bindings() {
		if slices.Contains(in.Planned.Feeds, out.Binding.Name) {
			errs = append(errs, in.Wrap(out.Joins(in.Binder())))
		}
	}
	return errors.Join(errs...)
}
