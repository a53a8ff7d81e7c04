package kafka_test

import (
	"errors"
	"strconv"
	"strings"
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

// loginLifetime has renewals come more than a second apart, as the broker requires.
const loginLifetime = 1500 * time.Millisecond

func TestRemovalsOutlastTheBrokersOffsetRetention(t *testing.T) {
	if !*slow {
		t.Skip("it waits a minute for offsets to expire; run make test-kafka-slow")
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

// grant allows a user operations on a resource. A name that ends in a dot is a prefix.
func (r *rig) grant(user string, kind sarama.AclResourceType, name string, operations ...sarama.AclOperation) {
	resource := sarama.Resource{ResourceType: kind, ResourceName: name, ResourcePatternType: sarama.AclPatternLiteral}
	if strings.HasSuffix(name, ".") {
		resource.ResourcePatternType = sarama.AclPatternPrefixed
	}
	for _, operation := range operations {
		acl := &sarama.Acl{Principal: "User:" + user, Host: "*", Operation: operation, PermissionType: sarama.AclPermissionAllow}
		r.ok(r.admin.CreateACLs([]*sarama.ResourceAcls{{Resource: resource, Acls: []*sarama.Acl{acl}}}))
		filter := sarama.AclFilter{
			Version: 1, ResourceType: kind, ResourceName: &name, ResourcePatternTypeFilter: resource.ResourcePatternType,
			Principal: &acl.Principal, Operation: operation, PermissionType: acl.PermissionType,
		}
		await := func(count int) {
			r.eventually("the broker has the ACLs", func() bool { return len(must(r.admin.ListAcls(filter))) == count })
		}
		await(1)
		r.Cleanup(func() { must(r.admin.DeleteACL(filter, false)); await(0) })
	}
}

// testLeastRights goes through the manual's table, and grants each row only when its turn comes.
func testLeastRights(r *rig, user string, login []string) {
	r.binder = r.open(login...)
	const topic, group, read, write = sarama.AclResourceTopic, sarama.AclResourceGroup, sarama.AclOperationRead, sarama.AclOperationWrite
	// Once every resource has an ACL, the broker allows nothing by default.
	r.grant("ANONYMOUS", sarama.AclResourceCluster, "kafka-cluster", sarama.AclOperationAll)
	r.grant("ANONYMOUS", topic, "*", sarama.AclOperationAll)
	r.grant("ANONYMOUS", group, "*", sarama.AclOperationAll)
	_, err := r.binder.BindProducer(r.ctx, r.producerSpec(1))
	testkit.WantError(r, err, sdk.ErrInvalid, r.topic, "ACL")

	r.grant(user, topic, r.topic, write)
	if testbroker.KafkaBefore("2.8") {
		r.grant(user, sarama.AclResourceCluster, "kafka-cluster", sarama.AclOperationIdempotentWrite)
	}
	_, err = r.binder.BindProducer(r.ctx, r.producerSpec(1))
	testkit.WantError(r, err, sdk.ErrInvalid, r.topic, "Create")
	r.createTopic(r.topic, 1)
	producer := r.producer(1)
	r.send(producer, numbered(0, 2)...)
	r.ok(r.binder.(sdk.Pinger).Ping(r.ctx))

	r.grant(user, topic, r.topic, read)
	r.grant(user, group, r.group, read)
	in, unread := r.consumer(), r.returned()
	got := in.expect("0", "1")
	in.settle(sdk.Ack, got[0])
	must(in.Consumer.(sdk.Backlogger).Backlog(r.ctx))
	r.ok(unread.close())

	r.grant(user, group, "anonymous.", read)
	spec := r.consumerSpec("start-offset=earliest")
	spec.Group = ""
	anonymous := r.bindConsumer(spec)
	anonymous.settle(sdk.Ack, anonymous.expect("0", "1")...)
	r.ok(anonymous.close())

	r.grant(user, topic, r.dlq(), write, sarama.AclOperationCreate)
	in.settle(sdk.Park, got[1])
	r.ok(in.close())

	r.grant(user, topic, r.dlq(), read)
	r.grant(user, group, "streamhost.parked.", read)
	parked := r.parked()
	parked.settle(sdk.Ack, parked.expect("1")...)
	r.ok(errors.Join(parked.close(), producer.Close(r.ctx)))

	r.grant(user, topic, r.returnTopic(), read, write, sarama.AclOperationCreate, sarama.AclOperationDelete)
	r.grant(user, group, r.group+".return", read)
	r.binder = r.open(login...) // which has not been refused the return topic
	r.parkOne()
	r.settleParked(sdk.Return)
	back := r.returned()
	back.settle(sdk.Ack, back.expect("poison")...)
	r.ok(back.close())
}
