// Package plan turns configuration and registrations into a checked list of
// bindings. It deals in names only, and starts nothing.
package plan

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config"
)

// RouterName is Spring's name for the function that routing-expression drives.
const RouterName = "functionRouter"

// Function describes a registered consumer, processor or supplier.
type Function struct {
	Name string
	// Input and Output name its bindings. Each is empty if it has no such side.
	Input, Output string
	// Exclusive functions take over their input: batch handlers, streams and pollers.
	Exclusive   bool
	Conditional bool
	// PipesTo has the outputs of a function that stands for configured pipes.
	PipesTo []string
}

// Callback is something that an application has registered under a binding's name.
type Callback struct {
	Registrar, Name string
	ForInput        bool
}

// Registrations is what an application has declared.
type Registrations struct {
	Functions []Function
	Outputs   []Output
	Callbacks []Callback
}

// Chain is functions that pass results on to each other, and in the end to an output.
type Chain struct {
	// Functions are indexes into [Registrations.Functions].
	Functions []int
	// Output is nil if the last function has no results.
	Output *Output
}

// Input is a binding that receives.
type Input struct {
	Binding config.Binding
	// Aliases are the names under which an application may refer to it.
	Aliases []string
	// Chains are its handlers, of which conditions choose one for each message.
	Chains []Chain
	// Routed has, by name, the handlers that routing-expression chooses from. It is nil for other inputs.
	Routed map[string][]Chain
	// Feeds names the outputs that its results go to.
	Feeds []string
}

// Plan is what a host binds.
type Plan struct {
	Inputs    []*Input
	Outputs   []Output
	Suppliers []Chain
}

type planner struct {
	Plan
	config    *config.Config
	log       *slog.Logger
	functions []Function
	byName    map[string][]int
	inputs    map[string]*Input
}

// Make checks the registrations against the configuration, and reports all mistakes.
func Make(cfg *config.Config, registered Registrations, log *slog.Logger) (Plan, error) {
	p := &planner{config: cfg, log: log, functions: registered.Functions, byName: map[string][]int{}, inputs: map[string]*Input{}}
	p.Outputs = registered.Outputs
	for i, f := range p.functions {
		p.byName[f.Name] = append(p.byName[f.Name], i)
	}
	definitions := cfg.Functions
	if cfg.RoutingExpression != "" && len(definitions) == 0 {
		definitions = [][]string{{RouterName}}
	}
	var errs []error
	for _, names := range definitions {
		errs = append(errs, p.addDefinition(names))
	}
	defined := slices.Concat(definitions...)
	for i, f := range p.functions {
		switch {
		case slices.Contains(defined, f.Name):
		case len(definitions) > 0 && !p.standsAlone(f):
			log.Debug("not bound, since function.definition leaves it out", "function", f.Name)
		default:
			errs = append(errs, p.add([]int{i}, f.Input, f.Output, false))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return Plan{}, err
	}
	return p.Plan, errors.Join(p.checkBindingNames(), p.checkCallbacks(registered.Callbacks))
}

// standsAlone reports whether a function names its bindings outright, and so
// does not depend on function.definition.
func (p *planner) standsAlone(f Function) bool {
	binding, err := p.config.Binding(f.Name)
	return f.PipesTo != nil || err != nil || binding.Declared || f.Input != "" && f.Output != "" && f.Input != f.Output || f.Exclusive ||
		strings.HasSuffix(f.Name, InputSuffix) || strings.HasSuffix(f.Name, OutputSuffix)
}

// addDefinition binds one entry of function.definition, such as a|b.
func (p *planner) addDefinition(names []string) error {
	if slices.Equal(names, []string{RouterName}) {
		return p.addRouter()
	}
	var chain []int
	for i, name := range names {
		named := p.byName[name]
		if len(named) == 0 {
			return fmt.Errorf("function.definition names %q, which is not registered%s", name, Hint(name, slices.Collect(maps.Keys(p.byName))))
		}
		switch f := p.functions[named[0]]; {
		case len(names) == 1:
			var errs []error
			for _, each := range named {
				errs = append(errs, p.add([]int{each}, p.functions[each].Input, p.functions[each].Output, true))
			}
			return errors.Join(errs...)
		case len(named) > 1 || f.Exclusive || f.Conditional:
			return fmt.Errorf("function.definition: %q cannot be composed; only a single Function, Consume or Supply without conditions can", name)
		case i > 0 && f.Input == "":
			return fmt.Errorf("function.definition: the supplier %q must come first", name)
		case i < len(names)-1 && f.Output == "":
			return fmt.Errorf("function.definition: the consumer %q must come last", name)
		}
		chain = append(chain, named[0])
	}
	var input, output string
	if p.functions[chain[0]].Input != "" {
		input = strings.Join(names, "")
	}
	if p.functions[chain[len(chain)-1]].Output != "" {
		output = strings.Join(names, "")
	}
	return p.add(chain, input, output, true)
}

// add binds a chain of functions, which function.definition may have listed.
func (p *planner) add(functions []int, inputName, outputName string, listed bool) error {
	first := p.functions[functions[0]]
	inputNaming, outputNaming := IfConfigured, IfConfigured
	switch {
	case first.PipesTo != nil:
		inputNaming = Never
	case inputName == outputName:
		inputNaming, outputNaming = UnlessConfigured, Always // the name alone cannot stand for both sides
	case listed && (inputName == "" || outputName == ""):
		inputNaming, outputNaming = UnlessConfigured, UnlessConfigured
	}
	out, err := p.output(outputName, outputNaming)
	if err != nil {
		return err
	}
	chain := Chain{functions, out}
	if inputName == "" {
		p.Suppliers = append(p.Suppliers, chain)
		return nil
	}
	in, err := p.input(inputName, inputNaming)
	if err != nil {
		return err
	}
	for _, f := range functions {
		in.Aliases = append(in.Aliases, p.functions[f].Name)
	}
	switch shared := len(in.Chains) > 0 || in.Routed != nil; {
	case out != nil && out.Binding.Name == in.Binding.Name:
		return fmt.Errorf("input %q: it is also the output of its own handler, so each message would come round for ever; bind the output to another name", in.Binding.Name)
	case shared && first.Exclusive, len(in.Chains) > 0 && p.functions[in.Chains[0].Functions[0]].Exclusive:
		return fmt.Errorf("input %q: a batch handler, stream or poller, or core.Answer, cannot share it with another handler", in.Binding.Name)
	}
	in.Chains = append(in.Chains, chain)
	in.feed(out, first.PipesTo...)
	return nil
}

func (p *planner) addRouter() error {
	in, err := p.input(RouterName, UnlessConfigured)
	if err != nil {
		return err
	}
	in.Routed = map[string][]Chain{}
	for i, f := range p.functions {
		if f.Input == "" || p.standsAlone(f) {
			continue
		}
		var out *Output
		if f.Output != "" {
			out, err = p.output(RouterName, Always)
		}
		if err != nil {
			return err
		}
		in.Routed[f.Name], in.Aliases = append(in.Routed[f.Name], Chain{[]int{i}, out}), append(in.Aliases, f.Name)
		in.feed(out)
	}
	return nil
}

func (in *Input) feed(out *Output, others ...string) {
	if out != nil {
		others = append([]string{out.Binding.Name}, others...)
	}
	for _, name := range others {
		if !slices.Contains(in.Feeds, name) {
			in.Feeds = append(in.Feeds, name)
		}
	}
}

func (p *planner) input(name string, suffixed Naming) (*Input, error) {
	binding, err := Resolve(p.config, name, InputSuffix, suffixed)
	if err != nil {
		return nil, err
	}
	if p.inputs[binding.Name] == nil {
		p.inputs[binding.Name] = &Input{Binding: binding, Aliases: []string{binding.Name, name, name + InputSuffix}}
		p.Inputs = append(p.Inputs, p.inputs[binding.Name])
	}
	return p.inputs[binding.Name], nil
}

// output is nil for an empty name.
func (p *planner) output(name string, suffixed Naming) (*Output, error) {
	if name == "" {
		return nil, nil
	}
	out, err := ResolveOutput(p.config, name, suffixed)
	p.Outputs = append(p.Outputs, out)
	return &out, err
}
