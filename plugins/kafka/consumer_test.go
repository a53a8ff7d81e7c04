package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestForeignRecordsAreDelivered(t *testing.T) {
	r := newRig(t)
	in := r.consumer()
	r.write(r.topic, 0, "bare")
	r.write(r.topic, 0, "spring", "contentType", `"text/plain"`, "n", "3", "big", "3", "when", "1700000000000", "uuid", `"1-2"`, "raw", "x", "bad", "{",
		"spring_json_header_types", `{"contentType":"java.lang.String","n":"java.lang.Integer","big":"java.lang.Long",`+
			`"when":"java.util.Date","uuid":"java.util.UUID","bad":"java.util.HashMap"}`)
	r.write(r.topic, 0, "odd", "contentType", `{"type":"text","subtype":"xml","parameters":{"charset":"UTF-8"}}`,
		"spring_json_header_types", "[", "", "unnamed", "twice", "1", "twice", "2")
	for i, got := range in.expect("bare", "spring", "odd") {
		want := []map[string]any{
			{},
			{"n": int32(3), "big": int64(3), "when": time.UnixMilli(1700000000000).UTC(), "uuid": "1-2", "raw": []byte("x"), "bad": []byte("{")},
			{"": []byte("unnamed"), "twice": []byte("2")},
		}[i]
		if !reflect.DeepEqual(got.Headers.Map(), want) || got.ContentType != []string{"", "text/plain", "text/xml;charset=UTF-8"}[i] {
			t.Errorf("%s has type %q and headers %#v", got.Payload, got.ContentType, got.Headers.Map())
		}
		if got.Offset != int64(i) || got.Time.IsZero() {
			t.Errorf("%s has offset %d and time %v", got.Payload, got.Offset, got.Time)
		}
	}
}

func TestAcksBeyondAHeldMessageStayGone(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 10)...)
	in := r.consumer()
	got := in.take(10)
	in.settle(sdk.Ack, slices.Concat(got[1:5], got[6:])...)
	r.ok(in.close())
	if offset := r.committed(0); offset != 0 {
		t.Errorf("committed %d, past the held message", offset)
	}
	r.send(r.producer(1), numbered(10, 11)...)
	in = r.consumer()
	in.settle(sdk.Ack, in.expect("0", "5", "10")...)
	r.eventually("the acks are committed in the background", func() bool { return r.committed(0) == 11 })
}

func TestAckModesThatCommitAtOnce(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 9)...)
	for _, option := range []string{"ack-mode=RECORD", "ack-mode=manual-immediate", "ack-each-record=true"} {
		in := r.consumer(option)
		for _, delivery := range in.take(3) {
			in.settle(sdk.Ack, delivery)
			if r.committed(0) != delivery.Offset+1 {
				t.Errorf("with %s, offset %d was not committed when Settle returned", option, delivery.Offset)
			}
		}
		r.ok(in.close())
	}
}

func TestStartingAtLatestSkipsNothingLater(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 3)...)
	in := r.consumer("start-offset=latest")
	if offset := r.committed(0); offset != 3 {
		t.Errorf("the start is committed as %d, want 3", offset)
	}
	r.send(r.producer(1), numbered(3, 5)...)
	in.expect("3", "4")
	r.ok(in.close())
	r.ok(r.admin.CreatePartitions(r.topic, 2, nil, false))
	r.eventually("the partition shows", func() bool { return r.partitions(r.topic) == 2 })
	r.write(r.topic, 1, "5")
	if got := slices.Sorted(slices.Values(payloads(r.consumer("start-offset=latest").take(3)))); !slices.Equal(got, []string{"3", "4", "5"}) {
		t.Errorf("after a restart got %q", got)
	}
}

func TestNoStartWithoutAPosition(t *testing.T) {
	r := newRig(t)
	_, err := r.binder.BindConsumer(r.ctx, r.consumerSpec("configuration[auto.offset.reset]=none"))
	testkit.WantError(t, err, sdk.ErrInvalid, "auto.offset.reset")
}

func TestResetOffsetsHappensOncePerMember(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 3)...)
	in := r.consumer()
	in.settle(sdk.Ack, in.take(3)...)
	r.ok(in.close())
	spec := r.consumerSpec("reset-offsets=true", "ack-mode=RECORD")
	in = r.bindConsumer(spec)
	in.settle(sdk.Ack, in.expect("0", "1")...)
	// The same member binds again, as after its plugin's death.
	r.bindConsumer(spec).expect("2")
	r.eventually("the replaced consumer breaks", func() bool {
		_, err := in.Receive(r.ctx, window)
		return errors.Is(err, sarama.ErrFencedInstancedId)
	})
}

func TestExpiredRecordsAreSkippedAloud(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 5)...)
	r.ok(r.consumer().close())
	r.ok(r.admin.DeleteRecords(r.topic, map[int32]int64{0: 3}))
	r.consumer("start-offset=latest").expect("3", "4")
	if !strings.Contains(r.log.String(), "no longer in the log") {
		t.Errorf("no warning in %q", r.log)
	}
}

func TestStaticAssignment(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(5), numbered(0, 5)...)
	for index, want := range [][]int{{0, 2, 4}, {1, 3}} {
		spec := r.consumerSpec("auto-rebalance-enabled=false", "ack-mode=RECORD")
		spec.InstanceCount, spec.InstanceIndex = 2, index
		in := r.bindConsumer(spec)
		if backlog := must(in.Consumer.(sdk.Backlogger).Backlog(r.ctx)); backlog != int64(len(want)) {
			t.Errorf("instance %d has a backlog of %d", index, backlog)
		}
		for _, delivery := range in.take(len(want)) {
			in.settle(sdk.Ack, delivery)
			if !slices.Contains(want, delivery.Partition) || r.committed(int32(delivery.Partition)) != 1 {
				t.Errorf("instance %d got partition %d, or did not commit it", index, delivery.Partition)
			}
		}
	}
}

func TestNewTopicsAndPartitionsAreFound(t *testing.T) {
	for _, kind := range []string{"group", "anonymous"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, "configuration[metadata.max.age.ms]=100")
			spec := r.consumerSpec("destination-is-pattern=true", "start-offset=latest")
			spec.Destination = r.topic + `-\d`
			if kind == "anonymous" {
				spec.Group = ""
			}
			in := r.bindConsumer(spec)
			r.createTopic(r.topic+"-1x", 1)
			r.write(r.topic+"-1x", 0, "no match")
			topic := r.topic + "-1"
			r.createTopic(topic, 1)
			r.write(topic, 0, "first")
			first := in.expect("first")[0]
			in.settle(sdk.Ack, first)
			if first.Source != topic {
				t.Errorf("the source is %q", first.Source)
			}
			r.ok(r.admin.CreatePartitions(topic, 2, nil, false))
			r.eventually("the partition shows", func() bool { return r.partitions(topic) == 2 })
			r.write(topic, 1, "second")
			in.expect("second")
		})
	}
}

func TestAReplacedMemberFindsPartitionsAddedMeanwhile(t *testing.T) {
	r := newRig(t, "configuration[metadata.max.age.ms]=3600000")
	spec := r.consumerSpec()
	r.bindConsumer(spec)
	r.ok(r.admin.CreatePartitions(r.topic, 2, nil, false))
	r.eventually("the partition shows", func() bool { return r.partitions(r.topic) == 2 })
	r.write(r.topic, 1, "new")
	r.bindConsumer(spec).expect("new")
}

func TestAnonymousConsumersLeaveNoGroup(t *testing.T) {
	r := newRig(t)
	spec := r.consumerSpec()
	spec.Group = ""
	readers := func() (groups []string) {
		for group := range must(r.admin.ListConsumerGroups()) {
			if offsets, err := r.admin.ListConsumerGroupOffsets(group, nil); err == nil && offsets.GetBlock(r.topic, 0) != nil {
				groups = append(groups, group)
			}
		}
		return groups
	}
	first := r.bindConsumer(spec)
	r.write(r.topic, 0, "sent while its plugin was dead")
	second := r.bindConsumer(spec)
	second.expect("sent while its plugin was dead")
	groups := readers()
	r.ok(errors.Join(first.close(), second.close()))
	if len(groups) != 1 {
		t.Fatalf("while bound, the topic had the groups %q", groups)
	}
	if _, left := must(r.admin.ListConsumerGroups())[groups[0]]; left {
		t.Errorf("%s is left", groups[0])
	}
}

func TestOnlyCommittedTransactionsAreRead(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	config := plainConfig()
	config.Producer.Idempotent, config.Producer.Transaction.ID, config.Net.MaxOpenRequests = true, r.topic, 1
	producer := must(sarama.NewSyncProducer([]string{r.address}, config))
	for i, end := range []func() error{producer.AbortTxn, producer.CommitTxn, producer.AbortTxn} {
		r.ok(producer.BeginTxn())
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: r.topic, Value: sarama.StringEncoder(fmt.Sprint(i))})
		r.ok(errors.Join(err, end()))
	}
	r.ok(producer.Close())
	spec := r.consumerSpec("configuration[isolation.level]=read_uncommitted", "start-offset=earliest")
	spec.Group = ""
	r.bindConsumer(spec).expect("0", "1", "2")
	in := r.consumer()
	in.settle(sdk.Ack, in.expect("1")...)
	r.eventually("the commit passes the markers", func() bool { return r.committed(0) == 6 })
}

func TestABacklogInOnePartitionStarvesNoOther(t *testing.T) {
	r := newRig(t)
	spec := r.producerSpec(4)
	spec.Partitioned = true
	producer := r.bindProducer(spec)
	r.send(producer, slices.Repeat([]sdk.Message{{Payload: make([]byte, 1000)}}, 5000)...)
	in := r.consumer()
	in.take(10) // and never settled
	for partition := 1; partition < 4; partition++ {
		r.send(producer, sdk.Message{Partition: partition})
	}
	seen, taken := map[int]bool{}, 0
	r.eventually("each partition has had a turn", func() bool {
		seen[in.take(1)[0].Partition] = true
		taken++
		return seen[1] && seen[2] && seen[3]
	})
	if taken > 1000 {
		t.Errorf("%d messages of the backlog came first", taken)
	}
}

func TestFetchingAheadIsBounded(t *testing.T) {
	r := newRig(t)
	producer := r.producer(32, "compression-type=lz4")
	messages := make([]sdk.Message, 320)
	for i := range messages {
		messages[i].Payload = append(randomBytes(200), make([]byte, 800)...)
	}
	for range 100 {
		r.send(producer, messages...)
	}
	spec := r.consumerSpec()
	spec.Window = sdk.Limit{Messages: 100_000, Bytes: 2 << 20}
	in, peak := r.bindConsumer(spec), 0
	r.eventually("most of the window is fetched", func() bool { return in.buffered() >= spec.Window.Bytes/4*3 })
	for range 100 {
		in.settle(sdk.Ack, in.take(len(messages))...)
		time.Sleep(5 * time.Millisecond) // a slow handler
		peak = max(peak, in.buffered())
	}
	if peak > 2*spec.Window.Bytes {
		t.Errorf("%d bytes of a 32 MB backlog were in memory, with a window of %d", peak, spec.Window.Bytes)
	}
}

// plainMember is a member of the group that is not ours.
type plainMember struct {
	mu    sync.Mutex
	owned map[int32]bool
	got   map[string]int
}

func (*plainMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*plainMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *plainMember) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *plainMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	m.locked(func() { m.owned[claim.Partition()] = true })
	defer m.locked(func() { delete(m.owned, claim.Partition()) })
	for record := range claim.Messages() {
		session.MarkMessage(record, "")
		m.locked(func() { m.got[string(record.Value)]++ })
	}
	return nil
}

func (m *plainMember) owns(count int) func() bool {
	return func() (does bool) {
		m.locked(func() { does = len(m.owned) == count })
		return does
	}
}

func TestSharesAGroupWithAnotherClient(t *testing.T) {
	for _, strategy := range []func() sarama.BalanceStrategy{
		sarama.NewBalanceStrategyRange, sarama.NewBalanceStrategyRoundRobin,
		sarama.NewBalanceStrategySticky, sarama.NewBalanceStrategyCooperativeSticky,
	} {
		for _, leader := range []string{"ours", "theirs"} {
			t.Run(strategy().Name()+"/"+leader, func(t *testing.T) {
				r := newRig(t)
				producer := r.producer(4)
				var in *input
				if leader == "ours" {
					in = r.consumer()
				}
				config := plainConfig()
				config.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
				config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy()}
				group, other := must(sarama.NewConsumerGroup([]string{r.address}, r.group, config)), &plainMember{owned: map[int32]bool{}, got: map[string]int{}}
				ctx, stop := context.WithCancel(r.ctx)
				var running sync.WaitGroup
				running.Go(func() {
					for ctx.Err() == nil {
						_ = group.Consume(ctx, []string{r.topic}, other)
					}
				})
				defer func() { stop(); running.Wait(); _ = group.Close() }()
				if in == nil {
					r.eventually("the other member has all", other.owns(4))
					in = r.consumer()
				}
				r.eventually("the other member has half", other.owns(2))
				r.send(producer, numbered(0, 40)...)
				ours := in.take(20)
				in.settle(sdk.Ack, ours...)
				r.ok(in.close())
				r.eventually("the other member takes over", other.owns(4))
				r.send(producer, numbered(40, 44)...)
				var theirs map[string]int
				r.eventually("the other member has the rest", func() bool {
					other.locked(func() { theirs = maps.Clone(other.got) })
					return len(theirs) >= 24 && theirs["40"]*theirs["41"]*theirs["42"]*theirs["43"] > 0
				})
				for _, payload := range payloads(ours) {
					if theirs[payload] > 0 {
						t.Errorf("%s went to both", payload)
					}
				}
			})
		}
	}
}

func TestARebalanceWaitsForASlowMember(t *testing.T) {
	// The drain outlasts both the request timeout and the session timeout.
	r := newRig(t, "configuration[request.timeout.ms]=5000", "configuration[session.timeout.ms]=6000")
	producer, recalled := r.producer(2), make(chan sdk.Token, 2)
	spec := r.consumerSpec()
	spec.Recall = func(_ int, through sdk.Token) { recalled <- through }
	slow := r.bindConsumer(spec)
	r.send(producer, numbered(0, 2)...)
	held := slow.take(2)
	joiner := r.consumer()
	if through := max(<-recalled, <-recalled); through != held[1].Token {
		t.Errorf("recalled through %d, want %d", through, held[1].Token)
	}
	time.Sleep(4 * time.Second) // on top of the 3 s that the bind waited
	slow.settle(sdk.Ack, held...)
	r.send(producer, numbered(2, 4)...)
	if got := slices.Sorted(slices.Values(payloads(append(slow.take(1), joiner.take(1)...)))); !slices.Equal(got, []string{"2", "3"}) {
		t.Errorf("after the rebalance got %q", got)
	}
}

func TestAStuckMemberLosesItsTokensAndNoMessage(t *testing.T) {
	r := newRig(t, "configuration[max.poll.interval.ms]=2000")
	r.send(r.producer(1), numbered(0, 1)...)
	stuck := r.consumer()
	held := stuck.take(1)
	next := r.consumer()
	r.eventually("the group has both members", func() bool {
		described := must(r.admin.DescribeConsumerGroups([]string{r.group}))[0]
		return described.State == "Stable" && len(described.Members) == 2
	})
	if failures := must(stuck.Settle(r.ctx, settlements(sdk.Ack, held))); len(failures) != 1 || !errors.Is(failures[0].Err, sdk.ErrStale) {
		t.Errorf("a late ack gave %v", failures)
	}
	r.ok(stuck.close())
	next.expect("0")
}
