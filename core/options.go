package core

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

// Option configures a host.
type Option func(*Host) error

// WithLogger sets where the host and its plugins log. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(h *Host) error {
		h.inner.Telemetry.Log, h.inner.Binders.Log = log, log
		return nil
	}
}

// WithBinder links a binder into the application. It takes the place of the
// plugin program of the same type.
func WithBinder(plugin sdk.Plugin) Option {
	return func(h *Host) error {
		h.inner.Binders.Linked[plugin.Spec.Name] = plugin
		return nil
	}
}

// Converter turns payloads into message bodies and back. It must be safe for
// concurrent use, and keep none of its arguments. Its errors count as a handler's:
// the message is tried again, unless they are [Permanent].
type Converter interface {
	Marshal(payload any) ([]byte, error)
	Unmarshal(body []byte, into any) error
}

// WithConverter converts the payloads of a media type, such as text/csv, or of
// a pattern, such as application/*+avro. It may be a [MessageConverter].
func WithConverter(mediaType string, converter Converter) Option {
	if c, ok := converter.(MessageConverter); ok {
		converter = perMessage{MessageConverter: c}
	}
	return func(h *Host) error { return h.inner.Codec.Register(mediaType, converter) }
}

// Handler handles a message that has not been decoded yet.
type Handler func(context.Context, Message[[]byte]) error

// Middleware wraps every attempt to handle a message. It may change the message
// that it passes on, and acks the message by returning nil without passing it
// on. For batch and stream handlers, next returns once the message has joined
// the batch or stream.
type Middleware func(next Handler) Handler

// WithMiddleware wraps the handlers of all inputs. The first is outermost.
func WithMiddleware(middleware ...Middleware) Option {
	return func(h *Host) error {
		h.middleware = append(h.middleware, middleware...)
		return nil
	}
}

// withMiddleware wraps a handler in the host's middleware.
func (h *Host) withMiddleware(inner message.Handler) message.Handler {
	return h.withMiddlewareFor(inbound.OriginOf, inner)
}

func (h *Host) withMiddlewareFor(originOf func(context.Context) *message.Origin, inner message.Handler) message.Handler {
	if len(h.middleware) == 0 {
		return inner
	}
	handler := chain(h.middleware, func(ctx context.Context, m Message[[]byte]) error {
		origin := originOf(ctx)
		if origin == nil {
			return errForeignContext
		}
		from := h.messageOf(m, origin)
		from.Context = ctx
		return inner(ctx, from)
	})
	return func(ctx context.Context, m message.Message) error { return handler(ctx, rawMessage(m)) }
}

var errForeignContext = Permanent(errors.New("middleware must pass on a context that derives from its own"))

func chain(middleware []Middleware, handler Handler) Handler {
	for _, wrap := range slices.Backward(middleware) {
		handler = wrap(handler)
	}
	return handler
}

// WithSendMiddleware wraps every send, result and pipe. The first is outermost.
// It gets the encoded message, and may change the payload, key, headers, content
// type, route and id that it passes on. next only takes the message: [OnSend] has
// its outcome. An error refuses the send, and for a result counts as its handler's.
func WithSendMiddleware(middleware ...Middleware) Option {
	return func(h *Host) error {
		h.sendMiddleware = append(h.sendMiddleware, middleware...)
		h.inner.Outputs.Middleware = sendChain(sync.OnceValue(func() Handler { return chain(h.sendMiddleware, takePassed) })).pass
		return nil
	}
}

// passedKey finds, in a send's context, the list of what its middleware has passed on.
type passedKey struct{}

func takePassed(ctx context.Context, m Message[[]byte]) error {
	passed, ok := ctx.Value(passedKey{}).(*[]Message[[]byte])
	if !ok {
		return errForeignContext
	}
	*passed = append(*passed, m)
	return nil
}

// sendChain returns the send middleware, which all sends share.
type sendChain func() Handler

func (handler sendChain) pass(ctx context.Context, o *outbound.Output, into *sdk.Message, id string) (string, error) {
	var passed []Message[[]byte]
	ctx = context.WithValue(ctx, passedKey{}, &passed)
	d := &sdk.Delivery{Message: *into, Source: o.Binding.Destination}
	identity := message.Identity{ID: id, Event: cloudevent.Read(into)}
	if err := handler()(ctx, rawMessage(message.Message{Raw: d, Identity: identity, Origin: &message.Origin{Binding: o.Binding.Name}, Attempt: 1})); err != nil {
		return "", failure.MarkDefault(err, failure.Transient)
	} else if len(passed) != 1 {
		return "", fmt.Errorf("send middleware must call next once or return an error, but called it %d times", len(passed))
	}
	m := &passed[0]
	into.Payload, into.Key, into.Headers, into.ContentType, into.Route = bytes.Clone(m.Payload), bytes.Clone(m.Key), m.Headers, m.ContentType, m.Route
	return cmp.Or(m.ID, id), nil
}

// ErrorHandler gets a message that has failed for the last time. Returning nil
// acks it. Returning an error, such as the one given, parks it.
type ErrorHandler func(ctx context.Context, m Message[[]byte], cause error) error

func (handler ErrorHandler) raw() host.ErrorHandler {
	if handler == nil {
		return nil
	}
	return func(ctx context.Context, m message.Message, cause error) error {
		return handler(ctx, rawMessage(m), cause)
	}
}

// WithErrorHandler sets the error handler of inputs that have none of their own.
func WithErrorHandler(handler ErrorHandler) Option {
	return func(h *Host) error {
		h.inner.ErrorHandler = handler.raw()
		return nil
	}
}

// WithTracerProvider traces every send and every attempt to handle a message.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(h *Host) error {
		h.inner.Telemetry.Tracer = provider.Tracer(telemetry.Scope)
		return nil
	}
}

// WithMeterProvider reports the metrics of each binding and binder, until the host shuts down.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(h *Host) (err error) {
		h.inner.Telemetry.Meters, err = telemetry.NewMeters(provider.Meter(telemetry.Scope))
		return err
	}
}
