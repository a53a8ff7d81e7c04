package main

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/kafkapubsub"
	"gocloud.dev/pubsub/rabbitpubsub"
)

// cdkTopics is how many a tuned sender spreads its callers over. On RabbitMQ a topic has one batch under way.
const cdkTopics = 2

// cdk is the Go CDK's portable topic and subscription.
type cdk struct {
	closers
	job        job
	headers    map[string]string
	topics     []*pubsub.Topic
	beforeSend func(as func(any) bool) error
}

func openCDK(j job, t *tally) (client, error) {
	c := &cdk{job: j, headers: headers(j.Headers)}
	if j.writes() {
		if err := c.openTopics(); err != nil {
			return nil, err
		}
	}
	for _, topic := range c.topics {
		c.add(func() error { return topic.Shutdown(context.Background()) })
	}
	if !j.receives() {
		return c, nil
	}
	subscription, err := c.subscribe()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			m, err := subscription.Receive(ctx)
			if err != nil {
				t.fail(err)
				return
			}
			relay(&c.job, c, t, m.Body, m.Metadata[firstHeader] == firstValue)
			m.Ack()
		}
	}()
	c.add(func() error {
		cancel()
		<-stopped
		return subscription.Shutdown(context.Background())
	})
	return c, nil
}

func (c *cdk) openTopics() error {
	j := c.job
	if j.Broker == kafka {
		topic, err := kafkapubsub.OpenTopic(kafkaBrokers(), j.peerSarama(kafkapubsub.MinimalConfig()), j.Out, nil)
		c.topics = append(c.topics, topic)
		return err
	}
	conn, err := c.dialRabbit()
	if err != nil {
		return err
	}
	count := 1
	if j.Tuned && j.Callers >= cdkTopics {
		count = cdkTopics
	}
	for range count {
		c.topics = append(c.topics, rabbitpubsub.OpenTopic(conn, j.Out, nil))
	}
	c.beforeSend = func(as func(any) bool) error {
		var publishing *amqp.Publishing
		as(&publishing)
		publishing.DeliveryMode = amqp.Persistent
		return nil
	}
	return nil
}

func (c *cdk) subscribe() (*pubsub.Subscription, error) {
	j := c.job
	if j.Broker == kafka {
		return kafkapubsub.OpenSubscription(kafkaBrokers(), j.peerSarama(kafkapubsub.MinimalConfig()), j.Group, []string{j.In}, nil)
	}
	conn, err := c.dialRabbit()
	if err != nil {
		return nil, err
	}
	// The prefetch stays unlimited: a batch that a limit keeps from filling holds up acks for 50 ms.
	return rabbitpubsub.OpenSubscription(conn, j.queue(j.In), nil), nil
}

func (c *cdk) send(n int, body []byte) error {
	return c.topics[n%len(c.topics)].Send(context.Background(), &pubsub.Message{Body: body, Metadata: c.headers, BeforeSend: c.beforeSend})
}
