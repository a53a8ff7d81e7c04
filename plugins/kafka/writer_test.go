package kafka_test

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// start sends messages without waiting for their outcomes.
func (r *rig) start(producer sdk.Producer, messages ...sdk.Message) (*sdk.Batch, <-chan []error) {
	done := make(chan []error, 1)
	batch := sdk.NewBatch(messages, func(outcomes []error) { done <- outcomes })
	r.ok(producer.Send(r.ctx, batch))
	return batch, done
}

func placed(partition int, payload string) sdk.Message {
	return sdk.Message{Payload: []byte(payload), Headers: headers(map[string]any{"kafka_partitionId": partition})}
}

// watchStalls makes a producer tell its stalls, and returns the latest.
func watchStalls(spec *sdk.ProducerSpec) func() string {
	var reason atomic.Value
	reason.Store("")
	spec.Stalled = func(text string) { reason.Store(text) }
	return func() string { return reason.Load().(string) }
}

func (r *rig) alter(name, value string) {
	entries := map[string]sarama.IncrementalAlterConfigsEntry{name: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}}
	r.ok(r.admin.IncrementalAlterConfig(sarama.TopicResource, r.topic, entries, false))
}

// testSequenceAfterUnknownOutcome has a stored record refused when it is repeated.
// The producer goes through the proxy, and the plain client does not.
func testSequenceAfterUnknownOutcome(r *rig, p *faultproxy.Proxy) {
	producer, large := r.producer(1), sdk.Message{Payload: randomBytes(3000)}
	r.send(producer, numbered(0, 1)...)
	p.Impair(faultproxy.Fault{DropAnswers: true})
	_, done := r.start(producer, large)
	r.eventually("the record is stored", func() bool { return len(r.read(r.topic, 0)) == 2 })
	r.alter("max.message.bytes", "1000")
	r.createTopic(r.topic+"-later", 1) // a broker applies changes in order
	r.write(r.topic+"-later", 0, "")
	p.Cut()
	p.Impair(faultproxy.Fault{})
	if outcomes := <-done; outcomes == nil || errors.Is(outcomes[0], sdk.ErrRefused) {
		r.Errorf("the outcome of the stored record is %v, want unknown", outcomes)
	}
	if r.trySend(producer, numbered(1, 2)...)[0] != nil {
		r.send(r.producer(1), numbered(1, 2)...)
	}
	if records := r.read(r.topic, 0); len(records) != 3 || string(records[2].Value) != "1" {
		r.Errorf("%d records are stored, and three were confirmed or seen", len(records))
	}
}

// setQuota limits the client whose id is the topic's name, or for 0 lifts the limit.
func (r *rig) setQuota(broker *testbroker.Cluster, name string, bytes int) {
	if testbroker.KafkaBefore("2.6") { // which has no request for it
		change := []string{"--add-config", name + "=" + strconv.Itoa(bytes)}
		if bytes == 0 {
			change = []string{"--delete-config", name}
		}
		r.ok(broker.AlterInZooKeeper(r.ctx, append(change, "--entity-type", "clients", "--entity-name", r.topic)...))
		return
	}
	entity := []sarama.QuotaEntityComponent{{EntityType: sarama.QuotaEntityClientID, MatchType: sarama.QuotaMatchExact, Name: r.topic}}
	r.ok(r.admin.AlterClientQuotas(entity, sarama.ClientQuotasOp{Key: name, Value: float64(bytes), Remove: bytes == 0}, false))
}

func testProduceQuota(r *rig, broker *testbroker.Cluster) {
	r.setQuota(broker, "producer_byte_rate", 10_000)
	r.binder = r.open(property("client.id", r.topic), property("session.timeout.ms", "4000"), property("request.timeout.ms", "4000"))
	spec := r.producerSpec(1)
	stall := watchStalls(&spec)
	producer, in := r.bindProducer(spec), r.consumer()
	r.send(producer, numbered(0, 1)...)
	held := in.expect("0")

	// This is twenty seconds' worth, of which the broker lets ten pass.
	r.send(producer, sdk.Message{Payload: randomBytes(200_000)})
	_, done := r.start(producer, numbered(1, 2)...)
	r.eventually("the stall is reported", func() bool { return strings.Contains(stall(), "produce quota") })
	if count := len(r.read(r.topic, 0)); count != 2 {
		r.Errorf("%d records are stored during the pause, want 2", count)
	}
	r.ok(errors.Join(<-done...))
	r.eventually("the stall ends", func() bool { return stall() == "" })
	in.settle(sdk.Ack, held...) // stale if the member had been evicted
	if got := in.take(2); got[0].Offset != 1 || got[1].Offset != 2 {
		r.Errorf("went on at offsets %d and %d", got[0].Offset, got[1].Offset)
	}
}

func TestRequestsStayWithinMaxRequestSize(t *testing.T) {
	const limit, partitions = 4000, 3
	r := newRig(t)
	messages := make([]sdk.Message, 90)
	for i := range messages {
		messages[i].Payload = randomBytes(900)
	}
	r.send(r.producer(partitions, property("max.request.size", strconv.Itoa(limit))), messages...)
	stored := 0
	for partition := range int32(partitions) {
		for _, batch := range r.batches(partition, 1<<20) {
			count := len(batch.RecordBatch.Records)
			stored += count
			if count*900 > limit {
				t.Errorf("one request had %d records of 900 bytes", count)
			}
		}
	}
	if stored != len(messages) {
		t.Errorf("%d records are stored, want %d", stored, len(messages))
	}
}

func TestAnOutputFollowsAGrownTopic(t *testing.T) {
	r := newRig(t)
	var count atomic.Int64
	spec := r.producerSpec(2, property("metadata.max.age.ms", "100"))
	spec.PartitionsChanged = func(partitions int) { count.Store(int64(partitions)) }
	watchful, unaware := r.bindProducer(spec), r.producer(2, property("metadata.max.age.ms", "3600000"))
	r.ok(r.admin.CreatePartitions(r.topic, 7, nil, false))
	r.eventually("the growth is reported", func() bool { return count.Load() == 7 })
	r.send(unaware, placed(6, "placed"))
	r.send(watchful, sdk.Message{Key: []byte("abc"), Payload: []byte("keyed")})
	r.ok(r.client.RefreshMetadata(r.topic))
	for partition, want := range map[int32]string{6: "placed", 479470107 % 7: "keyed"} {
		if records := r.read(r.topic, partition); len(records) != 1 || string(records[0].Value) != want {
			t.Errorf("partition %d has %d records, want the %s one", partition, len(records), want)
		}
	}
}

func TestAnOutputGoesOnWhenThePartitionExpectsAnotherSequence(t *testing.T) {
	r := newRig(t)
	producer := r.producer(1)
	r.send(producer, numbered(0, 2)...)
	// A second batch under the producer's id puts the two out of step, as an unclean election does.
	again, request := r.batches(0, 1<<20)[0].RecordBatch, &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: 30_000}
	again.FirstSequence = 2
	request.AddBatch(r.topic, 0, again)
	must(must(r.client.Leader(r.topic, 0)).Produce(request))
	r.send(producer, numbered(2, 3)...)
	r.consumer().expect("0", "1", "0", "1", "2")
	if log := r.log.String(); !strings.Contains(log, "may have lost") || !strings.Contains(log, "topic="+r.topic+" partition=0") {
		t.Errorf("the log does not tell of it:\n%s", log)
	}
}

func TestABrokerLeavesAndMoves(t *testing.T) {
	stranger := testbroker.Kafka(t)
	t.Parallel()
	cluster := testbroker.PrivateKafka(t, testbroker.Options{Nodes: 3})
	mover := cluster.Nodes[2]
	r := rigOn(t, cluster.Addr())
	// The topic of the groups' offsets, which the clean-up needs, can be made only while all three are up.
	r.eventually("groups have coordinators", func() bool { return r.client.RefreshCoordinator(r.group) == nil })
	r.producer(2, "topic.replicas-assignments[0]=1", "topic.replicas-assignments[1]=3", "topic.properties[min.insync.replicas]=1")
	spec := r.producerSpec(2, property("delivery.timeout.ms", "600000"))
	stall := watchStalls(&spec)
	producer, hasty := r.bindProducer(spec), r.producer(2, property("delivery.timeout.ms", "500"))
	r.send(producer, placed(0, "first"), placed(1, "first"))

	// This binder has only ever asked the broker that leaves.
	attached := r.open("brokers=" + mover.Addr).(sdk.Pinger)
	r.ok(attached.Ping(r.ctx))
	r.ok(mover.Shutdown(r.ctx))
	batch, done := r.start(producer, placed(1, "waits"), placed(0, "passes"))
	r.eventually("the healthy partition is confirmed", func() bool { return slices.Equal(batch.Confirmed(), []int{1}) })
	r.eventually("the stall is reported", func() bool { return strings.Contains(stall(), "partition 1") })
	r.send(producer, numbered(0, 20)...)
	r.eventually("the health check fails", func() bool {
		err := r.binder.(sdk.Pinger).Ping(r.ctx)
		return err != nil && strings.Contains(err.Error(), "has no leader")
	})
	testkit.WantError(t, r.trySend(hasty, placed(1, "never"))[0], nil, "partition 1", "delivery.timeout.ms")

	// It comes back at another address.
	moved := newProxy(t, "", mover.Addr)
	r.ok(mover.Configure("advertised.listeners=PLAINTEXT://" + moved.Addr()))
	r.ok(mover.Restart(r.ctx))
	r.ok(errors.Join(<-done...))
	r.eventually("the stall ends", func() bool { return stall() == "" })
	r.ok(attached.Ping(r.ctx))
	r.ok(r.client.RefreshMetadata(r.topic))
	if records := r.read(r.topic, 1); len(records) != 2 || !bytes.Equal(records[1].Value, []byte("waits")) || len(r.read(r.topic, 0)) != 22 {
		t.Errorf("the partitions have %d and %d records, want 22 and 2", len(r.read(r.topic, 0)), len(records))
	}
	r.eventually("the health check passes", func() bool { return r.binder.(sdk.Pinger).Ping(r.ctx) == nil })

	// That address goes dead while the cluster still names it, and then leads to another cluster.
	moved.Close()
	testkit.WantError(t, r.binder.(sdk.Pinger).Ping(r.ctx), nil, "leader of partition 1", moved.Addr())
	squatter := newProxy(t, moved.Addr(), stranger)
	testkit.WantError(t, r.binder.(sdk.Pinger).Ping(r.ctx), nil, "another cluster")
	squatter.Close()
	r.ok(mover.Shutdown(r.ctx))
}

// A real broker cannot be cut off from its controllers alone, so these are sarama's stand-ins.
func TestABrokerThatIsCutOffIsNotBelieved(t *testing.T) {
	cutOff, sound := sarama.NewMockBroker(t, 1), sarama.NewMockBroker(t, 2)
	t.Cleanup(func() { cutOff.Close(); sound.Close() })
	tell := func(broker *sarama.MockBroker, partitions int32, members ...*sarama.MockBroker) {
		metadata := sarama.NewMockMetadataResponse(t)
		for _, member := range members {
			metadata.SetBroker(member.Addr(), member.BrokerID())
		}
		for partition := range partitions {
			metadata.SetLeader("orders", partition, broker.BrokerID())
		}
		versions := sarama.NewMockApiVersionsResponse(t).SetApiKeys([]sarama.ApiVersionsResponseKey{{ApiKey: 3, MaxVersion: 8}})
		broker.SetHandlerByMap(map[string]sarama.MockResponse{"MetadataRequest": metadata, "ApiVersionsRequest": versions})
	}
	tell(cutOff, 1, cutOff, sound)
	tell(sound, 2, sound)
	r := &rig{TB: t, ctx: t.Context(), address: cutOff.Addr(), topic: "orders", log: &logBuffer{}}
	r.binder = r.open(property("enable.idempotence", "false"))
	r.eventually("the sound broker is believed", func() bool { return r.producer(1).(sdk.PartitionCounter).PartitionCount() == 2 })
}
