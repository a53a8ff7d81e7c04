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

// naming says when a name in code gets Spring's suffix.
type naming int

const (
	// ifConfigured: when the suffixed name is configured.
	ifConfigured naming = iota
	// unlessConfigured: also when neither name is.
	unlessConfigured
	always
	never
)

// resolve finds the binding for a name in code.
func (h *Host) resolve(name, suffix string, suffixed naming) (config.Binding, error) {
	if suffixed == never {
		return h.config.Binding(name)
	}
	conventional, err := h.config.Binding(name + suffix)
	if err != nil || suffixed == always || conventional.Declared || conventional.Name != name+suffix {
		return conventional, err
	}
	plain, err := h.config.Binding(name)
	if err == nil && suffixed == unlessConfigured && !plain.Declared {
		return conventional, nil
	}
	return plain, err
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
	if at := slices.IndexFunc(p.ordered, func(in *input) bool { return !in.config.Declared }); at >= 0 && errs == nil {
		for _, name := range slices.Sorted(maps.Keys(unused)) {
			if strings.HasSuffix(name, inputSuffix) {
				h.log.Warn(fmt.Sprintf("no handler uses the configured binding %q, and the input %q is not configured", name, p.ordered[at].config.Name))
			}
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
	r := &h.registered
	return errors.Join(
		unmatched(h, "core.OnError", r.errorHandlers, inputs), unmatched(h, "core.OnSend", r.sendCallbacks, outputs),
		unmatched(h, "core.PartitionBy", r.partitionKeys, outputs), unmatched(h, "core.SelectPartition", r.selectors, outputs))
}

// unmatched fails for a likely misspelling. It only warns of a name that is merely
// unused, which may be meant for another profile or for a dynamic destination.
func unmatched[V any](h *Host, registrar string, registered map[string]V, known []string) error {
	unused := maps.Clone(registered)
	for _, name := range known {
		delete(unused, name)
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		problem := fmt.Sprintf("%s names %q, which no binding uses", registrar, name)
		if nearest := hint(name, known); nearest != "" {
			errs = append(errs, errors.New(problem+nearest))
		} else {
			h.log.Warn(problem)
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
