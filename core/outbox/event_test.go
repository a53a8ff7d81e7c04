package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testkit"
)

func TestAnEventLeavesTheOutboxAsItWasStored(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"binary", "structured"} {
		r := onPostgres(t, freshPostgres(t))
		i := r.instance(r.host("bindings.out.producer.cloud-events="+mode, "bindings.out.destination=in"))
		var got testkit.List[core.Message[int]]
		core.Consume(i.host, "in", func(_ context.Context, m core.Message[int]) error { got.Add(m); return nil })
		own, tx := i.started().begin()
		event := core.Event{ID: "7", Source: "/shop", Type: "placed", Time: time.Unix(60, 0).UTC(), Extensions: map[string]any{"tenant": "a"}}
		must(t, outbox.Send(t.Context(), own, i.out, []byte("3"), core.AsEvent(event)))
		must(t, tx.Commit(t.Context()))
		testkit.Eventually(t, "the event", func() bool { return got.Len() > 0 })
		m := got.All()[0]
		equal(t, []any{m.Payload, m.ID, m.Event}, []any{3, "/shop 7", &event})
	}
}
