package core

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/sdk"
)

const traceParentHeader = "traceparent"

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

func isTraceHeader(name string) bool {
	return name == traceParentHeader || name == "tracestate" || name == "baggage"
}

// carrier lets a propagator read one set of headers and write another.
type carrier struct {
	read    Headers
	written sdk.HeaderBuilder
}

func (c *carrier) Get(name string) string { return c.read.Text(name) }
func (c *carrier) Set(name, value string) { c.written.AddText(name, value) }
func (*carrier) Keys() []string           { return w3c.Fields() }

type passedOnKey struct{}

// traceAttempt starts a span in the sender's trace, and makes it the handler's.
// A host that does not trace returns nil, and passes the sender's context on to
// the handler's sends, so that the trace stays in one piece.
func (in *input) traceAttempt(a *attempt) (span trace.Span) {
	d := a.delivery.message
	if in.host.tracer == nil {
		if strings.Contains(d.Headers.Packed(), traceParentHeader) {
			a.Context = context.WithValue(a.Context, passedOnKey{}, d.Headers.Without(func(name string) bool { return !isTraceHeader(name) }))
		}
		return nil
	}
	a.Context, span = in.host.tracer.Start(w3c.Extract(a.Context, &carrier{read: d.Headers}), in.stats.spanName, in.stats.spanOptions...)
	if span.IsRecording() {
		span.SetAttributes(attribute.String(destinationAttribute, d.Source), attribute.Int("streamhost.attempt", int(a.number)))
		if d.Partition != NoPartition {
			span.SetAttributes(attribute.String("messaging.destination.partition.id", strconv.Itoa(d.Partition)))
		}
	}
	return span
}

// traceBatch starts a span that links to each message's.
func (in *input) traceBatch(batch *attempt) (span trace.Span) {
	batch.Context, span = in.host.tracer.Start(batch.Context, in.stats.spanName, in.stats.spanOptions...)
	span.SetAttributes(attribute.Int("messaging.batch.message_count", len(batch.parts())))
	for _, part := range batch.parts() {
		span.AddLink(trace.LinkFromContext(part))
	}
	return span
}

// propagate starts a send's span, and puts it in the headers.
func (o *output) propagate(ctx context.Context, m *sdk.Message, terms *sendTerms) {
	if o.host.tracer == nil {
		if passedOn, ok := ctx.Value(passedOnKey{}).(Headers); ok {
			m.Headers = passedOn.With(m.Headers)
		}
		return
	}
	ctx, terms.extend().span = o.host.tracer.Start(ctx, o.stats.spanName, o.stats.spanOptions...)
	var c carrier
	w3c.Inject(ctx, &c)
	m.Headers = m.Headers.With(c.written.Headers())
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(attribute.String("error.type", fmt.Sprintf("%T", err)))
		span.SetStatus(codes.Error, reasonOf(err))
	}
	span.End()
}
