package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/suggest"
)

// resolve finds the binding for a name in code: the one of that name if it is
// configured, and else Spring's name for it if that is configured or expected.
func (h *Host) resolve(name, suffix string, byConvention bool) (config.Binding, error) {
	plain, err := h.config.Binding(name)
	if err != nil {
		return plain, err
	}
	conventional, err := h.config.Binding(name + suffix)
	configured := conventional.Declared || conventional.Name != name+suffix
	if err != nil || configured && (byConvention || !plain.Declared) || byConvention && !plain.Declared {
		return conventional, err
	}
	return plain, nil
}

// checkBindingNames reports bindings that are configured under one name and used under another.
func (p *planner) checkBindingNames() error {
	h := p.host
	var used []config.Binding
	for _, in := range p.ordered {
		used = append(used, in.config)
	}
	for _, out := range h.allOutputs() {
		used = append(used, out.config)
	}
	unused := map[string]bool{}
	for _, name := range h.config.BindingNames() {
		unused[name] = true
	}
	for _, binding := range used {
		delete(unused, binding.Name)
	}
	// Misspellings are compared without the suffixes, which would make unlike names look alike.
	stems := map[string]string{}
	for name := range unused {
		stems[stem(name)] = name
	}
	var errs []error
	for _, binding := range used {
		if binding.Declared || len(stems) == 0 {
			continue
		}
		name := stem(binding.Name)
		if nearest, ok := suggest.Nearest(name, slices.Sorted(maps.Keys(stems))); ok && nearest != name {
			errs = append(errs, fmt.Errorf("the code uses binding %q, which is not configured, and %q is configured but not used; "+
				"correct one of the names, or configure both", binding.Name, stems[nearest]))
		}
	}
	return errors.Join(errs...)
}

func stem(binding string) string {
	return strings.TrimSuffix(strings.TrimSuffix(binding, inputSuffix), outputSuffix)
}

// checkCallbackNames reports what was registered for a binding that does not exist.
func (p *planner) checkCallbackNames() error {
	h := p.host
	var inputs, outputs []string
	for _, in := range p.ordered {
		inputs = append(inputs, in.aliases...)
	}
	for _, out := range h.allOutputs() {
		outputs = append(outputs, out.aliases()...)
	}
	for _, name := range h.config.BindingNames() {
		if binding, err := h.config.Binding(name); err == nil {
			inputs = append(inputs, binding.ErrorHandlerDefinition)
			outputs = append(outputs, name, stem(name), binding.Producer.PartitionKeyExtractorName, binding.Producer.PartitionSelectorName)
		}
	}
	inputs = append(inputs, slices.Collect(maps.Keys(p.byName))...)
	r := &h.registered
	return errors.Join(
		unmatched("core.OnError", r.errorHandlers, inputs), unmatched("core.OnSend", r.sendCallbacks, outputs),
		unmatched("core.PartitionBy", r.partitionKeys, outputs), unmatched("core.SelectPartition", r.selectors, outputs))
}

// unmatched fails only for a likely misspelling: a name that is merely unused
// may be meant for another profile, or for a dynamic destination.
func unmatched[V any](registrar string, registered map[string]V, known []string) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(registered)) {
		if nearest := hint(name, known); !slices.Contains(known, name) && nearest != "" {
			errs = append(errs, fmt.Errorf("%s names %q, which no binding uses%s", registrar, name, nearest))
		}
	}
	return errors.Join(errs...)
}

func lookup[V any](registered map[string]V, names []string) (value V, ok bool) {
	for _, name := range names {
		if value, ok = registered[name]; ok {
			break
		}
	}
	return value, ok
}

func hint(name string, known []string) string {
	if nearest, ok := suggest.Nearest(name, slices.Sorted(slices.Values(known))); ok {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}
