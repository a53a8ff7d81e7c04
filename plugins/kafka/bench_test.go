package kafka_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

// The benchmarks set the linked binder beside sarama's own producer and
// consumer, with 256-byte payloads and two headers, one of which always differs.

func benchMessages() []sdk.Message {
	messages := make([]sdk.Message, 256)
	for i := range messages {
		messages[i] = sdk.Message{Payload: make([]byte, 256), Headers: headers(map[string]any{"kind": "order", "n": strconv.Itoa(i)})}
	}
	return messages
}

func (r *rig) flood(producer sdk.Producer, count int) {
	var confirmed sync.WaitGroup
	messages, room := benchMessages(), make(chan struct{}, 16)
	for ; count > 0; count -= len(messages) {
		room <- struct{}{}
		confirmed.Add(1)
		r.ok(producer.Send(r.ctx, sdk.NewBatch(messages[:min(count, len(messages))], func(outcomes []error) {
			if outcomes != nil {
				r.Error(slices.Compact(outcomes))
			}
			<-room
			confirmed.Done()
		})))
	}
	confirmed.Wait()
}

// idempotentConfig gives sarama's producer the binder's guarantees and batch size.
func idempotentConfig() *sarama.Config {
	config := plainConfig()
	config.Producer.Idempotent, config.Net.MaxOpenRequests, config.Producer.MaxMessageBytes = true, 1, 512<<10
	return config
}

func plainRecord(topic string) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(make([]byte, 256)), Headers: []sarama.RecordHeader{
		{Key: []byte("kind"), Value: []byte("order")}, {Key: []byte("n"), Value: []byte("1")},
	}}
}

func BenchmarkBroker(b *testing.B) {
	address := testbroker.Kafka(b)
	run := func(name string, body func(*testing.B, *rig, sdk.Producer)) {
		b.Run(name, func(b *testing.B) {
			r := rigOn(b, address)
			producer := r.producer(1)
			b.ReportAllocs()
			b.ResetTimer()
			body(b, r, producer)
			b.StopTimer()
		})
	}
	run("publish/binder", func(b *testing.B, r *rig, producer sdk.Producer) { r.flood(producer, b.N) })
	run("publish/sarama", func(b *testing.B, r *rig, _ sdk.Producer) {
		producer, record := must(sarama.NewAsyncProducer([]string{address}, idempotentConfig())), plainRecord(r.topic)
		go func() {
			for range b.N {
				producer.Input() <- new(*record)
			}
		}()
		for range b.N {
			select {
			case <-producer.Successes():
			case err := <-producer.Errors():
				b.Fatal(err)
			}
		}
		r.ok(producer.Close())
	})
	run("one-sender/binder", func(b *testing.B, r *rig, producer sdk.Producer) {
		messages := benchMessages()
		for i := range b.N {
			r.send(producer, messages[i%len(messages)])
		}
	})
	run("one-sender/sarama", func(b *testing.B, r *rig, _ sdk.Producer) {
		producer := must(sarama.NewSyncProducer([]string{address}, idempotentConfig()))
		for range b.N {
			_, _, err := producer.SendMessage(plainRecord(r.topic))
			r.ok(err)
		}
		r.ok(producer.Close())
	})
	run("consume/binder", func(b *testing.B, r *rig, producer sdk.Producer) {
		r.flood(producer, b.N)
		in := r.consumer()
		b.ResetTimer()
		for count := 0; count < b.N; {
			deliveries := must(in.Receive(r.ctx, window))
			in.settle(sdk.Ack, deliveries...)
			count += len(deliveries)
		}
	})
	run("consume/sarama", func(b *testing.B, r *rig, producer sdk.Producer) {
		r.flood(producer, b.N)
		reader := must(must(sarama.NewConsumerFromClient(r.client)).ConsumePartition(r.topic, 0, 0))
		b.ResetTimer()
		for range b.N {
			<-reader.Messages()
		}
		b.StopTimer()
		r.ok(reader.Close())
	})
}
