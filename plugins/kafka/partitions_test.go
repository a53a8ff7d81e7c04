package kafka_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

func TestAStuckPartitionLeavesRoomForTheOthers(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 2)
	producing := r.producerSpec(2)
	producing.Partitioned = true
	r.send(r.bindProducer(producing), numbered(0, 100)...)
	spec := r.consumerSpec()
	spec.Window.Messages = 10
	in := r.bindConsumer(spec)
	stuck := in.take(10) // alone, it may use the whole window
	for range 20 {
		r.write(r.topic, 1, "free")
		in.settle(sdk.Ack, in.expect("free")...)
	}
	if backlog := must(in.Consumer.(sdk.Backlogger).Backlog(r.ctx)); backlog != 90 {
		t.Errorf("the backlog is %d, want the 90 that Receive has not returned", backlog)
	}
	in.settle(sdk.Ack, stuck[0])
	in.expect("10")
}

func TestAResizedWindowLetsAPartitionHoldMore(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	r.send(r.bindProducer(r.producerSpec(1)), numbered(0, 100)...)
	spec := r.consumerSpec()
	spec.Window.Messages = 10
	in := r.bindConsumer(spec)
	in.take(10)
	if err := in.Consumer.(sdk.Resizer).Resize(r.ctx, 30); err != nil {
		t.Fatal(err)
	}
	in.take(20)
}

func TestRecordsOfAStuckPartitionMakeRoomInMemory(t *testing.T) {
	const count, size = 8, 100 << 10
	r := newRig(t)
	r.createTopic(r.topic, 2)
	batch := &sarama.RecordBatch{ProducerID: -1}
	for range count {
		batch.Records = append(batch.Records, &sarama.Record{Value: make([]byte, size)})
	}
	r.store(batch)
	spec := r.consumerSpec()
	spec.Window.Bytes = 2 * size
	in := r.bindConsumer(spec)
	stuck := in.take(2)
	if held := in.buffered(); held < spec.Window.Bytes {
		t.Fatalf("only %d bytes wait, which leaves room anyway", held)
	}
	r.write(r.topic, 1, "free")
	in.settle(sdk.Ack, in.expect("free")...)
	in.settle(sdk.Ack, stuck...)
	for offset := int64(2); offset < count; offset++ {
		got := in.take(1)[0]
		in.settle(sdk.Ack, got)
		if got.Offset != offset {
			t.Fatalf("got offset %d, want %d", got.Offset, offset)
		}
	}
	r.eventually("all are committed", func() bool { return r.committed(0) == count })
}

func TestAPatternSkipsTopicsThatDeriveFromItsOwn(t *testing.T) {
	r := newRig(t)
	read := []string{r.topic, r.topic + ".eu", "error." + r.topic + "x.other", r.topic + "x-dlt"}
	skipped := []string{"error." + r.topic + ".other", "return." + r.topic + ".other", "error." + r.topic + ".eu.a.b"}
	for _, suffix := range []string{".other.return", ".other.retry.10s", ".delay.1m", ".DLT", "-dlt", "-retry", "-retry-1000"} {
		skipped = append(skipped, r.topic+suffix)
	}
	for _, topic := range slices.Concat(read, skipped) {
		r.createTopic(topic, 1)
		r.write(topic, 0, topic)
	}
	spec := r.consumerSpec("destination-is-pattern=true")
	spec.Destination = ".*" + r.topic + ".*"
	in := r.bindConsumer(spec)
	got := slices.Sorted(slices.Values(payloads(in.take(len(read)))))
	if left := must(in.Consumer.(sdk.Backlogger).Backlog(r.ctx)); !slices.Equal(got, slices.Sorted(slices.Values(read))) || left > 0 {
		t.Errorf("read %q, and %d more wait", got, left)
	}
	for _, topic := range skipped {
		if !strings.Contains(r.log.String(), "skips the topic "+topic+",") {
			t.Errorf("%s is not in the log", topic)
		}
	}
}

func TestAPositionPastTheEndStartsOver(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 2)...)
	r.commitPlainly(5, "")
	r.consumer().expect("0", "1")
}

// commitPlainly commits partition 0 without a leader epoch.
func (r *rig) commitPlainly(offset int64, note string) { r.commit(r.group, r.topic, offset, -1, note) }

func (r *rig) commit(group, topic string, offset int64, epoch int32, note string) {
	request := &sarama.OffsetCommitRequest{Version: 7, ConsumerGroup: group, ConsumerGroupGeneration: -1}
	request.AddBlockWithLeaderEpoch(topic, 0, offset, epoch, 0, note)
	r.eventually("the offset is committed", func() bool {
		return must(must(r.client.Coordinator(group)).CommitOffset(request)).Errors[topic][0] == sarama.ErrNoError
	})
}

func TestCommitsWithoutAnEpochAreRead(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 6)...)
	r.commitPlainly(1, "streamhost1:AQEC") // at 1; one unfinished, and two finished
	r.consumer().expect("1", "4", "5")
}

func testFetchQuota(r *rig, broker *testbroker.Cluster) {
	r.setQuota(broker, "consumer_byte_rate", 10_000)
	producer := r.producer(1)
	spec := r.consumerSpec(property("client.id", r.topic))
	stalled := stallOf(&spec)
	in := r.bindConsumer(spec)
	r.send(producer, sdk.Message{Payload: randomBytes(160_000)}) // sixteen seconds' worth, of which the broker lets ten pass
	r.eventually("the stall is reported", stalled("fetch quota"))
	r.setQuota(broker, "consumer_byte_rate", 0)
	in.settle(sdk.Ack, in.take(1)...)
	r.eventually("the stall ends", stalled(""))
}

func TestUncleanLeaderElection(t *testing.T) {
	if !*slow {
		t.Skip("it starts three brokers; run make test-kafka-slow")
	}
	cluster := testbroker.PrivateKafka(t, testbroker.Options{Nodes: 3, Config: []string{"min.insync.replicas=1"}})
	leader, follower := cluster.Nodes[0], cluster.Nodes[1]
	ctx, cancel := context.WithTimeout(context.Background(), 6*patience)
	t.Cleanup(cancel)
	r := &rig{TB: t, ctx: ctx, address: cluster.Nodes[2].Addr, topic: "unclean", group: "parking", log: &logBuffer{}}
	r.binder = r.open(property("request.timeout.ms", "120000"))
	connect := func() { // to the brokers that are up
		r.client = must(sarama.NewClient([]string{r.address}, plainConfig()))
		admin := must(sarama.NewClusterAdminFromClient(r.client))
		r.admin = admin
		t.Cleanup(func() { _ = admin.Close() })
	}
	connect()
	r.ok(r.admin.CreateTopic(r.topic, &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{0: {1, 2}, 1: {3, 2}}}, false))
	r.ok(r.admin.CreateTopic(r.dlq(), &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{0: {1, 2}}}, false))
	hasPartition := func(such func(*sarama.PartitionMetadata) bool) func() bool {
		return func() bool {
			broker := sarama.NewBroker(r.address)
			r.ok(broker.Open(plainConfig()))
			defer func() { _ = broker.Close() }()
			topics := must(broker.GetMetadata(&sarama.MetadataRequest{Version: 7, Topics: []string{r.topic, r.dlq()}})).Topics
			return slices.ContainsFunc(topics[0].Partitions, such) && slices.ContainsFunc(topics[1].Partitions, such)
		}
	}
	write := func(values ...string) {
		for _, value := range values {
			r.write(r.topic, 0, value)
		}
	}
	specOf := func(group string, options ...string) sdk.ConsumerSpec {
		spec := r.consumerSpec(options...)
		spec.Group = group
		return spec
	}
	write("a", "b")
	running := specOf("running")
	stalled := stallOf(&running)
	live := r.bindConsumer(running)
	live.settle(sdk.Ack, live.expect("a", "b")...)

	r.ok(follower.Shutdown(r.ctx))
	r.eventually("the follower is out of sync", hasPartition(func(p *sarama.PartitionMetadata) bool { return p.ID == 0 && len(p.Isr) == 1 }))
	connect()
	write("lost1", "lost2", "lost3")
	late := live.expect("lost1", "lost2", "lost3")
	live.settle(sdk.Ack, late[0])
	stopped, gapped := r.bindConsumer(specOf("stopped")), r.bindConsumer(specOf("gapped"))
	stopped.settle(sdk.Ack, stopped.take(5)...)
	gapped.settle(sdk.Ack, gapped.take(5)[1:]...) // only the commit's metadata reaches past the cut
	r.ok(errors.Join(stopped.close(), gapped.close()))
	// Without members, and with a record waiting, this one sends nothing until the log has grown again.
	pausing := specOf("paused", "auto-rebalance-enabled=false", property("max.partition.fetch.bytes", "1"))
	pausing.Window.Bytes = 1
	paused := r.bindConsumer(pausing)
	for range 4 {
		paused.settle(sdk.Ack, paused.take(1)...)
	}
	r.eventually("the last record waits", func() bool { return paused.buffered() > 0 })
	r.write(r.dlq(), 0, "removed")
	parked := r.parked()
	parked.settle(sdk.Ack, parked.expect("removed")...)
	r.ok(parked.close())
	leader.Kill()
	r.ok(follower.Restart(r.ctx))
	r.eventually("the partition has no leader", hasPartition(func(p *sarama.PartitionMetadata) bool { return p.Leader < 0 }))
	connect()

	// The other partition goes on, for old and new consumers.
	fresh, latest := r.bindConsumer(specOf("fresh")), r.bindConsumer(specOf("latest", "start-offset=latest"))
	producing := r.producerSpec(2)
	producing.Partitioned = true
	producer := r.bindProducer(producing)
	r.send(producer, sdk.Message{Payload: []byte("healthy"), Partition: 1})
	for _, in := range []*input{live, fresh, latest} {
		if backlog := must(in.Consumer.(sdk.Backlogger).Backlog(r.ctx)); backlog != 1 {
			t.Errorf("the backlog is %d", backlog)
		}
		in.settle(sdk.Ack, in.expect("healthy")...)
	}
	r.eventually("the partition is reported", stalled("partition 0 of topic"))

	must(r.admin.ElectLeaders(sarama.UncleanElection, map[string][]int32{r.topic: {0}, r.dlq(): {0}}))
	grown := []string{"c", "d", "e", "f", "g"}
	for _, value := range grown {
		r.send(producer, sdk.Message{Payload: []byte(value)})
	}
	latest.expect(grown...)
	fresh.expect(append([]string{"a", "b"}, grown...)...)
	got := live.expect(grown...)
	r.eventually("the stall ends", stalled(""))
	// Late acks of lost records do not finish those that took their offsets.
	live.settle(sdk.Ack, late[1], late[2], got[0])
	r.ok(live.close())
	r.bindConsumer(running).expect(grown[1:]...)

	r.write(r.dlq(), 0, "at the offset of a removed one")
	r.parked().expect("at the offset of a removed one")

	ofPartition := func(in *input, count int) (values []string) {
		ctx, cancel := context.WithTimeout(r.ctx, patience)
		defer cancel()
		for len(values) < count && ctx.Err() == nil {
			deliveries, _ := in.Receive(ctx, window)
			in.settle(sdk.Ack, deliveries...)
			values = append(values, payloads(slices.DeleteFunc(deliveries, func(d sdk.Delivery) bool { return d.Partition != 0 }))...)
		}
		return values
	}
	for name, c := range map[string]struct {
		in   *input
		want []string
	}{
		"stopped": {r.bindConsumer(specOf("stopped")), grown},
		"gapped":  {r.bindConsumer(specOf("gapped")), append([]string{"a"}, grown...)},
		"paused":  {paused, append([]string{"lost3"}, grown...)},
	} {
		if got := ofPartition(c.in, len(c.want)); !slices.Equal(got, c.want) {
			t.Errorf("the group %s got %q, want %q", name, got, c.want)
		}
		r.ok(c.in.close())
	}
	r.ok(errors.Join(fresh.close(), latest.close()))
}

func testQuietInputs(r *rig, p *faultproxy.Proxy) {
	const partitions, groups = 32, 2
	producer, before := r.producer(partitions), p.Links()
	r.binder = r.open(property("fetch.max.wait.ms", "50"))
	var inputs []*input
	for i := range partitions * groups {
		spec := r.consumerSpec("auto-rebalance-enabled=false")
		spec.InstanceCount, spec.InstanceIndex = partitions, i%partitions
		if i >= partitions {
			spec.Group, spec.Options["start-offset"] = "", "earliest"
		}
		inputs = append(inputs, r.bindConsumer(spec))
	}
	if opened := len(linksSince(p, before)); opened >= len(inputs) {
		r.Errorf("%d quiet inputs have opened %d connections", len(inputs), opened)
	}
	r.ok(inputs[0].close()) // which ends no other's poll
	for partition := range partitions {
		r.send(producer, placed(partition, strconv.Itoa(partition)))
	}
	for i, in := range inputs[1:] {
		in.expect(strconv.Itoa((i + 1) % partitions))
	}
}
