package rabbit_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// The broker refuses a declaration that differs from what exists, so declaring
// as Spring does, before or after the binder, shows that the two agree.
func TestQueueArgumentsAreSprings(t *testing.T) {
	for name, test := range map[string]struct {
		options   sdk.Options
		arguments amqp.Table
	}{
		"plain": {},
		"limits": {
			sdk.Options{
				"ttl": "60000", "expires": "600000", "max-length": "10", "max-length-bytes": "1000", "max-priority": "3",
				"overflow-behavior": "reject-publish", "single-active-consumer": "true",
			},
			amqp.Table{
				"x-message-ttl": int32(60000), "x-expires": int32(600000), "x-max-length": int32(10),
				"x-max-length-bytes": int32(1000), "x-max-priority": int32(3), "x-overflow": "reject-publish",
				"x-single-active-consumer": true,
			},
		},
		"priority": {sdk.Options{"max-priority": "3", "queue-max-priority": "5"}, amqp.Table{"x-max-priority": int32(5)}},
		"quorum": {
			sdk.Options{"quorum.enabled": "true", "quorum.delivery-limit": "4", "quorum.initial-group-size": "1"},
			amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(4), "x-quorum-initial-group-size": int32(1)},
		},
	} {
		for _, springFirst := range []bool{true, false} {
			t.Run(name+"/"+strconv.FormatBool(springFirst), func(t *testing.T) {
				f := shared(t)
				spring := func() {
					check(t, f.plain(func(ch *amqp.Channel) error {
						return ch.ExchangeDeclare(f.name, "topic", true, false, false, false, nil)
					}))
					f.declare(f.queue, test.arguments)
				}
				if springFirst {
					spring()
				}
				in := f.consumer(test.options)
				spring()
				f.publish(f.name, "any.key", amqp.Publishing{Body: []byte("a")})
				in.expect("a")
			})
		}
	}
}

func TestPrefixPartitionsAndDeadLetterTopology(t *testing.T) {
	f := shared(t)
	prefix := f.name + "."
	base := prefix + "orders.g"
	f.cleanUp(prefix+"orders", prefix+"DLX", base+"-0", base+"-1", base+".dlq")
	options := sdk.Options{"prefix": prefix, "auto-bind-dlq": "true", "dlq-max-length": "50", "dlq-dead-letter-exchange": ""}
	out := f.bindProducer(sdk.ProducerSpec{
		Destination: "orders", Partitioned: true, PartitionCount: 2, RequiredGroups: []string{group}, Options: options,
	})
	out.send(sdk.Message{Payload: []byte("a"), Partition: 1})
	if got := f.get(base + "-1"); got.Exchange != prefix+"orders" || got.RoutingKey != "orders-1" {
		t.Errorf("published to %q with key %q", got.Exchange, got.RoutingKey)
	}
	f.declare(base+"-1", amqp.Table{"x-dead-letter-exchange": prefix + "DLX", "x-dead-letter-routing-key": base + "-1"})
	f.declare(base+".dlq", amqp.Table{"x-max-length": int32(50), "x-dead-letter-exchange": ""})

	spec := f.consumerSpec(options)
	spec.Destination, spec.Partitioned, spec.InstanceCount = "orders", true, 2
	f.bindConsumer(spec)
	for _, key := range []string{base + "-0", base + "-1", base} {
		f.publish(prefix+"DLX", key, amqp.Publishing{})
	}
	f.wantCount(base+".dlq", 3)
}

func TestExchangeTypesRoute(t *testing.T) {
	for name, test := range map[string]struct {
		options   sdk.Options
		hit, miss string
	}{
		"topic":   {sdk.Options{"binding-routing-key": "a.*,b.#", "binding-routing-key-delimiter": ","}, "b.c.d", "a.b.c"},
		"direct":  {sdk.Options{"binding-routing-key": "a"}, "a", "b"},
		"headers": {sdk.Options{"queue-binding-arguments[kind]": "a", "queue-binding-arguments[x-match]": "any"}, "a", "b"},
		"fanout":  {sdk.Options{}, "a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			test.options["exchange-type"] = name
			in, out := f.consumer(test.options), f.producer(test.options)
			message := func(route string) sdk.Message {
				return sdk.Message{Payload: []byte(route), Route: route, Headers: f.headers(map[string]any{"kind": route})}
			}
			if test.miss != "" {
				testkit.WantError(t, out.try(message(test.miss))[0], sdk.ErrUnroutable)
			}
			out.send(message(test.hit))
			if got := in.expect(test.hit)[0].Route; got != test.hit {
				t.Errorf("route %q", got)
			}
		})
	}
}

func TestConflictNamesTheOption(t *testing.T) {
	f := shared(t)
	f.consumer(sdk.Options{"ttl": "5000"})
	bind := func(options sdk.Options) error {
		_, err := f.binder.BindConsumer(f.ctx, f.consumerSpec(options))
		return err
	}
	testkit.WantError(t, bind(nil), sdk.ErrInvalid, f.queue, "x-message-ttl", "make ttl match")
	testkit.WantError(t, bind(sdk.Options{"exchange-type": "direct"}), sdk.ErrInvalid, "exchange-type")
	// A producer needs only that its required group's queue exists.
	f.producer(nil, group).send(texts("a")...)
}

func TestUnknownExchangeTypeSparesOtherBindings(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(nil), f.producer(nil)
	spec := f.producerSpec(sdk.Options{"exchange-type": "x-unheard-of"})
	spec.Destination += "-2"
	_, err := f.binder.BindProducer(f.ctx, spec)
	testkit.WantError(t, err, sdk.ErrInvalid, "exchange-type")
	out.send(texts("a")...)
	in.expect("a")
}

func TestExistingTopologyIsLeftAlone(t *testing.T) {
	f := shared(t)
	options := sdk.Options{"declare-exchange": "false", "bind-queue": "false", "queue-name-group-only": "true"}
	spec := f.consumerSpec(options)
	spec.Group = f.queue
	if _, err := f.binder.BindConsumer(f.ctx, spec); err == nil || errors.Is(err, sdk.ErrInvalid) {
		t.Fatalf("a missing queue gave %v, want an error worth retrying", err)
	}
	fatal := spec
	fatal.Options = maps.Clone(options)
	fatal.Options["missing-queues-fatal"] = "true"
	_, err := f.binder.BindConsumer(f.ctx, fatal)
	testkit.WantError(t, err, sdk.ErrInvalid, "missing-queues-fatal")
	_, err = f.binder.BindProducer(f.ctx, f.producerSpec(options))
	testkit.WantError(t, err, nil, "declare-exchange")

	f.declare(f.queue, amqp.Table{"x-max-length": 5})
	check(t, f.plain(func(ch *amqp.Channel) error {
		return errors.Join(ch.ExchangeDeclare(f.name, "direct", true, false, false, false, nil), ch.QueueBind(f.queue, "k", f.name, false, nil))
	}))
	in := f.bindConsumer(spec)
	f.producer(sdk.Options{"declare-exchange": "false", "routing-key": "k"}).send(texts("a")...)
	in.expect("a")
}

func TestAlternateExchange(t *testing.T) {
	f := shared(t)
	spare := f.name + "-spare"
	f.cleanUp(spare)
	f.producer(sdk.Options{"alternate-exchange.name": spare, "alternate-exchange.binding.queue": spare}).send(texts("a")...)
	f.wantCount(spare, 1)
	// Those who do not know of the argument must bind all the same.
	f.consumer(nil)
	f.producer(nil)
}

func TestNonDurableSubscriptionGoesWithItsLastMember(t *testing.T) {
	f := shared(t)
	first, second := f.consumer(sdk.Options{"durable-subscription": "false"}), f.consumer(sdk.Options{"durable-subscription": "false"})
	first.close()
	f.producer(nil).send(texts("a")...)
	second.expect("a")
	second.close()
	f.wantCount(f.queue, -1)
}

func TestOneMemberAtATime(t *testing.T) {
	for name, options := range map[string][2]sdk.Options{
		"single active": {{"single-active-consumer": "true"}, {"single-active-consumer": "true"}},
		"priority":      {{"consumer-priority": "5"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			first, second := f.consumer(options[0]), f.consumer(options[1])
			f.producer(nil).send(texts("a", "b", "c")...)
			first.settle(sdk.Ack, first.expect("a", "b", "c")[0])
			first.close()
			second.expect("b", "c")
		})
	}
	t.Run("exclusive", func(t *testing.T) {
		f := shared(t)
		options := sdk.Options{"exclusive": "true"}
		first := f.consumer(options)
		if _, err := f.binder.BindConsumer(f.ctx, f.consumerSpec(options)); err == nil || errors.Is(err, sdk.ErrInvalid) {
			t.Fatalf("a second member got %v, want an error worth retrying", err)
		}
		first.close()
		f.consumer(options)
	})
}

func TestDeletedTopologyBreaksItsBindings(t *testing.T) {
	f := shared(t)
	in, out := f.consumer(nil), f.producer(nil)
	check(t, f.binder.(sdk.Deleter).Delete(f.ctx, f.name, []string{group}, 0))
	_, err := in.Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, nil, f.queue, "deleted")
	if err := out.try(texts("a")...)[0]; err == nil || errors.Is(err, sdk.ErrRefused) {
		t.Fatalf("a send to a deleted exchange gave %v, want an error worth retrying", err)
	}
	in = f.consumer(nil)
	f.producer(nil).send(texts("b")...)
	in.expect("b")
}

// The broker nacks what is on its way to a queue that is being deleted, and
// sending that again would give every other group duplicates.
func TestAnonymousConsumersLeaveWithoutDisturbingSends(t *testing.T) {
	f := shared(t)
	out := f.producer(nil, group)
	spec := f.consumerSpec(nil)
	spec.Group = ""
	for range 10 {
		in := f.bindConsumer(spec)
		var results []<-chan []error
		for range 10 {
			results = append(results, out.start(texts(make([]string, 200)...)...))
		}
		in.take(1)
		in.close()
		for _, result := range results {
			check(t, cmp.Or(<-result...))
		}
	}
}

func TestDestinationsThatShareAQueueHaveOneConsumer(t *testing.T) {
	f := shared(t)
	other := f.name + "-2"
	f.cleanUp(other)
	specs := []sdk.ConsumerSpec{f.consumerSpec(sdk.Options{"queue-name-group-only": "true"}), {}}
	specs[0].Group = f.queue
	specs[1] = specs[0]
	specs[1].Destination = other
	in := f.bindConsumer(specs[0])
	f.bindConsumer(specs[1])
	wantEqual(t, f.state(f.queue).Consumers, 1)

	// Binding the reader again restores the other destination's binding too.
	f.deleteQueue(f.queue)
	testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(f.ctx), nil, "deleted")
	in = f.bindConsumer(specs[0])
	f.publish(other, "k", amqp.Publishing{Body: []byte("a")})
	f.publish(f.name, "k", amqp.Publishing{Body: []byte("b")})
	got := in.expect("a", "b")
	wantEqual(t, []string{got[0].Source, got[1].Source}, []string{other, f.name})

	in.settle(sdk.Park, got[0])
	specs[0].Parked, specs[1].Parked = true, true
	parked := f.bindConsumer(specs[0])
	wantEqual(t, parked.expect("a")[0].Source, other)
	parked.close()
	_, err := f.bindConsumer(specs[1]).Receive(f.ctx, sdk.Limit{Messages: 1})
	testkit.WantError(t, err, io.EOF)
}

func TestTheBrokersOwnExchangeCanBeTheDestination(t *testing.T) {
	f := shared(t)
	queue := "amq-topic." + f.name
	f.cleanUp(queue, queue+".dlq")
	options := sdk.Options{"binding-routing-key": f.name, "routing-key": f.name}
	out := f.bindProducer(sdk.ProducerSpec{Destination: "amq.topic", RequiredGroups: []string{f.name}, Options: options})
	out.send(texts("a")...)
	spec := f.consumerSpec(sdk.Options{"binding-routing-key": f.name})
	spec.Destination, spec.Group = "amq.topic", f.name
	in := f.bindConsumer(spec)
	in.settle(sdk.Park, in.expect("a")...)
	f.wantCount(queue+".dlq", 1)
	spec.Group = ""
	anonymous := f.bindConsumer(spec)
	out.send(texts("b")...)
	anonymous.expect("b")
}

func TestAnAnonymousBindThatIsGivenUpLeavesNoQueue(t *testing.T) {
	f := shared(t)
	out, spec := f.producer(nil), f.consumerSpec(nil)
	spec.Group = ""
	for limit := 100 * time.Microsecond; ; limit += limit / 2 {
		ctx, cancel := context.WithTimeout(f.ctx, limit)
		in, err := f.binder.BindConsumer(ctx, spec)
		cancel()
		if err == nil {
			check(t, in.Close(f.ctx))
			break
		}
		check(t, f.ctx.Err())
	}
	testkit.Eventually(t, "no queue is bound", func() bool { return errors.Is(out.try(texts("a")...)[0], sdk.ErrUnroutable) })
}
