package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/request"
)

// ErrNoReply means that no reply came to a request, which may have been handled or may yet be.
var ErrNoReply = request.ErrNoReply

// RemoteError is what [Asker.Ask] returns when the [Answer] handler has failed.
// Its field Text has the first line of that handler's error.
type RemoteError = request.RemoteError

// Asker sends requests of type Q, and gets replies of type A. It is safe for concurrent use.
type Asker[Q, A any] struct {
	host  *Host
	asker *request.Asker
	err   error
}

// Ask returns an asker for an output, which is named as for [Output].
func Ask[Q, A any](h *Host, name string) *Asker[Q, A] {
	asker, err := h.inner.Asker(name)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	} else {
		Output[Q](h, name) // so that its schema is checked at the start
	}
	return &Asker[Q, A]{h, asker, err}
}

// Ask sends a request, and waits for the first reply until the context ends, or
// for streamhost.send-timeout if that has no deadline. The reply passes the
// host's middleware. The error is a [*RemoteError], wraps [ErrRefused] or
// [ErrNoReply], or says why the reply cannot be read.
func (a *Asker[Q, A]) Ask(ctx context.Context, question Q, options ...SendOption) (answer A, err error) {
	if a.err != nil {
		return answer, a.err
	}
	body, own := payloadOf(question)
	reply, err := a.asker.Ask(ctx, body, concat(own, options))
	if err != nil {
		return answer, err
	}
	unread := errors.New("middleware has not passed it on")
	origin := func(context.Context) *message.Origin { return reply.Origin }
	err = a.host.withMiddlewareFor(origin, func(_ context.Context, from message.Message) error {
		var m Message[A]
		m, unread = decode[A](from)
		answer = m.Payload
		return unread
	})(ctx, reply)
	if err == nil {
		err = unread
	}
	if err != nil {
		return answer, fmt.Errorf("cannot read the reply: %w", err)
	}
	return answer, nil
}

// Answer handles the requests of an input, which is named as for [Consume], and
// sends each result to its asker. A [Reply] carries send options, nil is a null
// reply, and [ErrSkip] sends none.
//
// When the handler has failed for the last time, the asker gets the first line of
// its error, and the request is acked. consumer.max-attempts is 1 unless it is
// set. A message whose reply address is missing or not allowed is parked unseen.
func Answer[Q, A any](h *Host, name string, answer func(context.Context, Message[Q]) (A, error)) {
	h.addFunction(name, name, "", function.Function{Dispatcher: func(in *inbound.Input, _ function.Sink) inbound.Dispatcher {
		answerer := h.inner.Answerer(in)
		return inbound.Single(h.withMiddleware(func(ctx context.Context, from message.Message) error {
			reply, err := answerer.To(from)
			if err != nil {
				return err
			}
			m, err := decode[Q](from)
			if err != nil {
				return err
			}
			result, err := answer(ctx, m)
			if err != nil {
				return failure.UnlessSkip(err)
			}
			body, options := payloadOf(result)
			return reply.Emit(ctx, body, options)
		}))
	}})
}
