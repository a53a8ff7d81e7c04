package rabbit_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// wantDelay sends a message with a delay, which must arrive no sooner, and as it was sent.
func wantDelay(in *receiver, out *sender, delay time.Duration) {
	in.f.Helper()
	start := time.Now()
	out.send(sdk.Message{Payload: []byte("a"), Route: "some.key", Delay: delay})
	got := in.expect("a")[0]
	if elapsed := time.Since(start); elapsed < delay-time.Millisecond {
		in.f.Errorf("a delay of %s took %s", delay, elapsed)
	}
	wantEqual(in.f, []any{got.Route, got.Headers.Len()}, []any{"some.key", 0})
	in.settle(sdk.Ack, got)
}

func TestADelayHoldsUnderAPolicy(t *testing.T) {
	for name, definition := range map[string]map[string]any{
		"message-ttl": {"message-ttl": 100},
		"overflow":    {"overflow": "drop-head", "max-length": 0},
		"key":         {"dead-letter-routing-key": "dead"},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			f.cleanUp(f.queue + ".delay.1280ms")
			f.setPolicy(f.name+".delay", definition)
			wantDelay(f.consumer(sdk.Options{"binding-routing-key": "some.key"}), f.producer(nil), 2500*time.Millisecond)
		})
	}
}

func TestADelayHoldsWhenItsQueueIsDeleted(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(nil), f.producer(nil)
	wantDelay(in, out, 640*time.Millisecond)
	f.deleteQueue(f.name + ".delay.640ms")
	wantDelay(in, out, 640*time.Millisecond)
}

func TestAnEarlyMessageWaitsAtTheBroker(t *testing.T) {
	f := shared(t)
	hold := f.queue + ".delay.2621440ms"
	f.cleanUp(hold)
	f.setPolicy(f.name+".delay", map[string]any{"message-ttl": 0})
	spec := f.consumerSpec(nil)
	spec.Window.Messages = 1
	next, out := f.bindConsumer(spec).receiveLater(), f.producer(nil)
	out.send(sdk.Message{Payload: []byte("late"), Delay: time.Hour})
	f.wantCount(hold, 1)
	out.send(texts("now")...)
	wantEqual(t, <-next, "now")
}

func TestEarlyMessagesInMemoryDoNotUseUpASmallPrefetch(t *testing.T) {
	f := shared(t)
	f.setPolicy(f.name+".delay", map[string]any{"message-ttl": 0})
	in := f.sized(sdk.Options{"durable-subscription": "false"}) // which has no hold queues
	next, out := in.receiveLater(), f.producer(nil)
	out.send(slices.Repeat([]sdk.Message{{Payload: []byte("late"), Delay: time.Hour}}, 5)...)
	testkit.Eventually(t, "they have come early", func() bool { return in.backlog() >= 5 })
	out.send(texts("now")...)
	wantEqual(t, <-next, "now")
}

func TestAFullDelayQueueFailsTheSend(t *testing.T) {
	f := shared(t)
	f.setPolicy(f.name+".delay", map[string]any{"max-length": 1})
	out := f.producer(nil, group)
	var err error
	testkit.Eventually(t, "a send fails", func() bool {
		err = out.try(sdk.Message{Delay: 10 * time.Millisecond << 20})[0]
		return err != nil
	})
	testkit.WantError(t, err, sdk.ErrFull)
}

func TestUnroutableDelayedMessagesHoldUpNoOthers(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(sdk.Options{"binding-routing-key": "some.key"}), f.producer(nil)
	out.send(slices.Repeat([]sdk.Message{{Route: "nobody", Delay: 40 * time.Millisecond}}, 40)...)
	wantDelay(in, out, 40*time.Millisecond)
}

// The first release declared these, and its messages have only the headers of their rungs.
func TestDelayedMessagesOfTheFirstReleaseArrive(t *testing.T) {
	f := shared(t)
	in, below := f.consumer(nil), f.name
	for rung, ttl := range []int{10, 20, 40} {
		name := fmt.Sprintf("%s.delay.%dms", f.name, ttl)
		f.declare(name, amqp.Table{
			"x-queue-type": "quorum", "x-message-ttl": ttl, "x-dead-letter-exchange": below,
			"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
		})
		check(t, f.plain(func(ch *amqp.Channel) error {
			return errors.Join(
				ch.ExchangeDeclare(name, "headers", true, false, false, false, amqp.Table{"alternate-exchange": below}),
				ch.QueueBind(name, "", name, false, amqp.Table{"x-match": "all", fmt.Sprint("streamhost_delay_", rung): true}))
		}))
		below = name
	}
	wantDelay(in, f.producer(nil), 70*time.Millisecond)
	for _, headers := range []amqp.Table{{"streamhost_delay_2": true}, {"streamhost_delay_2": true, "streamhost_delay_0": true}} {
		f.publish(below, "some.key", amqp.Publishing{Body: []byte("old"), Headers: headers})
		got := in.expect("old")[0]
		wantEqual(t, []any{got.Route, got.Headers.Len()}, []any{"some.key", 0})
	}
	f.producer(nil).send(texts("last")...)
	in.expect("last")
}

// RabbitMQ records a quorum queue before it starts it. If it is killed in between, it starts
// the queue at its next boot, as this does, and the queue never elects a leader.
func testHalfMadeDelayQueues(f *fixture, node *testbroker.Node) {
	f.needsVersion4()
	in, out := f.consumer(nil), f.producer(nil)
	wantDelay(in, out, 50*time.Millisecond)
	// This one is in an earlier queue until both have been found silent, at 5 s each, and its way leads through them.
	out.send(sdk.Message{Payload: []byte("under way"), Delay: 20530 * time.Millisecond})
	must(node.Ctl(f.ctx, "eval", fmt.Sprintf(`
		[begin
			ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)),
			{[_], []} = rabbit_quorum_queue:recover(<<"/">>, [Q])
		end || Q <- rabbit_amqqueue:list(<<"/">>), {resource, _, _, <<"%s.delay.", _:2/binary, "ms", _/binary>>} <- [amqqueue:get_name(Q)]].`, f.name)))(f)

	// What follows a broker's restart: new connections.
	f.binder = openBinder(f, sdk.Options{"addresses": node.Addr})
	out = f.producer(nil)
	out.send(sdk.Message{Payload: []byte("later"), Delay: 50 * time.Millisecond})
	arrived := in.take(2)
	in.settle(sdk.Ack, arrived...)
	wantEqual(f, slices.Sorted(slices.Values([]string{string(arrived[0].Payload), string(arrived[1].Payload)})), []string{"later", "under way"})
	wantDelay(in, out, 50*time.Millisecond)
	f.wantCount(f.name+".delay.40ms.spare", 0)
}
