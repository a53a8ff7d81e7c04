package kafka_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

const patience = 60 * time.Second

var window = sdk.Limit{Messages: 1024, Bytes: 16 << 20}

// rig is a linked binder, a fresh topic and group, and a plain client to check them with.
type rig struct {
	testing.TB
	ctx          context.Context
	address      string
	binder       sdk.Binder
	topic, group string
	log          *logBuffer
	client       sarama.Client
	admin        sarama.ClusterAdmin
}

type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.Lock()
	defer l.Unlock()
	return l.text.String()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newRig runs the test in parallel on the shared broker. The options are the binder's, as name=value.
func newRig(t *testing.T, options ...string) *rig {
	address := testbroker.Kafka(t)
	t.Parallel()
	return rigOn(t, address, options...)
}

func rigOn(t testing.TB, address string, options ...string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	name := "t" + strings.ToLower(rand.Text()[:12])
	r := &rig{TB: t, ctx: ctx, address: address, topic: name, group: name + "-g", log: &logBuffer{}}
	r.client = must(sarama.NewClient([]string{address}, plainConfig()))
	r.admin = must(sarama.NewClusterAdminFromClient(r.client))
	t.Cleanup(func() { _ = r.admin.Close() })
	r.binder = r.open(options...)
	cleaner := r.open()
	t.Cleanup(func() { r.ok(cleaner.(sdk.Deleter).Delete(ctx, r.topic, []string{r.group}, 1)) })
	return r
}

// needsKafka skips a test of something for which the manual asks for a later release.
func needsKafka(t *testing.T, release, what string) {
	if testbroker.KafkaBefore(release) {
		t.Skipf("%s needs Kafka %s", what, release)
	}
}

func plainConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Metadata.Full, config.Metadata.AllowAutoTopicCreation = false, false
	config.Metadata.Retry.Max, config.Metadata.Retry.Backoff = 100, 50*time.Millisecond
	config.Admin.Timeout = patience
	config.Producer.Return.Successes, config.Producer.RequiredAcks = true, sarama.WaitForAll
	config.Producer.Partitioner, config.Producer.Retry.Max = sarama.NewManualPartitioner, 100
	config.Producer.MaxMessageBytes = 8 << 20
	config.Consumer.Offsets.Initial, config.Consumer.MaxWaitTime = sarama.OffsetOldest, 20*time.Millisecond
	return config
}

func optionsOf(pairs ...string) sdk.Options {
	options := sdk.Options{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		options[name] = value
	}
	return options
}

func (r *rig) open(options ...string) sdk.Binder {
	binder := must(kafka.Plugin.Open(r.ctx, sdk.Config{
		Options: optionsOf(append([]string{"brokers=" + r.address}, options...)...), MaxMessageBytes: 4 << 20,
		Logger: slog.New(slog.NewTextHandler(r.log, nil)),
	}))
	r.Cleanup(func() { r.ok(binder.Close(r.ctx)) })
	return binder
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	testkit.Eventually(r, what, holds)
}

func (r *rig) producerSpec(partitions int, options ...string) sdk.ProducerSpec {
	return sdk.ProducerSpec{Destination: r.topic, PartitionCount: partitions, Options: optionsOf(options...)}
}

func (r *rig) bindProducer(spec sdk.ProducerSpec) sdk.Producer {
	r.Helper()
	producer, err := r.binder.BindProducer(r.ctx, spec)
	r.ok(err)
	r.Cleanup(func() { _ = producer.Close(r.ctx) })
	return producer
}

func (r *rig) producer(partitions int, options ...string) sdk.Producer {
	r.Helper()
	return r.bindProducer(r.producerSpec(partitions, options...))
}

// trySend returns the outcome of each message.
func (r *rig) trySend(producer sdk.Producer, messages ...sdk.Message) []error {
	done := make(chan []error, 1)
	batch := sdk.NewBatch(messages, func(outcomes []error) { done <- outcomes })
	if err := producer.Send(r.ctx, batch); err != nil {
		batch.ResolveRest(err)
	}
	if outcomes := <-done; outcomes != nil {
		return outcomes
	}
	return make([]error, len(messages))
}

func (r *rig) send(producer sdk.Producer, messages ...sdk.Message) {
	r.Helper()
	r.ok(errors.Join(r.trySend(producer, messages...)...))
}

func numbered(from, to int) (messages []sdk.Message) {
	for i := from; i < to; i++ {
		messages = append(messages, sdk.Message{Payload: []byte(strconv.Itoa(i))})
	}
	return messages
}

func headers(values map[string]any) sdk.Headers { return must(sdk.NewHeaders(values)) }

func (r *rig) consumerSpec(options ...string) sdk.ConsumerSpec {
	return sdk.ConsumerSpec{
		Binding: "in", Destination: r.topic, Group: r.group, MemberID: rand.Text(), InstanceCount: 1, Concurrency: 1,
		Window: window, Recall: func(int, sdk.Token) {}, Options: optionsOf(options...),
	}
}

// input is a consumer that is closed at most once.
type input struct {
	sdk.Consumer
	r     *rig
	close func() error
}

func (r *rig) bindConsumer(spec sdk.ConsumerSpec) *input {
	r.Helper()
	consumer, err := r.binder.BindConsumer(r.ctx, spec)
	r.ok(err)
	in := &input{consumer, r, sync.OnceValue(func() error { return consumer.Close(r.ctx) })}
	r.Cleanup(func() { _ = in.close() })
	return in
}

func (r *rig) consumer(options ...string) *input {
	r.Helper()
	return r.bindConsumer(r.consumerSpec(options...))
}

// roomyConsumer has a window for a test that takes thousands of messages before it settles any.
func (r *rig) roomyConsumer() *input {
	r.Helper()
	spec := r.consumerSpec()
	spec.Window.Messages = 10_000
	return r.bindConsumer(spec)
}

func (r *rig) parked(options ...string) *input {
	r.Helper()
	spec := r.consumerSpec(options...)
	spec.Parked = true
	return r.bindConsumer(spec)
}

func (in *input) take(count int) (deliveries []sdk.Delivery) {
	in.r.Helper()
	for len(deliveries) < count {
		more, err := in.Receive(in.r.ctx, sdk.Limit{Messages: count - len(deliveries), Bytes: window.Bytes})
		if err != nil {
			in.r.Fatalf("after %d of %d deliveries: %v", len(deliveries), count, err)
		}
		deliveries = append(deliveries, more...)
	}
	return deliveries
}

// expect takes the next deliveries, which must have these payloads.
func (in *input) expect(want ...string) []sdk.Delivery {
	in.r.Helper()
	deliveries := in.take(len(want))
	if got := payloads(deliveries); !slices.Equal(got, want) {
		in.r.Fatalf("received %q, want %q", got, want)
	}
	return deliveries
}

func (in *input) buffered() int { return in.Consumer.(interface{ Buffered() int }).Buffered() }

func payloads(deliveries []sdk.Delivery) (texts []string) {
	for _, delivery := range deliveries {
		texts = append(texts, string(delivery.Payload))
	}
	return texts
}

func settlements(action sdk.Action, deliveries []sdk.Delivery) []sdk.Settlement {
	list := make([]sdk.Settlement, len(deliveries))
	for i := range deliveries {
		list[i] = sdk.Settlement{Token: deliveries[i].Token, Action: action, Reason: "it broke"}
	}
	return list
}

func (in *input) settle(action sdk.Action, deliveries ...sdk.Delivery) {
	in.r.Helper()
	if failures, err := in.Settle(in.r.ctx, settlements(action, deliveries)); err != nil || len(failures) > 0 {
		in.r.Fatalf("settling: %v, %v", failures, err)
	}
}

// createTopic makes a topic with the plain client. The settings are name=value.
func (r *rig) createTopic(name string, partitions int32, settings ...string) {
	r.Helper()
	detail := &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: -1, ConfigEntries: map[string]*string{}}
	for key, value := range optionsOf(settings...) {
		detail.ConfigEntries[key] = &value
	}
	r.ok(r.admin.CreateTopic(name, detail, false))
	r.Cleanup(func() { _ = r.admin.DeleteTopic(name) })
	r.ok(r.client.RefreshMetadata(name))
}

func (r *rig) exists(topic string) bool {
	described := must(r.admin.DescribeTopics([]string{topic}))
	return described[0].Err == sarama.ErrNoError
}

func (r *rig) partitions(topic string) int {
	r.ok(r.client.RefreshMetadata(topic))
	return len(must(r.client.Partitions(topic)))
}

func (r *rig) setting(topic, name string) string {
	response := must(must(r.client.Controller()).DescribeConfigs(&sarama.DescribeConfigsRequest{
		Version: 2, Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{name}}},
	}))
	if entries := response.Resources[0].Configs; len(entries) > 0 {
		return entries[0].Value
	}
	return ""
}

// write stores a record with the plain client. The headers are names and values in turn.
func (r *rig) write(topic string, partition int32, value string, headers ...string) {
	r.Helper()
	record := &sarama.ProducerMessage{Topic: topic, Partition: partition, Value: sarama.StringEncoder(value)}
	for pair := range slices.Chunk(headers, 2) {
		record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(pair[0]), Value: []byte(pair[1])})
	}
	r.ok(r.client.RefreshMetadata(topic))
	producer := must(sarama.NewSyncProducerFromClient(r.client))
	_, _, err := producer.SendMessage(record)
	r.ok(errors.Join(err, producer.Close()))
}

// read returns all of a partition's records, with the plain client.
func (r *rig) read(topic string, partition int32) (records []*sarama.ConsumerMessage) {
	r.Helper()
	var end int64
	r.eventually("the partition has a leader", func() bool {
		var err error
		end, err = r.client.GetOffset(topic, partition, sarama.OffsetNewest)
		return err == nil
	})
	consumer := must(sarama.NewConsumerFromClient(r.client))
	reader := must(consumer.ConsumePartition(topic, partition, sarama.OffsetOldest))
	for int64(len(records)) < end {
		select {
		case record := <-reader.Messages():
			records = append(records, record)
		case <-r.ctx.Done():
			r.Fatalf("read %d of %d records", len(records), end)
		}
	}
	r.ok(errors.Join(reader.Close(), consumer.Close()))
	return records
}

func headersOf(record *sarama.ConsumerMessage) map[string]string {
	found := map[string]string{}
	for _, header := range record.Headers {
		found[string(header.Key)] = string(header.Value)
	}
	return found
}

func (r *rig) wantHeaders(record *sarama.ConsumerMessage, want map[string]string) {
	r.Helper()
	if got := headersOf(record); !maps.Equal(got, want) {
		r.Errorf("headers\n got %q\nwant %q", got, want)
	}
}

func (r *rig) committed(partition int32) int64 {
	return must(r.admin.ListConsumerGroupOffsets(r.group, map[string][]int32{r.topic: {partition}})).GetBlock(r.topic, partition).Offset
}
