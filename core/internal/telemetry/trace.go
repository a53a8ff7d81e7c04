package telemetry

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/sdk"
)

const (
	traceParentHeader    = "traceparent"
	destinationAttribute = "messaging.destination.name"
	idAttribute          = "messaging.message.id"
)

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// carrier lets a propagator read one set of headers and write another.
type carrier struct {
	read    sdk.Headers
	written sdk.HeaderBuilder
}

func (c *carrier) Get(name string) string { return c.read.Text(name) }
func (c *carrier) Set(name, value string) { c.written.AddText(name, value) }
func (*carrier) Keys() []string           { return w3c.Fields() }

var carriers = sync.Pool{New: func() any { return new(carrier) }}

func extract(ctx context.Context, headers sdk.Headers) context.Context {
	c := carriers.Get().(*carrier)
	defer carriers.Put(c)
	c.read = headers
	return w3c.Extract(ctx, c)
}

// Span is empty unless it is recorded.
type Span struct{ span trace.Span }

// End ends the span with its outcome.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.span.SetAttributes(attribute.String("error.type", fmt.Sprintf("%T", err)))
		s.span.SetStatus(codes.Error, failure.Reason(err))
	}
	s.span.End()
}

type passedOnKey struct{}

// StartAttempt starts a span in the sender's trace, and returns the handler's
// context. A host that does not trace passes the sender's context on to the
// handler's sends, so that the trace stays in one piece.
func (o *Observer) StartAttempt(ctx context.Context, d *sdk.Delivery, id string, attempt int) (context.Context, Span) {
	if o.provider.Tracer == nil {
		if strings.Contains(d.Headers.Packed(), traceParentHeader) {
			other := func(name string) bool { return name != traceParentHeader && name != "tracestate" && name != "baggage" }
			ctx = context.WithValue(ctx, passedOnKey{}, d.Headers.Without(other))
		}
		return ctx, Span{}
	}
	ctx, span := o.start(extract(ctx, d.Headers))
	if span != nil {
		span.SetAttributes(attribute.String(destinationAttribute, d.Source), attribute.Int("streamhost.attempt", attempt))
		if id != "" {
			span.SetAttributes(attribute.String(idAttribute, id))
		}
		if d.Partition != sdk.NoPartition {
			span.SetAttributes(attribute.String("messaging.destination.partition.id", strconv.Itoa(d.Partition)))
		}
	}
	return ctx, Span{span}
}

// start returns a nil span unless that is recorded. Starting one copies its
// attributes, so in a trace that is not sampled they wait until they are needed.
func (o *Observer) start(ctx context.Context) (context.Context, trace.Span) {
	options := o.spanOptions
	if parent := trace.SpanContextFromContext(ctx); parent.IsValid() && !parent.IsSampled() {
		options = options[:1]
	}
	ctx, span := o.provider.Tracer.Start(ctx, o.spanName, options...)
	if !span.IsRecording() {
		return ctx, nil
	}
	if len(options) == 1 {
		span.SetAttributes(o.spanAttributes...)
	}
	return ctx, span
}

// StartBatch starts a span that links to those in the contexts of its messages.
func StartBatch[C context.Context](ctx context.Context, o *Observer, messages []C) (context.Context, Span) {
	if o.provider.Tracer == nil {
		return ctx, Span{}
	}
	ctx, span := o.start(ctx)
	if span == nil {
		return ctx, Span{}
	}
	span.SetAttributes(attribute.Int("messaging.batch.message_count", len(messages)))
	for _, m := range messages {
		span.AddLink(trace.LinkFromContext(m))
	}
	return ctx, Span{span}
}

// StartSend starts a send's span, and returns its headers with the trace's.
func (o *Observer) StartSend(ctx context.Context, id string, headers sdk.Headers) (sdk.Headers, Span) {
	if o.provider.Tracer == nil {
		passedOn, _ := ctx.Value(passedOnKey{}).(sdk.Headers)
		return passedOn.With(headers), Span{}
	}
	ctx, span := o.start(ctx)
	if span != nil {
		span.SetAttributes(attribute.String(idAttribute, id))
	}
	c := carriers.Get().(*carrier)
	defer carriers.Put(c)
	w3c.Inject(ctx, c)
	return headers.With(c.written.Headers()), Span{span}
}
