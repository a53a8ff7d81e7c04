package everybinder

import (
	"context"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

const competing = `bindings:
  out: {destination: NAME, producer: {required-groups: NAME-a}}
  first: {destination: NAME, group: NAME-a, consumer: {auto-startup: false}}
  second: {destination: NAME, group: NAME-a, consumer: {auto-startup: false}}
`

// onEveryQueue is like onEveryBinder, with a quorum queue too, and gives the test its settings.
func onEveryQueue(t *testing.T, test func(t *testing.T, b *broker, yaml string)) {
	t.Parallel()
	for binder := range binders {
		t.Run(binder, func(t *testing.T) { test(t, newBroker(t, binder), competing) })
	}
	t.Run("quorum", func(t *testing.T) {
		test(t, newBroker(t, "rabbit"), competing+"rabbit.default: {consumer.quorum.enabled: true, producer.quorum.enabled: true}\n")
	})
}

func sendNumbers(t *testing.T, out *core.Sender[int], count int) {
	t.Helper()
	for i := range count {
		out.SendAsync(t.Context(), i)
	}
	testkit.Must(t, out.Flush(t.Context()))
}

func TestASlowMemberLeavesTheBacklogToOthers(t *testing.T) {
	onEveryQueue(t, func(t *testing.T, b *broker, yaml string) {
		if b.binder == "kafka" {
			t.Skip("a member has its partitions to itself")
		}
		const count = 300
		var slow, quick testkit.List[int]
		var out *core.Sender[int]
		host := b.start(yaml, func(h *core.Host) {
			out = core.Output[int](h, "out")
			core.Consume(h, "first", func(_ context.Context, m core.Message[int]) error {
				slow.Add(m.Payload)
				<-t.Context().Done()
				return nil
			})
			core.Consume(h, "second", func(_ context.Context, m core.Message[int]) error { quick.Add(m.Payload); return nil })
		})
		sendNumbers(t, out, count)
		testkit.Must(t, host.StartBinding(t.Context(), "first"))
		await(t, &slow, 1)
		testkit.Must(t, host.StartBinding(t.Context(), "second"))
		await(t, &quick, count-2)
	})
}

func TestAWindowGrowsForHoldsAndKeepsTheOrder(t *testing.T) {
	onEveryQueue(t, func(t *testing.T, b *broker, yaml string) {
		const count, together = 2000, 200
		var got testkit.List[int]
		var held []*core.Receipt
		var out *core.Sender[int]
		host := b.start(yaml, func(h *core.Host) {
			out = core.Output[int](h, "out")
			core.Consume(h, "first", func(ctx context.Context, m core.Message[int]) error {
				held = append(held, core.Hold(ctx))
				if len(held) == together {
					for _, receipt := range held {
						_ = receipt.Ack() // a failure shows as a repeat
					}
					held = nil
				}
				got.Add(m.Payload)
				return nil
			})
		})
		sendNumbers(t, out, count)
		testkit.Must(t, host.StartBinding(t.Context(), "first"))
		for i, payload := range await(t, &got, count) {
			if payload != i {
				t.Fatalf("got %d for message %d", payload, i)
			}
		}
	})
}
