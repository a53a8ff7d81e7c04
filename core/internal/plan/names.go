package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/suggest"
)

// Spring's suffixes for the bindings of a function.
const (
	InputSuffix  = "-in-0"
	OutputSuffix = "-out-0"
)

// Naming says when a name in code gets Spring's suffix.
type Naming int

const (
	// IfConfigured adds it when the suffixed name is configured.
	IfConfigured Naming = iota
	// UnlessConfigured adds it also when neither name is.
	UnlessConfigured
	// Always adds it.
	Always
	// Never adds it.
	Never
)

// Resolve finds the binding for a name in code.
func Resolve(cfg *config.Config, name, suffix string, suffixed Naming) (config.Binding, error) {
	if suffixed == Never {
		return cfg.Binding(name)
	}
	conventional, err := cfg.Binding(name + suffix)
	if err != nil || suffixed == Always || conventional.Declared || conventional.Name != name+suffix {
		return conventional, err
	}
	plain, err := cfg.Binding(name)
	if err == nil && suffixed == UnlessConfigured && !plain.Declared {
		return conventional, nil
	}
	return plain, err
}

// Output is a binding that sends.
type Output struct {
	Binding config.Binding
	// Aliases are the names under which an application may refer to it.
	Aliases []string
	// RepliesFor names the input whose replies it carries, if it does.
	RepliesFor string
	// Subject stands for the destination in a schema registry, if that is made up anew for each asker.
	Subject string
}

// ResolveOutput finds the output for a name in code.
func ResolveOutput(cfg *config.Config, name string, suffixed Naming) (Output, error) {
	binding, err := Resolve(cfg, name, OutputSuffix, suffixed)
	return Output{Binding: binding, Aliases: []string{binding.Name, stem(binding.Name), name, name + OutputSuffix}}, err
}

// Lookup returns what is registered under the first of the names that has anything.
func Lookup[V any](registered map[string]V, names []string) (value V, ok bool) {
	for _, name := range names {
		if value, ok := registered[name]; ok {
			return value, true
		}
	}
	return value, false
}

// Named returns what a setting names, or else what is registered for the binding, if anything.
func Named[V any](registered map[string]V, name string, aliases []string, setting, registrar string) (V, error) {
	if name != "" {
		aliases = []string{name}
	}
	value, ok := Lookup(registered, aliases)
	if name != "" && !ok {
		return value, fmt.Errorf("%s names %q; register it with %s%s", setting, name, registrar, Hint(name, slices.Collect(maps.Keys(registered))))
	}
	return value, nil
}

// Hint ends an error about a name with the known one that was probably meant, if any.
func Hint(name string, known []string) string {
	if nearest, ok := suggest.Nearest(name, slices.Sorted(slices.Values(known))); ok {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

func stem(binding string) string {
	return strings.TrimSuffix(strings.TrimSuffix(binding, InputSuffix), OutputSuffix)
}

// checkBindingNames reports bindings that are configured under one name and used under another.
func (p *planner) checkBindingNames() error {
	var used []config.Binding
	for _, in := range p.Inputs {
		used = append(used, in.Binding)
	}
	for _, out := range p.Outputs {
		used = append(used, out.Binding)
	}
	unused := map[string]bool{}
	for _, name := range p.config.BindingNames() {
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
	if at := slices.IndexFunc(p.Inputs, func(in *Input) bool { return !in.Binding.Declared }); at >= 0 && errs == nil {
		for _, name := range slices.Sorted(maps.Keys(unused)) {
			if strings.HasSuffix(name, InputSuffix) {
				p.log.Warn(fmt.Sprintf("no handler uses the configured binding %q, and the input %q is not configured", name, p.Inputs[at].Binding.Name))
			}
		}
	}
	return errors.Join(errs...)
}

// checkCallbacks reports what was registered for a binding that does not exist.
// It fails for a likely misspelling, and only warns of a name that is merely
// unused, which may be meant for another profile or for a dynamic destination.
func (p *planner) checkCallbacks(callbacks []Callback) error {
	var inputs, outputs []string
	for _, in := range p.Inputs {
		inputs = append(inputs, in.Aliases...)
	}
	for _, out := range p.Outputs {
		outputs = append(outputs, out.Aliases...)
	}
	for _, name := range p.config.BindingNames() {
		if binding, err := p.config.Binding(name); err == nil {
			inputs = append(inputs, binding.ErrorHandlerDefinition)
			outputs = append(outputs, name, stem(name), binding.Producer.PartitionKeyExtractorName, binding.Producer.PartitionSelectorName)
		}
	}
	var errs []error
	for _, c := range callbacks {
		known := outputs
		if c.ForInput {
			known = inputs
		}
		if slices.Contains(known, c.Name) {
			continue
		}
		problem := fmt.Sprintf("%s names %q, which no binding uses", c.Registrar, c.Name)
		if hint := Hint(c.Name, known); hint != "" {
			errs = append(errs, errors.New(problem+hint))
		} else {
			p.log.Warn(problem)
		}
	}
	return errors.Join(errs...)
}
