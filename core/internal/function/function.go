// Package function builds the handlers that a plan calls for, from an application's
// functions: compositions, conditions, routing, pipes and suppliers.
package function

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// Function is a registered consumer, processor or supplier.
type Function struct {
	plan.Function
	// Handler returns the function as a handler that passes its results to next.
	Handler    func(next Sink) message.Handler
	Conditions []Condition
	// Results is the type of its results, or nil.
	Results reflect.Type
	// Dispatcher replaces Handler in a function that takes over its input.
	Dispatcher func(in *inbound.Input, next Sink) inbound.Dispatcher
}

// Sink takes a function's result for a message. It is nil where there is no output.
type Sink func(ctx context.Context, from message.Message, payload any, options []outbound.Option) error

// Condition compiles a test of whether a handler gets a message.
type Condition func() (func(message.Message) (bool, error), error)

// Builder has what the handlers are made from.
type Builder struct {
	Functions  []Function
	Outputs    *outbound.Set
	Middleware func(message.Handler) message.Handler
}

// Dispatcher returns that of a planned input.
func (b Builder) Dispatcher(planned *plan.Input, in *inbound.Input) (inbound.Dispatcher, error) {
	if len(planned.Chains) > 0 && b.first(planned.Chains[0]).Exclusive {
		chain := planned.Chains[0]
		next, err := b.sink(chain)
		return b.first(chain).Dispatcher(in, next), err
	}
	routes, err := b.routes(planned.Chains)
	if err != nil {
		return inbound.Dispatcher{}, err
	}
	if planned.Routed != nil {
		router, err := b.router(planned.Routed)
		if err != nil {
			return inbound.Dispatcher{}, err
		}
		routes = append(routes, route{handler: router})
	}
	handler, err := choosing(routes)
	return inbound.Single(b.Middleware(handler)), err
}

func (b Builder) first(chain plan.Chain) Function { return b.Functions[chain.Functions[0]] }

func (b Builder) sink(chain plan.Chain) (Sink, error) {
	if chain.Output == nil {
		return nil, nil
	}
	out, err := b.Outputs.Get(*chain.Output)
	if err == nil {
		out.Expect(b.Functions[chain.Functions[len(chain.Functions)-1]].Results)
	}
	return func(ctx context.Context, _ message.Message, payload any, options []outbound.Option) error {
		return out.SendResult(ctx, outbound.PayloadOf(payload), options)
	}, err
}

// into returns a sink that passes a result through the functions to last. The
// send options of earlier results apply to the last one too.
func (b Builder) into(functions []int, last Sink) Sink {
	if len(functions) == 0 {
		return last
	}
	key := new(int)
	next := b.Functions[functions[0]].Handler(b.into(functions[1:], func(ctx context.Context, from message.Message, payload any, options []outbound.Option) error {
		carried, _ := ctx.Value(key).([]outbound.Option)
		return last(ctx, from, payload, slices.Concat(carried, options))
	}))
	return func(ctx context.Context, m message.Message, payload any, options []outbound.Option) error {
		if data, err := m.Data(); err == nil {
			m = data
		}
		m.Raw, m.Value = new(*m.Raw), payload
		m.Raw.Payload = nil
		if _, err := outbound.Apply(&m.Raw.Message, options); err != nil {
			return failure.Mark(err, failure.Permanent)
		}
		if carried := outbound.Carried(options); len(carried) > 0 {
			ctx = context.WithValue(ctx, key, carried)
		}
		return next(ctx, m)
	}
}

// route is one of an input's handlers.
type route struct {
	tests   []func(message.Message) (bool, error)
	handler message.Handler
}

func (b Builder) routes(chains []plan.Chain) (routes []route, _ error) {
	for _, chain := range chains {
		last, err := b.sink(chain)
		if err != nil {
			return nil, err
		}
		r := route{handler: b.first(chain).Handler(b.into(chain.Functions[1:], last))}
		for _, compile := range b.first(chain).Conditions {
			test, err := compile()
			if err != nil {
				return nil, err
			}
			r.tests = append(r.tests, test)
		}
		routes = append(routes, r)
	}
	return routes, nil
}

func (r route) matches(m message.Message) (bool, error) {
	for _, test := range r.tests {
		if holds, err := test(m); !holds || err != nil {
			return false, err
		}
	}
	return true, nil
}

// choosing returns a handler that gives each message to the first route that matches.
func choosing(routes []route) (message.Handler, error) {
	slices.SortStableFunc(routes, func(a, b route) int { return min(len(b.tests), 1) - min(len(a.tests), 1) })
	switch first := slices.IndexFunc(routes, func(r route) bool { return r.tests == nil }); {
	case first >= 0 && first < len(routes)-1:
		return nil, errors.New("it has several handlers without a condition; add core.When or core.If, or give each its own binding and group")
	case first == 0:
		return routes[0].handler, nil
	}
	return func(ctx context.Context, m message.Message) error {
		// A condition that cannot be evaluated for a message, as when a field is
		// missing, does not hold; a later handler may be meant for that message.
		errs := []error{errNoRoute}
		for _, r := range routes {
			holds, err := r.matches(m)
			switch {
			case holds:
				return r.handler(ctx, m)
			case failure.IsMarked(err) && failure.KindOf(err) != failure.Permanent:
				return err // a converter may manage next time, and then the condition may hold
			}
			errs = append(errs, err)
		}
		return failure.Mark(errors.Join(errs...), failure.Permanent)
	}, nil
}

var errNoRoute = errors.New("no handler's condition holds for this message")

// router returns a handler that gives each message to the function that routing-expression names.
func (b Builder) router(chains map[string][]plan.Chain) (message.Handler, error) {
	expression, err := message.Compile("routing-expression", b.Outputs.Config.RoutingExpression, "core.Consume with core.If")
	if err != nil {
		return nil, err
	} else if expression == nil {
		return nil, fmt.Errorf("%s needs spring.cloud.function.routing-expression; a message cannot choose its own function", plan.RouterName)
	}
	targets := map[string]message.Handler{}
	for name := range chains {
		routes, err := b.routes(chains[name])
		if err == nil {
			targets[name], err = choosing(routes)
		}
		if err != nil {
			return nil, fmt.Errorf("function %q: %w", name, err)
		}
	}
	return func(ctx context.Context, m message.Message) error {
		name, err := expression.Text(&m)
		if err != nil {
			return failure.MarkDefault(fmt.Errorf("routing-expression: %w", err), failure.Permanent)
		}
		if target := targets[name]; target != nil {
			return target(ctx, m)
		}
		return failure.Mark(fmt.Errorf("routing-expression chose %q, and the functions are %q", name, slices.Sorted(maps.Keys(targets))), failure.Permanent)
	}, nil
}
