package admin_test

import (
	"slices"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

// onBroker returns the setting for a shared broker, and a fresh destination
// that is deleted after the test, with its groups a and b.
func onBroker(t *testing.T, plugin sdk.Plugin) (setting, destination string) {
	name, destination := plugin.Spec.Name, testbroker.FreshName("admin.")
	testbroker.DeleteAfter(t, plugin, destination, 1, "a", "b")
	return strings.TrimPrefix(testbroker.Setting(name, testbroker.Address(t, name)), "streamhost."), destination
}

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

func TestRepairThroughThePage(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		plugin sdk.Plugin
		pairs  []string
	}{
		"rabbit":        {plugin: rabbit.Plugin},
		"rabbit quorum": {rabbit.Plugin, []string{"rabbit.default.consumer.quorum.enabled=true", "rabbit.default.consumer.dlq-quorum.enabled=true"}},
		"kafka":         {plugin: kafka.Plugin},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			findBrowser(t)
			setting, destination := onBroker(t, test.plugin)
			s := newShop(t, append(test.pairs, setting, "default-binder="+test.plugin.Spec.Name, "bindings.orders.destination="+destination,
				"bindings.billing.destination="+destination, "bindings.audit.destination="+destination), core.WithBinder(test.plugin))
			s.park(numbers(3), core.Header("tenant", "north"), core.Header("version", 2))

			p := open(t, s.handler)
			p.press(billingRow + ".show-parked")
			p.shows("#messages li:nth-child(2) .reason", "cannot bill order-1")
			p.press("#messages li:nth-child(2) .replay")
			p.shows("#parked-result", "Replayed 1 message.")
			p.shows("#parked-count", "2 messages")
			p.shows("#messages pre", "order-0")
			p.shows("#messages pre", "order-2")

			s.billing.expect(t, "order-1")
			// A copy too many would come before this one.
			testkit.Must(t, s.host.Send(t.Context(), "orders", []byte("end")))
			s.billing.expect(t, "order-1", "end")
			s.audit.expect(t, append(numbers(3), "end")...)
		})
	}
}
