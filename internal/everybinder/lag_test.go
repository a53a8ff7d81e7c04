package everybinder

import (
	"context"
	"slices"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestLagCountsWhatEachPartitionHasLeft(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		host := b.start(`bindings:
  out: {destination: NAME, producer: {partition-count: 2}}
  first: {destination: NAME, group: NAME-a, consumer: {partitioned: true, instance-count: 2, instance-index: 0}}
  second: {destination: NAME, group: NAME-a, consumer: {partitioned: true, instance-count: 2, instance-index: 1}}
  unknown: {destination: NAME, group: NAME-b, consumer: {auto-startup: false}}
`, func(h *core.Host) {
			core.PartitionBy(h, "out", func(m core.Message[string]) any { return len(m.Payload) })
			core.Output[string](h, "out")
			core.Consume(h, "first", got.handler(nil))
			core.Consume(h, "second", got.handler(nil))
		})
		send := func(payloads ...string) {
			for _, payload := range payloads {
				testkit.Must(t, host.Send(t.Context(), "out", payload))
			}
		}
		awaitBacklogs := func(want ...int64) {
			t.Helper()
			testkit.Eventually(t, "other backlogs are reported", func() bool {
				positions, _ := host.Lag(t.Context(), "first") // a log has no position before the first commit
				return slices.EqualFunc(positions, want, func(p core.Position, n int64) bool { return p.Backlog == n })
			})
		}
		send("even", "odd")
		await(t, &got.List, 2)
		awaitBacklogs(0, 0)
		testkit.Must(t, host.StopBinding(context.Background(), "first"))
		testkit.Must(t, host.StopBinding(context.Background(), "second"))
		send("even", "odd", "odd")
		awaitBacklogs(1, 2)
		_, err := host.Lag(t.Context(), "unknown")
		testkit.WantError(t, err, sdk.ErrInvalid)
	})
}
