package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/IBM/sarama"
)

// place is one partition of one topic.
type place struct {
	topic     string
	partition int32
}

// layout gives, for each topic that exists, the address of each partition's
// leader, which is empty while it has none.
type layout map[string][]string

func (l layout) leader(at place) string {
	if leaders := l[at.topic]; int(at.partition) < len(leaders) {
		return leaders[at.partition]
	}
	return ""
}

func (l layout) places() []place {
	var places []place
	for topic, leaders := range l {
		for partition := range leaders {
			places = append(places, place{topic, int32(partition)})
		}
	}
	return places
}

// layout describes the given topics, or all but the internal ones for nil.
func (c *cluster) layout(ctx context.Context, topics []string) (layout, error) {
	found, _, err := c.describe(ctx, topics)
	return found, err
}

func metadataRequest(topics []string) *sarama.MetadataRequest {
	return &sarama.MetadataRequest{Version: 10, Topics: topics}
}

// topicIDs returns the id of each topic that exists, which is zero before Kafka 2.8.
func topicIDs(response *sarama.MetadataResponse) map[string]sarama.Uuid {
	ids := map[string]sarama.Uuid{}
	for _, topic := range response.Topics {
		if topic.Err == sarama.ErrNoError {
			ids[topic.Name] = topic.Uuid
		}
	}
	return ids
}

// describe is layout with the topics' ids.
func (c *cluster) describe(ctx context.Context, topics []string) (layout, map[string]sarama.Uuid, error) {
	response, err := c.metadata(ctx, topics)
	if err != nil {
		return nil, nil, err
	}
	addresses := map[int32]string{}
	for _, broker := range response.Brokers {
		addresses[broker.ID()] = broker.Addr()
	}
	found := layout{}
	for _, topic := range response.Topics {
		if isAny(topic.Err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable) || topic.IsInternal && topics == nil {
			continue
		}
		if err := check(topic.Err, "topic", topic.Name); err != nil {
			return nil, nil, err
		}
		leaders := make([]string, len(topic.Partitions))
		for _, partition := range topic.Partitions {
			if partition.ID >= 0 && int(partition.ID) < len(leaders) {
				leaders[partition.ID] = addresses[partition.Leader]
			}
		}
		found[topic.Name] = leaders
	}
	return found, topicIDs(response), nil
}

// listOffsets returns each partition's first offset (sarama.OffsetOldest) or its end (sarama.OffsetNewest).
func (c *cluster) listOffsets(ctx context.Context, places []place, which int64, isolation sarama.IsolationLevel) (found map[place]int64, err error) {
	err = c.persist(ctx, func() error {
		found, err = c.listLedOffsets(ctx, places, which, isolation)
		if i := slices.IndexFunc(places, func(at place) bool { _, ok := found[at]; return !ok }); err == nil && i >= 0 {
			return check(sarama.ErrLeaderNotAvailable, "topic", places[i].topic)
		}
		return err
	})
	return found, err
}

// listLedOffsets is listOffsets without the partitions that have no leader.
func (c *cluster) listLedOffsets(ctx context.Context, places []place, which int64, isolation sarama.IsolationLevel) (found map[place]int64, err error) {
	if len(places) == 0 {
		return map[place]int64{}, nil
	}
	err = c.persist(ctx, func() error {
		leaders, err := c.layout(ctx, topicsOf(places))
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(places, func(at place) bool { return leaders[at.topic] == nil }); i >= 0 {
			return errDeleted(places[i].topic)
		}
		found, err = c.offsetsAt(ctx, leaders, places, which, isolation)
		return err
	})
	return found, err
}

// offsetsAt asks each leader once, for a time in milliseconds or as listOffsets does. It returns what it has learnt, even with an error.
func (c *cluster) offsetsAt(ctx context.Context, leaders layout, places []place, which int64, isolation sarama.IsolationLevel) (found map[place]int64, err error) {
	requests := map[string]*sarama.OffsetRequest{}
	for _, at := range places {
		if leader := leaders.leader(at); leader != "" {
			requests[leader] = cmp.Or(requests[leader], &sarama.OffsetRequest{Version: 3, IsolationLevel: isolation})
			requests[leader].AddBlock(at.topic, at.partition, which, 1)
		}
	}
	found = map[place]int64{}
	for leader, request := range requests {
		response, problem := ask(ctx, c, target{address: leader}, (*sarama.Broker).GetAvailableOffsets, request)
		if problem != nil {
			err = cmp.Or(err, problem)
			continue
		}
		for topic, blocks := range response.Blocks {
			for partition, block := range blocks {
				err = cmp.Or(err, check(block.Err, "topic", topic))
				if block.Err == sarama.ErrNoError {
					found[place{topic, partition}] = block.Offset
				}
			}
		}
	}
	return found, err
}

func errDeleted(topic string) error { return fmt.Errorf("topic %q no longer exists", topic) }

func partitionsByTopic(places []place) map[string][]int32 {
	partitions := map[string][]int32{}
	for _, at := range places {
		partitions[at.topic] = append(partitions[at.topic], at.partition)
	}
	return partitions
}

func topicsOf(places []place) []string {
	topics := []string{}
	for topic := range partitionsByTopic(places) {
		topics = append(topics, topic)
	}
	return topics
}
