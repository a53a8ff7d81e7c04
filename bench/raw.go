package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rcrowley/go-metrics"
)

const (
	// These are the unconfirmed messages with which each broker is fastest.
	kafkaWindow, rabbitWindow = 4096, 1024

	tunedPrefetch = 1024
	maxRecord     = 4 << 20
	rawAckEvery   = 256
)

// raw is a broker's Go client with nothing on top. It also fills and reads back the others' destinations.
type raw struct {
	closers
	job     job
	tally   *tally
	publish func(body []byte) error

	mu          sync.Mutex
	confirmed   sync.Cond
	unconfirmed int
	err         error
}

func openRaw(j job, t *tally) (client, error) {
	r := &raw{job: j, tally: t}
	r.confirmed.L = &r.mu
	output, input := r.rabbitOutput, r.rabbitInput
	switch j.Broker {
	case kafka:
		output, input = r.kafkaOutput, r.kafkaInput
	case nats:
		output, input = r.natsOutput, r.natsInput
	case redis:
		output, input = r.redisOutput, r.redisInput
	}
	var err error
	if j.writes() {
		err = output()
	}
	if err == nil && j.receives() {
		err = input()
	}
	return r, err
}

func (r *raw) send(_ int, body []byte) error {
	r.mu.Lock()
	r.unconfirmed++
	r.mu.Unlock()
	if err := r.publish(body); err != nil {
		return err
	}
	if r.job.Callers > 0 {
		return r.flush()
	}
	if r.job.Broker == rabbit {
		return r.drainTo(rabbitWindow - 1)
	}
	return r.drainTo(kafkaWindow - 1)
}

func (r *raw) flush() error { return r.drainTo(0) }

func (r *raw) drainTo(unconfirmed int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.unconfirmed > unconfirmed && r.err == nil {
		r.confirmed.Wait()
	}
	return r.err
}

func (r *raw) settle(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unconfirmed--
	if r.err == nil {
		r.err = err
	}
	r.confirmed.Broadcast()
}

// handle reports whether all messages so far may be acked, which a processor lets wait for a run of confirms.
func (r *raw) handle(handled int, body []byte, header bool) bool {
	relay(&r.job, r, r.tally, body, header)
	if handled%rawAckEvery != 0 {
		return false
	}
	err := r.flush()
	r.tally.fail(err)
	return err == nil
}

func (c *closers) dialRabbit() (*amqp.Connection, error) {
	conn, err := amqp.Dial(rabbitURL())
	if err == nil {
		c.add(conn.Close)
	}
	return conn, err
}

func (c *closers) rabbitChannel() (*amqp.Channel, error) {
	conn, err := c.dialRabbit()
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

func (r *raw) rabbitOutput() error {
	ch, err := r.rabbitChannel()
	if err != nil {
		return err
	}
	table := amqp.Table{}
	for name, value := range headers(r.job.Headers) {
		table[name] = value
	}
	r.publish = func(body []byte) error {
		return ch.Publish(r.job.Out, r.job.Out, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: table, Body: body})
	}
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, rabbitWindow))
	go func() {
		for confirm := range confirms {
			if confirm.Ack {
				r.settle(nil)
			} else {
				r.settle(errors.New("RabbitMQ refused a message"))
			}
		}
		r.settle(amqp.ErrClosed)
	}()
	return ch.Confirm(false)
}

func (r *raw) rabbitInput() error {
	ch, err := r.rabbitChannel()
	if err != nil {
		return err
	}
	if err := ch.Qos(tunedPrefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(r.job.queue(r.job.In), "bench", false, false, false, false, nil)
	if err != nil {
		return err
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		for d := range deliveries {
			if r.handle(int(d.DeliveryTag), d.Body, d.Headers[firstHeader] == firstValue) {
				r.tally.fail(d.Ack(true))
			}
		}
	})
	r.add(func() error {
		err := ch.Cancel("bench", false)
		reader.Wait()
		return errors.Join(err, r.flush(), ch.Ack(0, true), ch.Close()) // tag 0 stands for all
	})
	return nil
}

// saramaConfig changes what every contestant needs for the same guarantees on Kafka 4, and tunes the rest if asked.
func saramaConfig(c *sarama.Config, tuned bool) *sarama.Config {
	c.Version = sarama.V3_6_0_0
	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Return.Successes = true
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	if tuned {
		metrics.UseNilMetrics = true
		c.ChannelBufferSize = kafkaWindow
		c.Net.MaxOpenRequests = 1 // what gathers meanwhile goes as one batch, with no timer
		c.Consumer.Fetch.Default = 4 << 20
		c.Consumer.MaxWaitTime = 100 * time.Millisecond // closing waits for an idle fetch
	}
	return c
}

// peerSarama is saramaConfig for a peer.
func (j job) peerSarama(c *sarama.Config) *sarama.Config {
	if j.Feature == lingering {
		c.Producer.Flush.Messages, c.Producer.Flush.Frequency = j.Callers/2, time.Millisecond
	}
	return saramaConfig(c, j.Tuned)
}

func (r *raw) kafkaOutput() error {
	config := saramaConfig(sarama.NewConfig(), true)
	config.Producer.MaxMessageBytes = maxRecord
	config.Producer.Idempotent = true // or a retry could reorder what is pipelined
	producer, err := sarama.NewAsyncProducer(kafkaBrokers(), config)
	if err != nil {
		return err
	}
	r.add(producer.Close)
	var records []sarama.RecordHeader
	for name, value := range headers(r.job.Headers) {
		records = append(records, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
	}
	r.publish = func(body []byte) error {
		producer.Input() <- &sarama.ProducerMessage{Topic: r.job.Out, Value: sarama.ByteEncoder(body), Headers: records}
		return nil
	}
	go func() {
		for range producer.Successes() {
			r.settle(nil)
		}
	}()
	go func() {
		for err := range producer.Errors() {
			r.settle(err)
		}
	}()
	return nil
}

func (r *raw) kafkaInput() error {
	config := saramaConfig(sarama.NewConfig(), true)
	if r.job.Committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	member, err := sarama.NewConsumerGroup(kafkaBrokers(), rawGroup(r.job.In), config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var reader sync.WaitGroup
	reader.Go(func() { r.tally.fail(member.Consume(ctx, []string{r.job.In}, r)) })
	r.add(func() error {
		cancel()
		reader.Wait()
		return member.Close()
	})
	return nil
}

func (*raw) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*raw) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r *raw) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	var m *sarama.ConsumerMessage
	for m = range claim.Messages() {
		header := false
		for _, h := range m.Headers {
			header = header || string(h.Key) == firstHeader && string(h.Value) == firstValue
		}
		if r.handle(int(m.Offset), m.Value, header) {
			session.MarkMessage(m, "")
		}
	}
	err := r.flush()
	if m != nil && err == nil {
		session.MarkMessage(m, "")
	}
	return err
}
