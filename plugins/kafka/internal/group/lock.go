package group

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// ErrLocked means that another client is the group's member.
var ErrLocked = errors.New("the group is locked")

// Lock is the sole membership of a group, which makes its holder the only one who can commit.
type Lock struct {
	Member
	stop    context.CancelFunc
	beating sync.WaitGroup
}

// Acquire joins a group under a protocol name that no other client has, so that the
// broker turns all others away without a rebalance. It calls lost if the broker takes the lock back.
func Acquire(ctx context.Context, c *client.Cluster, props client.Properties, group string, topics []string, lost func(error)) (*Lock, error) {
	join := &sarama.JoinGroupRequest{
		Version: 3, GroupId: group, ProtocolType: "consumer", // later versions need a second request, for a member id
		SessionTimeout: client.Millis(props.SessionTimeout), RebalanceTimeout: client.Millis(props.SessionTimeout),
	}
	if err := join.AddGroupProtocolMetadata(rand.Text(), &sarama.ConsumerGroupMemberMetadata{Topics: topics}); err != nil {
		return nil, err
	}
	joined, err := client.AskCoordinator(ctx, c, group, props.SessionTimeout, (*sarama.Broker).JoinGroup, join,
		func(response *sarama.JoinGroupResponse) sarama.KError { return response.Err })
	if client.IsAny(err, sarama.ErrInconsistentGroupProtocol) {
		return nil, ErrLocked
	} else if err != nil {
		return nil, err
	}
	l := &Lock{Member: Member{Membership: Membership{Group: group, ID: joined.MemberId, Generation: joined.GenerationId}, cluster: c, props: props}}
	held, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	_, err = client.AskCoordinator(ctx, c, group, 0, (*sarama.Broker).SyncGroup,
		&sarama.SyncGroupRequest{Version: 2, GroupId: group, MemberId: l.ID, GenerationId: l.Generation},
		func(response *sarama.SyncGroupResponse) sarama.KError { return response.Err })
	if err != nil {
		l.Release(ctx)
		return nil, err
	}
	l.beating.Go(func() {
		err := l.heartbeat(held, l.Membership, func() { lost(sarama.ErrRebalanceInProgress) })
		if held.Err() == nil {
			lost(err)
		}
	})
	return l, nil
}

// Release leaves the group. If that fails, the session times out.
func (l *Lock) Release(ctx context.Context) {
	l.stop()
	l.beating.Wait()
	_ = l.Leave(ctx)
}
