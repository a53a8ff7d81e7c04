package telemetry

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/streamhost/streamhost/sdk"
)

// Between two summaries, which are at most floodTime apart while it lasts, a warning
// is logged floodAfter times. No more than floodKinds different ones are counted.
const floodAfter, floodKinds, floodTime = 10, 64, 10 * time.Second

type warning struct{ event, reason string }

// LogMessage logs an event with what it takes to find the message. ctx is its attempt's.
// Of a flood of equal warnings it logs the first, and leaves the rest to [Observer.Summarize].
func (o *Observer) LogMessage(ctx context.Context, level slog.Level, event string, d *sdk.Delivery, id string, attempt int, reason string) {
	const maxKey = 256
	if level == slog.LevelWarn && o.floods(warning{event, reason}) {
		return
	}
	fields := []any{"attempt", attempt, "error", reason, "destination", d.Source}
	if d.Partition != sdk.NoPartition {
		fields = append(fields, "partition", d.Partition, "offset", d.Offset)
	}
	if id != "" {
		fields = append(fields, "id", id[:min(len(id), maxKey)])
	}
	if d.Key != nil {
		fields = append(fields, "key", string(d.Key[:min(len(d.Key), maxKey)]))
	}
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() || o.provider.Tracer == nil {
		span = trace.SpanContextFromContext(extract(context.Background(), d.Headers))
	}
	if span.IsValid() {
		fields = append(fields, "trace_id", span.TraceID().String())
	}
	o.Log.Log(ctx, level, event, fields...)
}

func (o *Observer) floods(w warning) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if Now().Since(o.warningsSince) > floodTime {
		o.summarize()
	}
	if o.warnings[w] > 0 || len(o.warnings) < floodKinds {
		o.warnings[w]++
	}
	return o.warnings[w] > floodAfter
}

// Summarize logs how many warnings have been left out since it last did.
func (o *Observer) Summarize() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.summarize()
}

func (o *Observer) summarize() {
	for w, count := range o.warnings {
		if count > floodAfter {
			o.Log.Warn(w.event, "error", w.reason, "more_messages", count-floodAfter)
		}
	}
	clear(o.warnings)
	o.warningsSince = Now()
}
