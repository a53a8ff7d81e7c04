package core

import (
	"context"
	"errors"
	"slices"

	"github.com/streamhost/streamhost/core/config"
)

// Check validates each configured binding against the options of its binder,
// and compiles its expressions. It starts the plugins and connects to no broker.
// Functions that the configuration names are not checked: [Host.Start] does that.
func Check(ctx context.Context, cfg *config.Config, options ...Option) (warnings []string, err error) {
	h, err := New(cfg, options...)
	if err != nil {
		return nil, err
	}
	h.checking = true
	Pipes(h)
	_, routingErr := compile("routing-expression", cfg.RoutingExpression, "core.Consume with core.If")
	errs := append([]error{routingErr}, h.registered.errs...)
	warnings = slices.Clone(cfg.Warnings)
	for _, name := range cfg.BindingNames() {
		binding, err := cfg.Binding(name)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		in, out := h.newInput(binding), h.newOutput(binding)
		errs = append(errs, in.prepare(ctx), out.prepare(ctx))
		warnings = slices.Concat(warnings, in.warnings, out.warnings)
	}
	for _, b := range h.binders.all() {
		warnings = append(warnings, b.warnings...)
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
