package core_test

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

func TestSendWindowFollowsTheRoundTrip(t *testing.T) {
	for name, c := range map[string]struct {
		trip, perMessage time.Duration
		settings         []string
		least, most      int64
	}{
		"far":      {trip: 30 * time.Millisecond, least: 3 * 4096, most: 1 << 15},
		"slow":     {trip: 30 * time.Millisecond, perMessage: 50 * time.Microsecond, least: 4096, most: 4096},
		"explicit": {trip: 30 * time.Millisecond, settings: []string{"bindings.out.producer.window=4096"}, least: 4096, most: 4096},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				host := r.host(c.settings...)
				out := core.Output[[]byte](host, "out")
				var free time.Time
				var peak int64
				r.onSend = func(_ sdk.ProducerSpec, batch *sdk.Batch, _ func() error) error {
					free = time.Now().Add(max(time.Until(free), 0) + time.Duration(len(batch.Messages))*c.perMessage)
					time.AfterFunc(time.Until(free)+c.trip, func() { batch.ResolveRest(nil) })
					return nil
				}
				must(t, host.Start(t.Context()))
				must(t, out.Send(t.Context(), nil))
				for range 40_000 {
					out.SendAsync(t.Context(), nil)
					peak = max(peak, status(t, host, "out").InFlight)
				}
				must(t, out.Flush(t.Context()))
				if peak < c.least || peak > c.most {
					t.Errorf("%d messages were unconfirmed, want %d to %d", peak, c.least, c.most)
				}
			})
		})
	}
}
