package everybinder

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// wantOneIdentity has one message retried, parked, replayed and retried again, and returns its id.
// The inbox knows a message by its id, destination and group, so none of them may change.
func wantOneIdentity(t *testing.T, host *core.Host, got *calls) string {
	t.Helper()
	letter := parked(t, host, "in", 1, core.Replay)[0]
	tries := await(t, &got.List, 4)
	for i, m := range tries {
		if m.ID == "" || m.ID != letter.ID || m.Destination != tries[0].Destination || m.Group != tries[0].Group || m.Retries != i%2 {
			t.Errorf("try %d is %+v, and the parked message has the id %q", i+1, m.Message, letter.ID)
		}
	}
	return letter.ID
}

func failsUntilReplayedAndRetried(m core.Message[string]) error {
	if m.Rounds == 0 || m.Retries == 0 {
		return errDown
	}
	return nil
}

func TestAnIDSurvivesDelayRetryParkingAndReplay(t *testing.T) {
	const odd = "Order 7:\té\r\n\"x\" "
	for name, c := range map[string]struct{ producer, given, want string }{
		"new":        {},
		"given":      {given: odd, want: odd},
		"long":       {given: strings.Repeat("x", 1000), want: strings.Repeat("x", 1000)},
		"not text":   {given: "\xff\x00", want: "\xff\x00"},
		"binary":     {producer: "cloud-events: binary", given: "e1", want: "out e1"},
		"structured": {producer: "cloud-events: structured", given: "e1", want: "out e1"},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryBinder(t, func(t *testing.T, b *broker) {
				var got calls
				yaml := strings.Replace(retrying("retry-delays: 100ms"), "{destination: NAME}", "{destination: NAME, producer: {max-delay: 1m, "+c.producer+"}}", 1)
				host := b.start(yaml, func(h *core.Host) { core.Consume(h, "in", got.handler(failsUntilReplayedAndRetried)) })
				testkit.Must(t, host.Send(t.Context(), "out", "bad", core.ID(c.given), core.Delay(100*time.Millisecond)))
				if id := wantOneIdentity(t, host, &got); c.want != "" && id != c.want {
					t.Errorf("the id is %q, want %q", id, c.want)
				}
			})
		})
	}
}

// A copy has another place at the broker, and so must carry the id that the original had from its own.
func TestTheIDOfAForeignMessageSurvivesToo(t *testing.T) {
	for name, consumer := range map[string]string{"retried first": "retry-delays: 100ms", "parked first": "max-attempts: 1"} {
		t.Run(name, func(t *testing.T) {
			onEveryBinder(t, func(t *testing.T, b *broker) {
				if b.binder == "memory" {
					t.Skip("it has no other clients")
				}
				var got calls
				yaml := retrying(consumer)
				if b.binder != "rabbit" {
					yaml = strings.Replace(yaml, "{destination: NAME}", "{destination: NAME, producer.header-mode: none}", 1)
				}
				host := b.start(yaml, func(h *core.Host) {
					core.Consume(h, "in", got.handler(func(m core.Message[string]) error {
						if m.Rounds == 0 {
							return errDown
						}
						return nil
					}))
				})
				for _, id := range []string{"theirs", "\xff\x00"} {
					if b.binder == "rabbit" {
						publishWithID(t, b.name+"."+b.name+"-a", id)
					} else {
						testkit.Must(t, host.Send(t.Context(), "out", "same"))
					}
				}
				counts := map[string]int{}
				for _, letter := range parked(t, host, "in", 2, core.Replay) {
					counts[letter.ID]++
				}
				testkit.Eventually(t, "the replays are not acked", func() bool { return status(host, "in").Acked == 2 })
				for _, m := range got.All() {
					counts[m.ID]++
				}
				if first := got.All()[0].ID; len(counts) != 2 || counts[""] > 0 || counts[first] != 1+got.Len()/2 {
					t.Errorf("two messages were seen with these ids, so many times: %#v", counts)
				}
			})
		})
	}
}

func TestAnIDShowsInLogsAndTraces(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		spans := tracetest.NewSpanRecorder()
		var got calls
		host := b.start(retrying("retry-delays: 100ms"), func(h *core.Host) {
			core.Consume(h, "in", got.handler(failsUntilReplayedAndRetried))
		}, core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
		testkit.Must(t, host.Send(t.Context(), "out", "bad"))
		id := wantOneIdentity(t, host, &got)

		testkit.Eventually(t, "a send and four attempts have not ended", func() bool { return len(spans.Ended()) == 5 })
		trace := spans.Ended()[0].SpanContext().TraceID()
		for _, span := range spans.Ended() {
			if !slices.Contains(span.Attributes(), attribute.String("messaging.message.id", id)) || span.SpanContext().TraceID() != trace {
				t.Errorf("the span %q has %v in the trace %s, want the id %s in %s", span.Name(), span.Attributes(), span.SpanContext().TraceID(), id, trace)
			}
		}
		var logged []string
		for line := range strings.Lines(b.log.String()) {
			if strings.Contains(line, " id="+id) && strings.Contains(line, "trace_id="+trace.String()) {
				logged = append(logged, line)
			}
		}
		if len(logged) != 3 || !strings.Contains(logged[1], strconv.Quote("parking message")) {
			t.Errorf("logged %q, want a retry, the parking and another retry", logged)
		}
	})
}
