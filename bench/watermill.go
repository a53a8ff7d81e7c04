package main

import (
	"context"
	"maps"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
)

// goChannelWindow bounds a tuned GoChannel, which otherwise parks two goroutines for each message that waits.
const goChannelWindow = 64

// mill is Watermill's publisher and subscriber, without the cost of its router.
type mill struct {
	closers
	job       job
	headers   message.Metadata
	publisher message.Publisher
	window    chan struct{}
}

func openWatermill(j job, t *tally) (client, error) {
	m := &mill{job: j, headers: headers(j.Headers)}
	newPublisher, newSubscriber := m.constructors()
	var err error
	if j.writes() {
		if m.publisher, err = newPublisher(); err != nil {
			return nil, err
		}
		m.add(m.publisher.Close)
	}
	if !j.receives() {
		return m, nil
	}
	subscriber, err := newSubscriber()
	if err != nil {
		return nil, err
	}
	m.add(subscriber.Close)
	messages, err := subscriber.Subscribe(context.Background(), j.In)
	if err != nil {
		return nil, err
	}
	go func() {
		for msg := range messages {
			relay(&m.job, m, t, msg.Payload, msg.Metadata[firstHeader] == firstValue)
			msg.Ack()
			if m.window != nil {
				<-m.window
			}
		}
	}()
	return m, nil
}

func (m *mill) constructors() (func() (message.Publisher, error), func() (message.Subscriber, error)) {
	j, log := m.job, watermill.NopLogger{}
	switch j.Broker {
	case rabbit:
		config := wamqp.NewDurablePubSubConfig(rabbitURL(), j.queue)
		config.Exchange.Type = "topic"
		config.QueueBind.GenerateRoutingKey = func(string) string { return "#" }
		config.Publish.ConfirmDelivery = true
		if j.Tuned {
			config.Publish.ChannelPoolSize = max(1, j.Callers)
			config.Consume.Qos.PrefetchCount = tunedPrefetch
		}
		return func() (message.Publisher, error) { return wamqp.NewPublisher(config, log) },
			func() (message.Subscriber, error) { return wamqp.NewSubscriber(config, log) }
	case kafka:
		out := wkafka.PublisherConfig{
			Brokers: kafkaBrokers(), Marshaler: wkafka.DefaultMarshaler{},
			OverwriteSaramaConfig: j.peerSarama(wkafka.DefaultSaramaSyncPublisherConfig()),
		}
		in := wkafka.SubscriberConfig{
			Brokers: kafkaBrokers(), Unmarshaler: wkafka.DefaultMarshaler{}, ConsumerGroup: j.Group,
			OverwriteSaramaConfig: j.peerSarama(wkafka.DefaultSaramaSubscriberConfig()),
		}
		return func() (message.Publisher, error) { return wkafka.NewPublisher(out, log) },
			func() (message.Subscriber, error) { return wkafka.NewSubscriber(in, log) }
	}
	// GoChannel keeps order only if each send waits for the handler.
	config := gochannel.Config{BlockPublishUntilSubscriberAck: !j.Unordered}
	if j.Tuned {
		config.OutputChannelBuffer = goChannelWindow
		m.window = make(chan struct{}, goChannelWindow)
	}
	channel := gochannel.NewGoChannel(config, log)
	return func() (message.Publisher, error) { return channel, nil },
		func() (message.Subscriber, error) { return channel, nil }
}

func (m *mill) send(_ int, body []byte) error {
	if m.window != nil {
		m.window <- struct{}{}
	}
	id := ""
	if !m.job.Tuned {
		id = watermill.NewUUID()
	}
	msg := message.NewMessage(id, body)
	maps.Copy(msg.Metadata, m.headers)
	return m.publisher.Publish(m.job.Out, msg)
}
