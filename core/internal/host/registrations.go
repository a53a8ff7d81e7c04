package host

import (
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// registrations is what an application has declared before Start.
type registrations struct {
	functions     []function.Function
	callbacks     []plan.Callback
	errorHandlers map[string]ErrorHandler
	relays        []Relay
	errs          []error
}

func (h *Host) register(change func(*registrations)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.phase != registering {
		panic("streamhost: register handlers and functions before the host starts")
	}
	change(&h.registered)
}

// AddFunctions registers functions, and any mistake in them for Start to report.
func (h *Host) AddFunctions(mistake error, functions ...function.Function) {
	h.register(func(r *registrations) {
		r.functions, r.errs = append(r.functions, functions...), append(r.errs, mistake)
	})
}

// Output returns the output for a name in code. Before the start, Start reports a mistake too.
func (h *Host) Output(name string) (*outbound.Output, error) {
	out, err := h.Outputs.Named(name, plan.IfConfigured)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && h.phase == registering {
		h.registered.errs = append(h.registered.errs, err)
	}
	return out, err
}

// AddErrorHandler registers one under a name.
func (h *Host) AddErrorHandler(name string, handler ErrorHandler) {
	AddCallback(h, &h.registered.errorHandlers, "error handler", plan.Callback{Registrar: "core.OnError", Name: name, ForInput: true}, handler)
}

// AddCallback puts an application's function in one of the host's maps.
func AddCallback[V any](h *Host, into *map[string]V, kind string, callback plan.Callback, value V) {
	h.register(func(r *registrations) {
		if _, taken := (*into)[callback.Name]; taken {
			r.errs = append(r.errs, fmt.Errorf("%s %q is registered twice", kind, callback.Name))
		}
		if *into == nil {
			*into = map[string]V{}
		}
		(*into)[callback.Name], r.callbacks = value, append(r.callbacks, callback)
	})
}

// build plans the bindings, and makes the inputs, outputs and suppliers.
func (h *Host) build() (inputs []Input, _ error) {
	described := plan.Registrations{Callbacks: h.registered.callbacks}
	for _, f := range h.registered.functions {
		described.Functions = append(described.Functions, f.Function)
	}
	for _, out := range h.Outputs.Bindings() {
		described.Outputs = append(described.Outputs, out.Output)
	}
	planned, err := plan.Make(h.Config, described, h.Telemetry.Log)
	errs := append(slices.Clone(h.registered.errs), err)
	builder := function.Builder{Functions: h.registered.functions, Outputs: h.Outputs, Middleware: h.Middleware}
	for _, each := range planned.Inputs {
		in := Input{inbound.New(&h.inbound, each.Binding), each}
		in.Postpone = h.waiting.Postponer(in.Input)
		in.Dispatcher, err = builder.Dispatcher(each, in.Input)
		errs, inputs = append(errs, in.Wrap(err), in.Wrap(h.setErrorHandler(in))), append(inputs, in)
		if in.Binding.Consumer.BatchMode && !in.Dispatcher.Batches {
			in.Observer.Log.Warn("consumer.batch-mode has no effect, since the handler was not registered with core.ConsumeBatch")
		}
	}
	for _, chain := range planned.Suppliers {
		s, err := builder.Supplier(chain)
		if err == nil {
			h.suppliers = append(h.suppliers, s)
		}
		errs = append(errs, err)
	}
	return inputs, errors.Join(errs...)
}

func (h *Host) setErrorHandler(in Input) error {
	var err error
	in.ErrorHandler, err = plan.Named(h.registered.errorHandlers, in.Binding.ErrorHandlerDefinition, in.Planned.Aliases, "error-handler-definition", "core.OnError")
	if in.ErrorHandler == nil {
		in.ErrorHandler = h.ErrorHandler
	}
	return err
}
