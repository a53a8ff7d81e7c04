package rabbit_test

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

var quorum = sdk.Options{"quorum.enabled": "true"}

func numbers(count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

// finish acks one message at a time until it has seen count, and returns their sorted payloads.
func (r *receiver) finish(count int) (payloads []string) {
	r.f.Helper()
	for range count {
		got := r.take(1)[0]
		if got.Fault != "" {
			r.f.Fatalf("message %s has the fault %q", got.Payload, got.Fault)
		}
		r.settle(sdk.Ack, got)
		payloads = append(payloads, string(got.Payload))
	}
	slices.Sort(payloads)
	return payloads
}

func TestAPausedInputFetchesNothingFromAQuorumQueue(t *testing.T) {
	// The second queue is someone else's, so no option tells of its type.
	for name, options := range map[string]sdk.Options{"declared": quorum, "found": {"bind-queue": "false"}} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			f.producer(quorum, group).send(texts(numbers(5)...)...)
			for range 22 {
				f.consumer(options).close()
			}
			for _, got := range f.consumer(options).expect(numbers(5)...) {
				wantEqual(t, got.Redelivered, false)
			}
		})
	}
}

func TestRestartsCostOnlyTheMessagesThatWereStarted(t *testing.T) {
	for name, more := range map[string]sdk.Options{"plain": {}, "single active": {"single-active-consumer": "true"}} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			more["quorum.enabled"] = "true"
			f.producer(more, group).send(texts(numbers(20)...)...)
			for range 22 {
				in := f.consumer(more)
				in.take(1)
				in.close()
				f.wantCount(f.queue, 20)
			}
			wantEqual(t, f.consumer(more).finish(20), slices.Sorted(slices.Values(numbers(20))))
		})
	}
}

func TestAMessageThatCrashesTheProcessIsParkedAlone(t *testing.T) {
	broker := testbroker.Rabbit(t)
	t.Parallel()
	through := newProxy(t, broker)
	f := newFixture(t, broker, sdk.Options{"addresses": through.url})
	f.needsVersion4()
	f.producer(quorum, group).send(texts(append([]string{"poison"}, numbers(10)...)...)...)
	handled := map[string]bool{}
	for in, parked := f.consumer(quorum), false; len(handled) < 10 || !parked; {
		got := in.take(1)[0]
		switch {
		case got.Fault != "":
			wantEqual(t, string(got.Payload), "poison")
			in.settle(sdk.Park, got)
			parked = true
		case string(got.Payload) == "poison":
			through.Cut()
			testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(f.ctx), nil, "lost the channel")
			testkit.Eventually(t, "the broker has noticed", func() bool { return f.state(f.queue).Consumers == 0 })
			in = f.consumer(quorum)
		default:
			in.settle(sdk.Ack, got)
			handled[string(got.Payload)] = true
		}
	}
	f.wantCount(f.dlq, 1)
}

func TestAHostThatGathersMessagesGetsThemAfterManyReturns(t *testing.T) {
	f := shared(t)
	f.producer(quorum, group).send(texts(numbers(4)...)...)
	for range 5 {
		in := f.consumer(quorum)
		in.take(4)
		in.close()
		f.wantCount(f.queue, 4)
	}
	f.consumer(quorum).expect(numbers(4)...)
}

func TestAConsumerSaysWhyItFetchesNoMore(t *testing.T) {
	f := shared(t)
	options := sdk.Options{"quorum.enabled": "true", "quorum.delivery-limit": "2"}
	f.producer(options, group).send(texts("a", "b")...)
	first := f.consumer(options)
	first.expect("a", "b")
	first.close()
	f.wantCount(f.queue, 2)
	spec, stalls := f.consumerSpec(options), new(stalls)
	spec.Stalled = stalls.report
	in := f.bindConsumer(spec)
	held := in.expect("a")
	next := in.receiveLater()
	stalls.want(t, "until a message is settled")
	in.settle(sdk.Ack, held...)
	wantEqual(t, <-next, "b")
}

func TestASingleActiveConsumerKeepsItsTurnAsItWidens(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	options := sdk.Options{"quorum.enabled": "true", "single-active-consumer": "true"}
	first := f.consumer(options)
	a := first.receiveLater()
	testkit.Eventually(t, "the first is active", func() bool { return f.state(f.queue).Consumers == 1 })
	spec, stalls := f.consumerSpec(options), new(stalls)
	spec.Stalled = stalls.report
	second := f.bindConsumer(spec)
	again := second.receiveLater()
	stalls.want(t, "standing by")
	f.producer(nil).send(texts("a", "b", "c")...)
	wantEqual(t, <-a, "a")
	first.expect("b", "c")
	first.close()
	wantEqual(t, <-again, "a")
	second.expect("b", "c")
	stalls.want(t, "")
}

func TestAPartitionHasOneConsumerAtATime(t *testing.T) {
	for name, options := range map[string]sdk.Options{"classic": nil, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			spec, stalls := f.consumerSpec(options), new(stalls)
			spec.Partitioned, spec.Window.Messages = true, 1
			owner := f.bindConsumer(spec)
			f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("a")}, amqp.Publishing{Body: []byte("b")})
			owner.expect("a")
			spec.Stalled = stalls.report
			next := f.bindConsumer(spec).receiveLater()
			stalls.want(t, "to keep the order")
			time.Sleep(2500 * time.Millisecond) // Longer than a stale consumer is waited for.
			owner.close()
			wantEqual(t, <-next, "a")
			stalls.want(t, "")
		})
	}
}

// The plain consumer stands for one that the broker revives when its node comes back.
func TestAPartitionsConsumerOutranksARevivedOne(t *testing.T) {
	f := shared(t)
	spec := f.consumerSpec(quorum)
	spec.Partitioned = true
	in := f.bindConsumer(spec)
	f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("first")})
	in.expect("first")
	must(must(f.conn.Channel())(t).Consume(f.queue+"-0", "", false, false, false, false, nil))(t)
	f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("a")}, amqp.Publishing{Body: []byte("b")})
	in.expect("a", "b")
}

// testConsumerTimeout needs a broker that looks for timeouts often.
func testConsumerTimeout(f *fixture) {
	f.producer(quorum, group).send(texts(numbers(30)...)...)
	timeouts := 0
	for in, left := f.consumer(quorum), 30; left > 0; {
		got, err := in.Receive(f.ctx, sdk.Limit{Messages: 1})
		if err == nil {
			wantEqual(f, got[0].Fault, "")
			time.Sleep(400 * time.Millisecond)
			err = in.try(sdk.Ack, "", got...)
		}
		if err == nil {
			left--
			continue
		}
		testkit.WantError(f, err, nil, "timed out")
		timeouts++
		_ = in.Close(f.ctx)
		in = f.consumer(quorum)
	}
	wantEqual(f, timeouts, 1)
}

func TestListingAQuorumQueueKeepsItsMessagesAndTheirOrder(t *testing.T) {
	f := shared(t)
	f.setPolicy(f.dlq+"$", map[string]any{"delivery-limit": 1})
	options := sdk.Options{"dlq-quorum.enabled": "true"}
	in := f.consumer(options)
	f.producer(nil).send(texts(numbers(300)...)...)
	in.settle(sdk.Park, in.take(150)...)
	in.settle(sdk.Park, in.take(150)...)

	var listers sync.WaitGroup
	for _, count := range []int{300, 3, 0, 300} {
		listers.Go(func() {
			parked := f.parked(options)
			got := parked.expect(numbers(count)...)
			parked.settle(sdk.Release, got[count/2:]...)
			parked.close()
		})
	}
	listers.Wait()
	parked := f.parked(options)
	got := parked.expect(numbers(300)...)
	_, err := parked.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, io.EOF)
	wantEqual(t, []any{got[0].Reason, got[0].Route, got[0].Rounds}, []any{"it failed", f.name, 0})
	parked.settle(sdk.Replay, got[1])
	in.expect("1")
	parked.close()
	f.wantCount(f.dlq, 299)
	wantEqual(t, f.get(f.dlq).RoutingKey, f.queue) // by which dlq-ttl would send it back
}

func TestScatteredAcksOutlastAQuorumQueuesConsumer(t *testing.T) {
	f := shared(t)
	f.producer(quorum, group).send(texts(numbers(200)...)...)
	in := f.consumer(quorum)
	in.settle(sdk.Ack, in.take(200)[2:]...)
	in.close()
	f.wantCount(f.queue, 2)
}

func TestOfMembersThatBindTogetherOneGetsThePartition(t *testing.T) {
	f := shared(t)
	spec := f.consumerSpec(nil)
	spec.Partitioned = true
	for range 10 {
		stalls, members := new(stalls), make([]*receiver, 4)
		spec.Stalled = stalls.report
		var binding sync.WaitGroup
		for i := range members {
			binding.Go(func() { members[i] = f.bindConsumer(spec) })
		}
		binding.Wait()
		testkit.Eventually(t, "each member consumes or waits", func() bool {
			consumers := f.state(f.queue + "-0").Consumers
			return consumers > 0 && consumers+strings.Count(stalls.String(), "to keep the order") >= len(members)
		})
		wantEqual(t, f.state(f.queue+"-0").Consumers, 1)
		for _, member := range members {
			member.close()
		}
	}
}

// worn fills a consumer's queue with messages that have each been returned so often.
func (f *fixture) worn(spec sdk.ConsumerSpec, queue string, count, returns int) {
	f.bindConsumer(spec).close()
	for _, payload := range numbers(count) {
		f.publish("", queue, amqp.Publishing{Body: []byte(payload)})
	}
	for range returns {
		check(f, f.plain(func(ch *amqp.Channel) error {
			deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
			for i := 0; i < count && err == nil; i++ {
				<-deliveries
			}
			return err
		}))
		f.wantCount(queue, count)
	}
}

func TestABatchFillsAfterTenReturns(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	spec := f.consumerSpec(quorum)
	f.worn(spec, f.queue, 4, 10)
	f.bindConsumer(spec).expect(numbers(4)...)
}

func TestAStallEndsWithTheLastMessage(t *testing.T) {
	f := shared(t)
	spec, stalls := f.consumerSpec(sdk.Options{"quorum.enabled": "true", "quorum.delivery-limit": "2"}), new(stalls)
	f.worn(spec, f.queue, 1, 1)
	spec.Stalled = stalls.report
	in := f.bindConsumer(spec)
	held := in.expect("0")
	ctx, cancel := context.WithCancel(f.ctx)
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer cancel()
	receiving.Go(func() { _, _ = in.Receive(ctx, sdk.Limit{Messages: 1}) })
	stalls.want(t, "until a message is settled")
	in.settle(sdk.Ack, held...)
	stalls.want(t, "")
}

func TestCleanRestartsKeepTheOrderOfMessagesThatWereOftenReturned(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	spec := f.consumerSpec(quorum)
	spec.Partitioned = true
	f.worn(spec, f.queue+"-0", 20, 10)
	for life, payload := range numbers(12) {
		in := f.bindConsumer(spec)
		got := in.expect(payload)
		time.Sleep(300 * time.Millisecond) // The handler.
		in.settle(sdk.Ack, got...)
		if life%6 == 1 { // This one stops just when the next message has come.
			in.take(1)
		}
		in.close()
		f.wantCount(f.queue+"-0", 19-life)
	}
}

func TestAPartitionsConsumerRegainsALostLockOrGivesWay(t *testing.T) {
	f := shared(t)
	spec, lock := f.consumerSpec(quorum), f.queue+"-0.lock"
	spec.Partitioned = true
	in := f.bindConsumer(spec)
	f.publish("", f.queue+"-0", amqp.Publishing{Body: []byte("a")})
	in.expect("a")
	f.deleteQueue(lock)
	testkit.Eventually(t, "it has the lock again", func() bool { return f.state(lock).Consumers == 1 })
	testkit.Eventually(t, "another has the lock", func() bool {
		f.deleteQueue(lock)
		rival := must(f.conn.Channel())(t)
		_, _ = rival.QueueDeclare(lock, true, true, false, false, amqp.Table{"x-queue-type": "classic"})
		_, err := rival.Consume(lock, "", true, true, false, false, nil)
		return err == nil
	})
	testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(f.ctx), nil, "another member")
}

func TestWornPartitionsFetchOnlyForAFreeHandler(t *testing.T) {
	f := shared(t)
	f.needsVersion4()
	spec := f.consumerSpec(quorum)
	spec.Partitioned = true
	other := spec
	other.InstanceIndex = 1
	// One more return of all would be too many, so only holding nothing keeps the order.
	f.worn(spec, f.queue+"-0", 3, 14)
	f.worn(other, f.queue+"-1", 3, 14)
	busy, waiting := f.bindConsumer(spec), f.bindConsumer(other)
	got := busy.expect("0")
	ctx, cancel := context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	_, err := waiting.Receive(ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, context.DeadlineExceeded)
	waiting.close()
	waiting = f.bindConsumer(other)
	next := waiting.receiveLater()
	busy.settle(sdk.Ack, got...)
	wantEqual(t, <-next, "0")
}
