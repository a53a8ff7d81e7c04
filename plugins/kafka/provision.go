package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

const maxTopicName = 249

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

func checkTopicName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxTopicName || notInTopicName.MatchString(name) {
		return invalid("%q cannot be a Kafka topic; use up to %d ASCII letters, digits, '.', '_' and '-'", name, maxTopicName)
	}
	return nil
}

// topicPlan is what a binding needs of a topic.
type topicPlan struct {
	topicOptions
	name       string
	partitions int               // to create it with, or grow it to
	required   int               // below which binding fails
	fixed      bool              // never grow it
	defaults   map[string]string // properties to create it with, unless its options set them
}

// provision creates or adjusts a topic as far as the binder's options allow,
// and returns its number of partitions.
func (b *binder) provision(ctx context.Context, c *cluster, plan topicPlan) (int, error) {
	if err := checkTopicName(plan.name); err != nil {
		return 0, err
	}
	count, err := c.awaitPartitions(ctx, plan.name, 0)
	if err != nil {
		return 0, err
	}
	if count == 0 {
		if !b.options.AutoCreateTopics {
			return 0, fmt.Errorf("topic %q does not exist; create it, or set kafka.binder.auto-create-topics=true", plan.name)
		}
		if err := c.createTopic(ctx, plan, b.options.ReplicationFactor); err != nil {
			return 0, err
		}
		if count, err = c.awaitPartitions(ctx, plan.name, 1); err != nil {
			return 0, err
		}
	} else if b.options.AutoAlterTopics && len(plan.Properties) > 0 {
		if err := c.alterTopic(ctx, plan); err != nil {
			return 0, err
		}
	}
	switch {
	case count >= plan.partitions || plan.fixed:
	case b.options.AutoAddPartitions:
		if err := c.growTopic(ctx, plan); err != nil {
			return 0, err
		}
		return c.awaitPartitions(ctx, plan.name, plan.partitions)
	case count < plan.required:
		return 0, invalid("topic %q has %d partitions, and the binding needs %d; add some, or set kafka.binder.auto-add-partitions=true",
			plan.name, count, plan.required)
	default:
		b.warn(fmt.Sprintf("topic %q has %d partitions, not the %d asked for, so some consumers may be idle; "+
			"kafka.binder.auto-add-partitions=true adds them", plan.name, count, plan.partitions))
	}
	return count, nil
}

// awaitPartitions counts a topic's partitions, once it has at least so many.
func (c *cluster) awaitPartitions(ctx context.Context, topic string, least int) (count int, err error) {
	err = c.persist(ctx, func() error {
		found, err := c.layout(ctx, []string{topic})
		if count = len(found[topic]); err == nil && count < least {
			return check(sarama.ErrUnknownTopicOrPartition, "topic", topic)
		}
		return err
	})
	return count, err
}

// askController sends a request that changes topics, until result accepts the answer.
func askController[Q, R any](ctx context.Context, c *cluster, method func(*sarama.Broker, Q) (R, error), request Q, result func(R) error) error {
	return c.persist(ctx, func() error {
		metadata, err := c.metadata(ctx, []string{})
		if err != nil {
			return err
		}
		for _, broker := range metadata.Brokers {
			if broker.ID() == metadata.ControllerID {
				response, err := ask(ctx, c, target{broker.Addr(), time.Second}, method, request)
				if err != nil {
					return err
				}
				return result(response)
			}
		}
		return sarama.ErrNotController
	})
}

// checkChange explains the broker's answer to a change of a topic, which needs an operation in the ACLs.
func checkChange(topic, operation string, code sarama.KError, detail *string) error {
	if isAny(code, sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed) {
		return invalid("this client lacks %s on topic %q; grant that in the broker's ACLs, or have the topic prepared for it: %w", operation, topic, code)
	}
	if isAny(code, sarama.ErrInvalidTopic, sarama.ErrInvalidPartitions, sarama.ErrInvalidReplicationFactor,
		sarama.ErrInvalidReplicaAssignment, sarama.ErrInvalidConfig, sarama.ErrInvalidRequest, sarama.ErrPolicyViolation) {
		return invalid("Kafka refused topic %q (%s); check its replication-factor, partitions and topic.properties",
			topic, *cmp.Or(detail, new(code.Error())))
	}
	return check(code, "topic", topic)
}

func (c *cluster) createTopic(ctx context.Context, plan topicPlan, replicas int16) error {
	detail := &sarama.TopicDetail{
		NumPartitions: int32(plan.partitions), ReplicationFactor: *cmp.Or(plan.ReplicationFactor, &replicas),
		ConfigEntries: map[string]*string{},
	}
	for _, entries := range []map[string]string{plan.defaults, plan.Properties} {
		for name, value := range entries {
			detail.ConfigEntries[name] = &value
		}
	}
	if len(plan.Replicas) > 0 {
		var err error
		if detail.ReplicaAssignment, err = replicaAssignment(plan.Replicas); err != nil {
			return err
		}
		detail.NumPartitions, detail.ReplicationFactor = -1, -1
	}
	request := &sarama.CreateTopicsRequest{Version: 4, Timeout: c.RequestTimeout, TopicDetails: map[string]*sarama.TopicDetail{plan.name: detail}}
	return askController(ctx, c, (*sarama.Broker).CreateTopics, request, func(response *sarama.CreateTopicsResponse) error {
		if result := response.TopicErrors[plan.name]; result != nil && result.Err != sarama.ErrTopicAlreadyExists {
			return checkChange(plan.name, "Create", result.Err, result.ErrMsg)
		}
		return nil
	})
}

var replicaKey = regexp.MustCompile(`^(\d+)(?:\D+(\d+)\]?)?$`)

// replicaAssignment reads entries such as 0=1,2, or 0[0]=1 and 0[1]=2 from a YAML list.
func replicaAssignment(entries map[string]string) (map[int32][]int32, error) {
	assignment := map[int32][]int32{}
	for key, brokers := range entries {
		match := replicaKey.FindStringSubmatch(key)
		if match == nil {
			return nil, invalid("topic.replicas-assignments: %q is not the number of a partition", key)
		}
		partition, errPartition := strconv.ParseInt(match[1], 10, 32)
		first, errIndex := strconv.ParseInt(cmp.Or(match[2], "0"), 10, 8)
		for i, text := range strings.Split(brokers, ",") {
			id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
			if errors.Join(errPartition, errIndex, err) != nil {
				return nil, invalid("topic.replicas-assignments: want the ids of brokers for partition %s, not %q", key, brokers)
			}
			ids := assignment[int32(partition)]
			ids = append(ids, make([]int32, max(0, int(first)+i+1-len(ids)))...)
			ids[int(first)+i] = int32(id)
			assignment[int32(partition)] = ids
		}
	}
	return assignment, nil
}

func (c *cluster) growTopic(ctx context.Context, plan topicPlan) error {
	request := &sarama.CreatePartitionsRequest{
		Version: 1, Timeout: c.RequestTimeout,
		TopicPartitions: map[string]*sarama.TopicPartition{plan.name: {Count: int32(plan.partitions)}},
	}
	return askController(ctx, c, (*sarama.Broker).CreatePartitions, request, func(response *sarama.CreatePartitionsResponse) error {
		// Invalid partitions means that someone else has just added them.
		if result := response.TopicPartitionErrors[plan.name]; result != nil && result.Err != sarama.ErrInvalidPartitions {
			return checkChange(plan.name, "Alter", result.Err, result.ErrMsg)
		}
		return nil
	})
}

func (c *cluster) alterTopic(ctx context.Context, plan topicPlan) error {
	entries := map[string]sarama.IncrementalAlterConfigsEntry{}
	for name, value := range plan.Properties {
		entries[name] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
	}
	request := &sarama.IncrementalAlterConfigsRequest{
		Resources: []*sarama.IncrementalAlterConfigsResource{{Type: sarama.TopicResource, Name: plan.name, ConfigEntries: entries}},
	}
	return askController(ctx, c, (*sarama.Broker).IncrementalAlterConfigs, request, func(response *sarama.IncrementalAlterConfigsResponse) (err error) {
		for _, result := range response.Resources {
			err = checkChange(plan.name, "AlterConfigs", sarama.KError(result.ErrorCode), &result.ErrorMsg)
		}
		return err
	})
}

// maxRecordBytes returns a topic's limit on size, or 0 if this client may not see it.
func (c *cluster) maxRecordBytes(ctx context.Context, topic string) (limit int, err error) {
	request := &sarama.DescribeConfigsRequest{
		Version: 2, Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{maxMessageBytes}}},
	}
	err = c.persist(ctx, func() error {
		response, err := askAny(ctx, c, (*sarama.Broker).DescribeConfigs, request)
		if err != nil || len(response.Resources) == 0 {
			return err
		}
		result := response.Resources[0]
		if len(result.Configs) == 0 {
			return check(sarama.KError(result.ErrorCode), "topic", topic)
		}
		limit, err = strconv.Atoi(result.Configs[0].Value)
		return err
	})
	if isAny(err, sarama.ErrTopicAuthorizationFailed) {
		return 0, nil
	}
	return limit, err
}

func (c *cluster) deleteTopics(ctx context.Context, topics []string) error {
	request := &sarama.DeleteTopicsRequest{Version: 3, Topics: topics, Timeout: c.RequestTimeout}
	err := askController(ctx, c, (*sarama.Broker).DeleteTopics, request, func(response *sarama.DeleteTopicsResponse) error {
		for topic, code := range response.TopicErrorCodes {
			if code != sarama.ErrNoError && code != sarama.ErrUnknownTopicOrPartition {
				return check(code, "topic", topic)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.persist(ctx, func() error {
		left, err := c.layout(ctx, topics)
		if len(left) > 0 {
			return fmt.Errorf("deleting %s: %w", topics[0], sarama.ErrRequestTimedOut)
		}
		return err
	})
}
