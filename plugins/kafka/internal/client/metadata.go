package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// TopicPartition is one partition of one topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Layout gives, for each topic that exists, the address of each partition's
// leader, which is empty while it has none.
type Layout map[string][]string

// Leader is empty for a partition that has none, or does not exist.
func (l Layout) Leader(at TopicPartition) string {
	if leaders := l[at.Topic]; int(at.Partition) < len(leaders) {
		return leaders[at.Partition]
	}
	return ""
}

// Partitions lists all partitions, in no order.
func (l Layout) Partitions() []TopicPartition {
	var partitions []TopicPartition
	for topic, leaders := range l {
		for partition := range leaders {
			partitions = append(partitions, TopicPartition{topic, int32(partition)})
		}
	}
	return partitions
}

// MetadataRequest asks about the topics, or all for nil, and creates none.
func MetadataRequest(topics []string) *sarama.MetadataRequest {
	return &sarama.MetadataRequest{Version: 10, Topics: topics}
}

// TopicIDs returns the id of each topic that exists, which is zero before Kafka 2.8.
func TopicIDs(response *sarama.MetadataResponse) map[string]sarama.Uuid {
	ids := map[string]sarama.Uuid{}
	for _, topic := range response.Topics {
		if topic.Err == sarama.ErrNoError {
			ids[topic.Name] = topic.Uuid
		}
	}
	return ids
}

// Layout describes the given topics, or all but the internal ones for nil.
func (c *Cluster) Layout(ctx context.Context, topics []string) (Layout, error) {
	found, _, err := c.Describe(ctx, topics, false)
	return found, err
}

// Describe is [Cluster.Layout] with the topics' ids. If the topics are required, a missing one is an error.
func (c *Cluster) Describe(ctx context.Context, topics []string, required bool) (Layout, map[string]sarama.Uuid, error) {
	response, err := c.metadata(ctx, topics)
	if err != nil {
		return nil, nil, err
	}
	addresses := map[int32]string{}
	for _, broker := range response.Brokers {
		addresses[broker.ID()] = broker.Addr()
	}
	found := Layout{}
	for _, topic := range response.Topics {
		if IsAny(topic.Err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable) || topic.IsInternal && topics == nil {
			continue
		}
		if err := Check(topic.Err, "topic", topic.Name); err != nil {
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
	if i := slices.IndexFunc(topics, func(topic string) bool { return found[topic] == nil }); required && i >= 0 {
		return nil, nil, Deleted(topics[i])
	}
	return found, TopicIDs(response), nil
}

// PartitionsByTopic groups partitions as requests do.
func PartitionsByTopic(partitions []TopicPartition) map[string][]int32 {
	numbers := map[string][]int32{}
	for _, at := range partitions {
		numbers[at.Topic] = append(numbers[at.Topic], at.Partition)
	}
	return numbers
}

// TopicsOf names each of the partitions' topics once.
func TopicsOf(partitions []TopicPartition) []string {
	return slices.AppendSeq([]string{}, maps.Keys(PartitionsByTopic(partitions)))
}

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch = -1

// TopicCodes returns what the cluster says of each topic, where one refusal is no error.
func (c *Cluster) TopicCodes(ctx context.Context, topics []string) (map[string]sarama.KError, error) {
	codes := map[string]sarama.KError{}
	if len(topics) == 0 {
		return codes, nil
	}
	response, err := c.metadata(ctx, topics)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		codes[topic.Name] = topic.Err
	}
	return codes, nil
}

// MaxTopicName is the length of the longest name.
const MaxTopicName = 249

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// CheckTopicName refuses a name that Kafka would.
func CheckTopicName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > MaxTopicName || notInTopicName.MatchString(name) {
		return Invalid("%q cannot be a Kafka topic; use up to %d ASCII letters, digits, '.', '_' and '-'", name, MaxTopicName)
	}
	return nil
}

// Digest stands for texts in a name.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:12])
}

// Sanitize replaces what a topic's name cannot hold.
func Sanitize(name string) string { return notInTopicName.ReplaceAllString(name, "_") }

// ListOffsets returns each partition's first offset (sarama.OffsetOldest) or its end (sarama.OffsetNewest).
// Unless all are needed, it leaves out the partitions that have no leader.
func (c *Cluster) ListOffsets(ctx context.Context, partitions []TopicPartition, which int64, isolation sarama.IsolationLevel, all bool) (found map[TopicPartition]int64, err error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	err = c.Retry(ctx, func() error {
		leaders, _, err := c.Describe(ctx, TopicsOf(partitions), true)
		if err != nil {
			return err
		}
		found, err = c.OffsetsAt(ctx, leaders, partitions, which, isolation)
		if i := slices.IndexFunc(partitions, func(at TopicPartition) bool { _, ok := found[at]; return !ok }); all && err == nil && i >= 0 {
			return Check(sarama.ErrLeaderNotAvailable, "topic", partitions[i].Topic)
		}
		return err
	})
	return found, err
}

// OffsetsFrom returns each partition's first offset from a time on, or its end if it has none.
func (c *Cluster) OffsetsFrom(ctx context.Context, partitions []TopicPartition, from time.Time, isolation sarama.IsolationLevel) (map[TopicPartition]int64, error) {
	if from.UnixMilli() <= 0 { // a search would miss records that have no time
		return c.ListOffsets(ctx, partitions, sarama.OffsetOldest, isolation, true)
	}
	// The ends come first, so that they pass nothing which the search has not seen.
	offsets, err := c.ListOffsets(ctx, partitions, sarama.OffsetNewest, isolation, true)
	if err != nil {
		return nil, err
	}
	found, err := c.ListOffsets(ctx, partitions, from.UnixMilli(), isolation, true)
	for at, offset := range found {
		if offset >= 0 {
			offsets[at] = offset
		}
	}
	return offsets, err
}

// OffsetsAt asks each leader once, for a time in milliseconds or as [Cluster.ListOffsets] does. It returns what it has learnt, even with an error.
func (c *Cluster) OffsetsAt(ctx context.Context, leaders Layout, partitions []TopicPartition, which int64, isolation sarama.IsolationLevel) (found map[TopicPartition]int64, err error) {
	requests := map[string]*sarama.OffsetRequest{}
	for _, at := range partitions {
		if leader := leaders.Leader(at); leader != "" {
			requests[leader] = cmp.Or(requests[leader], &sarama.OffsetRequest{Version: 3, IsolationLevel: isolation})
			requests[leader].AddBlock(at.Topic, at.Partition, which, 1)
		}
	}
	found = map[TopicPartition]int64{}
	for leader, request := range requests {
		response, problem := Ask(ctx, c, Target{Address: leader}, (*sarama.Broker).GetAvailableOffsets, request)
		if problem != nil {
			err = cmp.Or(err, problem)
			continue
		}
		for topic, blocks := range response.Blocks {
			for partition, block := range blocks {
				err = cmp.Or(err, Check(block.Err, "topic", topic))
				if block.Err == sarama.ErrNoError {
					found[TopicPartition{topic, partition}] = block.Offset
				}
			}
		}
	}
	return found, err
}
