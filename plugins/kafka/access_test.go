package kafka_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// denyWrites keeps clients without a login from writing to a topic, until its result is called.
func (r *rig) denyWrites(topic string) (allow func()) {
	resource := sarama.Resource{ResourceType: sarama.AclResourceTopic, ResourceName: topic, ResourcePatternType: sarama.AclPatternLiteral}
	r.ok(r.admin.CreateACLs([]*sarama.ResourceAcls{{Resource: resource, Acls: []*sarama.Acl{
		{Principal: "User:*", Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionAllow},
		{Principal: "User:ANONYMOUS", Host: "*", Operation: sarama.AclOperationWrite, PermissionType: sarama.AclPermissionDeny},
	}}}))
	filter := sarama.AclFilter{
		Version: 1, ResourceType: resource.ResourceType, ResourceName: &topic, ResourcePatternTypeFilter: resource.ResourcePatternType,
		Operation: sarama.AclOperationAny, PermissionType: sarama.AclPermissionDeny,
	}
	await := func(count int) {
		r.eventually("the broker has the ACLs", func() bool { return len(must(r.admin.ListAcls(filter))) == count })
	}
	await(1)
	return func() { must(r.admin.DeleteACL(filter, false)); await(0) }
}

func testDeniedWrites(r *rig) {
	producer, in := r.producer(1), r.consumer("enable-dlq=true")
	r.send(producer, numbered(0, 1)...)
	allow := r.denyWrites(r.topic)
	testkit.WantError(r, r.trySend(producer, numbered(1, 2)...)[0], sdk.ErrRefused, r.topic, "ACL")
	allow()
	r.send(producer, numbered(2, 3)...)

	allow = r.denyWrites(r.dlq())
	got := in.expect("0", "2")
	in.settle(sdk.Ack, got[1])
	failures := must(in.Settle(r.ctx, settlements(sdk.Park, got[:1])))
	if len(failures) != 1 {
		r.Fatalf("parking failed with %v", failures)
	}
	testkit.WantError(r, failures[0].Err, nil, r.dlq(), "ACL")
	r.ok(in.close())
	in = r.consumer()
	allow()
	in.settle(sdk.Park, in.expect("0")...)
	r.parked().expect("0")
}

// The broker ends a connection that sends a request after its login has run out.
func testLoginsAreRenewed(r *rig) {
	producer, in := r.producer(1), r.consumer()
	for i, began := 0, time.Now(); time.Since(began) < 3*loginLifetime; i++ {
		r.send(producer, numbered(i, i+1)...)
		in.settle(sdk.Ack, in.expect(strconv.Itoa(i))...)
		time.Sleep(loginLifetime / 20)
	}
}

const loginLifetime = time.Second

func TestRemovalsOutlastTheBrokersOffsetRetention(t *testing.T) {
	if !*slow {
		t.Skip("it waits a minute for offsets to expire; pass -slow")
	}
	t.Parallel()
	broker := testbroker.PrivateKafka(t, testbroker.Options{Config: []string{"offsets.retention.minutes=1", "offsets.retention.check.interval.ms=500"}})
	r := rigOn(t, broker.Addr())
	r.send(r.producer(1), numbered(0, 2)...)
	in := r.consumer("auto-rebalance-enabled=false")
	got := in.take(2)
	in.settle(sdk.Park, got[0])
	parked := r.parked()
	parked.settle(sdk.Ack, parked.rest()...)
	r.ok(parked.close())
	in.settle(sdk.Ack, got[1])
	r.ok(in.close())
	time.Sleep(55 * time.Second)
	r.eventually("a later commit has expired", func() bool { return r.committed(0) < 0 })
	if again := r.parked().rest(); len(again) > 0 {
		t.Errorf("%q is listed again", payloads(again))
	}
}
