package kafka_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

var cooperative = property("partition.assignment.strategy", "CooperativeStickyAssignor")

// stallOf makes a spec record its stalls, and returns a test of the current one.
func stallOf(spec *sdk.ConsumerSpec) (says func(text string) func() bool) {
	var current atomic.Value
	current.Store("")
	spec.Stalled = func(reason string) { current.Store(reason) }
	return func(text string) func() bool {
		return func() bool {
			reason := current.Load().(string)
			return strings.Contains(reason, text) && (text == "") == (reason == "")
		}
	}
}

type recall struct {
	partition int
	through   sdk.Token
}

func recallsOf(spec *sdk.ConsumerSpec) <-chan recall {
	recalls := make(chan recall, 16)
	spec.Recall = func(partition int, through sdk.Token) { recalls <- recall{partition, through} }
	return recalls
}

func (r *rig) described() *sarama.GroupDescription {
	return must(r.admin.DescribeConsumerGroups([]string{r.group}))[0]
}

func TestADefaultGroupPicksTheRangeAssignor(t *testing.T) {
	r := newRig(t)
	r.consumer()
	r.eventually("the group is stable", func() bool { return r.described().State == "Stable" })
	if picked := r.described().Protocol; picked != "range" {
		t.Errorf("it picked %s", picked)
	}
}

func TestPartitionsThatStayDoNotStop(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(2), numbered(0, 2)...)
	spec := r.consumerSpec() // one cooperative member is enough
	recalls, stalled := recallsOf(&spec), stallOf(&spec)
	opener := r.consumer(cooperative)
	first := r.bindConsumer(spec)
	r.eventually("the group has both members", func() bool { return r.described().State == "Stable" && len(r.described().Members) == 2 })
	held := first.take(1)
	r.ok(opener.close())
	held = append(held, first.take(1)...)

	second := r.consumer()
	moved := (<-recalls).partition
	stays := int32(1 - moved)
	r.eventually("the wait is reported", stalled("a rebalance waits for the handlers"))
	r.eventually("the wait is logged", func() bool { return strings.Contains(r.log.String(), "waits for running handlers") })
	r.write(r.topic, int32(moved), "moved")
	r.write(r.topic, stays, "during")
	first.settle(sdk.Ack, first.expect("during")...)

	i := slices.IndexFunc(held, func(delivery sdk.Delivery) bool { return delivery.Partition == moved })
	first.settle(sdk.Ack, held[i])
	second.expect("moved")
	first.settle(sdk.Ack, held[1-i]) // its token has outlived three rebalances
	r.eventually("the partition that stayed is committed", func() bool { return r.committed(stays) == 2 })
	r.eventually("the stall ends", stalled(""))
	if len(recalls) > 0 {
		t.Errorf("%v was recalled too", <-recalls)
	}
}

func TestARecallKeepsTheOrderOfTopicsThatShareTheNumber(t *testing.T) {
	r := newRig(t)
	topics := []string{r.topic, r.topic + "b"}
	for _, topic := range topics {
		r.createTopic(topic, 1)
		r.write(topic, 0, "1")
		r.write(topic, 0, "2")
	}
	spec := r.consumerSpec(cooperative)
	spec.Destination = strings.Join(topics, ",")
	recalls := recallsOf(&spec)
	first := r.bindConsumer(spec)
	held := first.take(4)
	spec.MemberID = "second"
	second := r.bindConsumer(spec)
	if got := <-recalls; got.through != held[3].Token {
		t.Fatalf("recalled through %d, want %d", got.through, held[3].Token)
	}
	var again []sdk.Delivery
	var taking sync.WaitGroup
	taking.Go(func() { again = first.take(2) })
	for _, delivery := range slices.Backward(held) {
		first.settle(sdk.Release, delivery)
		r.described() // time for a wrong delivery
	}
	taking.Wait()
	if moved := second.expect("1", "2"); !slices.Equal(payloads(again), []string{"1", "2"}) || again[0].Source == moved[0].Source {
		t.Errorf("the first member got %q of %s, and the second those of %s", payloads(again), again[0].Source, moved[0].Source)
	}
}

func TestAMemberSaysThatItWaitsForAnother(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(2), numbered(0, 2)...)
	slow := r.consumer()
	held := slow.take(2)
	spec := r.consumerSpec()
	stalled := stallOf(&spec)
	r.bindConsumer(spec)
	r.eventually("the wait is reported", stalled("waits for another member"))
	slow.settle(sdk.Ack, held...)
	r.eventually("the stall ends", stalled(""))
}

func TestALeaderSharesOutTopicsThatItDoesNotRead(t *testing.T) {
	for _, leader := range []string{"first", "replaced"} {
		t.Run(leader, func(t *testing.T) {
			r := newRig(t)
			other := r.topic + "b"
			r.createTopic(other, 1)
			leading := r.consumerSpec(property("metadata.max.age.ms", "100"))
			r.bindConsumer(leading)
			spec := r.consumerSpec(property("metadata.max.age.ms", "3600000")) // as a Java member, it leaves that to the leader
			spec.Destination = other
			follower := r.bindConsumer(spec)
			r.write(other, 0, "old")
			follower.settle(sdk.Ack, follower.expect("old")...)
			if leader == "replaced" {
				r.bindConsumer(leading)
			}
			r.ok(r.admin.CreatePartitions(other, 2, nil, false))
			r.eventually("the partition shows", func() bool { return r.partitions(other) == 2 })
			r.write(other, 1, "new")
			follower.expect("new")
		})
	}
}

func TestOffsetsOfAnOpenTransactionAreAwaited(t *testing.T) {
	needsKafka(t, "2.5", "waiting for the offsets of an open transaction")
	r := newRig(t)
	r.createTopic(r.topic, 2)
	r.write(r.topic, 0, "handled in the transaction")
	r.write(r.topic, 0, "next")
	r.write(r.topic, 1, "other")
	coordinator := must(r.client.TransactionCoordinator(r.topic))
	var session *sarama.InitProducerIDResponse
	r.eventually("the producer has an id", func() bool {
		session = must(coordinator.InitProducerID(&sarama.InitProducerIDRequest{Version: 1, TransactionalID: &r.topic, TransactionTimeout: 2 * patience}))
		return session.Err == sarama.ErrNoError
	})
	r.eventually("the group is in the transaction", func() bool {
		return must(coordinator.AddOffsetsToTxn(&sarama.AddOffsetsToTxnRequest{
			Version: 1, TransactionalID: r.topic, ProducerID: session.ProducerID, ProducerEpoch: session.ProducerEpoch, GroupID: r.group,
		})).Err == sarama.ErrNoError
	})
	r.eventually("the offset is in the transaction", func() bool {
		return must(must(r.client.Coordinator(r.group)).TxnOffsetCommit(&sarama.TxnOffsetCommitRequest{
			Version: 1, TransactionalID: r.topic, ProducerID: session.ProducerID, ProducerEpoch: session.ProducerEpoch, GroupID: r.group,
			Topics: map[string][]*sarama.PartitionOffsetMetadata{r.topic: {{Offset: 1}}},
		})).Topics[r.topic][0].Err == sarama.ErrNoError
	})
	spec := r.consumerSpec()
	stalled := stallOf(&spec)
	in := r.bindConsumer(spec)
	in.expect("other")
	r.eventually("the wait is reported", stalled("open transaction"))
	must(coordinator.EndTxn(&sarama.EndTxnRequest{
		Version: 1, TransactionalID: r.topic, ProducerID: session.ProducerID, ProducerEpoch: session.ProducerEpoch, TransactionResult: true,
	}))
	in.expect("next")
}

func TestALostConsumerSaysSoWithAFullWindow(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 2)...)
	spec := r.consumerSpec()
	spec.Window.Messages = 1
	in := r.bindConsumer(spec)
	in.take(1)
	watcher := in.Consumer.(sdk.Watcher)
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := watcher.Watch(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("a healthy consumer gave %v", err)
	}
	r.bindConsumer(spec)
	testkit.WantError(t, watcher.Watch(r.ctx), sarama.ErrFencedInstancedId)
}

func TestAcksAreCommittedByAMemberThatClosesDuringARebalance(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 1)...)
	coordinator := must(r.client.Coordinator(r.group))
	join := &sarama.JoinGroupRequest{Version: 3, GroupId: r.group, ProtocolType: "consumer", SessionTimeout: 60_000, RebalanceTimeout: 60_000}
	r.ok(join.AddGroupProtocolMetadata(sarama.CooperativeStickyBalanceStrategyName, &sarama.ConsumerGroupMemberMetadata{Topics: []string{r.topic}}))
	join.MemberId = must(coordinator.JoinGroup(join)).MemberId
	in := r.consumer()
	r.eventually("the member has joined", func() bool { return len(r.described().Members) == 2 })
	joined := must(coordinator.JoinGroup(join))
	assigning := &sarama.SyncGroupRequest{Version: 2, GroupId: r.group, MemberId: join.MemberId, GenerationId: joined.GenerationId}
	for id := range must(joined.GetMembers()) {
		if id != join.MemberId {
			r.ok(assigning.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: map[string][]int32{r.topic: {0}}}))
		}
	}
	must(coordinator.SyncGroup(assigning))
	held := in.take(1)

	must(coordinator.JoinGroup(join)) // until this leader assigns again, the group takes no commits
	in.settle(sdk.Ack, held...)
	closed := make(chan error, 1)
	go func() { closed <- in.close() }()
	testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(r.ctx), nil, "closed")
	must(coordinator.LeaveGroup(&sarama.LeaveGroupRequest{Version: 2, GroupId: r.group, MemberId: join.MemberId}))
	if err := <-closed; err != nil || r.committed(0) != 1 {
		t.Errorf("committed %d: %v", r.committed(0), err)
	}
}

func TestAnEvictedCooperativeMemberKeepsNothing(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 1)...)
	in := r.consumer(cooperative, property("group.instance.id", r.topic))
	held := in.take(1)
	must(r.admin.RemoveMemberFromConsumerGroup(r.group, []string{r.topic}))
	again := in.expect("0")
	if failures := must(in.Settle(r.ctx, settlements(sdk.Ack, held))); len(failures) != 1 || !errors.Is(failures[0].Err, sdk.ErrStale) {
		t.Errorf("an ack from before gave %v", failures)
	}
	in.settle(sdk.Ack, again...)
	r.eventually("the ack is committed", func() bool { return r.committed(0) == 1 })
}
