package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// Condition chooses the messages that a handler gets.
type Condition struct {
	build func() (test, error)
}

type test func(*view, *attempt) (bool, error)

// When holds for the messages on which an expression is true, such as
// headers['version']=='2.0'.
func When(expression string) Condition {
	return Condition{func() (test, error) {
		compiled, err := compile("condition", expression, "core.If")
		if compiled == nil && err == nil {
			err = errors.New("core.When needs an expression")
		}
		return func(v *view, _ *attempt) (bool, error) { return compiled.Bool(v) }, err
	}}
}

// If holds for the messages that a predicate accepts. It does not hold for
// those that cannot be decoded into a T.
func If[T any](predicate func(Message[T]) bool) Condition {
	return Condition{func() (test, error) {
		return func(v *view, a *attempt) (bool, error) {
			payload, err := decode[T](v.converters, v.delivery)
			return err == nil && predicate(Message[T]{payload, metadataOf(v.delivery, a)}), nil
		}, nil
	}}
}

// route is one of an input's handlers.
type route struct {
	tests  []test
	handle stage
}

func newRoute(conditions []Condition, handle stage) (route, error) {
	r := route{handle: handle}
	for _, condition := range conditions {
		test, err := condition.build()
		if err != nil {
			return r, err
		}
		r.tests = append(r.tests, test)
	}
	return r, nil
}

func (r route) matches(v *view, a *attempt) (bool, error) {
	for _, test := range r.tests {
		if holds, err := test(v, a); !holds || err != nil {
			return false, err
		}
	}
	return true, nil
}

// choosing returns a stage that gives each message to the first route that matches.
func (in *input) choosing(routes []route) (stage, error) {
	slices.SortStableFunc(routes, func(a, b route) int { return min(len(b.tests), 1) - min(len(a.tests), 1) })
	if first := slices.IndexFunc(routes, func(r route) bool { return r.tests == nil }); first >= 0 && first < len(routes)-1 {
		return nil, errors.New("it has several handlers without a condition; add core.When or core.If, or give each its own binding and group")
	} else if first == 0 {
		return routes[0].handle, nil
	}
	return func(ctx context.Context, a *attempt, d *sdk.Delivery, value any) error {
		v := in.view(d)
		// A condition that cannot be evaluated for a message, as when a field is
		// missing, does not hold; a later handler may be meant for that message.
		var errs []error
		for _, r := range routes {
			holds, err := r.matches(v, a)
			if holds {
				return r.handle(ctx, a, d, value)
			}
			errs = append(errs, err)
		}
		return Permanent(errors.Join(errors.New("no handler's condition holds for this message"), errors.Join(errs...)))
	}, nil
}

// routing returns a stage that gives each message to the function that
// routing-expression names.
func (in *input) routing(source string, targets map[string]stage) (stage, error) {
	expression, err := compile("routing-expression", source, "core.Consume with core.If")
	if expression == nil && err == nil {
		err = fmt.Errorf("%s needs spring.cloud.function.routing-expression; a message cannot choose its own function", routerName)
	}
	return func(ctx context.Context, a *attempt, d *sdk.Delivery, value any) error {
		name, err := expression.Text(in.view(d))
		if err != nil {
			return Permanent(fmt.Errorf("routing-expression: %w", err))
		}
		if target := targets[name]; target != nil {
			return target(ctx, a, d, value)
		}
		return Permanent(fmt.Errorf("routing-expression chose %q, and the functions are %q", name, slices.Sorted(maps.Keys(targets))))
	}, err
}

// withMiddleware wraps a stage in the host's middleware.
func (h *Host) withMiddleware(inner stage) stage {
	if len(h.middleware) == 0 {
		return inner
	}
	handler := Handler(func(ctx context.Context, m Message[[]byte]) error {
		a := attemptOf(ctx)
		if a == nil {
			return Permanent(errors.New("middleware must pass on a context that derives from its own"))
		}
		return inner(ctx, a, deliveryOf(m), nil)
	})
	for _, middleware := range slices.Backward(h.middleware) {
		handler = middleware(handler)
	}
	return func(ctx context.Context, a *attempt, d *sdk.Delivery, _ any) error {
		return handler(ctx, rawMessage(d, a))
	}
}
