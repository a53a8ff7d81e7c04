package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Meters reads the observers' own counters when metrics are collected, so that
// only durations cost anything for each message.
type Meters struct {
	meter     metric.Meter
	durations map[Operation]metric.Float64Histogram
	observed  []metric.Observable

	consumed, sent, failed, retried, requeued, parked, dropped, restarts metric.Int64ObservableCounter
	inFlight, backlog, stalled                                           metric.Int64ObservableGauge
	outboxBacklog, outboxSetAside, outboxOldest                          metric.Int64ObservableGauge
}

// NewMeters makes the instruments.
func NewMeters(meter metric.Meter) (*Meters, error) {
	var (
		errs     []error
		observed []metric.Observable
	)
	counter := func(name, unit, description string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs, observed = append(errs, err), append(observed, c)
		return c
	}
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs, observed = append(errs, err), append(observed, g)
		return g
	}
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
		errs = append(errs, err)
		return h
	}
	m := &Meters{
		meter: meter,
		durations: map[Operation]metric.Float64Histogram{
			Send:    histogram("messaging.client.operation.duration", "Time from a send to its confirm."),
			Process: histogram("messaging.process.duration", "Time in a handler."),
		},
		consumed: counter("messaging.client.consumed.messages", "{message}", "Messages received."),
		sent:     counter("messaging.client.sent.messages", "{message}", "Messages confirmed by the broker."),
		failed:   counter("streamhost.failed.messages", "{message}", "Sends that were refused or not confirmed."),
		retried:  counter("streamhost.retried.messages", "{message}", "Attempts after the first."),
		requeued: counter("streamhost.requeued.messages", "{message}", "Failed messages given back to their group."),
		parked:   counter("streamhost.parked.messages", "{message}", "Messages parked."),
		dropped:  counter("streamhost.dropped.messages", "{message}", "Failed messages dropped."),
		restarts: counter("streamhost.plugin.restarts", "{restart}", "Restarts of a binder's plugin."),
		inFlight: gauge("streamhost.inflight.messages", "{message}", "Messages that are unsettled or unconfirmed."),
		backlog:  gauge("streamhost.backlog.messages", "{message}", "Messages that are not handled yet."),
		stalled:  gauge("streamhost.binding.stalled", "1", "1 while some of a binding's work makes no progress."),

		outboxBacklog:  gauge("streamhost.outbox.backlog.messages", "{message}", "Rows in an outbox."),
		outboxSetAside: gauge("streamhost.outbox.set_aside.messages", "{message}", "Rows in an outbox that cannot be sent."),
		outboxOldest:   gauge("streamhost.outbox.oldest.age", "s", "The age of an outbox's oldest row."),
	}
	m.observed = observed
	return m, errors.Join(errs...)
}

// Register has collect called at each collection, until it is unregistered.
func (m *Meters) Register(collect func(context.Context, Collection)) (metric.Registration, error) {
	return m.meter.RegisterCallback(func(ctx context.Context, to metric.Observer) error {
		collect(ctx, Collection{m, to})
		return nil
	}, m.observed...)
}

// Collection takes the measurements of one moment.
type Collection struct {
	meters *Meters
	to     metric.Observer
}

// Input reports an input's counts.
func (c Collection) Input(o *Observer, inFlight int64) {
	c.to.ObserveInt64(c.meters.consumed, o.Received.Load(), o.attributes)
	c.to.ObserveInt64(c.meters.retried, o.Retried.Load(), o.attributes)
	c.to.ObserveInt64(c.meters.requeued, o.Requeued.Load(), o.attributes)
	c.to.ObserveInt64(c.meters.parked, o.Parked.Load(), o.attributes)
	c.to.ObserveInt64(c.meters.dropped, o.Dropped.Load(), o.attributes)
	c.binding(o, inFlight)
}

// Backlog reports an input's backlog.
func (c Collection) Backlog(o *Observer, backlog int64) {
	c.to.ObserveInt64(c.meters.backlog, backlog, o.attributes)
}

// Output reports an output's counts.
func (c Collection) Output(o *Observer, inFlight int64) {
	c.to.ObserveInt64(c.meters.sent, o.Confirmed.Load(), o.attributes)
	c.to.ObserveInt64(c.meters.failed, o.Failed.Load(), o.attributes)
	c.binding(o, inFlight)
}

func (c Collection) binding(o *Observer, inFlight int64) {
	c.to.ObserveInt64(c.meters.inFlight, inFlight, o.attributes)
	c.to.ObserveInt64(c.meters.stalled, int64(min(len(o.Stall()), 1)), o.attributes)
}

// Outbox reports the state of one.
func (c Collection) Outbox(table string, backlog, setAside int64, oldest time.Duration) {
	named := metric.WithAttributes(attribute.String("streamhost.outbox", table))
	c.to.ObserveInt64(c.meters.outboxBacklog, backlog, named)
	c.to.ObserveInt64(c.meters.outboxSetAside, setAside, named)
	c.to.ObserveInt64(c.meters.outboxOldest, int64(oldest.Seconds()), named)
}

// Restarts reports those of a binder's plugin.
func (c Collection) Restarts(binder string, restarts int) {
	c.to.ObserveInt64(c.meters.restarts, int64(restarts), metric.WithAttributes(attribute.String("streamhost.binder", binder)))
}
