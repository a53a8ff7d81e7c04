package interop

import (
	"context"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// testTrace follows traces through Spring's processor, which copies no headers itself.
func (s *system) testTrace(t *testing.T, java *process) {
	provider := sdktrace.NewTracerProvider()
	var handled testkit.List[trace.SpanContext]
	host := s.startHost(t, func(h *core.Host) {
		core.Consume(h, "answer", func(ctx context.Context, _ core.Message[[]byte]) error {
			handled.Add(trace.SpanContextFromContext(ctx))
			return nil
		})
	}, core.WithTracerProvider(provider))

	ctx, span := provider.Tracer("interop").Start(bounded(t), "request")
	defer span.End()
	testkit.Must(t, host.Send(ctx, "ask-out-0", "from Go"))
	if got, want := await(t, 1, handled.All)[0].TraceID(), span.SpanContext().TraceID(); got != want {
		t.Errorf("Go's trace %v came back from Spring as %v", want, got)
	}

	java.send(t, "ask", message{Payload: inJava("from Java")})
	parent := java.awaitAcked(t, "echo", 2)[1].Headers["traceparent"].content()
	if got := await(t, 2, handled.All)[1].TraceID(); !strings.HasPrefix(parent, "00-"+got.String()+"-") {
		t.Errorf("Spring's traceparent %q reached Go as trace %v", parent, got)
	}
}
