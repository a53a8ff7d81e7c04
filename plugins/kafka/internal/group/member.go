// Package group speaks to a group's coordinator: it joins, assigns
// partitions, sends heartbeats, and stores and reads offsets. It reads no records.
package group

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Membership is who commits. Outside a rebalancing group only Group is set,
// and the generation is [NoGeneration].
type Membership struct {
	Group      string
	ID         string
	instance   *string
	Generation int32
	// Since is the first of the generations that it has joined without a gap. Some may have ended before their assignment came.
	Since int32
}

// NoGeneration is that of a consumer outside the group protocol.
const NoGeneration = -1

var assignors = map[string]func() sarama.BalanceStrategy{
	"RangeAssignor":             sarama.NewBalanceStrategyRange,
	"RoundRobinAssignor":        sarama.NewBalanceStrategyRoundRobin,
	"StickyAssignor":            sarama.NewBalanceStrategySticky,
	"CooperativeStickyAssignor": sarama.NewBalanceStrategyCooperativeSticky,
}

// evicted reports whether the group has gone on without this member.
func evicted(err error) bool {
	return client.IsAny(err, sarama.ErrUnknownMemberId, sarama.ErrIllegalGeneration)
}

// MustRejoin reports whether an error ends the member's generation.
func MustRejoin(err error) bool {
	return evicted(err) || client.IsAny(err, sarama.ErrRebalanceInProgress, sarama.ErrMemberIdRequired)
}

// Member speaks Kafka's classic group protocol.
type Member struct {
	Membership
	cluster    *client.Cluster
	props      client.Properties
	strategies []sarama.BalanceStrategy
	find       func(context.Context) (client.Layout, error) // describes the topics to read

	protocol   string                  // the assignor that the group chose
	subscribed client.Layout           // what it asked for
	owned      []client.TopicPartition // what it reads
	joining    bool                    // a join has begun, and its outcome is not known
	leads      bool

	// Only a leader has these: what any member reads, and which of that is shared out.
	groupTopics []string
	shared      client.Layout
}

// NewMember returns a static member that has not joined yet.
func NewMember(c *client.Cluster, props client.Properties, group, instance string, find func(context.Context) (client.Layout, error)) (*Member, error) {
	m := &Member{Membership: Membership{Group: group, instance: &instance, Generation: NoGeneration}, cluster: c, props: props, find: find}
	for _, name := range props.Assignors {
		strategy := assignors[strings.TrimSpace(name[strings.LastIndexByte(name, '.')+1:])] // without its Java package
		if strategy == nil {
			return nil, client.Invalid("partition.assignment.strategy: %s cannot run here; use any of %v", name, slices.Sorted(maps.Keys(assignors)))
		}
		m.strategies = append(m.strategies, strategy())
	}
	return m, nil
}

// join takes part in a rebalance, and returns this member's partitions.
func (m *Member) join(ctx context.Context, found client.Layout) (partitions []client.TopicPartition, err error) {
	m.joining, m.subscribed = true, found
	defer func() {
		m.joining = err != nil && !evicted(err)
		if client.IsAny(err, sarama.ErrUnknownMemberId) {
			m.ID = ""
		}
	}()
	join, err := m.joinRequest(found)
	if err != nil {
		return nil, err
	}
	joined, err := client.AskCoordinator(ctx, m.cluster, m.Group, m.props.RebalanceTimeout, (*sarama.Broker).JoinGroup, join,
		func(response *sarama.JoinGroupResponse) sarama.KError { return response.Err })
	if client.IsAny(err, sarama.ErrMemberIdRequired) {
		m.ID = joined.MemberId
	}
	if err != nil {
		return nil, err
	}
	if joined.GenerationId > m.Generation+1 {
		m.Since = joined.GenerationId
	}
	m.ID, m.Generation, m.protocol, m.shared = joined.MemberId, joined.GenerationId, joined.GroupProtocol, nil
	// A leader that replaces its earlier self is told the old id, so that it assigns nothing.
	m.leads = joined.LeaderId == m.ID || strings.HasPrefix(joined.LeaderId, *m.instance+"-") && len(joined.LeaderId) == len(m.ID)
	request := &sarama.SyncGroupRequest{Version: 3, GroupId: m.Group, MemberId: m.ID, GroupInstanceId: m.instance, GenerationId: m.Generation}
	if joined.LeaderId == m.ID {
		if err := m.assign(ctx, joined, request); err != nil {
			return nil, fmt.Errorf("sharing out the partitions of group %q: %w", m.Group, err)
		}
	}
	synced, err := client.AskCoordinator(ctx, m.cluster, m.Group, m.props.RebalanceTimeout, (*sarama.Broker).SyncGroup, request,
		func(response *sarama.SyncGroupResponse) sarama.KError { return response.Err })
	if err != nil {
		return nil, err
	}
	return readAssignment(synced.MemberAssignment)
}

// joinRequest names the last generation, so it differs from the one before, which makes the group rebalance.
func (m *Member) joinRequest(found client.Layout) (*sarama.JoinGroupRequest, error) {
	join := &sarama.JoinGroupRequest{
		Version: 5, GroupId: m.Group, MemberId: m.ID, GroupInstanceId: m.instance, ProtocolType: "consumer",
		SessionTimeout: client.Millis(m.props.SessionTimeout), RebalanceTimeout: client.Millis(m.props.RebalanceTimeout),
	}
	for _, strategy := range m.strategies {
		offer := &sarama.ConsumerGroupMemberMetadata{Version: 2, Topics: subscription(found), GenerationID: m.Generation}
		if strategy.Name() == sarama.CooperativeStickyBalanceStrategyName {
			offer.UserData = binary.BigEndian.AppendUint32(nil, uint32(m.Generation)) // where older clients look for it
			for topic, partitions := range client.PartitionsByTopic(m.owned) {
				offer.OwnedPartitions = append(offer.OwnedPartitions, &sarama.OwnedPartition{Topic: topic, Partitions: partitions})
			}
		} else if len(m.owned) > 0 {
			continue // any other assignor would hand out partitions that are still being read
		}
		if err := join.AddGroupProtocolMetadata(strategy.Name(), offer); err != nil {
			return nil, err
		}
	}
	return join, nil
}

func readAssignment(data []byte) (partitions []client.TopicPartition, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	assignment, err := (&sarama.SyncGroupResponse{MemberAssignment: data}).GetMemberAssignment()
	if err != nil {
		return nil, err
	}
	for topic, numbers := range assignment.Topics {
		for _, partition := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
			partitions = append(partitions, client.TopicPartition{Topic: topic, Partition: partition})
		}
	}
	return partitions, nil
}

// assign does the leader's job, for every topic that any member reads.
func (m *Member) assign(ctx context.Context, joined *sarama.JoinGroupResponse, request *sarama.SyncGroupRequest) error {
	members, err := joined.GetMembers()
	if err != nil {
		return err
	}
	found, err := m.lead(ctx, slices.Collect(maps.Values(members)))
	if err != nil {
		return err
	}
	chosen := slices.IndexFunc(m.strategies, func(s sarama.BalanceStrategy) bool { return s.Name() == joined.GroupProtocol })
	if chosen < 0 {
		return fmt.Errorf("the broker chose the assignor %q, which was not offered", joined.GroupProtocol)
	}
	var plan sarama.BalanceStrategyPlan
	if len(found) > 0 {
		for id, subscription := range members {
			subscription.Topics = slices.DeleteFunc(subscription.Topics, func(topic string) bool { return found[topic] == nil })
			members[id] = subscription
		}
		if plan, err = m.strategies[chosen].Plan(members, client.PartitionsByTopic(found.Partitions())); err != nil {
			return err
		}
	}
	for id := range members {
		if err := request.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: plan[id]}); err != nil {
			return err
		}
	}
	return nil
}

// lead describes the topics that any member reads, and remembers to watch them.
func (m *Member) lead(ctx context.Context, members []sarama.ConsumerGroupMemberMetadata) (_ client.Layout, err error) {
	topics := []string{}
	for _, other := range members {
		topics = append(topics, other.Topics...)
	}
	slices.Sort(topics)
	m.groupTopics = slices.Compact(topics)
	m.shared, err = m.cluster.Layout(ctx, m.groupTopics)
	return m.shared, err
}

// covers reports whether the group has given each partition to a member, or is about to:
// those that were found, and for a leader those of the other members' topics too.
func (m *Member) covers(ctx context.Context, found client.Layout) (bool, error) {
	// In a group that has moved to the consumer protocol, the broker does the assigning.
	described, err := Describe(ctx, m.cluster, m.Group)
	if err != nil || described.State != "Stable" {
		return err == nil, err
	}
	owned := map[client.TopicPartition]bool{}
	var members []sarama.ConsumerGroupMemberMetadata
	for _, other := range described.Members {
		assigned, _ := readAssignment(other.MemberAssignment) // what cannot be read costs one rebalance
		for _, at := range assigned {
			owned[at] = true
		}
		if offer, err := other.GetMemberMetadata(); err == nil && offer != nil {
			members = append(members, *offer)
		}
	}
	partitions := found.Partitions()
	if m.leads {
		all, err := m.lead(ctx, members)
		if err != nil {
			return false, err
		}
		partitions = append(partitions, all.Partitions()...)
	}
	return !slices.ContainsFunc(partitions, func(at client.TopicPartition) bool { return !owned[at] }), nil
}

// heartbeat reports to the group until its context ends or the member has lost its place.
func (m *Member) heartbeat(ctx context.Context, as Membership, rebalancing func()) error {
	request := &sarama.HeartbeatRequest{Version: 3, GroupId: as.Group, MemberId: as.ID, GroupInstanceId: as.instance, GenerationId: as.Generation}
	// A coordinator that has gone silent is given up while there is time to reach the next.
	shorter := min(0, m.props.SessionTimeout/3-m.props.RequestTimeout)
	// Members often start together, so the first beats come sooner.
	for pause := 25 * time.Millisecond; wake.Sleep(ctx, min(pause, m.props.Heartbeat)); pause = min(pause*3/2, m.props.Heartbeat) {
		_, err := client.AskCoordinator(ctx, m.cluster, as.Group, shorter, (*sarama.Broker).Heartbeat, request,
			func(response *sarama.HeartbeatResponse) sarama.KError { return response.Err })
		if client.IsAny(err, sarama.ErrRebalanceInProgress) {
			rebalancing()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Leave tells the group at once, which a static member otherwise never does.
func (m *Member) Leave(ctx context.Context) error {
	request := &sarama.LeaveGroupRequest{Version: 3, GroupId: m.Group, Members: []sarama.MemberIdentity{{MemberId: m.ID, GroupInstanceId: m.instance}}}
	_, err := client.AskCoordinator(ctx, m.cluster, m.Group, 0, (*sarama.Broker).LeaveGroup, request,
		func(response *sarama.LeaveGroupResponse) sarama.KError {
			if len(response.Members) == 0 {
				return response.Err
			}
			return cmp.Or(response.Err, response.Members[0].Err)
		})
	if evicted(err) || client.IsAny(err, sarama.ErrGroupIDNotFound, sarama.ErrFencedInstancedId) {
		return nil
	}
	return err
}

// FinishJoin completes a join that was cut short while the member owned partitions, so that it can commit them.
func (m *Member) FinishJoin(ctx context.Context) (as Membership, ok bool) {
	for pauses := client.NewBackOff(); m.joining && len(m.owned) > 0; {
		_, err := m.join(ctx, m.subscribed)
		if !MustRejoin(err) || !wake.Sleep(ctx, pauses.NextBackOff()) {
			return m.Membership, err == nil
		}
	}
	return m.Membership, false
}
