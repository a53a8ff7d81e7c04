package everybinder

import (
	"context"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestAnEventStaysTheSameThroughADelayedRetry(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got testkit.List[core.Message[int]]
		var outputs []*core.Sender[int]
		b.start(`
default.destination: NAME
bindings:
  binary.producer.cloud-events: binary
  structured.producer.cloud-events: structured
  in: {group: NAME-a, consumer.retry-delays: 1s}`, func(h *core.Host) {
			outputs = append(outputs, core.Output[int](h, "binary"), core.Output[int](h, "structured"))
			core.Consume(h, "in", func(_ context.Context, m core.Message[int]) error {
				if m.Retries == 0 {
					return os.ErrInvalid
				}
				got.Add(m)
				return nil
			})
		})
		event := core.Event{ID: "7", Source: "/shop", Type: "placed", Time: time.Unix(60, 0).UTC(), Extensions: map[string]any{"tenant": "a"}}
		for _, out := range outputs {
			testkit.Must(t, out.Send(t.Context(), 3, core.AsEvent(event)))
		}
		for _, m := range await(t, &got, 2) {
			if m.Payload != 3 || m.ID != "/shop 7" || !reflect.DeepEqual(m.Event, &event) {
				t.Errorf("got %d as %q, with %+v", m.Payload, m.ID, m.Event)
			}
		}
	})
}
