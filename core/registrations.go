package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// registrations is what an application has declared before Start.
type registrations struct {
	functions     []function.Function
	callbacks     []plan.Callback
	errorHandlers map[string]ErrorHandler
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

func (h *Host) addFunction(name, input, output string, f function.Function) {
	f.Function = plan.Function{Name: name, Input: input, Output: output, Exclusive: f.Dispatcher != nil, Conditional: f.Conditions != nil}
	h.register(func(r *registrations) {
		if name == "" {
			r.errs = append(r.errs, errors.New("a handler was registered with an empty name"))
		}
		r.functions = append(r.functions, f)
	})
}

func addCallback[V any](h *Host, into *map[string]V, kind string, callback plan.Callback, value V) {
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
func (h *Host) build() (inputs []input, _ error) {
	described := plan.Registrations{Callbacks: h.registered.callbacks}
	for _, f := range h.registered.functions {
		described.Functions = append(described.Functions, f.Function)
	}
	for _, out := range h.outputs.Bindings() {
		described.Outputs = append(described.Outputs, out.Output)
	}
	planned, err := plan.Make(h.config, described, h.telemetry.Log)
	errs := append(slices.Clone(h.registered.errs), err)
	builder := function.Builder{Functions: h.registered.functions, Outputs: h.outputs, Middleware: h.withMiddleware}
	for _, each := range planned.Inputs {
		in := input{inbound.New(&h.inbound, each.Binding), each}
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

func (h *Host) setErrorHandler(in input) error {
	handler, err := plan.Named(h.registered.errorHandlers, in.Binding.ErrorHandlerDefinition, in.planned.Aliases, "error-handler-definition", "core.OnError")
	if handler == nil {
		handler = h.errorHandler
	}
	if handler != nil {
		in.ErrorHandler = func(ctx context.Context, m message.Message, cause error) error {
			return handler(ctx, rawMessage(m), cause)
		}
	}
	return err
}

// withMiddleware wraps a handler in the host's middleware.
func (h *Host) withMiddleware(inner message.Handler) message.Handler {
	if len(h.middleware) == 0 {
		return inner
	}
	handler := Handler(func(ctx context.Context, m Message[[]byte]) error {
		origin := inbound.OriginOf(ctx)
		if origin == nil {
			return Permanent(errors.New("middleware must pass on a context that derives from its own"))
		}
		return inner(ctx, h.messageOf(m, origin))
	})
	for _, middleware := range slices.Backward(h.middleware) {
		handler = middleware(handler)
	}
	return func(ctx context.Context, m message.Message) error { return handler(ctx, rawMessage(m)) }
}
