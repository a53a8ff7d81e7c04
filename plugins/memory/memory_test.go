package memory_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

func TestConformance(t *testing.T) {
	conformance.Test(t, conformance.Target{Command: conformance.Build(t, "./cmd/streamhost-memory")})
}

func TestConformanceLinked(t *testing.T) {
	conformance.Test(t, conformance.Target{Plugin: &memory.Plugin})
}

func TestManual(t *testing.T) {
	sdktest.CheckOptionTables(t, memory.Plugin.Spec, "../../docs/reference/memory-options.md")
}

func TestAFullQueueHoldsTheSenderUntilAnAck(t *testing.T) {
	for _, options := range []sdk.Options{{"max-messages": "2"}, {"max-bytes": "10"}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			binder, err := memory.Plugin.Open(ctx, sdk.Config{Options: options, Logger: slog.Default()})
			check(err)
			consumer, err := binder.BindConsumer(ctx, sdk.ConsumerSpec{Destination: "d", Group: "g"})
			check(err)
			producer, err := binder.BindProducer(ctx, sdk.ProducerSpec{Destination: "d"})
			check(err)

			m := sdk.Message{Payload: []byte("12345")}
			var outcomes []error
			batch := sdk.NewBatch([]sdk.Message{m, m, m, m}, func(o []error) { outcomes = o })
			sent := make(chan error, 1)
			go func() { sent <- producer.Send(ctx, batch) }()
			receive := func(want int) []sdk.Delivery {
				t.Helper()
				synctest.Wait()
				deliveries, err := consumer.Receive(ctx, sdk.Limit{Messages: 10, Bytes: 1000})
				check(err)
				if len(deliveries) != want || len(sent) != 0 {
					t.Fatalf("%v: got %d messages with %d sends finished; want %d with the sender waiting", options, len(deliveries), len(sent), want)
				}
				return deliveries
			}
			_, err = consumer.Settle(ctx, []sdk.Settlement{{Token: receive(2)[0].Token, Action: sdk.Ack}})
			check(err)
			receive(1)

			cancel()
			batch.ResolveRest(<-sent)
			if outcomes[2] != nil || !errors.Is(outcomes[3], context.Canceled) {
				t.Fatalf("outcomes are %v; want only the last one unknown", outcomes)
			}
		})
	}
}

func TestWatchTellsOfADeletedSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		binder, _ := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
		consumer, _ := binder.BindConsumer(t.Context(), sdk.ConsumerSpec{Destination: "d", Group: "g"})
		lost := make(chan error, 1)
		go func() { lost <- consumer.(sdk.Watcher).Watch(t.Context()) }()
		synctest.Wait()
		if len(lost) > 0 {
			t.Fatalf("a healthy consumer is lost with %v", <-lost)
		}
		_ = binder.(sdk.Deleter).Delete(t.Context(), "d", []string{"g"}, 1)
		if err := <-lost; err == nil {
			t.Error("the loss has no reason")
		}
	})
}
