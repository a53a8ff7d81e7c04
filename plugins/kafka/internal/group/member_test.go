package group

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

// firstAssignment ends a member's run once it has partitions.
type firstAssignment struct {
	Assignee
	stop       func()
	partitions []client.TopicPartition
}

func (a *firstAssignment) Assign(_ Membership, partitions []client.TopicPartition) {
	a.partitions = partitions
	a.stop()
}

func (*firstAssignment) Joining(bool)                                          {}
func (*firstAssignment) Revoke(context.Context, []client.TopicPartition) error { return nil }

func TestAJoinIsRepeatedWithTheRequiredMemberID(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var props client.Properties
	check(sdk.Options{"bootstrap.servers": testbroker.Kafka(t)}.Decode(&props))
	cluster, err := client.NewCluster(props.Connection, nil, sdk.Config{})
	check(err)
	defer cluster.Close()
	ctx, name := t.Context(), "t"+rand.Text()
	_, err = client.Provisioner{Create: true, Replicas: -1}.Provision(ctx, cluster, client.TopicPlan{Name: name, Partitions: 3})
	check(err)
	member, err := NewMember(cluster, props, name, "", nil)
	check(err)
	member.instance = nil // only a dynamic member is sure to be asked for a member id

	running, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	assigned := &firstAssignment{stop: stop}
	err = member.Run(running, assigned, client.Layout{name: {}})
	if len(assigned.partitions) != 3 {
		t.Errorf("got %d partitions: %v", len(assigned.partitions), err)
	}
	check(errors.Join(member.Leave(ctx), Delete(ctx, cluster, name), cluster.DeleteTopics(ctx, []string{name})))
}
