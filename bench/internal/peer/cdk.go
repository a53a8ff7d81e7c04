package peer

import (
	"context"

	"github.com/IBM/sarama"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/kafkapubsub"
	"gocloud.dev/pubsub/rabbitpubsub"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// cdk is the Go CDK's portable topic and subscription.
type cdk struct {
	waiting
	job        work.Job
	topics     []*pubsub.Topic
	beforeSend func(as func(any) bool) error
}

// OpenCDK starts the Go CDK.
func OpenCDK(j work.Job, t *work.Tally) (_ work.Client, err error) {
	c := &cdk{job: j}
	if j.Writes() {
		err = c.openTopics()
	}
	if err != nil || !j.Reads() {
		return c, err
	}
	subscription, err := c.subscribe()
	if err == nil {
		go func() { t.Fail(c.receive(subscription, t)) }()
	}
	return c, err
}

// receive gives a processor, whose sends wait, a handler for each partition.
func (c *cdk) receive(subscription *pubsub.Subscription, t *work.Tally) error {
	finish := func(m *pubsub.Message) {
		handle(&c.job, c, t, m.Body, m.Metadata[work.EventHeader])
		m.Ack()
	}
	lanes := make([]chan *pubsub.Message, c.job.Partitions)
	for i := range lanes {
		lanes[i] = make(chan *pubsub.Message, 4096)
		go func() {
			for m := range lanes[i] {
				finish(m)
			}
		}()
	}
	for {
		m, err := subscription.Receive(context.Background())
		if err != nil {
			return err
		}
		var record *sarama.ConsumerMessage
		if c.job.Mode == work.Process && m.As(&record) {
			lanes[record.Partition] <- m
		} else {
			finish(m)
		}
	}
}

func (c *cdk) openTopics() error {
	j := c.job
	if j.Broker == work.Kafka {
		topic, err := kafkapubsub.OpenTopic([]string{j.Address}, tuneSarama(j, kafkapubsub.MinimalConfig()), j.Out, &kafkapubsub.TopicOptions{KeyName: keyHeader})
		c.topics = append(c.topics, topic)
		return err
	}
	conn, err := DialRabbit(j)
	if err != nil {
		return err
	}
	// A topic has one batch under way, so many callers are spread over several.
	for range max(1, j.Callers/512) {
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
	if j.Broker == work.Kafka {
		return kafkapubsub.OpenSubscription([]string{j.Address}, tuneSarama(j, kafkapubsub.MinimalConfig()), j.Group, []string{j.In}, nil)
	}
	conn, err := DialRabbit(j)
	if err != nil {
		return nil, err
	}
	// The prefetch stays unlimited: a batch that a limit keeps from filling holds up acks for 50 ms.
	return rabbitpubsub.OpenSubscription(conn, j.Queue(j.In), nil), nil
}

func (c *cdk) Send(o work.Order) error {
	return c.topics[o.ID%len(c.topics)].Send(context.Background(), &pubsub.Message{
		Body: o.JSON(), Metadata: map[string]string{keyHeader: o.Customer, work.EventHeader: o.Event()}, BeforeSend: c.beforeSend,
	})
}
