package rabbit_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

// These change the broker's settings or stop it, so they take turns on a node of their own.
func TestOnAPrivateNode(t *testing.T) {
	testbroker.Rabbit(t)
	t.Parallel()
	cluster := testbroker.PrivateRabbit(t, testbroker.Options{Config: []string{"max_message_size = 2000000"}})
	node := cluster.Nodes[0]
	// One call, since each starts an Erlang runtime.
	must(node.Ctl(t.Context(), "eval", `
		application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 200),
		rabbit_auth_backend_internal:add_user(<<"limited">>, <<"secret">>, <<"test">>),
		rabbit_auth_backend_internal:set_permissions(<<"limited">>, <<"/">>,
			<<"^rabbit-test">>, <<"\\.g$">>, <<".*">>, <<"test">>).`))(t)

	t.Run("size limit", func(t *testing.T) { testSizeLimit(newFixture(t, node.Addr, nil)) })
	t.Run("permissions", func(t *testing.T) {
		limited := must(url.Parse(node.Addr))(t)
		limited.User = url.UserPassword("limited", "secret")
		testPermissions(newFixture(t, node.Addr, sdk.Options{"addresses": limited.String()}))
	})
	t.Run("unroutable when due", func(t *testing.T) { testUnroutableWhenDue(newFixture(t, node.Addr, nil)) })
	t.Run("half-made delay queues", func(t *testing.T) { testHalfMadeDelayQueues(newFixture(t, node.Addr, nil), node) })
	t.Run("a half-made group queue", func(t *testing.T) { testHalfMadeGroupQueue(newFixture(t, node.Addr, nil), node) })
	t.Run("consumer timeout", func(t *testing.T) {
		f := newFixture(t, node.Addr, nil)
		f.needsVersion4()
		const settings = "application:set_env(rabbit, consumer_timeout, %d), application:set_env(rabbit, channel_tick_interval, %d)."
		must(node.Ctl(t.Context(), "eval", fmt.Sprintf(settings, 4000, 200)))(t)
		defer func() { must(node.Ctl(t.Context(), "eval", fmt.Sprintf(settings, 1800000, 60000)))(t) }()
		testConsumerTimeout(f)
	})
	t.Run("memory alarm", func(t *testing.T) { testMemoryAlarm(newFixture(t, node.Addr, nil), node) })
	t.Run("outages", func(t *testing.T) {
		conformance.Test(t, conformance.Target{
			Plugin: &rabbit.Plugin, Options: sdk.Options{"addresses": node.Addr}, Proxy: "addresses", Run: "^restart/", Depth: conformance.Quick,
			RestartBroker: func(ctx context.Context) error {
				return errors.Join(node.Shutdown(ctx), node.Restart(ctx))
			},
		})
	})
	t.Run("killed after making a delay queue", func(t *testing.T) {
		f := newFixture(t, node.Addr, nil)
		f.producer(nil, "g").send(sdk.Message{Payload: []byte("a"), Delay: time.Hour})
		wantOneAfterAKill(t, node, f.name+".delay.2621440ms")
	})
	t.Run("killed after making a group's queue", func(t *testing.T) {
		f := newFixture(t, node.Addr, nil)
		f.producer(sdk.Options{"quorum.enabled": "true"}, "g").send(texts("a")...)
		wantOneAfterAKill(t, node, f.queue)
	})
}

func wantOneAfterAKill(t *testing.T, node *testbroker.Node, queue string) {
	t.Helper()
	node.Kill()
	check(t, node.Restart(t.Context()))
	newFixture(t, node.Addr, nil).wantCount(queue, 1)
}

func testSizeLimit(f *fixture) {
	in, out := f.consumer(nil), f.producer(nil)
	for range 2 { // The first refusal comes from the broker, and the second from memory.
		outcomes := out.try(texts("before")[0], sdk.Message{Payload: make([]byte, 3<<20)}, texts("after")[0])
		check(f, errors.Join(outcomes[0], outcomes[2]))
		testkit.WantError(f, outcomes[1], sdk.ErrTooLarge, "max_message_size")
		in.expect("before", "after")
	}
}

// The user may write to nothing but the group's queue, which lets it be bound.
func testPermissions(f *fixture) {
	in := f.consumer(nil)
	testkit.WantError(f, f.producer(nil).try(texts("a")...)[0], sdk.ErrRefused, "permission")
	f.publish(f.name, "k", springBatch())
	testkit.WantError(f, in.try(sdk.Park, "", in.expect("a", "bb", "c")...), nil, f.dlq, "permission")
	in.close()
	f.wantCount(f.queue, 1)

	spec := f.producerSpec(nil)
	spec.Destination = "forbidden"
	_, err := f.binder.BindProducer(f.ctx, spec)
	testkit.WantError(f, err, sdk.ErrInvalid, "declare-exchange=false")
}

func testUnroutableWhenDue(f *fixture) {
	witness := f.consumerSpec(sdk.Options{"binding-routing-key": "witness"})
	witness.Group = "other"
	in := f.bindConsumer(witness)
	f.producer(nil).send(
		sdk.Message{Payload: []byte("early"), Delay: 10 * time.Millisecond},
		sdk.Message{Payload: []byte("due"), Delay: 10 * time.Millisecond, Route: "witness"})
	in.expect("due")
	f.consumer(nil).expect("early")
}

func testMemoryAlarm(f *fixture, node *testbroker.Node) {
	spec, stalls := f.producerSpec(nil), new(stalls)
	spec.Stalled = stalls.report
	in, out := f.consumer(nil), f.bindProducer(spec)
	out.send(texts("ack", "park")...)
	got := in.expect("ack", "park")
	check(f, node.MemoryAlarm(f.ctx, true))
	defer func() { check(f, node.MemoryAlarm(f.ctx, false)) }()

	// More than the sockets hold, so that the write itself is stuck.
	flood := make([]sdk.Message, 64)
	for i := range flood {
		flood[i].Payload = make([]byte, 512<<10)
	}
	outcomes := out.start(flood...)
	stalls.want(f, "blocking publishers")
	testkit.WantError(f, in.try(sdk.Park, "", got[1]), nil, "blocking publishers")
	in.settle(sdk.Ack, got[0])
	in.close()
	wantEqual(f, string(f.get(f.queue).Body), "park")

	ctx, cancel := context.WithTimeout(f.ctx, 100*time.Millisecond)
	defer cancel()
	check(f, out.Close(ctx))
	if outcome := (<-outcomes)[len(flood)-1]; outcome == nil || errors.Is(outcome, sdk.ErrRefused) {
		f.Errorf("a blocked send ended with %v, want an unknown outcome", outcome)
	}
	check(f, f.binder.Close(f.ctx))
	check(f, f.ctx.Err())
}

func TestTheLossOfANode(t *testing.T) {
	testbroker.Rabbit(t)
	t.Parallel()
	cluster := testbroker.PrivateRabbit(t, testbroker.Options{Nodes: 3})
	lost, other := cluster.Nodes[0], cluster.Nodes[1]
	f := newFixture(t, other.Addr, sdk.Options{"addresses": lost.Addr + "," + other.Addr})
	spec := f.consumerSpec(quorum)
	spec.Partitioned = true
	// The lock and the classic queue are on the node that the binder connects to first.
	in := f.bindConsumer(spec)
	toClassic := f.producerSpec(nil, "other")
	toClassic.Destination += "-classic"
	f.bindProducer(toClassic)
	survivor := newFixture(t, other.Addr, nil)
	toClassic.Options = sdk.Options{"bind-queue": "false"}
	out := survivor.bindProducer(toClassic)
	publish := func(payloads ...string) {
		for _, payload := range payloads {
			f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte(payload)})
		}
	}
	publish("a", "b")
	in.expect("a", "b")

	lost.Kill()
	testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(f.ctx), nil, "lost the channel")
	nacked := out.start(texts("x")...)
	testkit.Eventually(t, "the partition can be bound again", func() bool {
		var err error
		in.Consumer, err = f.binder.BindConsumer(f.ctx, spec)
		return err == nil
	})
	in.expect("a", "b")
	if outcome := (<-nacked)[0]; !f.beforeVersion4() || !errors.Is(outcome, sdk.ErrUnroutable) { // 3 unbinds a queue whose node is down
		testkit.WantError(t, outcome, nil, "unavailable")
	}

	check(t, lost.Restart(f.ctx))
	publish(numbers(20)...)
	in.expect(numbers(20)...)
	in.close()
}

// The queue is as in testHalfMadeDelayQueues. The broker gives up on a consumer only after a minute, so this one is closed before.
func testHalfMadeGroupQueue(f *fixture, node *testbroker.Node) {
	f.needsVersion4()
	spec := f.consumerSpec(sdk.Options{"quorum.enabled": "true"})
	f.bindConsumer(spec).close()
	must(node.Ctl(f.ctx, "eval", fmt.Sprintf(`
		{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"%s">>)),
		ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)),
		{[_], []} = rabbit_quorum_queue:recover(<<"/">>, [Q]).`, f.queue)))(f)

	var stalled stalls
	spec.Stalled = stalled.report
	first := must(f.binder.BindConsumer(f.ctx, spec))(f)
	brief, cancel := context.WithTimeout(f.ctx, 100*time.Millisecond)
	defer cancel()
	_, _ = first.Receive(brief, sdk.Limit{Messages: 1, Bytes: 1})
	stalled.want(f, "must be deleted")
	_ = first.Close(brief)
	// Another try would end the connection that other bindings use.
	_, err := f.binder.BindConsumer(f.ctx, spec)
	testkit.WantError(f, err, nil, f.queue, "must be deleted")

	f.deleteQueue(f.queue)
	in := f.bindConsumer(spec)
	f.producer(nil).send(texts("a")...)
	in.expect("a")
}
