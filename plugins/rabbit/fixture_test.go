package rabbit_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

const (
	patience = 30 * time.Second
	group    = "g"
)

// fixture is a binder, a plain AMQP client and a fresh destination.
type fixture struct {
	testing.TB
	ctx    context.Context
	binder sdk.Binder
	conn   *amqp.Connection
	// name is the destination, and queue and dlq are those of its group.
	name, queue, dlq string
}

func shared(t *testing.T) *fixture {
	t.Helper()
	url := testbroker.Rabbit(t)
	t.Parallel()
	return newFixture(t, url, nil)
}

func newFixture(t testing.TB, url string, options sdk.Options) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	name := "rabbit-test-" + rand.Text()[:10]
	f := &fixture{TB: t, ctx: ctx, name: name, queue: name + ".g", dlq: name + ".g.dlq"}
	all := sdk.Options{"addresses": url}
	maps.Copy(all, options)
	f.binder = openBinder(t, all)
	f.conn = must(amqp.Dial(url))(t)
	t.Cleanup(func() {
		_ = f.binder.(sdk.Deleter).Delete(ctx, name, []string{group, "other"}, 3)
		_ = f.conn.Close()
	})
	return f
}

func tryOpen(options sdk.Options) (sdk.Binder, error) {
	return rabbit.Plugin.Open(context.Background(), sdk.Config{
		Name: "rabbit", Options: options, MaxMessageBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler),
	})
}

func openBinder(t testing.TB, options sdk.Options) sdk.Binder {
	t.Helper()
	binder := must(tryOpen(options))(t)
	t.Cleanup(func() { _ = binder.Close(context.Background()) })
	return binder
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plain runs calls of the plain client on a channel of their own.
func (f *fixture) plain(calls func(*amqp.Channel) error) error {
	channel, err := f.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	return calls(channel)
}

// cleanUp deletes the queues and exchanges of these names after the test.
func (f *fixture) cleanUp(names ...string) {
	f.Cleanup(func() {
		for _, name := range names {
			_ = f.plain(func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(name, false, false, false)
				return errors.Join(err, ch.ExchangeDelete(name, false, false))
			})
		}
	})
}

// declare makes a durable queue. The broker refuses that if one exists with other arguments.
func (f *fixture) declare(queue string, arguments amqp.Table) {
	f.Helper()
	check(f, f.plain(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	}))
}

// count returns the ready messages of a queue, or -1 if it does not exist.
func (f *fixture) count(queue string) int { return f.state(queue).Messages }

func (f *fixture) state(queue string) (state amqp.Queue) {
	err := f.plain(func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	if err != nil {
		state.Messages = -1
	}
	return state
}

func (f *fixture) wantCount(queue string, want int) {
	f.Helper()
	testkit.Eventually(f, "the count of "+queue+" is right", func() bool { return f.count(queue) == want })
}

func (f *fixture) publish(exchange, key string, messages ...amqp.Publishing) {
	f.Helper()
	check(f, f.plain(func(ch *amqp.Channel) error {
		check(f, ch.Confirm(false))
		var confirms []*amqp.DeferredConfirmation
		for _, message := range messages {
			confirms = append(confirms, must(ch.PublishWithDeferredConfirm(exchange, key, false, false, message))(f))
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return errors.New("a plain publish was not confirmed")
			}
		}
		return nil
	}))
}

func (f *fixture) get(queue string) (message amqp.Delivery) {
	f.Helper()
	testkit.Eventually(f, queue+" has a message", func() (found bool) {
		check(f, f.plain(func(ch *amqp.Channel) (err error) {
			message, found, err = ch.Get(queue, true)
			return err
		}))
		return found
	})
	return message
}

func (f *fixture) producerSpec(options sdk.Options, groups ...string) sdk.ProducerSpec {
	return sdk.ProducerSpec{Binding: "out", Destination: f.name, PartitionCount: 1, RequiredGroups: groups, Options: options}
}

func (f *fixture) producer(options sdk.Options, groups ...string) *sender {
	f.Helper()
	return f.bindProducer(f.producerSpec(options, groups...))
}

func (f *fixture) bindProducer(spec sdk.ProducerSpec) *sender {
	f.Helper()
	producer := must(f.binder.BindProducer(f.ctx, spec))(f)
	f.Cleanup(func() { _ = producer.Close(f.ctx) })
	return &sender{producer, f}
}

type sender struct {
	sdk.Producer
	f *fixture
}

func (s *sender) start(messages ...sdk.Message) <-chan []error {
	done := make(chan []error, 1)
	batch := sdk.NewBatch(messages, func(outcomes []error) {
		if outcomes == nil {
			outcomes = make([]error, len(messages))
		}
		done <- outcomes
	})
	if err := s.Send(s.f.ctx, batch); err != nil {
		batch.ResolveRest(err)
	}
	return done
}

func (s *sender) try(messages ...sdk.Message) []error {
	s.f.Helper()
	select {
	case outcomes := <-s.start(messages...):
		return outcomes
	case <-s.f.ctx.Done():
		s.f.Fatal("a batch was never resolved")
		return nil
	}
}

func (s *sender) send(messages ...sdk.Message) {
	s.f.Helper()
	check(s.f, errors.Join(s.try(messages...)...))
}

func texts(payloads ...string) []sdk.Message {
	messages := make([]sdk.Message, len(payloads))
	for i, payload := range payloads {
		messages[i] = sdk.Message{Payload: []byte(payload), ContentType: "text/plain"}
	}
	return messages
}

func (f *fixture) headers(values map[string]any) sdk.Headers { return must(sdk.NewHeaders(values))(f) }

func (f *fixture) consumerSpec(options sdk.Options) sdk.ConsumerSpec {
	return sdk.ConsumerSpec{
		Binding: "in", Destination: f.name, Group: group, Concurrency: 1, InstanceCount: 1,
		Window: sdk.Limit{Messages: 256, Bytes: 16 << 20}, Options: options,
	}
}

func (f *fixture) consumer(options sdk.Options) *receiver {
	f.Helper()
	return f.bindConsumer(f.consumerSpec(options))
}

func (f *fixture) parked(options sdk.Options) *receiver {
	f.Helper()
	spec := f.consumerSpec(options)
	spec.Parked = true
	return f.bindConsumer(spec)
}

func (f *fixture) bindConsumer(spec sdk.ConsumerSpec) *receiver {
	f.Helper()
	consumer := must(f.binder.BindConsumer(f.ctx, spec))(f)
	f.Cleanup(func() { _ = consumer.Close(f.ctx) })
	return &receiver{consumer, f}
}

type receiver struct {
	sdk.Consumer
	f *fixture
}

func (r *receiver) take(count int) []sdk.Delivery {
	r.f.Helper()
	ctx, cancel := context.WithTimeout(r.f.ctx, patience)
	defer cancel()
	var all []sdk.Delivery
	for len(all) < count {
		all = append(all, must(r.Receive(ctx, sdk.Limit{Messages: count - len(all), Bytes: 1 << 30}))(r.f)...)
	}
	return all
}

// expect takes the next deliveries, which must have these payloads.
func (r *receiver) expect(payloads ...string) []sdk.Delivery {
	r.f.Helper()
	all := r.take(len(payloads))
	for i, delivery := range all {
		if string(delivery.Payload) != payloads[i] || delivery.Fault != "" {
			r.f.Fatalf("delivery %d is %.40q with fault %q, want %.40q", i, delivery.Payload, delivery.Fault, payloads[i])
		}
	}
	return all
}

func (r *receiver) try(action sdk.Action, reason string, deliveries ...sdk.Delivery) error {
	var settlements []sdk.Settlement
	for _, delivery := range deliveries {
		settlements = append(settlements, sdk.Settlement{Token: delivery.Token, Action: action, Reason: reason})
	}
	failures, err := r.Settle(r.f.ctx, settlements)
	for _, failure := range failures {
		err = errors.Join(err, failure.Err)
	}
	return err
}

func (r *receiver) settle(action sdk.Action, deliveries ...sdk.Delivery) {
	r.f.Helper()
	check(r.f, r.try(action, "it failed", deliveries...))
}

func (r *receiver) close() {
	r.f.Helper()
	check(r.f, r.Close(r.f.ctx))
}

func (r *receiver) backlog() int64 {
	r.f.Helper()
	return must(r.Consumer.(sdk.Backlogger).Backlog(r.f.ctx))(r.f)
}

// receiveLater waits for one delivery in the background, and yields its payload.
func (r *receiver) receiveLater() <-chan string {
	payload := make(chan string, 1)
	go func() {
		got, err := r.Receive(r.f.ctx, sdk.Limit{Messages: 1})
		if err != nil {
			payload <- err.Error()
		} else {
			payload <- string(got[0].Payload)
		}
	}()
	return payload
}

// stalls keeps the reasons for stalls, a line each.
type stalls struct{ testkit.Transcript }

func (s *stalls) report(reason string) { _, _ = fmt.Fprintln(s, reason) }

// want waits for a reason with these words or, if there are none, for the end of a stall.
func (s *stalls) want(t testing.TB, words string) {
	t.Helper()
	testkit.Eventually(t, "the reason for a stall is "+strconv.Quote(words), func() bool {
		return strings.Contains(s.String(), words) && (words != "" || strings.HasSuffix(s.String(), "\n\n"))
	})
}

func (f *fixture) deleteQueue(name string) {
	f.Helper()
	check(f, f.plain(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	}))
}

func (f *fixture) needsVersion4() {
	if f.beforeVersion4() {
		f.Skip("RabbitMQ 3 has no default delivery limit")
	}
}

func (f *fixture) beforeVersion4() bool {
	version, _ := f.conn.Properties["version"].(string)
	return version < "4"
}
