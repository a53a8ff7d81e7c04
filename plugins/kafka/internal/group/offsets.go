package group

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// Commit is a group's position in one partition.
type Commit struct {
	Offset int64
	Note   string
	Epoch  int32 // of a leader whose log held what is committed, or client.NoEpoch
}

// Committed returns what a group has committed in the given partitions, or everywhere for nil.
func Committed(ctx context.Context, c *client.Cluster, group string, partitions []client.TopicPartition) (map[client.TopicPartition]Commit, error) {
	commits, _, err := FetchCommits(ctx, c, group, partitions, false)
	return commits, err
}

// FetchCommits is [Committed]. If they must be stable, it lists apart those that an open transaction may yet move.
func FetchCommits(ctx context.Context, c *client.Cluster, group string, partitions []client.TopicPartition, stable bool) (map[client.TopicPartition]Commit, map[client.TopicPartition]bool, error) {
	request := &sarama.OffsetFetchRequest{Version: 7, ConsumerGroup: group, RequireStable: stable}
	for _, at := range partitions {
		request.AddPartition(at.Topic, at.Partition)
	}
	commits, unstable := map[client.TopicPartition]Commit{}, map[client.TopicPartition]bool{}
	_, err := client.AskCoordinator(ctx, c, group, 0, fetchOffsets, request, func(response *sarama.OffsetFetchResponse) sarama.KError {
		for topic, blocks := range response.Blocks {
			for partition, block := range blocks {
				switch at := (client.TopicPartition{Topic: topic, Partition: partition}); {
				case block.Err == sarama.ErrUnstableOffsetCommit:
					unstable[at] = true
				case block.Err != sarama.ErrNoError:
					return block.Err
				case block.Offset >= 0:
					commits[at] = readCommit(block)
				}
			}
		}
		return response.Err
	})
	return commits, unstable, err
}

// epochWord starts the end of the metadata of a lasting commit, whose request has no field for the epoch.
const epochWord = " epoch:"

func readCommit(block *sarama.OffsetFetchResponseBlock) Commit {
	note, word, _ := strings.Cut(block.Metadata, epochWord)
	if epoch, err := strconv.ParseInt(word, 10, 32); err == nil {
		return Commit{block.Offset, note, int32(epoch)}
	}
	return Commit{block.Offset, block.Metadata, block.LeaderEpoch}
}

func fetchOffsets(broker *sarama.Broker, request *sarama.OffsetFetchRequest) (*sarama.OffsetFetchResponse, error) {
	response, err := broker.FetchOffset(request)
	if request.Version < 7 && request.RequireStable { // sarama has lowered the version, for Kafka 2.4
		request.RequireStable = false
		return broker.FetchOffset(request)
	}
	return response, err
}

// forever is the retention of a commit that must not expire.
const forever = 100 * 365 * 24 * time.Hour

// StoreCommits commits positions. Unless they are lasting, the broker forgets
// them once the group has been idle for its offsets.retention.minutes.
func StoreCommits(ctx context.Context, c *client.Cluster, by Membership, commits map[client.TopicPartition]Commit, lasting bool) error {
	request := &sarama.OffsetCommitRequest{
		Version: 7, ConsumerGroup: by.Group, ConsumerGroupGeneration: by.Generation, ConsumerID: by.ID, GroupInstanceId: by.instance,
	}
	if lasting {
		request.Version, request.RetentionTime = 4, forever.Milliseconds() // later versions lack the field
	}
	for at, commit := range commits {
		if lasting {
			commit.Note += epochWord + strconv.Itoa(int(commit.Epoch))
		}
		request.AddBlockWithLeaderEpoch(at.Topic, at.Partition, commit.Offset, commit.Epoch, 0, commit.Note)
	}
	_, err := client.AskCoordinator(ctx, c, by.Group, 0, (*sarama.Broker).CommitOffset, request, func(response *sarama.OffsetCommitResponse) sarama.KError {
		for _, codes := range response.Errors {
			for _, code := range codes {
				// The position in a topic that has been deleted is of no use.
				if code != sarama.ErrNoError && (code != sarama.ErrUnknownTopicOrPartition || !lacksAny(ctx, c, commits)) {
					return code
				}
			}
		}
		return sarama.ErrNoError
	})
	return err
}

// NoteTooLarge reports whether a commit was refused for the size of its metadata.
func NoteTooLarge(err error) bool {
	return client.IsAny(err, sarama.ErrOffsetMetadataTooLarge, sarama.ErrInvalidCommitOffsetSize)
}

// lacksAny reports whether one of the partitions is known not to exist.
func lacksAny(ctx context.Context, c *client.Cluster, commits map[client.TopicPartition]Commit) bool {
	partitions := slices.Collect(maps.Keys(commits))
	found, err := c.Layout(ctx, client.TopicsOf(partitions))
	return err == nil && slices.ContainsFunc(partitions, func(at client.TopicPartition) bool { return int(at.Partition) >= len(found[at.Topic]) })
}

// Describe gives an empty description of a group that does not exist, or uses the consumer protocol.
func Describe(ctx context.Context, c *client.Cluster, group string) (*sarama.GroupDescription, error) {
	response, err := client.AskCoordinator(ctx, c, group, 0, (*sarama.Broker).DescribeGroups,
		&sarama.DescribeGroupsRequest{Version: 4, Groups: []string{group}},
		func(response *sarama.DescribeGroupsResponse) sarama.KError {
			if len(response.Groups) == 0 {
				return sarama.ErrUnknown
			}
			return response.Groups[0].Err
		})
	if client.IsAny(err, sarama.ErrGroupIDNotFound) {
		return &sarama.GroupDescription{}, nil
	} else if err != nil {
		return nil, err
	}
	return response.Groups[0], nil
}

// Delete removes a group, unless it has members.
func Delete(ctx context.Context, c *client.Cluster, group string) error {
	defer c.ForgetCoordinator(group)
	_, err := client.AskCoordinator(ctx, c, group, 0, (*sarama.Broker).DeleteGroups, &sarama.DeleteGroupsRequest{Version: 1, Groups: []string{group}},
		func(response *sarama.DeleteGroupsResponse) sarama.KError { return response.GroupErrorCodes[group] })
	if client.IsAny(err, sarama.ErrGroupIDNotFound, sarama.ErrNonEmptyGroup) {
		return nil
	}
	return err
}
