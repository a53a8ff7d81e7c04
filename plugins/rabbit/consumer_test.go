package rabbit_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestAckModes(t *testing.T) {
	for name, test := range map[string]struct {
		options sdk.Options
		left    []string
	}{
		"auto":       {nil, []string{"b", "d"}},
		"transacted": {sdk.Options{"transacted": "true"}, []string{"b", "d"}},
		"none":       {sdk.Options{"acknowledge-mode": "NONE"}, []string{"d"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			in := f.consumer(test.options)
			f.producer(nil).send(texts("a", "b", "c", "d")...)
			got := in.expect("a", "b", "c")
			in.settle(sdk.Ack, got[2], got[0])
			in.close()
			f.wantCount(f.queue, len(test.left))
			f.consumer(nil).expect(test.left...)
		})
	}
}

func TestPrefetchBoundsEveryAckMode(t *testing.T) {
	for _, mode := range []string{"AUTO", "NONE"} {
		t.Run(mode, func(t *testing.T) {
			f := shared(t)
			f.producer(nil, group).send(texts(make([]string, 20)...)...)
			spec := f.consumerSpec(sdk.Options{"acknowledge-mode": mode})
			spec.Window.Messages = 5
			in := f.bindConsumer(spec)
			f.wantCount(f.queue, 15)
			testkit.Eventually(t, "the backlog counts prefetched messages", func() bool { return in.backlog() == 20 })
		})
	}
}

func TestMessagesPastTheByteWindowKeepTheirOrder(t *testing.T) {
	f := shared(t)
	var payloads []string
	for _, letter := range "abcdefghij" {
		payloads = append(payloads, strings.Repeat(string(letter), 1000))
	}
	f.producer(nil, group).send(texts(payloads...)...)
	spec := f.consumerSpec(nil)
	spec.Window.Bytes = 2500
	in := f.bindConsumer(spec)
	f.wantCount(f.queue, 0)
	testkit.Eventually(t, "all have arrived", func() bool { return in.backlog() == 10 })
	in.expect(payloads...)
}

func TestPartsOfABatchAreSettledOneByOne(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	batch := springBatch()
	batch.Body, batch.ContentEncoding = compressed(t, "gzip", batch.Body), "gzip"
	f.publish(f.name, "k", batch)
	parts := in.expect("a", "bb", "c")
	in.settle(sdk.Ack, parts[0])
	in.settle(sdk.Park, parts[1])
	in.settle(sdk.Release, parts[2])
	in.settle(sdk.Ack, in.expect("c")...)
	got := f.get(f.dlq)
	wantEqual(t, []any{string(got.Body), got.ContentEncoding, got.Headers["springBatchFormat"], got.Headers["h"]}, []any{"bb", "", nil, "v"})

	f.publish(f.name, "k", batch)
	in.settle(sdk.Ack, in.expect("a", "bb", "c")[:2]...)
	in.close()
	f.wantCount(f.queue, 1)
}

func TestParkingWritesSpringsHeaders(t *testing.T) {
	f := shared(t)
	in := f.consumer(nil)
	f.publish(f.name, "some.key", amqp.Publishing{
		Body: []byte("a"), MessageId: "m", Expiration: "600000", Headers: amqp.Table{"h": int16(1), "CC": []any{f.queue}},
	})
	check(t, in.try(sdk.Park, strings.Repeat("é", 500_000), in.expect("a")...))
	got := f.get(f.dlq)
	wantEqual(t,
		[]any{got.Headers["x-original-exchange"], got.Headers["x-original-routingKey"], got.Headers["retry-count"], got.Headers["h"]},
		[]any{f.name, "some.key", int64(1), int16(1)})
	wantEqual(t, []any{got.MessageId, got.Expiration, got.DeliveryMode}, []any{"m", "", amqp.Persistent})
	for _, name := range []string{"x-exception-message", "x-exception-stacktrace"} {
		if reason, _ := got.Headers[name].(string); len(reason) < 1000 || strings.Trim(reason, "é") != "" {
			t.Errorf("%s has %d bytes, or is cut inside a character", name, len(reason))
		}
	}
	in.close()
	f.declare(f.queue, nil)
	f.wantCount(f.queue, 0)
}

func TestParkingUsesAnExistingDeadLetterExchange(t *testing.T) {
	f := shared(t)
	dlx := f.name + "-dlx"
	f.cleanUp(dlx)
	check(t, f.plain(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(dlx, "direct", true, false, false, false, nil) }))
	in := f.consumer(sdk.Options{"dead-letter-exchange": dlx})
	f.producer(nil).send(texts("unbound", "bound")...)
	in.settle(sdk.Park, in.expect("unbound")...)
	f.declare(dlx, nil)
	check(t, f.plain(func(ch *amqp.Channel) error { return ch.QueueBind(dlx, f.queue, dlx, false, nil) }))
	in.settle(sdk.Park, in.expect("bound")...)
	wantEqual(t, []string{string(f.get(f.dlq).Body), string(f.get(dlx).Body)}, []string{"unbound", "bound"})
}

func TestAMessageStaysWhenItCannotBeParked(t *testing.T) {
	f := shared(t)
	f.declare(f.dlq, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	in := f.consumer(nil)
	f.producer(nil).send(texts("a", "b")...)
	got := in.expect("a", "b")
	testkit.WantError(t, in.try(sdk.Park, "", got...), nil, f.dlq)
	f.deleteQueue(f.dlq)
	in.settle(sdk.Park, got[1])
	in.close()
	wantEqual(t, []string{string(f.get(f.queue).Body), string(f.get(f.dlq).Body)}, []string{"a", "b"})
}

func TestMembersParkWhileOneOfThemMakesTheQuorumQueue(t *testing.T) {
	const members = 12
	f := shared(t)
	out, outcomes := f.producer(nil), make([]error, members)
	var parks []func()
	for i := range members {
		f.binder = openBinder(t, sdk.Options{"addresses": testbroker.Rabbit(t)})
		spec := f.consumerSpec(sdk.Options{"dlq-quorum.enabled": "true"})
		spec.Window.Messages = 1
		in := f.bindConsumer(spec)
		out.send(texts("a")...)
		got := in.take(1)
		parks = append(parks, func() {
			time.Sleep(time.Duration(i*i) * 200 * time.Microsecond)
			outcomes[i] = in.try(sdk.Park, "", got...)
		})
	}
	var parking sync.WaitGroup
	for i := range 30 { // These make the queue slow to start.
		other := fmt.Sprint(f.name, "-", i)
		f.cleanUp(other)
		parking.Go(func() { f.declare(other, amqp.Table{"x-queue-type": "quorum"}) })
	}
	for _, park := range parks {
		parking.Go(park)
	}
	parking.Wait()
	check(t, errors.Join(outcomes...))
	f.wantCount(f.dlq, members)
}

func (f *fixture) withDLQ(options sdk.Options) sdk.Options {
	f.cleanUp(f.name + "-dlx")
	options["auto-bind-dlq"], options["dead-letter-exchange"] = "true", f.name+"-dlx"
	return options
}

func TestRetryLoopCountsRounds(t *testing.T) {
	for _, republish := range []string{"true", "false"} {
		t.Run("republish="+republish, func(t *testing.T) {
			f := shared(t)
			in := f.consumer(f.withDLQ(sdk.Options{"republish-to-dlq": republish, "dlq-ttl": "10", "dlq-dead-letter-exchange": ""}))
			f.producer(nil).send(sdk.Message{Payload: []byte("a"), Route: "some.key"})
			for round := range 4 {
				got := in.expect("a")[0]
				wantEqual(t, []any{got.Rounds, got.Route}, []any{round, "some.key"})
				in.settle(sdk.Park, got)
			}
		})
	}
}

func TestReplayOfSpringsDeadLetters(t *testing.T) {
	for name, options := range map[string]sdk.Options{"key is the queue": {}, "own key": {"dead-letter-routing-key": "dead"}} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			spec := f.producerSpec(f.withDLQ(options), group)
			spec.Partitioned, spec.PartitionCount = true, 3
			f.bindProducer(spec).send(sdk.Message{Payload: []byte("rejected"), Partition: 1})
			check(t, f.plain(func(ch *amqp.Channel) error {
				message, _, err := ch.Get(f.queue+"-1", false)
				check(t, err)
				return message.Reject(false)
			}))
			f.wantCount(f.dlq, 1)
			key := f.queue + "-2"
			if own := options["dead-letter-routing-key"]; own != "" {
				key = own
			}
			f.publish(f.name+"-dlx", key, amqp.Publishing{Body: []byte("republished"), Headers: amqp.Table{
				"x-exception-message": "boom", "x-original-exchange": f.name, "x-original-routingKey": f.name + "-2", "retry-count": int64(1),
			}})
			parked := f.parked(options)
			got := parked.expect("rejected", "republished")
			wantEqual(t, []string{got[0].Reason, got[1].Reason}, []string{"dead-lettered by RabbitMQ: rejected", "boom"})
			parked.settle(sdk.Replay, got...)
			for partition, payload := range map[int]string{1: "rejected", 2: "republished"} {
				member := f.consumerSpec(options)
				member.Partitioned, member.InstanceIndex = true, partition
				back := f.bindConsumer(member).expect(payload)[0]
				wantEqual(t, []any{back.Rounds, back.Route}, []any{1, f.name + "-" + string(rune('0'+partition))})
			}
		})
	}
}

func TestAParkedBatchLosesOnlyThePartsRemoved(t *testing.T) {
	f := shared(t)
	f.declare(f.dlq, nil)
	f.publish("", f.dlq, springBatch())
	parked := f.parked(nil)
	got := parked.expect("a", "bb")
	parked.settle(sdk.Release, got[0])
	parked.settle(sdk.Ack, got[1])
	parked.close()
	f.wantCount(f.dlq, 2)
	f.parked(nil).expect("a", "c")
}

func TestGroupsThatShareADeadLetterQueueSeeOnlyTheirOwn(t *testing.T) {
	f := shared(t)
	options := sdk.Options{"dead-letter-queue-name": f.dlq}
	spec := f.consumerSpec(options)
	spec.Group = "other"
	members := []*receiver{f.bindConsumer(spec), f.consumer(options)}
	f.producer(nil).send(texts("a")...)
	for _, in := range members {
		in.settle(sdk.Park, in.expect("a")...)
	}
	parked := f.parked(options)
	parked.settle(sdk.Ack, parked.expect("a")...)
	_, err := parked.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, io.EOF)
	parked.close()
	wantEqual(t, f.get(f.dlq).Headers["streamhost_queue"], f.name+".other")
}

func TestADeliveryLimitDropsNothing(t *testing.T) {
	limited := sdk.Options{"quorum.enabled": "true", "quorum.delivery-limit": "2"}
	t.Run("the host is told", func(t *testing.T) {
		f := shared(t)
		f.producer(limited, group).send(texts("a")...)
		for range 2 {
			in := f.consumer(limited)
			in.expect("a")
			in.close()
		}
		in := f.consumer(limited)
		got := in.take(1)[0]
		if got.Fault == "" {
			t.Fatal("the last delivery has no fault")
		}
		in.settle(sdk.Release, got)
		in.settle(sdk.Park, in.take(1)...)
		f.wantCount(f.dlq, 1)
	})
	for name, options := range map[string]sdk.Options{"own limit": limited, "broker's limit": {"quorum.enabled": "true"}} {
		t.Run("never received/"+name, func(t *testing.T) {
			f := shared(t)
			f.producer(options, group).send(texts("a")...)
			for i := 0; i < 40 && f.count(f.dlq) < 1; i++ {
				f.consumer(options).close()
			}
			testkit.Eventually(t, "one queue has the message", func() bool { return f.count(f.queue)+max(f.count(f.dlq), 0) == 1 })
		})
	}
	t.Run("its neighbours stay", func(t *testing.T) {
		f := shared(t)
		f.producer(limited, group).send(texts("a", "b", "c")...)
		spec := f.consumerSpec(limited)
		spec.Window.Messages = 1
		member := func(payload string) *receiver {
			in := f.bindConsumer(spec)
			in.expect(payload)
			return in
		}
		before := member("a")
		member("b").close()
		last := member("b")
		after := member("c")
		for i, in := range []*receiver{before, last, after} {
			in.close()
			f.wantCount(f.queue, i+1)
		}
		in := f.consumer(limited)
		in.settle(sdk.Ack, in.expect("a")...)
		testkit.Eventually(t, "the next has arrived", func() bool { return f.count(f.queue) == 1 && in.backlog() == 2 })
		in.close()
		wantEqual(t, string(f.get(f.dlq).Body), "b")
		wantEqual(t, string(f.get(f.queue).Body), "c")
	})
	t.Run("listing parked messages", func(t *testing.T) {
		f := shared(t)
		options := sdk.Options{"dlq-quorum.enabled": "true", "dlq-quorum.delivery-limit": "2"}
		in := f.consumer(options)
		f.producer(nil).send(texts("a")...)
		in.settle(sdk.Park, in.expect("a")...)
		for range 8 {
			f.wantCount(f.dlq, 1)
			parked := f.parked(options)
			listed := parked.expect("a")[0]
			wantEqual(t, listed.Reason, "it failed")
			for name := range listed.Headers.Map() {
				if strings.HasPrefix(name, "x-") && strings.HasSuffix(name, "-count") {
					t.Errorf("the header %s changes as the message is listed", name)
				}
			}
			parked.close()
		}
	})
}

func TestDelayKeepsTheMessageAndItsRoute(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(sdk.Options{"binding-routing-key": "some.key"}), f.producer(nil)
	const delay = 45 * time.Millisecond
	message := sdk.Message{Payload: []byte("soon"), Route: "some.key", Delay: delay, Headers: f.headers(map[string]any{"h": "v"})}
	out.send(sdk.Message{Payload: []byte("late"), Route: "some.key", Delay: 10 * time.Millisecond << 20})
	for range 2 {
		start := time.Now()
		out.send(message)
		got := in.expect("soon")[0]
		if elapsed := time.Since(start); elapsed < delay {
			t.Errorf("it came after %s", elapsed)
		}
		wantEqual(t, []any{got.Route, got.Rounds, got.Headers.Map()}, []any{"some.key", 0, map[string]any{"h": "v"}})
		in.settle(sdk.Park, got)
	}
	parked := f.parked(nil)
	parked.settle(sdk.Replay, parked.expect("soon")...)
	wantEqual(t, in.expect("soon")[0].Route, "some.key")
}
