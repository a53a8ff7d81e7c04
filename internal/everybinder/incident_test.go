package everybinder

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func awaitCount(t *testing.T, count func(context.Context, string) (int64, error), want int64) {
	t.Helper()
	testkit.Await(t, func() error {
		if got, err := count(t.Context(), "in"); got != want || err != nil {
			return errors.Join(fmt.Errorf("counted %d, want %d", got, want), err)
		}
		return nil
	})
}

func TestParkedMessagesAreCounted(t *testing.T) {
	test := func(t *testing.T, b *broker) {
		host := b.start(retrying("max-attempts: 1"), func(h *core.Host) {
			core.Consume(h, "in", func(context.Context, core.Message[string]) error { return errors.New("no") })
		})
		awaitCount(t, host.CountParked, 0)
		for i := range 5 {
			testkit.Must(t, host.Send(t.Context(), "out", fmt.Sprint(i)))
		}
		awaitCount(t, host.CountParked, 5)
		testkit.Must(t, host.VisitParked(t.Context(), "in", func(m core.ParkedMessage) (core.Verdict, error) {
			return map[string]core.Verdict{"0": core.Purge, "3": core.Purge}[string(m.Payload)], nil
		}))
		awaitCount(t, host.CountParked, 3)
	}
	onEveryBinder(t, test)
	t.Run("kafka with the markers of transactions", func(t *testing.T) {
		b := newBroker(t, "kafka")
		b.settings = append(b.settings, "streamhost.kafka.binder.transaction.transaction-id-prefix="+b.name)
		test(t, b)
	})
}

func TestRetryNowEndsOneWait(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var got calls
		host := b.start(retrying("retry-delays: [1h, 1h]"), func(h *core.Host) {
			core.Consume(h, "in", func(_ context.Context, m core.Message[string]) error {
				got.note(m)
				return errors.New("no")
			})
		})
		if b.binder == "memory" {
			testkit.WantError(t, host.RetryNow(t.Context(), "in"), errors.ErrUnsupported)
			return
		}
		const count = 300 // more than are moved at a time
		for i := range count {
			testkit.Must(t, host.Send(t.Context(), "out", fmt.Sprint(i), core.ID(fmt.Sprint("id-", i))))
		}
		for round := int64(1); round <= 2; round++ {
			testkit.Eventually(t, "a round of failures", func() bool { return status(host, "in").Retried >= round*count })
			awaitCount(t, host.Waiting, count)
			if calls := got.Len(); calls != int(round*count) {
				t.Fatalf("%d calls in %d rounds", calls, round)
			}
			testkit.Must(t, host.RetryNow(t.Context(), "in"))
		}
		for _, m := range parked(t, host, "in", count, core.Keep) {
			if m.ID != "id-"+string(m.Payload) || m.Destination != b.name {
				t.Errorf("%s is parked with the id %q, from %q", m.Payload, m.ID, m.Destination)
			}
		}
		awaitCount(t, host.Waiting, 0)
	})
}

func TestCountingCreatesNothing(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		group := b.name + "-a"
		host := b.start(fmt.Sprintf("bindings.in: {destination: NAME, group: %s}\nbindings.dead: {destination: %q, group: %[1]s}",
			group, parking.Destination(b.name, group)), func(h *core.Host) {
			core.Consume(h, "in", func(context.Context, core.Message[string]) error { return nil })
		})
		awaitCount(t, host.CountParked, 0)
		_, err := host.Lag(t.Context(), "dead")
		testkit.WantError(t, err, sdk.ErrInvalid)
	})
}
