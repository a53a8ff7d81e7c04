package core

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/sdk"
)

// registrations is what an application has declared before Start.
type registrations struct {
	functions     []*function
	errorHandlers map[string]ErrorHandler
	sendCallbacks map[string]func(Message[[]byte], error)
	partitionKeys map[string]func(*view) (any, error)
	selectors     map[string]func(key any, count int) int
	errs          []error
}

// function is a registered consumer, processor or supplier.
type function struct {
	name string
	// input and output name its bindings. Each is empty if it has no such side.
	input, output string
	// chain returns the function as a stage that passes its results to next.
	chain      func(next sink) stage
	conditions []Condition
	// pipesTo has the outputs of a function that stands for configured pipes.
	pipesTo []*output
	// form replaces chain in a function that takes over its input.
	form func(*input, *output) form
}

// stage handles a message. value is the payload, not yet encoded, when the
// message comes from an earlier function of a composition.
type stage func(ctx context.Context, a *attempt, d *sdk.Delivery, value any) error

// sink takes a function's result for the message d.
type sink func(ctx context.Context, a *attempt, d *sdk.Delivery, result Reply) error

func (h *Host) register(change func(*registrations)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.phase != registering {
		panic("streamhost: register handlers and functions before the host starts")
	}
	change(&h.registered)
}

func (h *Host) addFunction(f *function) {
	h.register(func(r *registrations) {
		if f.name == "" {
			r.errs = append(r.errs, errors.New("a handler was registered with an empty name"))
		}
		r.functions = append(r.functions, f)
	})
}

func addNamed[V any](r *registrations, into *map[string]V, kind, name string, value V) {
	if _, taken := (*into)[name]; taken {
		r.errs = append(r.errs, fmt.Errorf("%s %q is registered twice", kind, name))
	}
	if *into == nil {
		*into = map[string]V{}
	}
	(*into)[name] = value
}

// Consume handles the messages of an input. The input is the binding
// name-in-0 if that is configured, and else the binding of that name.
//
// Several handlers can share an input if all but one have conditions. A message
// goes to the first whose conditions all hold, else to the one that has none,
// and else is parked.
func Consume[T any](h *Host, name string, handler func(context.Context, Message[T]) error, conditions ...Condition) {
	h.addFunction(&function{name: name, input: name, conditions: conditions, chain: func(sink) stage {
		return decoding(h, func(ctx context.Context, _ *attempt, _ *sdk.Delivery, m Message[T]) error { return handler(ctx, m) })
	}})
}

// Process sends the result for each message of an input to an output, and acks
// the input once that is confirmed. It does not wait for one confirm before it
// takes the next input.
//
// A nil result or [ErrSkip] sends nothing. A [Reply] carries send options, a
// [Message] its headers, key and content type, and a []Reply is several messages.
func Process[T, R any](h *Host, input, output string, process func(context.Context, Message[T]) (R, error), conditions ...Condition) {
	if output == "" {
		h.register(func(r *registrations) {
			r.errs = append(r.errs, fmt.Errorf("the processor of %q has no output; name one, or use core.Consume", input))
		})
	}
	h.addFunction(&function{name: input, input: input, output: output, conditions: conditions, chain: func(next sink) stage {
		return decoding(h, func(ctx context.Context, a *attempt, d *sdk.Delivery, m Message[T]) error {
			result, err := process(ctx, m)
			return pass(ctx, a, d, next, result, err)
		})
	}})
}

// Function is [Process] under one name, which binds name-in-0 and name-out-0,
// and which function.definition can compose with others.
func Function[T, R any](h *Host, name string, process func(context.Context, Message[T]) (R, error), conditions ...Condition) {
	Process(h, name, name, process, conditions...)
}

// Supply calls a function on the schedule of its output's producer.poller, and
// sends the results, which are as for [Process]. The output is named as for [Output].
func Supply[R any](h *Host, name string, supply func(context.Context) (R, error)) {
	h.addFunction(&function{name: name, output: name, chain: func(next sink) stage {
		return func(ctx context.Context, a *attempt, d *sdk.Delivery, _ any) error {
			result, err := supply(ctx)
			return pass(ctx, a, d, next, result, err)
		}
	}})
}

// OnError sets the error handler of the input of that name, and of those whose
// error-handler-definition names it.
func OnError(h *Host, name string, handler ErrorHandler) {
	h.register(func(r *registrations) { addNamed(r, &r.errorHandlers, "error handler", name, handler) })
}

// Reply is a result with options for sending it.
type Reply struct {
	Payload any
	Options []SendOption
}

// ReplyWith returns a [Reply].
func ReplyWith(payload any, options ...SendOption) Reply { return Reply{payload, options} }

func (r Reply) reply() Reply { return r }

// unwrapped turns a payload that is itself a [Reply] or a [Message] into what it holds.
func (r Reply) unwrapped() Reply {
	wrapper, ok := r.Payload.(interface{ reply() Reply })
	if !ok || isNil(wrapper) {
		return r
	}
	inner := wrapper.reply().unwrapped()
	return Reply{inner.Payload, slices.Concat(inner.Options, r.Options)}
}

// pass hands a function's results to the next step.
func pass(ctx context.Context, a *attempt, d *sdk.Delivery, next sink, result any, err error) error {
	if err != nil {
		if skipped(err) {
			return nil
		}
		return err
	}
	switch result := result.(type) {
	case Reply:
		if result.Payload == nil && result.Options == nil {
			return nil
		}
		return next(ctx, a, d, result)
	case []Reply:
		for _, reply := range result {
			if err := next(ctx, a, d, reply); err != nil {
				return err
			}
		}
		return nil
	}
	if isNil(result) {
		return nil
	}
	return next(ctx, a, d, Reply{Payload: result})
}

// decoding returns a stage that decodes each message for a typed handler.
func decoding[T any](h *Host, handle func(context.Context, *attempt, *sdk.Delivery, Message[T]) error) stage {
	kind := reflect.TypeFor[T]().Kind()
	takesOne := kind == reflect.Struct || kind == reflect.Pointer || kind == reflect.Map
	return func(ctx context.Context, a *attempt, d *sdk.Delivery, value any) error {
		var m Message[T]
		var err error
		m.describe(d, a)
		if m.Payload, err = payloadOf[T](h.converters, d, value); err == nil {
			return handle(ctx, a, d, m)
		}
		if !takesOne || !convert.IsJSON(d.ContentType) {
			return err
		}
		// As in Spring, a handler of single values gets the elements of a JSON array.
		elements, arrayErr := payloadOf[[]*T](h.converters, d, value)
		if arrayErr != nil || elements == nil || slices.Contains(elements, nil) {
			return err
		}
		for _, element := range elements {
			if err := handle(ctx, a, d, Message[T]{*element, m.Metadata}); err != nil {
				return err
			}
		}
		return nil
	}
}

// payloadOf is decode, except that it prefers a value which was never encoded.
func payloadOf[T any](converters *convert.Registry, d *sdk.Delivery, value any) (payload T, err error) {
	if value == nil {
		return decode[T](converters, d)
	}
	if payload, ok := value.(T); ok {
		return payload, nil
	}
	encoded := *d
	if encoded.Payload, err = encode(converters, d.ContentType, value); err != nil {
		return payload, Permanent(err)
	}
	return decode[T](converters, &encoded)
}
