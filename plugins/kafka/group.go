package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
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

func mustRejoin(err error) bool { return evicted(err) || isAny(err, sarama.ErrRebalanceInProgress) }

// member speaks Kafka's classic group protocol. It gives up all its partitions
// before each join, which is valid under every assignor.
type member struct {
	membership
	cluster    *cluster
	props      properties
	strategies []sarama.BalanceStrategy
	led        bool // it made the current assignment
}

func newMember(c *cluster, props properties, group, instance string) (*member, error) {
	m := &member{membership: membership{group: group, instance: &instance}, cluster: c, props: props}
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
func (m *member) join(ctx context.Context, topics []string) ([]place, error) {
	for {
		places, err := m.joinOnce(ctx, topics)
		if isAny(err, sarama.ErrUnknownMemberId) {
			m.id = ""
		}
		if !mustRejoin(err) {
			return places, err
		}
	}
}

func (m *member) joinOnce(ctx context.Context, topics []string) ([]place, error) {
	join := &sarama.JoinGroupRequest{
		Version: 5, GroupId: m.group, MemberId: m.id, GroupInstanceId: m.instance, ProtocolType: "consumer",
		SessionTimeout: millis(m.props.SessionTimeout), RebalanceTimeout: millis(m.props.RebalanceTimeout),
	}
	for _, strategy := range m.strategies {
		subscription := &sarama.ConsumerGroupMemberMetadata{Version: 1, Topics: topics}
		if err := join.AddGroupProtocolMetadata(strategy.Name(), subscription); err != nil {
			return nil, err
		}
	}
	joined, err := askCoordinator(ctx, m.cluster, m.group, m.props.RebalanceTimeout, (*sarama.Broker).JoinGroup, join,
		func(response *sarama.JoinGroupResponse) sarama.KError { return response.Err })
	if err != nil {
		return nil, err
	}
	m.id, m.generation, m.led = joined.MemberId, joined.GenerationId, joined.LeaderId == joined.MemberId
	request := &sarama.SyncGroupRequest{Version: 3, GroupId: m.group, MemberId: m.id, GroupInstanceId: m.instance, GenerationId: m.generation}
	if m.led {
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

func readAssignment(data []byte) (places []place, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	assignment, err := (&sarama.SyncGroupResponse{MemberAssignment: data}).GetMemberAssignment()
	if err != nil {
		return nil, err
	}
	for topic, partitions := range assignment.Topics {
		for _, partition := range partitions {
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
	topics := []string{}
	for _, subscription := range members {
		topics = append(topics, subscription.Topics...)
	}
	slices.Sort(topics)
	found, err := m.cluster.layout(ctx, slices.Compact(topics))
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

// covers reports whether the group has given each of the partitions to a member, or is about to.
func (m *member) covers(ctx context.Context, places []place) (bool, error) {
	response, err := askCoordinator(ctx, m.cluster, m.group, 0, (*sarama.Broker).DescribeGroups,
		&sarama.DescribeGroupsRequest{Version: 4, Groups: []string{m.group}},
		func(response *sarama.DescribeGroupsResponse) sarama.KError {
			if len(response.Groups) == 0 {
				return sarama.ErrUnknown
			}
			return response.Groups[0].Err
		})
	// A group that has moved to the consumer protocol is not found, and its broker does the assigning.
	if isAny(err, sarama.ErrGroupIDNotFound) || err == nil && response.Groups[0].State != "Stable" {
		return true, nil
	} else if err != nil {
		return false, err
	}
	owned := map[place]bool{}
	for _, other := range response.Groups[0].Members {
		assigned, _ := readAssignment(other.MemberAssignment) // what cannot be read costs one rebalance
		for _, at := range assigned {
			owned[at] = true
		}
	}
	return !slices.ContainsFunc(places, func(at place) bool { return !owned[at] }), nil
}

// heartbeat reports to the group until its context ends, and passes on what is amiss.
func (m *member) heartbeat(ctx context.Context, as membership, report func(error)) {
	request := &sarama.HeartbeatRequest{Version: 3, GroupId: as.group, MemberId: as.id, GroupInstanceId: as.instance, GenerationId: as.generation}
	// Members often start together, so the first beats come sooner.
	for pause := 25 * time.Millisecond; sleep(ctx, min(pause, m.props.Heartbeat), nil); pause = min(pause*3/2, m.props.Heartbeat) {
		_, err := askCoordinator(ctx, m.cluster, as.group, 0, (*sarama.Broker).Heartbeat, request,
			func(response *sarama.HeartbeatResponse) sarama.KError { return response.Err })
		if err != nil && ctx.Err() == nil {
			report(err)
		}
	}
}

// leave tells the group at once, which a static member otherwise never does.
func (m *member) leave(ctx context.Context) error {
	request := &sarama.LeaveGroupRequest{Version: 3, GroupId: m.group, Members: []sarama.MemberIdentity{{MemberId: m.id, GroupInstanceId: m.instance}}}
	m.id = ""
	_, err := askCoordinator(ctx, m.cluster, m.group, 0, (*sarama.Broker).LeaveGroup, request,
		func(response *sarama.LeaveGroupResponse) sarama.KError { return response.Err })
	if evicted(err) || isAny(err, sarama.ErrGroupIDNotFound) {
		return nil
	}
	return err
}

// errReassign ends a generation because the topics or their partitions have changed.
var errReassign = errors.New("the partitions have changed")

// runMember keeps the consumer in its group.
func (c *consumer) runMember(found layout) error {
	for first := true; ; first = false {
		topics := c.subscription(found)
		places, err := c.member.join(c.ctx, topics)
		if err != nil {
			return err
		}
		// A member that replaces its earlier self gets the old assignment, however stale.
		if first && !c.member.led {
			if covered, err := c.member.covers(c.ctx, found.places()); err != nil {
				return err
			} else if !covered {
				if err := c.member.leave(c.ctx); err != nil {
					return err
				}
				continue
			}
		}
		if found, err = c.generation(places, found); err != nil {
			return err
		}
	}
}

// generation reads the given partitions until the group must rebalance, and gives them up.
func (c *consumer) generation(places []place, found layout) (layout, error) {
	var beating sync.WaitGroup
	defer beating.Wait()
	held, lose := context.WithCancel(c.ctx) // ends when the partitions are another member's
	defer lose()
	reading, interrupt := context.WithCancelCause(held)
	defer interrupt(nil)
	as := c.member.membership
	report := func(err error) {
		if !mustRejoin(err) {
			c.fail(err)
		} else if evicted(err) {
			lose()
		}
		interrupt(err)
	}
	beating.Go(func() { c.member.heartbeat(held, as, report) })

	c.startReading(reading, as)
	if err := c.claim(c.ctx, places); mustRejoin(err) {
		report(err)
	} else if err != nil {
		return nil, err
	} else {
		c.markReady()
	}
	for sleep(reading, c.props.MetadataAge, nil) {
		latest, changed, err := c.lookForChanges(found)
		if found = latest; err != nil {
			return nil, err
		} else if changed {
			interrupt(errReassign)
		}
	}
	if err := c.revoke(held); err != nil {
		return nil, err
	}
	if errors.Is(context.Cause(reading), errReassign) {
		// Only a new member is sure to make the group rebalance.
		return found, c.member.leave(c.ctx)
	}
	return found, nil
}

// lookForChanges reports whether there are topics or partitions that the group has not shared out.
func (c *consumer) lookForChanges(before layout) (layout, bool, error) {
	found, err := c.findTopics(c.ctx)
	if err != nil || maps.EqualFunc(found, before, func(a, b []string) bool { return len(a) == len(b) }) {
		return found, false, err
	}
	if !slices.Equal(c.subscription(found), c.subscription(before)) {
		return found, true, nil
	}
	covered, err := c.member.covers(c.ctx, found.places())
	return found, !covered, err
}

func (c *consumer) subscription(found layout) []string {
	if c.pattern == nil && !c.spec.Returned {
		return c.topics
	}
	return slices.Sorted(maps.Keys(found))
}

// runAlone reads the partitions that fall to this instance, with no group protocol.
func (c *consumer) runAlone(found layout) error {
	c.startReading(c.ctx, membership{group: c.group, generation: noGeneration})
	for renewed := time.Now(); ; {
		if err := c.claim(c.ctx, c.share(found)); err != nil {
			return err
		}
		// Without members, a group's offsets expire when they have not been committed for days.
		if time.Since(renewed) > time.Hour {
			renewed = time.Now()
			c.recommitAll()
		}
		c.markReady()
		if c.spec.Parked || !sleep(c.ctx, c.props.MetadataAge, nil) {
			return nil
		}
		var err error
		if found, err = c.findTopics(c.ctx); err != nil {
			return err
		}
	}
}

// share returns the partitions that this consumer, or its rebalancing group, reads.
func (c *consumer) share(found layout) []place {
	if c.options.AutoRebalance || c.spec.Parked || c.spec.InstanceCount <= 1 {
		return found.places()
	}
	return slices.DeleteFunc(found.places(), func(at place) bool { return int(at.partition)%c.spec.InstanceCount != c.spec.InstanceIndex })
}
