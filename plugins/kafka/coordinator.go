package kafka

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// askCoordinator sends a request about a group, until result accepts the answer.
func askCoordinator[Q, R any](ctx context.Context, c *cluster, group string, hold time.Duration,
	method func(*sarama.Broker, Q) (R, error), request Q, result func(R) sarama.KError,
) (response R, err error) {
	err = c.persist(ctx, func() error {
		address, err := c.coordinator(ctx, group)
		if err != nil {
			return err
		}
		if response, err = ask(ctx, c, target{address, hold}, method, request); err == nil {
			err = check(result(response), "group", group)
		}
		if passing(err) {
			c.forgetCoordinator(group)
		}
		return err
	})
	return response, err
}

// knownCoordinator returns the address of a group's coordinator, or "" if that must be looked up.
func (c *cluster) knownCoordinator(group string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.coordinators[group]
}

func (c *cluster) coordinator(ctx context.Context, group string) (string, error) {
	if address := c.knownCoordinator(group); address != "" {
		return address, nil
	}
	response, err := askAny(ctx, c, (*sarama.Broker).FindCoordinator, &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: group})
	if err != nil {
		return "", err
	}
	if err := check(response.Err, "group", group); err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.coordinators[group] = response.Coordinator.Addr()
	return response.Coordinator.Addr(), nil
}

func (c *cluster) forgetCoordinator(group string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.coordinators, group)
}

// commit is a group's position in one partition.
type commit struct {
	offset int64
	note   string
	epoch  int32 // of a leader whose log held what is committed, or noEpoch
}

// committed returns what a group has committed in the given places, or everywhere for nil.
func (c *cluster) committed(ctx context.Context, group string, places []place) (map[place]commit, error) {
	commits, _, err := c.fetchCommits(ctx, group, places, false)
	return commits, err
}

// fetchCommits is committed. If they must be stable, it lists apart those that an open transaction may yet move.
func (c *cluster) fetchCommits(ctx context.Context, group string, places []place, stable bool) (map[place]commit, map[place]bool, error) {
	request := &sarama.OffsetFetchRequest{Version: 7, ConsumerGroup: group, RequireStable: stable}
	for _, at := range places {
		request.AddPartition(at.topic, at.partition)
	}
	commits, unstable := map[place]commit{}, map[place]bool{}
	_, err := askCoordinator(ctx, c, group, 0, fetchOffsets, request, func(response *sarama.OffsetFetchResponse) sarama.KError {
		for topic, blocks := range response.Blocks {
			for partition, block := range blocks {
				switch at := (place{topic, partition}); {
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

func readCommit(block *sarama.OffsetFetchResponseBlock) commit {
	note, word, _ := strings.Cut(block.Metadata, epochWord)
	if epoch, err := strconv.ParseInt(word, 10, 32); err == nil {
		return commit{block.Offset, note, int32(epoch)}
	}
	return commit{block.Offset, block.Metadata, block.LeaderEpoch}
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

// storeCommits commits positions. Unless they are lasting, the broker forgets
// them once the group has been idle for its offsets.retention.minutes.
func (c *cluster) storeCommits(ctx context.Context, by membership, commits map[place]commit, lasting bool) error {
	request := &sarama.OffsetCommitRequest{
		Version: 7, ConsumerGroup: by.group, ConsumerGroupGeneration: by.generation, ConsumerID: by.id, GroupInstanceId: by.instance,
	}
	if lasting {
		request.Version, request.RetentionTime = 4, forever.Milliseconds() // later versions lack the field
	}
	for at, commit := range commits {
		if lasting {
			commit.note += epochWord + strconv.Itoa(int(commit.epoch))
		}
		request.AddBlockWithLeaderEpoch(at.topic, at.partition, commit.offset, commit.epoch, 0, commit.note)
	}
	_, err := askCoordinator(ctx, c, by.group, 0, (*sarama.Broker).CommitOffset, request, func(response *sarama.OffsetCommitResponse) sarama.KError {
		for _, codes := range response.Errors {
			for _, code := range codes {
				// The position in a topic that has been deleted is of no use.
				if code != sarama.ErrNoError && (code != sarama.ErrUnknownTopicOrPartition || !c.lacksAny(ctx, commits)) {
					return code
				}
			}
		}
		return sarama.ErrNoError
	})
	return err
}

// lacksAny reports whether one of the partitions is known not to exist.
func (c *cluster) lacksAny(ctx context.Context, commits map[place]commit) bool {
	places := slices.Collect(maps.Keys(commits))
	found, err := c.layout(ctx, topicsOf(places))
	return err == nil && slices.ContainsFunc(places, func(at place) bool { return int(at.partition) >= len(found[at.topic]) })
}

// describeGroup gives an empty description of a group that does not exist, or uses the consumer protocol.
func (c *cluster) describeGroup(ctx context.Context, group string) (*sarama.GroupDescription, error) {
	response, err := askCoordinator(ctx, c, group, 0, (*sarama.Broker).DescribeGroups,
		&sarama.DescribeGroupsRequest{Version: 4, Groups: []string{group}},
		func(response *sarama.DescribeGroupsResponse) sarama.KError {
			if len(response.Groups) == 0 {
				return sarama.ErrUnknown
			}
			return response.Groups[0].Err
		})
	if isAny(err, sarama.ErrGroupIDNotFound) {
		return &sarama.GroupDescription{}, nil
	} else if err != nil {
		return nil, err
	}
	return response.Groups[0], nil
}

// deleteGroup removes a group, unless it has members.
func (c *cluster) deleteGroup(ctx context.Context, group string) error {
	defer c.forgetCoordinator(group)
	_, err := askCoordinator(ctx, c, group, 0, (*sarama.Broker).DeleteGroups, &sarama.DeleteGroupsRequest{Version: 1, Groups: []string{group}},
		func(response *sarama.DeleteGroupsResponse) sarama.KError { return response.GroupErrorCodes[group] })
	if isAny(err, sarama.ErrGroupIDNotFound, sarama.ErrNonEmptyGroup) {
		return nil
	}
	return err
}
