package kafka_test

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

var slow = flag.Bool("slow", false, "also run the tests that take minutes, as make test-kafka-slow does")

// newProxy stands before a broker that advertises its address. An empty address picks one.
func newProxy(t testing.TB, address, broker string) *faultproxy.Proxy {
	p := must(faultproxy.Listen(address, broker))
	t.Cleanup(p.Close)
	return p
}

// sendThrough sends numbered messages, one batch after another, with a fault
// now and then, and checks that each is stored once and in order.
func (r *rig) sendThrough(producer sdk.Producer, in *input, batches int, fault func(batch int)) {
	const size = 50
	var confirmed sync.WaitGroup
	for i := range batches {
		confirmed.Add(1)
		r.ok(producer.Send(r.ctx, sdk.NewBatch(numbered(i*size, (i+1)*size), func(outcomes []error) {
			if err := errors.Join(outcomes...); err != nil {
				r.Error(err)
			}
			confirmed.Done()
		})))
		fault(i)
	}
	confirmed.Wait()
	r.send(producer, numbered(batches*size, batches*size+1)...)
	deliveries := in.take(batches*size + 1)
	for i, delivery := range deliveries {
		if string(delivery.Payload) != strconv.Itoa(i) {
			r.Fatalf("message %d is %s", i, delivery.Payload)
		}
	}
	in.settle(sdk.Ack, deliveries...)
}

func TestFaults(t *testing.T) {
	testbroker.Kafka(t)
	t.Parallel()
	p, secured := newProxy(t, "", ""), newProxy(t, "", "")
	address := p.Addr()
	authorizer := "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	if testbroker.KafkaBefore("3.5") { // which runs with ZooKeeper
		authorizer = "kafka.security.authorizer.AclAuthorizer"
	}
	broker := testbroker.PrivateKafka(t, testbroker.Options{Secure: true, Config: []string{
		"advertised.listeners=PLAINTEXT://" + address + ",SASL_PLAINTEXT://" + secured.Addr(),
		"authorizer.class.name=" + authorizer, "allow.everyone.if.no.acl.found=true",
		"connections.max.reauth.ms=" + strconv.FormatInt(loginLifetime.Milliseconds(), 10), "log.cleaner.backoff.ms=100",
	}})
	p.Redirect(broker.Addr())
	secured.Redirect(broker.Env[testbroker.EnvKafkaSASLPlaintext])

	t.Run("emptied batches are passed", func(t *testing.T) { testEmptiedBatches(rigOn(t, address)) })
	t.Run("a denied write loses nothing", func(t *testing.T) { testDeniedWrites(rigOn(t, address)) })
	t.Run("a hidden return topic strands nothing", func(t *testing.T) { testHiddenReturnTopic(rigOn(t, address)) })
	user := broker.Env[testbroker.EnvKafkaUser]
	login := []string{
		"brokers=" + secured.Addr(), property("security.protocol", "SASL_PLAINTEXT"), property("sasl.mechanism", "SCRAM-SHA-256"),
		jaas(user, broker.Env[testbroker.EnvKafkaPassword]),
	}
	t.Run("logins are renewed", func(t *testing.T) { testLoginsAreRenewed(rigOn(t, address, login...)) })
	t.Run("an unknown outcome lends no sequence numbers", func(t *testing.T) { testSequenceAfterUnknownOutcome(rigOn(t, address, login...), secured) })
	t.Run("requests in flight", func(t *testing.T) { testRequestsInFlight(t, address, p) })
	t.Run("quiet inputs share connections", func(t *testing.T) { testQuietInputs(rigOn(t, address), p) })
	t.Run("a fetch quota is obeyed", func(t *testing.T) { testFetchQuota(rigOn(t, address), broker) })
	t.Run("a produce quota evicts no member", func(t *testing.T) { testProduceQuota(rigOn(t, address), broker) })
	t.Run("the least rights suffice", func(t *testing.T) { testLeastRights(rigOn(t, address), user, login) })
	t.Run("lost confirms cause no duplicate and no disorder", func(t *testing.T) {
		r := rigOn(t, address)
		r.sendThrough(r.producer(1), r.roomyConsumer(), 100, func(batch int) {
			// The broker stores the batch before the cut, but its answer never arrives.
			p.Impair(faultproxy.Fault{DropAnswers: batch%20 == 9})
			if batch%20 == 10 {
				p.Cut()
			}
			time.Sleep(10 * time.Millisecond)
		})
	})
	t.Run("lost answers repeat no transaction", func(t *testing.T) { testTransactionsWithLostAnswers(t, address, p) })
	t.Run("a denied transaction loses nothing", func(t *testing.T) { testDeniedTransactions(t, address, login) })
	t.Run("deliveries stop while commits hang", func(t *testing.T) {
		r := rigOn(t, address)
		r.send(r.producer(1), numbered(0, 1000)...)
		spec := r.consumerSpec()
		spec.Window.Messages = 10
		in := r.bindConsumer(spec)
		first := in.take(1) // the rest came in the same fetch
		p.Impair(faultproxy.Fault{DropAnswers: true})
		in.settle(sdk.Ack, first...)
		acked := 1
		for acked < 1000 {
			ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
			deliveries, err := in.Receive(ctx, spec.Window)
			cancel()
			if err != nil {
				break
			}
			in.settle(sdk.Ack, deliveries...)
			acked += len(deliveries)
		}
		if acked > 80 {
			t.Errorf("a crash would repeat %d messages, more than eight windows", acked)
		}
		p.Cut()
		p.Impair(faultproxy.Fault{})
		in.expect(strconv.Itoa(acked))
	})
	t.Run("a silent broker holds up no deadline", func(t *testing.T) {
		r := rigOn(t, address)
		producer, in := r.producer(1), r.consumer()
		p.Impair(faultproxy.Fault{DropAnswers: true})
		defer func() { p.Cut(); p.Impair(faultproxy.Fault{}) }()
		outcome := make(chan []error, 1)
		r.ok(producer.Send(r.ctx, sdk.NewBatch(numbered(0, 1), func(outcomes []error) { outcome <- outcomes })))
		ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
		defer cancel()
		testkit.WantError(t, r.binder.(sdk.Pinger).Ping(ctx), context.DeadlineExceeded, address)
		testkit.WantError(t, producer.Close(ctx), context.DeadlineExceeded)
		if outcomes := <-outcome; outcomes == nil || errors.Is(outcomes[0], sdk.ErrRefused) {
			t.Errorf("the outcome is %v, want unknown", outcomes)
		}
		in.close = func() error { return nil }
		testkit.WantError(t, in.Close(ctx), context.DeadlineExceeded)
	})
	p.Close() // The suite's proxy takes its place.
	t.Run("conformance", func(t *testing.T) {
		target := conformance.Target{
			Plugin: &kafka.Plugin, Options: optionsOf("brokers="+broker.Addr(), property("session.timeout.ms", "6000")),
			Proxy: "brokers", ProxyAt: address, Run: "^(cut|down)/", Depth: conformance.Quick,
		}
		if *slow {
			target.RestartBroker, target.Run = broker.Restart, "^(cut|down|stall|half-open|restart)/"
		}
		conformance.Test(t, target)
	})
	newProxy(t, address, broker.Addr())
	t.Run("a broker that is down is reported", func(t *testing.T) {
		r := &rig{TB: t, ctx: t.Context(), address: address, topic: "down", group: "down", log: &logBuffer{}}
		r.binder = r.open()
		producer, in := r.producer(1), r.consumer()
		broker.Kill()
		outcome := r.trySend(producer, numbered(0, 1)...)[0]
		_, received := in.Receive(r.ctx, window)
		_, bound := r.binder.BindProducer(r.ctx, r.producerSpec(1))
		for _, err := range []error{outcome, received, bound, r.binder.(sdk.Pinger).Ping(r.ctx)} {
			testkit.WantError(t, err, nil, address, "kafka.binder.brokers")
			if errors.Is(err, sdk.ErrRefused) || errors.Is(err, sdk.ErrInvalid) {
				t.Errorf("%v says that trying again cannot help", err)
			}
		}
	})
}

func TestKilledLeader(t *testing.T) {
	if !*slow {
		t.Skip("it starts three brokers; run make test-kafka-slow")
	}
	cluster := testbroker.PrivateKafka(t, testbroker.Options{Nodes: 3})
	r := rigOn(t, cluster.Addr(), "replication-factor=3")
	producer, in := r.producer(1, property("max.request.size", "500")), r.roomyConsumer() // so that several requests are in flight
	leader := cluster.Nodes[must(r.client.Leader(r.topic, 0)).ID()-1]
	r.sendThrough(producer, in, 100, func(batch int) {
		time.Sleep(5 * time.Millisecond)
		if batch == 50 {
			leader.Kill()
		}
	})
	r.ok(leader.Restart(r.ctx))

	// The member must find the new coordinator, and keep its place and its tokens.
	r.send(producer, numbered(0, 1)...)
	held := in.expect("0")
	r.eventually("every replica is in sync again", func() bool {
		topics := must(r.admin.DescribeTopics([]string{r.topic, "__consumer_offsets"}))
		return !slices.ContainsFunc(slices.Concat(topics[0].Partitions, topics[1].Partitions),
			func(partition *sarama.PartitionMetadata) bool { return len(partition.Isr) < 3 })
	})
	r.ok(r.client.RefreshCoordinator(r.group))
	coordinator := cluster.Nodes[must(r.client.Coordinator(r.group)).ID()-1]
	coordinator.Kill()
	in.settle(sdk.Ack, held...)
	r.send(producer, numbered(1, 2)...)
	in.settle(sdk.Ack, in.expect("1")...)
	r.ok(in.close())
	r.ok(coordinator.Restart(r.ctx))
	r.send(producer, numbered(2, 3)...)
	r.consumer().expect("2")
}
