package core

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/core/config"
)

const (
	instrumentation      = "github.com/streamhost/streamhost/core"
	destinationAttribute = "messaging.destination.name"
	operationSend        = "send"
	operationProcess     = "process"
	// backlogTimeout keeps a silent broker from holding up the other metrics.
	backlogTimeout = 2 * time.Second
)

// telemetry is what a binding's spans and measurements have in common.
type telemetry struct {
	spanName      string
	spanOptions   []trace.SpanStartOption
	attributes    metric.MeasurementOption
	histogram     metric.Float64Histogram
	recordOptions []metric.RecordOption
}

// describe follows OpenTelemetry's conventions for messaging.
func (t *telemetry) describe(h *Host, operation string, binding config.Binding, b *binder) {
	if h.tracer == nil && h.meters == nil {
		return
	}
	attributes := []attribute.KeyValue{
		attribute.String("messaging.system", b.system()),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String(destinationAttribute, binding.Destination),
		attribute.String("streamhost.binding", binding.Name),
	}
	kind := trace.SpanKindProducer
	if operation == operationProcess {
		if kind = trace.SpanKindConsumer; binding.Group != "" {
			attributes = append(attributes, attribute.String("messaging.consumer.group.name", binding.Group))
		}
	}
	t.spanName = operation + " " + binding.Destination
	t.spanOptions = []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}
	if h.meters != nil {
		t.attributes = metric.WithAttributeSet(attribute.NewSet(attributes...))
		t.histogram, t.recordOptions = h.meters.durations[operation], []metric.RecordOption{t.attributes}
	}
}

// system is the longest of the binder's type names, which is the product's full name.
func (b *binder) system() string {
	name := b.config.Type
	for _, other := range b.types {
		if len(other) > len(name) {
			name = other
		}
	}
	return name
}

func (t *telemetry) record(duration time.Duration) {
	t.histogram.Record(context.Background(), duration.Seconds(), t.recordOptions...)
}

// meters reads the bindings' own counters when metrics are collected, so that
// only durations cost anything for each message.
type meters struct {
	host      *Host
	durations map[string]metric.Float64Histogram

	consumed, sent, failed, retried, requeued, parked, dropped, restarts metric.Int64ObservableCounter
	inFlight, backlog                                                    metric.Int64ObservableGauge
}

func newMeters(h *Host, meter metric.Meter) (*meters, error) {
	var (
		errs     []error
		observed []metric.Observable
	)
	counter := func(name, unit, description string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs, observed = append(errs, err), append(observed, c)
		return c
	}
	gauge := func(name, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit("{message}"), metric.WithDescription(description))
		errs, observed = append(errs, err), append(observed, g)
		return g
	}
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
		errs = append(errs, err)
		return h
	}
	m := &meters{
		host: h,
		durations: map[string]metric.Float64Histogram{
			operationSend:    histogram("messaging.client.operation.duration", "Time from a send to its confirm."),
			operationProcess: histogram("messaging.process.duration", "Time in a handler."),
		},
		consumed: counter("messaging.client.consumed.messages", "{message}", "Messages received."),
		sent:     counter("messaging.client.sent.messages", "{message}", "Messages confirmed by the broker."),
		failed:   counter("streamhost.failed.messages", "{message}", "Sends that were refused or not confirmed."),
		retried:  counter("streamhost.retried.messages", "{message}", "Attempts after the first."),
		requeued: counter("streamhost.requeued.messages", "{message}", "Failed messages given back to their group."),
		parked:   counter("streamhost.parked.messages", "{message}", "Messages parked."),
		dropped:  counter("streamhost.dropped.messages", "{message}", "Failed messages dropped."),
		restarts: counter("streamhost.plugin.restarts", "{restart}", "Restarts of a binder's plugin."),
		inFlight: gauge("streamhost.inflight.messages", "Messages that are unsettled or unconfirmed."),
		backlog:  gauge("streamhost.backlog.messages", "Messages that wait at the broker."),
	}
	err := errors.Join(errs...)
	if err == nil {
		_, err = meter.RegisterCallback(m.observe, observed...)
	}
	return m, err
}

func (m *meters) observe(ctx context.Context, o metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, backlogTimeout)
	defer cancel()
	h := m.host
	for _, in := range h.allInputs() {
		if !in.prepared.Load() {
			continue
		}
		s := &in.stats
		o.ObserveInt64(m.consumed, s.received.Load(), s.attributes)
		o.ObserveInt64(m.retried, s.retried.Load(), s.attributes)
		o.ObserveInt64(m.requeued, s.requeued.Load(), s.attributes)
		o.ObserveInt64(m.parked, s.parked.Load(), s.attributes)
		o.ObserveInt64(m.dropped, s.dropped.Load(), s.attributes)
		o.ObserveInt64(m.inFlight, s.inFlight.Load(), s.attributes)
		if backlog, err := in.backlog(ctx); err == nil {
			o.ObserveInt64(m.backlog, backlog, s.attributes)
		}
	}
	for _, out := range h.outputsWithDynamic() {
		if s := &out.stats; out.prepared.Load() {
			o.ObserveInt64(m.sent, s.confirmed.Load(), s.attributes)
			o.ObserveInt64(m.failed, s.failed.Load(), s.attributes)
			o.ObserveInt64(m.inFlight, int64(out.outbox.size()), s.attributes)
		}
	}
	for _, b := range h.Binders() {
		o.ObserveInt64(m.restarts, int64(b.Restarts), metric.WithAttributes(attribute.String("streamhost.binder", b.Name)))
	}
	return nil
}
