package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestOneTraceGoesThroughOutboxesAndInboxes(t *testing.T) {
	t.Parallel()
	r, spans := onPostgres(t, freshPostgres(t)), tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	r.options = []core.Option{core.WithTracerProvider(provider)}
	i := r.instance(r.host("bindings.out.destination=in", "bindings.next.destination=last", "bindings.last.group=g"))
	next := core.Output[int](i.host, "next")
	outbox.Consume(i.box, "in", func(ctx context.Context, _ *sql.Tx, _ core.Message[[]byte]) error {
		return next.Emit(ctx, 1, core.ID("second"))
	})
	core.Consume(i.host, "last", func(context.Context, core.Message[int]) error { return nil })
	tx, _ := i.started().begin()
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	must(t, outbox.Send(ctx, tx, i.out, []byte("x"), core.ID("first")))
	request.End()
	must(t, tx.Commit())

	testkit.Eventually(t, "five spans", func() bool { return len(spans.Ended()) == 5 })
	ended := spans.Ended()
	var chain []string
	for at := slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.Name() == "process last" }); at >= 0; {
		span := ended[at]
		attributes := attribute.NewSet(span.Attributes()...)
		id, _ := attributes.Value("messaging.message.id")
		chain = append(chain, span.Name()+":"+id.AsString())
		at = slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.SpanContext().SpanID() == span.Parent().SpanID() })
	}
	equal(t, chain, []string{"process last:second", "send last:second", "process in:first", "send in:first", "request:"})
}

func TestTheBacklogIsInOpenTelemetrysGauges(t *testing.T) {
	t.Parallel()
	r, reader := onPostgres(t, freshPostgres(t)), sdkmetric.NewManualReader()
	r.options = []core.Option{core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))}
	r.broker.judge(refusing(sdk.ErrTooLarge, "a1"))
	i := r.start()
	awaitGauges := func(backlog, setAside, hours int64) {
		t.Helper()
		testkit.Await(t, func() error {
			var collected metricdata.ResourceMetrics
			must(t, reader.Collect(t.Context(), &collected))
			values := map[string]int64{}
			for _, m := range collected.ScopeMetrics[0].Metrics {
				if gauge, ok := m.Data.(metricdata.Gauge[int64]); ok {
					if table, _ := gauge.DataPoints[0].Attributes.Value("streamhost.outbox"); table.AsString() == "streamhost_outbox" {
						values[m.Name] = gauge.DataPoints[0].Value
					}
				}
			}
			if len(values) != 3 || values["streamhost.outbox.backlog.messages"] != backlog ||
				values["streamhost.outbox.set_aside.messages"] != setAside || values["streamhost.outbox.oldest.age"]/3600 != hours {
				return fmt.Errorf("the gauges are %v", values)
			}
			return nil
		})
	}
	i.commit("a1", "a2")
	r.awaitCount("streamhost_outbox WHERE state = 0", 0)
	run(t, r.sql, "UPDATE streamhost_outbox SET created_at = created_at - interval '5 hours'")
	awaitGauges(2, 1, 5)
	rows, err := i.box.SetAside(t.Context(), 1)
	must(t, err)
	must(t, i.box.Discard(t.Context(), rows[0].Row))
	awaitGauges(0, 0, 0)
}
