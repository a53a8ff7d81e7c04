package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

const prefixOption = "transaction.transaction-id-prefix=tx-"

func transactionalRig(t *testing.T, options ...string) *rig {
	needsKafka(t, "2.5", "a transaction")
	return newRig(t, append(options, prefixOption)...)
}

// results names a topic for them, which is deleted after the test.
func (r *rig) results() string {
	name, cleaner := r.topic+"-results", r.open()
	r.Cleanup(func() { r.ok(cleaner.(sdk.Deleter).Delete(r.ctx, name, nil, 1)) })
	return name
}

func (r *rig) transactionalSpec(options ...string) sdk.ConsumerSpec {
	spec := r.consumerSpec(options...)
	spec.Transactional = true
	return spec
}

func (in *input) transact(topic string, settled []sdk.Settlement, results ...string) error {
	output := sdk.Output{Spec: sdk.ProducerSpec{Binding: "out", Destination: topic, PartitionCount: 1}}
	for _, result := range results {
		output.Messages = append(output.Messages, sdk.Message{Payload: []byte(result)})
	}
	return in.Consumer.(sdk.Transactor).Transact(in.r.ctx, sdk.Transaction{Outputs: []sdk.Output{output}, Settlements: settled})
}

// readCommitted returns a topic's values by partition, as the plain client sees them once no transaction is open.
func (r *rig) readCommitted(topic string) (values [][]string) {
	config := plainConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	client := must(sarama.NewClient([]string{r.address}, config))
	defer func() { _ = client.Close() }()
	consumer, producer := must(sarama.NewConsumerFromClient(client)), must(sarama.NewSyncProducerFromClient(client))
	defer func() { _ = producer.Close() }()
	values = make([][]string, r.partitions(topic))
	for partition := range values {
		_, end, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Partition: int32(partition)}) // an empty record, to read up to
		r.ok(err)
		reader := must(consumer.ConsumePartition(topic, int32(partition), sarama.OffsetOldest))
		for offset := int64(-1); offset < end; {
			select {
			case record := <-reader.Messages():
				offset = record.Offset
				if record.Value != nil {
					values[partition] = append(values[partition], string(record.Value))
				}
			case <-r.ctx.Done():
				r.Fatalf("partition %d of %s has an open transaction", partition, topic)
			}
		}
		r.ok(reader.Close())
	}
	return values
}

func (r *rig) wantCommitted(topic string, want ...string) {
	r.Helper()
	if got := slices.Concat(r.readCommitted(topic)...); !slices.Equal(got, want) {
		r.Errorf("%s has %.20q, want %q", topic, got, want)
	}
}

func TestATransactionThatTheBrokerRefusesLeavesNothing(t *testing.T) {
	r := transactionalRig(t)
	results := r.results()
	r.createTopic(results, 1, "max.message.bytes=2000")
	r.send(r.producer(1), numbered(0, 2)...)
	in := r.bindConsumer(r.transactionalSpec())
	settled := settlements(sdk.Ack, in.take(2))
	settled[1].Action = sdk.Park

	err := in.transact(results, settled, "a", strings.Repeat("x", 3000), "b")
	aborted, _ := errors.AsType[*sdk.AbortError](err)
	if aborted == nil || len(aborted.Messages) != 1 || aborted.Messages[0].Index != 1 || !errors.Is(aborted.Messages[0].Err, sdk.ErrTooLarge) {
		t.Fatalf("got %v (%+v), want the second result refused", err, aborted)
	}
	if at := r.committed(0); at != 0 {
		t.Errorf("the group is at %d after an abort", at)
	}
	r.ok(in.transact(results, settled, "a", "b"))
	r.wantCommitted(results, "a", "b")
	r.wantCommitted("error."+r.topic+"."+r.group, "1")
	r.eventually("the offset is committed", func() bool { return r.committed(0) == 2 })
}

func TestATransactionCannotPassAnUnfinishedRecord(t *testing.T) {
	r := transactionalRig(t)
	results := r.results()
	r.send(r.producer(1), numbered(0, 2)...)
	in := r.bindConsumer(r.transactionalSpec())
	if err := in.transact(results, settlements(sdk.Ack, in.take(2)[1:]), "b"); err == nil || !strings.Contains(err.Error(), "before offset 0") {
		t.Errorf("got %v", err)
	}
	r.wantCommitted(results)
}

// The member is thrown out while it is deaf to its group, as one that is frozen.
func TestAMemberThatHasLostItsPartitionCannotCommit(t *testing.T) {
	r := transactionalRig(t)
	results := r.results()
	r.send(r.producer(1), numbered(0, 1)...)
	zombie := r.bindConsumer(r.transactionalSpec("configuration[group.instance.id]=zombie",
		"configuration[heartbeat.interval.ms]=20000", "configuration[session.timeout.ms]=60000"))
	held := zombie.take(1)
	time.Sleep(2 * time.Second) // a new member's first heartbeats come quickly, and would warn it
	left := must(r.admin.RemoveMemberFromConsumerGroup(r.group, []string{"zombie"}))
	if left.Err != sarama.ErrNoError || left.Members[0].Err != sarama.ErrNoError {
		t.Fatalf("the member was not removed: %+v", left)
	}
	if err := zombie.transact(results, settlements(sdk.Ack, held), "zombie"); err == nil {
		t.Error("it has committed")
	}
	_ = zombie.close()
	_ = must(r.admin.RemoveMemberFromConsumerGroup(r.group, []string{"zombie"})) // in case it has joined again
	heir := r.bindConsumer(r.transactionalSpec())
	r.ok(heir.transact(results, settlements(sdk.Ack, heir.expect("0")), "heir"))
	r.wantCommitted(results, "heir")
}

func TestAMemberThatIsBoundAgainFencesItsEarlierSelf(t *testing.T) {
	r := transactionalRig(t)
	results, spec := r.results(), r.transactionalSpec()
	r.send(r.producer(1), numbered(0, 2)...)
	earlier := r.bindConsumer(spec)
	held := earlier.take(2)
	later := r.bindConsumer(spec)
	r.ok(later.transact(results, settlements(sdk.Ack, later.expect("0", "1")), "later"))
	if err := earlier.transact(results, settlements(sdk.Ack, held[:1]), "earlier"); err == nil {
		t.Error("it has committed")
	}
	_ = earlier.close()
	r.wantCommitted(results, "later")
	r.eventually("the offset is the later one's", func() bool { return r.committed(0) == 2 })
}

func TestSettingsThatCannotFenceAreRefused(t *testing.T) {
	r := transactionalRig(t)
	for mention, options := range map[string][2]string{
		"acks=all":                   {"required-acks=1"},
		"enable.idempotence":         {"transaction.producer.configuration[enable.idempotence]=false"},
		"isolation.level":            {"configuration[isolation.level]=read_uncommitted"},
		"transaction.max.timeout.ms": {"transaction.producer.configuration[transaction.timeout.ms]=86400000"},
		"auto-rebalance-enabled":     {1: "auto-rebalance-enabled=false"},
		"a binder of its own":        {1: "configuration[bootstrap.servers]=" + r.address + "," + r.address},
	} {
		_, err := r.open(prefixOption, options[0]).BindConsumer(r.ctx, r.transactionalSpec(options[1]))
		if !errors.Is(err, sdk.ErrInvalid) || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want a refusal that mentions %s", err, mention)
		}
	}
}

// processors are replicas of an application that passes numbers on, and fails some attempts.
type processors struct {
	*rig
	out      string
	settings []string
	// pace is raised to let the replicas handle more.
	pace, handled atomic.Int64
}

const transactedKeys, poisonEvery = 16, 101

func (r *rig) processors(records int, settings ...string) *processors {
	messages := numbered(0, records)
	for i := range messages {
		messages[i].Key = []byte(strconv.Itoa(i % transactedKeys))
	}
	r.send(r.producer(4), messages...)
	return &processors{rig: r, out: r.results(), settings: settings}
}

func (p *processors) start() *core.Host {
	cfg := must(config.Load(config.NoSearch(), config.Environ(nil), config.YAML(fmt.Sprintf(`
spring.cloud.stream:
  default-binder: kafka
  kafka.binder: {brokers: "%s", transaction.transaction-id-prefix: tx-}
  bindings:
    in: {destination: %s, group: %s, consumer: {concurrency: 4, ordering: key, max-attempts: 50, back-off-initial-interval: 1, back-off-max-interval: 5}}
    out: {destination: %s, producer.partition-count: 2}
`, p.address, p.topic, p.group, p.out)), config.Set(p.settings...)))
	host := must(core.New(cfg, core.WithBinder(kafka.Plugin), core.WithLogger(slog.New(slog.NewTextHandler(p.log, nil)))))
	out := core.Output[int](host, "out")
	core.Consume(host, "in", func(ctx context.Context, m core.Message[int]) error {
		if p.handled.Add(1) > p.pace.Load() {
			time.Sleep(20 * time.Millisecond)
		}
		err := out.Emit(ctx, m.Payload, core.Key(m.Key))
		if m.Payload%poisonEvery == 0 {
			err = core.Permanent(errors.New("poison"))
		} else if rand.IntN(50) == 0 {
			err = errors.New("not this time")
		}
		return err
	})
	p.ok(host.Start(p.ctx))
	p.Cleanup(func() { _ = host.Shutdown(p.ctx) })
	return host
}

// advance lets the replicas handle some records quickly.
func (p *processors) advance(records int64) {
	p.pace.Store(p.handled.Load() + records)
	p.eventually("records are handled", func() bool { return p.handled.Load() >= p.pace.Load() })
}

// finish checks that each record has one result or parked copy.
func (p *processors) finish(records int, ordered bool) {
	p.pace.Store(1 << 62)
	p.eventually("all is committed", func() bool { return p.committed(0)+p.committed(1)+p.committed(2)+p.committed(3) == int64(records) })
	p.checkOnce(records, ordered)
}

func (p *processors) checkOnce(records int, ordered bool) {
	counts, latest := make([]int, records), [transactedKeys]int{}
	for _, text := range slices.Concat(p.readCommitted(p.out)...) {
		value := must(strconv.Atoi(text))
		if value%poisonEvery == 0 || ordered && value < latest[value%transactedKeys] {
			p.Fatalf("%d has failed, or is out of order", value)
		}
		counts[value]++
		latest[value%transactedKeys] = value
	}
	for _, text := range slices.Concat(p.readCommitted("error." + p.topic + "." + p.group)...) {
		counts[must(strconv.Atoi(text))]++
	}
	if at := slices.IndexFunc(counts, func(count int) bool { return count != 1 }); at >= 0 {
		p.Fatalf("record %d has come out %d times\n%s", at, counts[at], p.log)
	}
}

func TestReplicasComeAndGoAndRepeatNothing(t *testing.T) {
	for _, assignor := range []string{"RangeAssignor", "CooperativeStickyAssignor"} {
		t.Run(assignor, func(t *testing.T) {
			const records = 20_000
			p := transactionalRig(t).processors(records, "spring.cloud.stream.kafka.binder.configuration.partition.assignment.strategy="+assignor)
			older := p.start()
			for range 3 {
				p.advance(500)
				newer := p.start()
				p.advance(500)
				p.ok(older.Shutdown(p.ctx))
				older = newer
			}
			p.finish(records, true)
			if strings.Contains(p.log.String(), "binding lost") {
				t.Errorf("replicas with one prefix have disturbed each other:\n%s", p.log)
			}
		})
	}
}
