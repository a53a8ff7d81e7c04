package admin_test

import (
	"slices"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
)

func TestOneTraceSpansBothBrokers(t *testing.T) {
	t.Parallel()
	toRabbit, orders := onBroker(t, rabbit.Plugin)
	toKafka, invoices := onBroker(t, kafka.Plugin)
	spans := tracetest.NewSpanRecorder()
	// Each host has its own provider, so only the messages can join the spans.
	application := func(pairs ...string) *core.Host {
		return newHost(t, load(t, append(pairs, toRabbit, toKafka, "default-binder=rabbit")...), core.WithBinder(rabbit.Plugin),
			core.WithBinder(kafka.Plugin), core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	}
	consumer := application("bindings.in.destination="+invoices, "bindings.in.group=a", "bindings.in.binder=kafka")
	core.Consume(consumer, "in", new(worker).handle)
	processor := application("bindings.in.destination="+orders, "bindings.in.group=a", "bindings.out.destination="+invoices, "bindings.out.binder=kafka")
	core.Process(processor, "in", "out", forward)
	sender := application("bindings.out.destination=" + orders)
	for _, host := range []*core.Host{consumer, processor, sender} {
		testkit.Must(t, host.Start(t.Context()))
	}
	testkit.Must(t, sender.Send(t.Context(), "out", "order"))
	testkit.Eventually(t, "four spans", func() bool { return len(spans.Ended()) >= 4 })

	ended := spans.Ended()
	var parent [8]byte
	for _, want := range [][2]string{
		{"send " + orders, "rabbitmq"}, {"process " + orders, "rabbitmq"}, {"send " + invoices, "kafka"}, {"process " + invoices, "kafka"},
	} {
		at := slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.Parent().SpanID() == parent })
		if at < 0 {
			t.Fatalf("the trace breaks before %q", want[0])
		}
		span := ended[at]
		equal(t, [2]string{span.Name(), span.Attributes()[0].Value.AsString()}, want)
		equal(t, span.SpanContext().TraceID(), ended[0].SpanContext().TraceID())
		parent = span.SpanContext().SpanID()
	}
}
