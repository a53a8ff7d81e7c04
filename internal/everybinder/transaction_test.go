package everybinder

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// A result with a delay, a retry copy and a parked copy each commit with their input.
func TestTransactionsWithDelaysAndRetries(t *testing.T) {
	for binder, setting := range map[string]string{
		"memory": "streamhost.memory.binder.transactions=true", "kafka": "streamhost.kafka.binder.transaction.transaction-id-prefix=tx-",
	} {
		t.Run(binder, func(t *testing.T) {
			b := newBroker(t, binder)
			b.settings = append(b.settings, setting)
			const wait = 700 * time.Millisecond
			var results testkit.List[string]
			host := b.start(`
bindings:
  feed: {destination: NAME}
  later: {destination: NAME, producer.max-delay: 1m}
  in: {destination: NAME, group: NAME-a, consumer.retry-delays: 300ms}`, func(host *core.Host) {
				later := core.Output[time.Time](host, "later")
				core.Consume(host, "in", func(ctx context.Context, m core.Message[string]) error {
					name := m.Headers.Text("from")
					if name != "" {
						results.Add(name)
						return nil
					}
					err := later.Emit(ctx, time.Now(), core.Header("from", m.Payload), core.Delay(wait))
					if m.Payload == "always fails" || m.Payload == "fails once" && m.Retries == 0 {
						err = errors.New("not now")
					}
					return err
				})
			})
			began := time.Now()
			for _, text := range []string{"always fails", "fails once", "works"} {
				testkit.Must(t, host.Send(t.Context(), "feed", text))
			}
			await(t, &results, 1)
			if took := time.Since(began); took < wait {
				t.Errorf("a delayed result came after %s", took)
			}
			await(t, &results, 2)
			if got := parked(t, host, "in", 1, core.Keep); len(got) != 1 {
				t.Errorf("parked %v", got)
			}
			if got := slices.Sorted(slices.Values(results.All())); !slices.Equal(got, []string{"fails once", "works"}) {
				t.Errorf("got results of %q", got)
			}
		})
	}
}
