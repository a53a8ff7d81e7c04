package launcher

import (
	"testing"

	"github.com/streamhost/streamhost/sdk"
)

// These benchmarks cross the boundary to a real process that does next to
// nothing. One operation is one message, and allocations are the host's.

var benchMessage = func() sdk.Message {
	var headers sdk.HeaderBuilder
	headers.AddText("id", "0123456789abcdef")
	headers.AddText("source", "benchmark")
	return sdk.Message{Payload: make([]byte, 256), ContentType: "application/json", Headers: headers.Headers()}
}()

func benchPlugin(b *testing.B) *fixture {
	b.ReportAllocs()
	return open(b, manifest("plugin"), sdk.Options{"quiet": "true"})
}

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s") }

func BenchmarkSend(b *testing.B) {
	const batchSize = 256
	f := benchPlugin(b)
	producer := f.producer("discard")
	messages := make([]sdk.Message, batchSize)
	for i := range messages {
		messages[i] = benchMessage
	}
	window := make(chan struct{}, wide.Messages/batchSize)
	b.ResetTimer()
	for left := b.N; left > 0; left -= batchSize {
		window <- struct{}{}
		check(b, producer.Send(f.ctx, sdk.NewBatch(messages[:min(left, batchSize)], func([]error) { <-window })))
	}
	check(b, producer.Close(f.ctx))
	reportRate(b)
}

// BenchmarkReceive holds at most a window of messages unacked, as the host does.
func BenchmarkReceive(b *testing.B) {
	f := benchPlugin(b)
	consumer := f.consumer("endless")
	received, freed := make(chan []sdk.Delivery, wide.Messages), make(chan int, wide.Messages)
	go func() {
		defer close(freed)
		var acks []sdk.Settlement
		for deliveries := range received {
			acks = acks[:0]
			for i := range deliveries {
				acks = append(acks, sdk.Settlement{Token: deliveries[i].Token, Action: sdk.Ack})
			}
			if _, err := consumer.Settle(f.ctx, acks); err != nil {
				b.Error(err)
			}
			freed <- len(acks)
		}
	}()
	b.ResetTimer()
	for left, free := b.N, wide.Messages; left > 0; {
		for free == 0 || len(freed) > 0 {
			free += <-freed
		}
		deliveries := must(consumer.Receive(f.ctx, sdk.Limit{Messages: free, Bytes: wide.Bytes}))(b)
		left, free = left-len(deliveries), free-len(deliveries)
		received <- deliveries
	}
	close(received)
	for range freed { //nolint:revive // This waits for the last acks.
	}
	reportRate(b)
}

// BenchmarkRoundTrip waits for each confirm before it sends the next message.
func BenchmarkRoundTrip(b *testing.B) {
	f := benchPlugin(b)
	producer, messages, confirmed := f.producer("discard"), []sdk.Message{benchMessage}, make(chan []error, 1)
	done := func(outcomes []error) { confirmed <- outcomes }
	for b.Loop() {
		if err := producer.Send(f.ctx, sdk.NewBatch(messages, done)); err != nil || <-confirmed != nil {
			b.Fatal("a message was not confirmed")
		}
	}
}
