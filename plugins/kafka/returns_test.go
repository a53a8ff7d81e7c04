package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func (r *rig) returnTopic() string { return "return." + r.topic + "." + r.group }

func (r *rig) returned(options ...string) *input {
	r.Helper()
	spec := r.consumerSpec(options...)
	spec.Returned = true
	return r.bindConsumer(spec)
}

// settleParked settles all that is parked, as one command does.
func (r *rig) settleParked(action sdk.Action, options ...string) {
	r.Helper()
	parked := r.parked(options...)
	parked.settle(action, parked.rest()...)
	r.ok(parked.close())
}

// refusesReturn checks that the one parked message stays parked.
func (r *rig) refusesReturn(want error, words ...string) {
	r.Helper()
	parked := r.parked()
	failures := must(parked.Settle(r.ctx, settlements(sdk.Return, parked.rest())))
	if len(failures) != 1 {
		r.Fatalf("the replay failed with %v", failures)
	}
	testkit.WantError(r, failures[0].Err, want, words...)
	r.ok(parked.close())
	if left := r.parked().rest(); len(left) != 1 || r.exists(r.returnTopic()) {
		r.Fatalf("%d are parked after a refusal, or it made the topic", len(left))
	}
}

// parkOne leaves the group with no member and one parked record.
func (r *rig) parkOne() {
	r.write(r.topic, 0, "poison")
	in := r.consumer()
	in.settle(sdk.Park, in.expect("poison")...)
	r.ok(in.close())
}

func TestTheReturnTopicIsMadeOnNeedReadWholeAndTrimmed(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1, "retention.ms=600000")
	r.parkOne()
	idle := r.returned()
	if backlog := must(idle.Consumer.(sdk.Backlogger).Backlog(r.ctx)); backlog != 0 || r.exists(r.returnTopic()) {
		t.Fatalf("the backlog is %d, or the topic exists before it is needed", backlog)
	}
	if _, exists := must(r.admin.ListConsumerGroups())[r.group+".return"]; exists {
		t.Error("the return group exists before it is needed")
	}
	r.ok(idle.close())

	r.settleParked(sdk.Return, "dlq-producer-properties.topic.properties[retention.ms]=1000")
	for name, want := range map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"} {
		r.eventually(name+" is "+want, func() bool { return r.setting(r.returnTopic(), name) == want })
	}
	back := r.returned("start-offset=latest", "reset-offsets=true")
	back.expect("poison")
	r.ok(back.close())
	back = r.returned("start-offset=latest", "reset-offsets=true")
	back.settle(sdk.Ack, back.expect("poison")...)
	r.eventually("the record is trimmed", func() bool {
		first, _ := r.client.GetOffset(r.returnTopic(), 0, sarama.OffsetOldest)
		return first == 1
	})
}

// A position from another log, as after an unclean election or a restore, says nothing of the records here.
func TestAPositionThatIsInDoubtTrimsNothing(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	r.parkOne()
	r.settleParked(sdk.Return)
	r.commit(r.group+".return", r.returnTopic(), 1, 7, "")
	spec := r.consumerSpec()
	spec.Returned = true
	stalled := stallOf(&spec)
	back := r.bindConsumer(spec)
	r.eventually("the position is in doubt", stalled("cannot be read"))
	r.ok(back.close())
	if first := must(r.client.GetOffset(r.returnTopic(), 0, sarama.OffsetOldest)); first != 0 {
		t.Fatalf("%d records were deleted before they were handled", first)
	}
	r.returned(property("request.timeout.ms", "2000")).expect("poison")
}

func TestAReturnReachesTheInstanceOfItsPartitionAfterTheSourceHasGrown(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 3)
	instance := func(returned bool) *input {
		spec := r.consumerSpec("auto-rebalance-enabled=false", property("metadata.max.age.ms", "200"))
		spec.Partitioned, spec.InstanceIndex, spec.InstanceCount, spec.Returned = true, 1, 2, returned
		return r.bindConsumer(spec)
	}
	in, back := instance(false), instance(true)
	for _, partition := range []int32{1, 3} {
		if partition == 3 {
			r.ok(r.admin.CreatePartitions(r.topic, 4, nil, false))
			r.eventually("the topic has grown", func() bool { return r.partitions(r.topic) == 4 })
		}
		r.write(r.topic, partition, "poison")
		in.settle(sdk.Park, in.expect("poison")...)
		r.settleParked(sdk.Return)
		if again := back.expect("poison")[0]; again.Partition != int(partition) {
			t.Errorf("partition %d came back as %d", partition, again.Partition)
		}
	}
}

func TestAPatternReadsItsReturnsAndNoOtherGroups(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	bind := func(change func(*sdk.ConsumerSpec)) *input {
		spec := r.consumerSpec("destination-is-pattern=true")
		spec.Destination = "(return.)?" + r.topic + ".*"
		change(&spec)
		return r.bindConsumer(spec)
	}
	in, back := bind(func(*sdk.ConsumerSpec) {}), bind(func(spec *sdk.ConsumerSpec) { spec.Returned = true })
	r.write(r.topic, 0, "poison")
	in.settle(sdk.Park, in.expect("poison")...)
	parked := bind(func(spec *sdk.ConsumerSpec) { spec.Parked = true })
	parked.settle(sdk.Return, parked.rest()...)
	if again := back.expect("poison")[0]; again.Source != r.topic {
		t.Errorf("it came back from %q", again.Source)
	}
	other := bind(func(spec *sdk.ConsumerSpec) { spec.Group += "-other" })
	other.expect("poison")
	commits := must(r.admin.ListConsumerGroupOffsets(r.group+"-other", nil)).Blocks
	if commits[r.topic] == nil || len(commits) != 1 {
		t.Errorf("another group reads %v", commits)
	}
}

func TestGroupsWhoseNamesRunTogetherHaveTheirOwnReturnTopics(t *testing.T) {
	address := testbroker.Kafka(t)
	t.Parallel()
	a, b := rigOn(t, address), rigOn(t, address)
	a.group, b.topic, b.group = "eu."+a.group, a.topic+".eu", a.group
	for _, r := range []*rig{a, b} {
		r.createTopic(r.topic, 1)
		r.write(r.topic, 0, r.group)
		in := r.consumer()
		in.settle(sdk.Park, in.take(1)...)
		r.settleParked(sdk.Return)
	}
	a.returned().expect(a.group)
	b.returned().expect(b.group)
}

type claimsOnly chan struct{}

func (c claimsOnly) Setup(sarama.ConsumerGroupSession) error { close(c); return nil }

func (claimsOnly) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (claimsOnly) ConsumeClaim(session sarama.ConsumerGroupSession, _ sarama.ConsumerGroupClaim) error {
	<-session.Context().Done()
	return nil
}

func TestAReturnIsRefusedWhereOtherSoftwareReadsTheGroup(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	r.parkOne()

	foreign, joined := must(sarama.NewConsumerGroup([]string{r.address}, r.group, plainConfig())), make(claimsOnly)
	ctx, stop := context.WithCancel(r.ctx)
	var consuming sync.WaitGroup
	consuming.Go(func() { _ = foreign.Consume(ctx, []string{r.topic}, joined) })
	select {
	case <-joined:
	case <-ctx.Done():
	}
	r.refusesReturn(sdk.ErrNoReader, r.group, "other software")
	stop()
	consuming.Wait()
	r.ok(foreign.Close())

	// What other software, or an earlier version, leaves when it stops.
	commit := &sarama.OffsetCommitRequest{Version: 7, ConsumerGroup: r.group, ConsumerGroupGeneration: -1}
	commit.AddBlockWithLeaderEpoch(r.topic, 0, 1, -1, 0, "")
	if code := must(must(r.client.Coordinator(r.group)).CommitOffset(commit)).Errors[r.topic][0]; code != sarama.ErrNoError {
		t.Fatal(code)
	}
	r.refusesReturn(sdk.ErrNoReader, "earlier streamhost")

	r.consumer()
	r.settleParked(sdk.Return)
	r.returned().expect("poison")
}

// An account that may not even describe the return topic runs, and no replay is left there for it.
func testHiddenReturnTopic(r *rig) {
	r.createTopic(r.topic, 1)
	resource := sarama.Resource{ResourceType: sarama.AclResourceTopic, ResourceName: r.returnTopic(), ResourcePatternType: sarama.AclPatternLiteral}
	r.ok(r.admin.CreateACLs([]*sarama.ResourceAcls{{Resource: resource, Acls: []*sarama.Acl{
		{Principal: "User:operator", Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionAllow},
	}}}))
	hidden := func() bool {
		return must(r.admin.DescribeTopics([]string{r.returnTopic()}))[0].Err == sarama.ErrTopicAuthorizationFailed
	}
	r.eventually("the topic is hidden", hidden)
	unmarked := func() bool {
		commits := must(r.admin.ListConsumerGroupOffsets(r.group, map[string][]int32{r.topic: {0}}))
		return !strings.Contains(commits.GetBlock(r.topic, 0).Metadata, "returns")
	}
	in := r.consumer() // its start is committed before the return topic is looked for
	back := r.returned()
	r.eventually("an idle member no longer claims that the return path is read", unmarked)
	r.ok(in.close())
	r.commitPlainly(0, " returns:01234567")
	r.ok(r.consumer().close())
	if !unmarked() {
		r.Error("an earlier member's mark is left")
	}
	r.parkOne()
	r.refusesReturn(sdk.ErrNoReader, r.returnTopic())
	r.ok(back.close())
	must(r.admin.DeleteACL(sarama.AclFilter{
		Version: 1, ResourceType: resource.ResourceType, ResourceName: &resource.ResourceName, ResourcePatternTypeFilter: resource.ResourcePatternType,
		Operation: sarama.AclOperationAny, PermissionType: sarama.AclPermissionAny,
	}, false))
	r.eventually("the topic can be cleaned up", func() bool { return !hidden() })
}

func TestOfTwoCommandsAtOnceTheSecondIsRefused(t *testing.T) {
	r := newRig(t)
	r.send(r.producer(1), numbered(0, 4)...)
	in := r.consumer()
	in.settle(sdk.Park, in.take(4)...)
	first, during, after := r.parked(), r.parked(), r.parked()
	refused := func(command *input) {
		t.Helper()
		_, err := command.Settle(r.ctx, settlements(sdk.Ack, command.rest()[2:3]))
		testkit.WantError(t, err, nil, "another command")
		r.ok(command.close())
	}
	first.settle(sdk.Ack, first.rest()[1])
	refused(during)
	r.ok(first.close())
	refused(after)
	if left := payloads(r.parked().rest()); !slices.Equal(left, []string{"0", "2", "3"}) {
		t.Errorf("%q are parked", left)
	}
}

func TestRoundsOfAnotherGroupAreNotParked(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	for _, group := range []string{r.group, "upstream"} {
		r.write(r.topic, 0, group, sdk.ReplayHeader, group, "streamhost_rounds", "3")
	}
	in := r.consumer()
	in.settle(sdk.Park, in.take(2)...)
	if got := r.parked().rest(); fmt.Sprint(got[0].Rounds, got[1].Rounds) != "3 0" {
		t.Errorf("parked with %d and %d rounds", got[0].Rounds, got[1].Rounds)
	}
}
