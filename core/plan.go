package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

const (
	inputSuffix  = "-in-0"
	outputSuffix = "-out-0"
	// routerName is Spring's name for the function that routing-expression drives.
	routerName = "functionRouter"
)

// planner turns registrations and function.definition into bindings.
type planner struct {
	host   *Host
	byName map[string][]*function
	inputs map[string]*input
	routes map[*input][]route

	ordered   []*input
	suppliers []*supplier
}

func (h *Host) plan() error {
	p := &planner{host: h, byName: map[string][]*function{}, inputs: map[string]*input{}, routes: map[*input][]route{}}
	for _, f := range h.registered.functions {
		p.byName[f.name] = append(p.byName[f.name], f)
	}
	errs := slices.Clone(h.registered.errs)
	definitions := h.config.Functions
	if h.config.RoutingExpression != "" && len(definitions) == 0 {
		definitions = [][]string{{routerName}}
	}
	defined := map[string]bool{}
	for _, names := range definitions {
		errs = append(errs, p.addDefinition(names))
		for _, name := range names {
			defined[name] = true
		}
	}
	for _, f := range h.registered.functions {
		switch {
		case defined[f.name]:
		case len(definitions) > 0 && !p.standsAlone(f):
			h.log.Debug("not bound, since function.definition leaves it out", "function", f.name)
		default:
			errs = append(errs, p.add([]*function{f}, f.input, f.output, false))
		}
	}
	for _, in := range p.ordered {
		errs = append(errs, in.wrap(p.finish(in)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	h.mu.Lock()
	h.inputs, h.suppliers = p.ordered, p.suppliers
	h.mu.Unlock()
	return errors.Join(p.checkBindingNames(), p.checkCallbackNames())
}

// standsAlone reports whether a function names its bindings outright, and so
// does not depend on function.definition.
func (p *planner) standsAlone(f *function) bool {
	binding, err := p.host.config.Binding(f.name)
	return f.pipesTo != nil || err != nil || binding.Declared || f.input != "" && f.output != "" && f.input != f.output || f.form != nil ||
		strings.HasSuffix(f.name, inputSuffix) || strings.HasSuffix(f.name, outputSuffix)
}

// addDefinition binds one entry of function.definition, such as a|b.
func (p *planner) addDefinition(names []string) error {
	if slices.Equal(names, []string{routerName}) {
		return p.addRouter()
	}
	var chain []*function
	for i, name := range names {
		functions := p.byName[name]
		switch {
		case len(functions) == 0:
			return fmt.Errorf("function.definition names %q, which is not registered%s", name, hint(name, slices.Collect(maps.Keys(p.byName))))
		case len(names) == 1:
			var errs []error
			for _, f := range functions {
				errs = append(errs, p.add([]*function{f}, f.input, f.output, true))
			}
			return errors.Join(errs...)
		case len(functions) > 1 || functions[0].form != nil || functions[0].conditions != nil:
			return fmt.Errorf("function.definition: %q cannot be composed; only a single Function, Consume or Supply without conditions can", name)
		case i > 0 && functions[0].input == "":
			return fmt.Errorf("function.definition: the supplier %q must come first", name)
		case i < len(names)-1 && functions[0].output == "":
			return fmt.Errorf("function.definition: the consumer %q must come last", name)
		}
		chain = append(chain, functions[0])
	}
	var input, output string
	if chain[0].input != "" {
		input = strings.Join(names, "")
	}
	if chain[len(chain)-1].output != "" {
		output = strings.Join(names, "")
	}
	return p.add(chain, input, output, true)
}

// add binds a chain of functions, which function.definition may have listed.
func (p *planner) add(chain []*function, inputName, outputName string, listed bool) (err error) {
	h, first := p.host, chain[0]
	inputNaming, outputNaming := ifConfigured, ifConfigured
	switch {
	case first.pipesTo != nil:
		inputNaming = never
	case inputName == outputName:
		inputNaming, outputNaming = unlessConfigured, always // the name alone cannot stand for both sides
	case listed && (inputName == "" || outputName == ""):
		inputNaming, outputNaming = unlessConfigured, unlessConfigured
	}
	var out *output
	if outputName != "" {
		if out, err = h.output(outputName, outputNaming); err != nil {
			return err
		}
	}
	if inputName == "" {
		s, err := h.newSupplier(chain, out)
		p.suppliers = append(p.suppliers, s)
		return err
	}
	in, err := p.input(inputName, inputNaming)
	if err != nil {
		return err
	}
	for _, f := range chain {
		in.aliases = append(in.aliases, f.name)
	}
	if out != nil && out.config.Name == in.config.Name {
		return in.wrap(errors.New("it is also the output of its own handler, so each message would come round for ever; bind the output to another name"))
	}
	if in.form != nil || first.form != nil && p.routes[in] != nil {
		return in.wrap(errors.New("a batch handler, stream or poller cannot share it with another handler"))
	}
	in.feeds(out)
	in.feeds(first.pipesTo...)
	if first.form != nil {
		in.form = first.form(in, out)
		return nil
	}
	r, err := newRoute(first.conditions, h.compose(chain, out.sink))
	p.routes[in] = append(p.routes[in], r)
	return in.wrap(err)
}

func (p *planner) addRouter() error {
	h := p.host
	in, err := p.input(routerName, unlessConfigured)
	if err != nil {
		return err
	}
	targets := map[string]stage{}
	for name, functions := range p.byName {
		var routes []route
		for _, f := range functions {
			if f.input == "" || f.form != nil || p.standsAlone(f) {
				continue
			}
			var out *output
			if f.output != "" {
				if out, err = h.output(routerName, always); err != nil {
					return err
				}
			}
			in.feeds(out)
			r, err := newRoute(f.conditions, f.chain(out.sink))
			if err != nil {
				return err
			}
			routes = append(routes, r)
		}
		if routes != nil {
			if targets[name], err = in.choosing(routes); err != nil {
				return fmt.Errorf("function %q: %w", name, err)
			}
			in.aliases = append(in.aliases, name)
		}
	}
	handle, err := in.routing(h.config.RoutingExpression, targets)
	p.routes[in] = append(p.routes[in], route{handle: handle})
	return err
}

func (p *planner) input(name string, suffixed naming) (*input, error) {
	binding, err := p.host.resolve(name, inputSuffix, suffixed)
	if err != nil {
		return nil, err
	}
	in := p.inputs[binding.Name]
	if in == nil {
		in = p.host.newInput(binding)
		in.aliases = []string{binding.Name, name, name + inputSuffix}
		p.inputs[binding.Name] = in
		p.ordered = append(p.ordered, in)
	}
	return in, nil
}

func (p *planner) finish(in *input) error {
	h := p.host
	in.errorHandler = h.errorHandler
	if handler, ok := lookup(h.registered.errorHandlers, in.aliases); ok {
		in.errorHandler = handler
	}
	if name := in.config.ErrorHandlerDefinition; name != "" {
		if in.errorHandler = h.registered.errorHandlers[name]; in.errorHandler == nil {
			return fmt.Errorf("error-handler-definition names %q; register it with core.OnError%s",
				name, hint(name, slices.Collect(maps.Keys(h.registered.errorHandlers))))
		}
	}
	if _, batch := in.form.(*batchForm); in.config.Consumer.BatchMode && !batch {
		in.log.Warn("consumer.batch-mode has no effect, since the handler was not registered with core.ConsumeBatch")
	}
	if in.form != nil {
		return nil
	}
	handle, err := in.choosing(p.routes[in])
	if err == nil {
		in.form = &singleForm{h.withMiddleware(handle)}
	}
	return err
}

// compose returns a stage that passes a message through the functions to last.
// The send options of earlier results apply to the last one too.
func (h *Host) compose(chain []*function, last sink) stage {
	if len(chain) == 1 {
		return chain[0].chain(last)
	}
	key := new(int)
	rest := h.compose(chain[1:], func(ctx context.Context, a *attempt, d *sdk.Delivery, result Reply) error {
		if carried, ok := ctx.Value(key).([]SendOption); ok {
			result = result.unwrapped()
			result.Options = slices.Concat(carried, result.Options)
		}
		return last(ctx, a, d, result)
	})
	return chain[0].chain(func(ctx context.Context, a *attempt, d *sdk.Delivery, result Reply) error {
		result = result.unwrapped()
		next := *d
		next.Payload = nil
		if err := applyOptions(&next.Message, result.Options); err != nil {
			return Permanent(err)
		}
		// A content type describes one payload, and so is not carried on.
		carried := slices.DeleteFunc(slices.Clone(result.Options), func(o SendOption) bool { return o.kind == optionContentType })
		if len(carried) > 0 {
			ctx = context.WithValue(ctx, key, carried)
		}
		return rest(ctx, a, &next, result.Payload)
	})
}
