package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk/wake"
)

// membership is who commits. Outside a rebalancing group only group is set,
// and the generation is noGeneration.
type membership struct {
	group      string
	id         string
	instance   *string
	generation int32
}

const noGeneration = -1

var assignors = map[string]func() sarama.BalanceStrategy{
	"RangeAssignor":             sarama.NewBalanceStrategyRange,
	"RoundRobinAssignor":        sarama.NewBalanceStrategyRoundRobin,
	"StickyAssignor":            sarama.NewBalanceStrategySticky,
	"CooperativeStickyAssignor": sarama.NewBalanceStrategyCooperativeSticky,
}

// evicted reports whether the group has gone on without this member.
func evicted(err error) bool {
	return isAny(err, sarama.ErrUnknownMemberId, sarama.ErrIllegalGeneration)
}

func mustRejoin(err error) bool {
	return evicted(err) || isAny(err, sarama.ErrRebalanceInProgress, sarama.ErrMemberIdRequired)
}

// member speaks Kafka's classic group protocol.
type member struct {
	membership
	cluster    *cluster
	props      properties
	strategies []sarama.BalanceStrategy

	protocol   string  // the assignor that the group chose
	subscribed layout  // what it asked for
	owned      []place // what it reads
	joining    bool    // a join has begun, and its outcome is not known
	leads      bool

	// Only a leader has these: what any member reads, and which of that is shared out.
	groupTopics []string
	shared      layout
}

func newMember(c *cluster, props properties, group, instance string) (*member, error) {
	m := &member{membership: membership{group: group, instance: &instance, generation: noGeneration}, cluster: c, props: props}
	for _, name := range props.Assignors {
		strategy := assignors[className(name)]
		if strategy == nil {
			return nil, invalid("partition.assignment.strategy: %s cannot run here; use any of %v", name, slices.Sorted(maps.Keys(assignors)))
		}
		m.strategies = append(m.strategies, strategy())
	}
	return m, nil
}

// join takes part in a rebalance, and returns this member's partitions.
func (m *member) join(ctx context.Context, found layout) (places []place, err error) {
	m.joining, m.subscribed = true, found
	defer func() {
		m.joining = err != nil && !evicted(err)
		if isAny(err, sarama.ErrUnknownMemberId) {
			m.id = ""
		}
	}()
	join, err := m.joinRequest(found)
	if err != nil {
		return nil, err
	}
	joined, err := askCoordinator(ctx, m.cluster, m.group, m.props.RebalanceTimeout, (*sarama.Broker).JoinGroup, join,
		func(response *sarama.JoinGroupResponse) sarama.KError { return response.Err })
	if isAny(err, sarama.ErrMemberIdRequired) {
		m.id = joined.MemberId
	}
	if err != nil {
		return nil, err
	}
	m.id, m.generation, m.protocol, m.shared = joined.MemberId, joined.GenerationId, joined.GroupProtocol, nil
	// A leader that replaces its earlier self is told the old id, so that it assigns nothing.
	m.leads = joined.LeaderId == m.id || strings.HasPrefix(joined.LeaderId, *m.instance+"-") && len(joined.LeaderId) == len(m.id)
	request := &sarama.SyncGroupRequest{Version: 3, GroupId: m.group, MemberId: m.id, GroupInstanceId: m.instance, GenerationId: m.generation}
	if joined.LeaderId == m.id {
		if err := m.assign(ctx, joined, request); err != nil {
			return nil, fmt.Errorf("sharing out the partitions of group %q: %w", m.group, err)
		}
	}
	synced, err := askCoordinator(ctx, m.cluster, m.group, m.props.RebalanceTimeout, (*sarama.Broker).SyncGroup, request,
		func(response *sarama.SyncGroupResponse) sarama.KError { return response.Err })
	if err != nil {
		return nil, err
	}
	return readAssignment(synced.MemberAssignment)
}

// joinRequest names the last generation, so it differs from the one before, which makes the group rebalance.
func (m *member) joinRequest(found layout) (*sarama.JoinGroupRequest, error) {
	join := &sarama.JoinGroupRequest{
		Version: 5, GroupId: m.group, MemberId: m.id, GroupInstanceId: m.instance, ProtocolType: "consumer",
		SessionTimeout: millis(m.props.SessionTimeout), RebalanceTimeout: millis(m.props.RebalanceTimeout),
	}
	for _, strategy := range m.strategies {
		offer := &sarama.ConsumerGroupMemberMetadata{Version: 2, Topics: subscription(found), GenerationID: m.generation}
		if strategy.Name() == sarama.CooperativeStickyBalanceStrategyName {
			offer.UserData = appendFields(nil, m.generation) // where older clients look for it
			for topic, partitions := range partitionsByTopic(m.owned) {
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

func readAssignment(data []byte) (places []place, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	assignment, err := (&sarama.SyncGroupResponse{MemberAssignment: data}).GetMemberAssignment()
	if err != nil {
		return nil, err
	}
	for topic, partitions := range assignment.Topics {
		for _, partition := range slices.Compact(slices.Sorted(slices.Values(partitions))) {
			places = append(places, place{topic, partition})
		}
	}
	return places, nil
}

// assign does the leader's job, for every topic that any member reads.
func (m *member) assign(ctx context.Context, joined *sarama.JoinGroupResponse, request *sarama.SyncGroupRequest) error {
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
		if plan, err = m.strategies[chosen].Plan(members, partitionsByTopic(found.places())); err != nil {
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
func (m *member) lead(ctx context.Context, members []sarama.ConsumerGroupMemberMetadata) (_ layout, err error) {
	topics := []string{}
	for _, other := range members {
		topics = append(topics, other.Topics...)
	}
	slices.Sort(topics)
	m.groupTopics = slices.Compact(topics)
	m.shared, err = m.cluster.layout(ctx, m.groupTopics)
	return m.shared, err
}

// covers reports whether the group has given each partition to a member, or is about to:
// those that were found, and for a leader those of the other members' topics too.
func (m *member) covers(ctx context.Context, found layout) (bool, error) {
	// In a group that has moved to the consumer protocol, the broker does the assigning.
	described, err := m.cluster.describeGroup(ctx, m.group)
	if err != nil || described.State != "Stable" {
		return err == nil, err
	}
	owned := map[place]bool{}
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
	places := found.places()
	if m.leads {
		all, err := m.lead(ctx, members)
		if err != nil {
			return false, err
		}
		places = append(places, all.places()...)
	}
	return !slices.ContainsFunc(places, func(at place) bool { return !owned[at] }), nil
}

// heartbeat reports to the group until its context ends or the member has lost its place.
func (m *member) heartbeat(ctx context.Context, as membership, rebalancing func()) error {
	request := &sarama.HeartbeatRequest{Version: 3, GroupId: as.group, MemberId: as.id, GroupInstanceId: as.instance, GenerationId: as.generation}
	// A coordinator that has gone silent is given up while there is time to reach the next.
	shorter := min(0, m.props.SessionTimeout/3-m.props.RequestTimeout)
	// Members often start together, so the first beats come sooner.
	for pause := 25 * time.Millisecond; wake.Sleep(ctx, min(pause, m.props.Heartbeat)); pause = min(pause*3/2, m.props.Heartbeat) {
		_, err := askCoordinator(ctx, m.cluster, as.group, shorter, (*sarama.Broker).Heartbeat, request,
			func(response *sarama.HeartbeatResponse) sarama.KError { return response.Err })
		if isAny(err, sarama.ErrRebalanceInProgress) {
			rebalancing()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// leave tells the group at once, which a static member otherwise never does.
func (m *member) leave(ctx context.Context) error {
	request := &sarama.LeaveGroupRequest{Version: 3, GroupId: m.group, Members: []sarama.MemberIdentity{{MemberId: m.id, GroupInstanceId: m.instance}}}
	_, err := askCoordinator(ctx, m.cluster, m.group, 0, (*sarama.Broker).LeaveGroup, request,
		func(response *sarama.LeaveGroupResponse) sarama.KError {
			if len(response.Members) == 0 {
				return response.Err
			}
			return cmp.Or(response.Err, response.Members[0].Err)
		})
	if evicted(err) || isAny(err, sarama.ErrGroupIDNotFound, sarama.ErrFencedInstancedId) {
		return nil
	}
	return err
}

// finishJoin completes a join that was cut short while the member owned partitions, so that it can commit them.
func (m *member) finishJoin(ctx context.Context) (as membership, ok bool) {
	for pauses := newBackOff(); m.joining && len(m.owned) > 0; {
		if _, err := m.join(ctx, m.subscribed); !mustRejoin(err) || !wake.Sleep(ctx, pauses.NextBackOff()) {
			return m.membership, err == nil
		}
	}
	return m.membership, false
}
