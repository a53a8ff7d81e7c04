package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
)

// Consume handles the messages of an input. The input is the binding
// name-in-0 if that is configured, and else the binding of that name.
//
// Several handlers can share an input if all but one have conditions. A message
// goes to the first whose conditions all hold, else to the one that has none,
// and else is parked.
func Consume[T any](h *Host, name string, handler func(context.Context, Message[T]) error, conditions ...Condition) {
	h.addFunction(name, name, "", function.Function{Conditions: compilers(conditions), Handler: func(function.Sink) message.Handler {
		return decoding(func(ctx context.Context, _ message.Message, m Message[T]) error { return handler(ctx, m) })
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
		h.inner.AddFunctions(fmt.Errorf("the processor of %q has no output; name one, or use core.Consume", input))
	}
	h.addFunction(input, input, output, function.Function{Results: sentType[R](), Conditions: compilers(conditions), Handler: func(next function.Sink) message.Handler {
		return decoding(func(ctx context.Context, from message.Message, m Message[T]) error {
			result, err := process(ctx, m)
			if err != nil {
				return err
			}
			return pass(ctx, from, next, result)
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
	h.addFunction(name, "", name, function.Function{Results: sentType[R](), Handler: func(next function.Sink) message.Handler {
		return func(ctx context.Context, from message.Message) error {
			result, err := supply(ctx)
			if err != nil {
				return failure.UnlessSkip(err)
			}
			return pass(ctx, from, next, result)
		}
	}})
}

// ConsumeBatch handles the messages of an input in batches: whatever is ready,
// up to consumer.batch-size, after waiting up to consumer.batch-wait for more.
// An error fails the whole batch, and [BatchErrors] single messages. Those that
// failed are retried together, before any later message of their partition.
func ConsumeBatch[T any](h *Host, name string, handler func(context.Context, []Message[T]) error) {
	h.addFunction(name, name, "", function.Function{Dispatcher: func(*inbound.Input, function.Sink) inbound.Dispatcher {
		return inbound.Batches(decoder[T](h), func(ctx context.Context, batch []Message[T]) (map[int]error, error) {
			return splitBatchErrors(handler(ctx, batch))
		})
	}})
}

// Poller receives from an input at the application's own pace. It is safe for concurrent use.
type Poller[T any] struct {
	host  *Host
	name  string
	input atomic.Pointer[inbound.Input]
}

// Polled returns a poller for an input, which is named as for [Consume]. Where
// members compete for messages it fetches one ahead, unless consumer.window says
// more. Where each has its own partitions, it fetches the usual window.
func Polled[T any](h *Host, name string) *Poller[T] {
	p := &Poller[T]{host: h, name: name}
	h.addFunction(name, name, "", function.Function{Dispatcher: func(in *inbound.Input, _ function.Sink) inbound.Dispatcher {
		p.input.Store(in)
		return inbound.Polled()
	}})
	return p
}

// Poll waits for a message until the context ends, and reports whether there
// was one. It calls the handler as [Consume] would, with the same retries, and
// with a context that does not depend on the one given.
func (p *Poller[T]) Poll(ctx context.Context, handler func(context.Context, Message[T]) error) (bool, error) {
	handled, err := false, inbound.ErrNotRunning
	if in := p.input.Load(); in != nil {
		handled, err = in.Poll(ctx, decoder[T](p.host)(handler))
	}
	if err != nil {
		return false, fmt.Errorf("input %q is %w", p.name, err)
	}
	return handled, nil
}

// Pipes registers the configuration's streamhost.pipes. Each passes the
// messages of one binding to another, with their keys and headers. Pipes that
// share an input each get every message.
func Pipes(h *Host) {
	pipes, err := function.Pipes(h.inner.Outputs)
	h.inner.AddFunctions(err, pipes...)
}

// OnError sets the error handler of the input of that name, and of those whose
// error-handler-definition names it.
func OnError(h *Host, name string, handler ErrorHandler) {
	h.inner.AddErrorHandler(name, handler.raw())
}

// Condition chooses the messages that a handler gets.
type Condition struct{ compile function.Condition }

// When holds for the messages on which an expression is true, such as
// headers['version']=='2.0'.
func When(expression string) Condition {
	return Condition{func() (func(message.Message) (bool, error), error) {
		compiled, err := message.Compile("condition", expression, "core.If")
		if compiled == nil && err == nil {
			err = errors.New("core.When needs an expression")
		}
		return func(m message.Message) (bool, error) { return compiled.Bool(&m) }, err
	}}
}

// If holds for the messages that a predicate accepts. It does not hold for
// those that cannot be decoded into a T.
func If[T any](predicate func(Message[T]) bool) Condition {
	return Condition{func() (func(message.Message) (bool, error), error) {
		return func(raw message.Message) (bool, error) {
			m, err := decode[T](raw)
			return err == nil && predicate(m), err
		}, nil
	}}
}

func compilers(conditions []Condition) (all []function.Condition) {
	for _, condition := range conditions {
		all = append(all, condition.compile)
	}
	return all
}

func (h *Host) addFunction(name, input, output string, f function.Function) {
	f.Function = plan.Function{Name: name, Input: input, Output: output, Exclusive: f.Dispatcher != nil, Conditional: f.Conditions != nil}
	var mistake error
	if name == "" {
		mistake = errors.New("a handler was registered with an empty name")
	}
	h.inner.AddFunctions(mistake, f)
}
