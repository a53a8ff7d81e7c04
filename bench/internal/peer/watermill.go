package peer

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// mill is Watermill's publisher and subscriber, without the cost of its router.
type mill struct {
	waiting
	topic     string
	publisher message.Publisher
}

// OpenWatermill starts Watermill.
func OpenWatermill(j work.Job, t *work.Tally) (_ work.Client, err error) {
	m := &mill{topic: j.Out}
	if j.Writes() {
		m.publisher, err = WatermillPublisher(j)
	}
	if err != nil || !j.Reads() {
		return m, err
	}
	subscriber, err := millSubscriber(j)
	if err != nil {
		return nil, err
	}
	messages, err := subscriber.Subscribe(context.Background(), j.In)
	// It hands out one message of each partition at a time, so a handler for each keeps their order.
	for range j.Partitions {
		go func() {
			for msg := range messages {
				handle(&j, m, t, msg.Payload, msg.Metadata[work.EventHeader])
				msg.Ack()
			}
		}()
	}
	return m, err
}

func millAMQP(j work.Job) amqp.Config {
	config := amqp.NewDurablePubSubConfig(j.Address, j.Queue)
	config.Exchange.Type = "topic"
	config.QueueBind.GenerateRoutingKey = func(string) string { return "#" }
	config.Publish.ConfirmDelivery = true
	config.Publish.ChannelPoolSize = max(1, j.Callers)
	config.Consume.Qos.PrefetchCount = j.Window
	return config
}

// WatermillPublisher returns a tuned one, whose sends wait for their confirms.
func WatermillPublisher(j work.Job) (message.Publisher, error) {
	if j.Broker == work.Rabbit {
		return amqp.NewPublisher(millAMQP(j), watermill.NopLogger{})
	}
	return kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: []string{j.Address}, OverwriteSaramaConfig: tuneSarama(j, kafka.DefaultSaramaSyncPublisherConfig()),
		Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) { return m.Metadata[keyHeader], nil }),
	}, watermill.NopLogger{})
}

func millSubscriber(j work.Job) (message.Subscriber, error) {
	if j.Broker == work.Rabbit {
		return amqp.NewSubscriber(millAMQP(j), watermill.NopLogger{})
	}
	return kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: []string{j.Address}, OverwriteSaramaConfig: tuneSarama(j, kafka.DefaultSaramaSubscriberConfig()),
		Unmarshaler: kafka.DefaultMarshaler{}, ConsumerGroup: j.Group,
	}, watermill.NopLogger{})
}

// WatermillMessage holds an order. It has no id of its own, which saves making one.
func WatermillMessage(o work.Order) *message.Message {
	m := message.NewMessage("", o.JSON())
	m.Metadata[keyHeader], m.Metadata[work.EventHeader] = o.Customer, o.Event()
	return m
}

func (m *mill) Send(o work.Order) error { return m.publisher.Publish(m.topic, WatermillMessage(o)) }
