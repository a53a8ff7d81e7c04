package core_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/streamtest"
)

func TestOneTraceFollowsEverySendPath(t *testing.T) {
	bubble(t, func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		host := newRig(t).hostWith([]core.Option{core.WithTracerProvider(provider)})
		forward := func(name string, send func(context.Context) error) {
			core.Consume(host, name, func(ctx context.Context, _ core.Message[int]) error { return send(ctx) })
		}
		c, d := core.Output[int](host, "c"), core.Output[int](host, "d")
		core.Process(host, "a", "b", func(context.Context, core.Message[int]) (int, error) { return 1, nil })
		forward("b", func(ctx context.Context) error { return c.Emit(ctx, 1) })
		forward("c", func(ctx context.Context) error { return d.SendAsync(ctx, 1).Wait(ctx) })
		forward("d", func(context.Context) error { return core.Permanent(errBoom) })
		must(t, host.Start(t.Context()))
		must(t, host.Send(t.Context(), "a", 1))
		synctest.Wait()

		ended := spans.Ended()
		var chain []string
		at := slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.Name() == "process d" })
		equal(t, ended[at].Status().Description, "boom")
		for at >= 0 {
			span := ended[at]
			chain = append(chain, fmt.Sprint(span.Name(), " ", span.SpanKind()))
			at = slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.SpanContext().SpanID() == span.Parent().SpanID() })
		}
		equal(t, chain, []string{"process d consumer", "send d producer", "process c consumer", "send c producer",
			"process b consumer", "send b producer", "process a consumer", "send a producer"})
	})
}

func TestATraceThatIsNotSampledGoesOnAndASpanInItHasItsAttributes(t *testing.T) {
	const trace = "00-0af7651916cd43dd8448eb211c80319c-"
	for sampler, want := range map[sdktrace.Sampler]int{sdktrace.ParentBased(sdktrace.AlwaysSample()): 0, sdktrace.AlwaysSample(): 3} {
		spans := tracetest.NewSpanRecorder()
		app := streamtest.New(t, load(t), core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(sampler))))
		core.Function(app.Host, "upper", upper)
		app.Start()
		ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": trace + "b7ad6b7169203331-00"})
		must(t, app.Host.Send(ctx, "upper-in-0", "a"))
		equal(t, streamtest.Receive[string](app, "upper").Headers.Text("traceparent")[:len(trace)], trace)
		equal(t, len(spans.Started()), want)
		for _, span := range spans.Started() {
			equal(t, slices.ContainsFunc(span.Attributes(), func(a attribute.KeyValue) bool { return a.Key == "messaging.system" }), true)
		}
	}
}

func TestAHostThatDoesNotTracePassesTheContextOn(t *testing.T) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	app := streamtest.New(t, load(t))
	core.Function(app.Host, "upper", upper)
	app.Send("upper", "a", core.Header("traceparent", []byte(parent)), core.Header("other", "x"))
	equal(t, streamtest.Receive[string](app, "upper").Headers.Map(), map[string]any{"traceparent": []byte(parent)})
}

func TestMetrics(t *testing.T) {
	bubble(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		r := newRig(t)
		r.publish("in", upTo(5)...)
		host := r.hostWith([]core.Option{core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))},
			"bindings.in.group=g", "bindings.in.consumer.window=1", "bindings.out.producer.required-groups=g")
		core.Process(host, "in", "out", func(ctx context.Context, m core.Message[int]) (int, error) {
			switch m.Payload {
			case 1:
				return 0, core.Permanent(errBoom)
			case 3:
				core.Hold(ctx)
			}
			return 1, nil
		})
		must(t, host.Start(t.Context()))
		synctest.Wait()

		var collected metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &collected))
		totals := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				totals[m.Name] = int64(data.DataPoints[0].Count)
			}
			for _, point := range points {
				if point.Value != 0 {
					totals[m.Name] += point.Value
				}
			}
		}
		equal(t, totals, map[string]int64{
			"messaging.client.consumed.messages": 3, "messaging.client.sent.messages": 2, "streamhost.parked.messages": 1,
			"streamhost.inflight.messages": 1, "streamhost.backlog.messages": 3,
			"messaging.process.duration": 3, "messaging.client.operation.duration": 2,
		})
	})
}
