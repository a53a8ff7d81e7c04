package rabbit_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit"
)

// host returns one that has not started, whose bindings in and out are on the fixture's destination.
func (f *fixture) host(settings ...string) *core.Host { return f.hostLogging(f.Output(), settings...) }

func (f *fixture) hostLogging(log io.Writer, settings ...string) *core.Host {
	all := []string{"spring.rabbitmq.addresses=" + testbroker.Rabbit(f), "streamhost.default-binder=rabbit", "streamhost.bindings.in.group=" + group,
		"streamhost.bindings.in.destination=" + f.name, "streamhost.bindings.out.destination=" + f.name}
	for _, setting := range settings {
		all = append(all, "streamhost."+setting)
	}
	cfg := must(config.Load(config.NoSearch(), config.Environ(nil), config.Set(all...)))(f)
	host := must(core.New(cfg, core.WithBinder(rabbit.Plugin), core.WithLogger(slog.New(slog.NewTextHandler(log, nil)))))(f)
	f.Cleanup(func() { check(f, host.Shutdown(context.Background())) })
	return host
}

// foreign consumes as a program that knows nothing of locks.
func (f *fixture) foreign(queue string, got *testkit.List[amqp.Delivery]) (leave func()) {
	conn := must(amqp.Dial(testbroker.Rabbit(f)))(f)
	f.Cleanup(func() { _ = conn.Close() })
	deliveries := must(must(conn.Channel())(f).Consume(queue, "", true, false, false, false, nil))(f)
	go func() {
		for d := range deliveries {
			got.Add(d)
		}
	}()
	return func() { check(f, conn.Close()) }
}

func (f *fixture) wantConsumers(queue string, want int) {
	f.Helper()
	testkit.Eventually(f, fmt.Sprintf("%s has %d consumers", queue, want), func() bool { return f.state(queue).Consumers == want })
}

func TestSharedPartitionsYieldToAForeignConsumer(t *testing.T) {
	t.Parallel()
	for _, quorum := range []string{"false", "true"} {
		t.Run("quorum="+quorum, func(t *testing.T) {
			f := shared(t)
			contested := f.queue + "-1"
			var ours testkit.List[string]
			var theirs testkit.List[amqp.Delivery]
			var log testkit.Transcript
			start := func() *core.Host {
				host := f.hostLogging(&log, "bindings.in.consumer.partitioned=true", "bindings.in.consumer.partition-count=2", "rabbit.default.consumer.quorum.enabled="+quorum)
				core.Consume(host, "in", func(_ context.Context, m core.Message[string]) error { ours.Add(m.Payload); return nil })
				check(t, host.Start(f.ctx))
				return host
			}
			send := func(partition int, text string) {
				f.publish(f.name, f.name+"-"+strconv.Itoa(partition), amqp.Publishing{ContentType: "text/plain", Body: []byte(text)})
			}
			await := func(text string) {
				testkit.Eventually(t, text+" is handled", func() bool { return slices.Contains(ours.All(), text) })
			}
			host := start()
			send(1, "before")
			await("before")

			leave := f.foreign(contested, &theirs)
			testkit.Eventually(t, "the host yields", func() bool { return strings.Contains(log.String(), "leaving a partition to another program") })
			f.wantConsumers(contested, 1)
			// One that starts later leaves it the partition too.
			check(t, host.Shutdown(f.ctx))
			host = start()
			for i := range 30 {
				send(1, "theirs")
				send(0, "ours "+strconv.Itoa(i))
				await("ours " + strconv.Itoa(i))
			}
			testkit.Eventually(t, "the foreign consumer has all of its partition", func() bool { return theirs.Len() == 30 })
			check(t, host.Ready(f.ctx))

			leave()
			send(1, "after")
			await("after")
		})
	}
}

func TestSharedPartitionsRefuseQueuesThatGoWithTheirConsumer(t *testing.T) {
	f := shared(t)
	host := f.host("bindings.in.consumer.partitioned=true", "bindings.in.consumer.partition-count=2", "rabbit.default.consumer.durable-subscription=false")
	core.Consume(host, "in", func(context.Context, core.Message[string]) error { return nil })
	testkit.WantError(t, host.Start(f.ctx), nil, "durable-subscription", "partition-count")
}

func TestRepliesGoOnlyToAskersQueues(t *testing.T) {
	f := shared(t)
	victim, full := f.name+".victim", f.name+".replies.full"
	f.cleanUp(victim, full)
	f.declare(victim, nil)
	f.declare(full, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	host := f.host()
	var handled testkit.List[string]
	core.Answer(host, "in", func(_ context.Context, m core.Message[string]) (core.Message[string], error) {
		handled.Add(m.Payload)
		return m, nil
	})
	asker := core.Ask[string, string](host, "out")
	check(t, host.Start(f.ctx))

	request := func(text, address string, headers amqp.Table) amqp.Publishing {
		return amqp.Publishing{ContentType: "text/plain", Body: []byte(text), ReplyTo: address, CorrelationId: "1", Headers: headers}
	}
	f.publish(f.name, "any",
		request("refused", victim, nil), request("refused", f.name+"/key", nil), request("refused", "", amqp.Table{"amqp_replyTo": "amq.rabbitmq.reply-to"}),
		request("gone", f.name+".replies.gone", nil), request("full", full, nil), request("garbled", "amq.rabbitmq.reply-to.\xff.!", nil),
		request("garbled", "amq.rabbitmq.reply-to.g1hAAAAA.AAAA", nil), request("long", "", amqp.Table{"amqp_replyTo": "amq.gen-" + strings.Repeat("x", 300)}))
	if got := must(asker.Ask(f.ctx, "next"))(t); got != "next" {
		t.Errorf("the next asker got %q", got)
	}
	f.wantCount(f.dlq, 4)
	if slices.Contains(handled.All(), "refused") || f.count(victim) != 0 || f.count(f.name+".replies.gone") > 0 {
		t.Errorf("handled %q, and the other queue has %d messages", handled.All(), f.count(victim))
	}
}

func TestAnAskersQueueGoesWithIt(t *testing.T) {
	f := shared(t)
	host := f.host()
	core.Answer(host, "in", func(_ context.Context, m core.Message[string]) (string, error) {
		return m.Headers.Text("amqp_replyTo"), nil
	})
	asker := core.Ask[string, string](host, "out")
	check(t, host.Start(f.ctx))
	queue := must(asker.Ask(f.ctx, "where?"))(t)
	look := func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}
	testkit.WantError(t, f.plain(look), nil, "RESOURCE_LOCKED")
	check(t, host.Shutdown(f.ctx))
	testkit.WantError(t, f.plain(look), nil, "NOT_FOUND")
}
