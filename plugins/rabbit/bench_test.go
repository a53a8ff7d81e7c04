package rabbit_test

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

// Each benchmark has the plain client beside the linked binder.

const benchWindow = 1024

var benchBody = make([]byte, 256)

func (f *fixture) pipeline(out *sender, count, batchSize, batches int) {
	message := sdk.Message{Payload: benchBody, ContentType: "text/plain", Headers: f.headers(map[string]any{"a": "b", "n": 1})}
	messages := slices.Repeat([]sdk.Message{message}, batchSize)
	var flying []<-chan []error
	for count > 0 || len(flying) > 0 {
		if size := min(count, batchSize); size > 0 && len(flying) < batches {
			flying, count = append(flying, out.start(messages[:size]...)), count-size
		} else {
			check(f, (<-flying[0])[0])
			flying = flying[1:]
		}
	}
}

func BenchmarkPublish(b *testing.B) {
	for name, window := range map[string]int{"pipelined": benchWindow, "waiting": 1} {
		b.Run(name+"/plain", func(b *testing.B) {
			f := newFixture(b, testbroker.Rabbit(b), nil)
			f.producer(nil, group)
			channel := must(f.conn.Channel())(b)
			check(b, channel.Confirm(false))
			message := amqp.Publishing{Body: benchBody, ContentType: "text/plain", DeliveryMode: amqp.Persistent, Headers: amqp.Table{"a": "b", "n": 1}}
			flying := make([]*amqp.DeferredConfirmation, window)
			b.ResetTimer()
			for i := range b.N + window {
				if i >= window && !flying[i%window].Wait() {
					b.Fatal("not confirmed")
				}
				if i < b.N {
					flying[i%window] = must(channel.PublishWithDeferredConfirm(f.name, f.name, true, false, message))(b)
				}
			}
			b.StopTimer()
		})
		b.Run(name+"/binder", func(b *testing.B) {
			f := newFixture(b, testbroker.Rabbit(b), nil)
			out := f.producer(nil, group)
			b.ResetTimer()
			f.pipeline(out, b.N, min(window, 64), max(window/64, 1))
			b.StopTimer()
		})
	}
}

func BenchmarkConsume(b *testing.B) {
	fill := func(b *testing.B) *fixture {
		f := newFixture(b, testbroker.Rabbit(b), nil)
		f.pipeline(f.producer(nil, group), b.N, 64, 16)
		b.ResetTimer()
		return f
	}
	b.Run("plain", func(b *testing.B) {
		f := fill(b)
		channel := must(f.conn.Channel())(b)
		check(b, channel.Qos(256, 0, false))
		deliveries := must(channel.Consume(f.queue, "", false, false, false, false, nil))(b)
		for i := range b.N {
			if delivery := <-deliveries; i%64 == 63 {
				check(b, delivery.Ack(true))
			}
		}
		b.StopTimer()
	})
	b.Run("binder", func(b *testing.B) {
		f := fill(b)
		in := f.consumer(nil)
		for left := b.N; left > 0; {
			got := must(in.Receive(f.ctx, sdk.Limit{Messages: 256}))(b)
			check(b, in.try(sdk.Ack, "", got...))
			left -= len(got)
		}
		b.StopTimer()
	})
}
