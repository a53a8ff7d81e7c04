// Package telemetry counts, traces and logs what bindings do, behind one observer for each.
package telemetry

import (
	"context"
	"log/slog"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Scope is the name of our instrumentation.
const Scope = "github.com/streamhost/streamhost/core"

// Operation is what a binding does, in OpenTelemetry's words.
type Operation string

// The operations of outputs and inputs.
const (
	Send    Operation = "send"
	Process Operation = "process"
)

// StallTime is how long work may make no progress before its binding says why.
const StallTime = 30 * time.Second

// Provider is where a host's telemetry goes. Tracer and Meters may be nil.
type Provider struct {
	Log    *slog.Logger
	Tracer trace.Tracer
	Meters *Meters
}

// Counts is what a binding has done since the host started.
type Counts struct {
	Received, Acked, Retried, Requeued, Parked, Dropped atomic.Int64
	Confirmed, Failed                                   atomic.Int64
}

// Latencies are counted in buckets that grow fourfold from 1 µs to 17 s.
const latencyBuckets = 14

// Observer is told what one binding does. It is safe for concurrent use once it has been described.
type Observer struct {
	Counts
	Log *slog.Logger

	provider *Provider
	spanName string
	// spanOptions is the kind, and then spanAttributes.
	spanOptions    []trace.SpanStartOption
	spanAttributes []attribute.KeyValue
	attributes     metric.MeasurementOption
	histogram      metric.Float64Histogram
	recordOptions  []metric.RecordOption

	latency    [latencyBuckets]atomic.Int64
	latencySum atomic.Int64

	mu     sync.Mutex
	stalls map[any]string
	// warnings counts those since warningsSince.
	warnings      map[warning]int
	warningsSince Instant
}

// Observer returns one for a binding.
func (p *Provider) Observer(binding string) *Observer {
	return &Observer{provider: p, Log: p.Log.With("binding", binding), stalls: map[any]string{}, warnings: map[warning]int{}}
}

// Describe gives the binding's spans and measurements the attributes of
// OpenTelemetry's conventions for messaging.
func (o *Observer) Describe(operation Operation, system, binding, destination, group string) {
	attributes := []attribute.KeyValue{
		attribute.String("messaging.system", system),
		attribute.String("messaging.operation.name", string(operation)),
		attribute.String("messaging.operation.type", string(operation)),
		attribute.String(destinationAttribute, destination),
		attribute.String("streamhost.binding", binding),
	}
	if group != "" {
		attributes = append(attributes, attribute.String("messaging.consumer.group.name", group))
	}
	kind := trace.SpanKindProducer
	if operation == Process {
		kind = trace.SpanKindConsumer
	}
	o.spanName, o.spanAttributes = string(operation)+" "+destination, attributes
	o.spanOptions = []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}
	if meters := o.provider.Meters; meters != nil {
		o.attributes = metric.WithAttributeSet(attribute.NewSet(attributes...))
		o.histogram, o.recordOptions = meters.durations[operation], []metric.RecordOption{o.attributes}
	}
}

func bucketOf(duration time.Duration) int {
	microseconds := uint64(max(duration-1, 0) / time.Microsecond)
	return min((bits.Len64(microseconds)+1)/2, latencyBuckets-1)
}

// Took records times in a handler, or to a confirm.
func (o *Observer) Took(durations ...time.Duration) {
	var sum time.Duration
	var run int64 // of neighbours in one bucket, which share an atomic write
	for i, duration := range durations {
		sum, run = sum+duration, run+1
		if bucket := bucketOf(duration); i == len(durations)-1 || bucket != bucketOf(durations[i+1]) {
			o.latency[bucket].Add(run)
			run = 0
		}
		if o.histogram != nil {
			o.histogram.Record(context.Background(), duration.Seconds(), o.recordOptions...)
		}
	}
	o.latencySum.Add(int64(sum))
}

// Latencies returns the count of each bucket, the bounds of all but the last, and the sum.
func (o *Observer) Latencies() (counts []int64, bounds []time.Duration, sum time.Duration) {
	for i := range o.latency {
		counts, bounds = append(counts, o.latency[i].Load()), append(bounds, time.Microsecond<<(2*i))
	}
	return counts, bounds[:latencyBuckets-1], time.Duration(o.latencySum.Load())
}

// Stalled records why one part of the binding makes no progress, and logs each
// change. An empty reason ends that part's stall.
func (o *Observer) Stalled(part any, reason string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch reason {
	case o.stalls[part]:
	case "":
		o.Log.Info("no longer stalled", "reason", o.stalls[part])
		delete(o.stalls, part)
	default:
		o.Log.Warn("stalled", "reason", reason)
		o.stalls[part] = reason
	}
}

// Stall returns every reason why the binding makes no progress, or empty text.
func (o *Observer) Stall() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(slices.Compact(slices.Sorted(maps.Values(o.stalls))), "; ")
}

// Instant is a reading of the monotonic clock, which is cheaper than [time.Now].
type Instant time.Duration

var epoch = time.Now()

// Now reads the clock.
func Now() Instant { return Instant(time.Since(epoch)) }

// Since returns the time between two readings.
func (i Instant) Since(earlier Instant) time.Duration { return time.Duration(i - earlier) }
