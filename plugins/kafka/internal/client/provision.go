package client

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

// TopicOptions are a binding's settings for a topic.
type TopicOptions struct {
	Properties        map[string]string `option:"properties" doc:"The configuration of a new topic, such as retention.ms."`
	ReplicationFactor *int16            `option:"replication-factor" doc:"The replicas of a new topic, instead of the binder's setting."`
	Replicas          map[string]string `option:"replicas-assignments" alias:"replicas-assignment" doc:"For each partition of a new topic, the ids of its brokers."`
}

// Provisioner is what the binder's options allow to be done to topics.
type Provisioner struct {
	Create, Grow, Alter bool
	Replicas            int16
	Warn                func(string)
}

// TopicPlan is what a binding needs of a topic.
type TopicPlan struct {
	TopicOptions
	Name       string
	Partitions int               // to create it with, or grow it to
	Required   int               // below which binding fails
	Fixed      bool              // never grow it
	Defaults   map[string]string // properties to create it with, unless its options set them
}

// Provision creates or adjusts a topic as far as it may,
// and returns its number of partitions.
func (p Provisioner) Provision(ctx context.Context, c *Cluster, plan TopicPlan) (int, error) {
	if err := CheckTopicName(plan.Name); err != nil {
		return 0, err
	}
	count, err := c.AwaitPartitions(ctx, plan.Name, 0)
	if err != nil {
		return 0, err
	}
	if count == 0 {
		if !p.Create {
			return 0, fmt.Errorf("topic %q does not exist; create it, or set kafka.binder.auto-create-topics=true", plan.Name)
		}
		// A topic that is still being deleted counts as existing, so the request is repeated until one shows.
		err := c.Retry(ctx, func() error {
			if err := c.createTopic(ctx, plan, p.Replicas); err != nil {
				return err
			}
			count, err = c.countPartitions(ctx, plan.Name, 1)
			return err
		})
		if err != nil {
			return 0, err
		}
	} else if p.Alter && len(plan.Properties) > 0 {
		if err := c.alterTopic(ctx, plan); err != nil {
			return 0, err
		}
	}
	switch {
	case count >= plan.Partitions || plan.Fixed:
	case p.Grow:
		return c.GrowTopic(ctx, plan)
	case count < plan.Required:
		return 0, Invalid("topic %q has %d partitions, and the binding needs %d; add some, or set kafka.binder.auto-add-partitions=true",
			plan.Name, count, plan.Required)
	default:
		p.Warn(fmt.Sprintf("topic %q has %d partitions, not the %d asked for, so some consumers may be idle; "+
			"kafka.binder.auto-add-partitions=true adds them", plan.Name, count, plan.Partitions))
	}
	return count, nil
}

// AwaitPartitions counts a topic's partitions, once it has at least so many.
func (c *Cluster) AwaitPartitions(ctx context.Context, topic string, least int) (count int, err error) {
	err = c.Retry(ctx, func() error {
		count, err = c.countPartitions(ctx, topic, least)
		return err
	})
	return count, err
}

func (c *Cluster) countPartitions(ctx context.Context, topic string, least int) (int, error) {
	found, err := c.Layout(ctx, []string{topic})
	if err == nil && len(found[topic]) < least {
		err = Check(sarama.ErrUnknownTopicOrPartition, "topic", topic)
	}
	return len(found[topic]), err
}

// askController sends a request that changes topics, until result accepts the answer.
func askController[Q, R any](ctx context.Context, c *Cluster, method func(*sarama.Broker, Q) (R, error), request Q, result func(R) error) error {
	return c.Retry(ctx, func() error {
		metadata, err := c.metadata(ctx, []string{})
		if err != nil {
			return err
		}
		for _, broker := range metadata.Brokers {
			if broker.ID() == metadata.ControllerID {
				response, err := Ask(ctx, c, Target{broker.Addr(), time.Second}, method, request)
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
	if IsAny(code, sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed) {
		return Invalid("this client lacks %s on topic %q; grant that in the broker's ACLs, or have the topic prepared for it: %w", operation, topic, code)
	}
	if IsAny(code, sarama.ErrInvalidTopic, sarama.ErrInvalidPartitions, sarama.ErrInvalidReplicationFactor,
		sarama.ErrInvalidReplicaAssignment, sarama.ErrInvalidConfig, sarama.ErrInvalidRequest, sarama.ErrPolicyViolation) {
		return Invalid("Kafka refused topic %q (%s); check its replication-factor, partitions and topic.properties",
			topic, *cmp.Or(detail, new(code.Error())))
	}
	return Check(code, "topic", topic)
}

func (c *Cluster) createTopic(ctx context.Context, plan TopicPlan, replicas int16) error {
	detail := &sarama.TopicDetail{
		NumPartitions: int32(plan.Partitions), ReplicationFactor: *cmp.Or(plan.ReplicationFactor, &replicas),
		ConfigEntries: map[string]*string{},
	}
	for _, entries := range []map[string]string{plan.Defaults, plan.Properties} {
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
	request := &sarama.CreateTopicsRequest{Version: 4, Timeout: c.RequestTimeout, TopicDetails: map[string]*sarama.TopicDetail{plan.Name: detail}}
	return askController(ctx, c, (*sarama.Broker).CreateTopics, request, func(response *sarama.CreateTopicsResponse) error {
		if result := response.TopicErrors[plan.Name]; result != nil && result.Err != sarama.ErrTopicAlreadyExists {
			return checkChange(plan.Name, "Create", result.Err, result.ErrMsg)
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
			return nil, Invalid("topic.replicas-assignments: %q is not the number of a partition", key)
		}
		partition, errPartition := strconv.ParseInt(match[1], 10, 32)
		first, errIndex := strconv.ParseInt(cmp.Or(match[2], "0"), 10, 8)
		for i, text := range strings.Split(brokers, ",") {
			id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
			if errors.Join(errPartition, errIndex, err) != nil {
				return nil, Invalid("topic.replicas-assignments: want the ids of brokers for partition %s, not %q", key, brokers)
			}
			ids := assignment[int32(partition)]
			ids = append(ids, make([]int32, max(0, int(first)+i+1-len(ids)))...)
			ids[int(first)+i] = int32(id)
			assignment[int32(partition)] = ids
		}
	}
	return assignment, nil
}

// GrowTopic adds the partitions that a plan asks for, and counts them all.
func (c *Cluster) GrowTopic(ctx context.Context, plan TopicPlan) (int, error) {
	request := &sarama.CreatePartitionsRequest{
		Version: 1, Timeout: c.RequestTimeout,
		TopicPartitions: map[string]*sarama.TopicPartition{plan.Name: {Count: int32(plan.Partitions)}},
	}
	err := askController(ctx, c, (*sarama.Broker).CreatePartitions, request, func(response *sarama.CreatePartitionsResponse) error {
		// Invalid partitions means that someone else has just added them.
		if result := response.TopicPartitionErrors[plan.Name]; result != nil && result.Err != sarama.ErrInvalidPartitions {
			return checkChange(plan.Name, "Alter", result.Err, result.ErrMsg)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return c.AwaitPartitions(ctx, plan.Name, plan.Partitions)
}

func (c *Cluster) alterTopic(ctx context.Context, plan TopicPlan) error {
	entries := map[string]sarama.IncrementalAlterConfigsEntry{}
	for name, value := range plan.Properties {
		entries[name] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
	}
	request := &sarama.IncrementalAlterConfigsRequest{
		Resources: []*sarama.IncrementalAlterConfigsResource{{Type: sarama.TopicResource, Name: plan.Name, ConfigEntries: entries}},
	}
	return askController(ctx, c, (*sarama.Broker).IncrementalAlterConfigs, request, func(response *sarama.IncrementalAlterConfigsResponse) (err error) {
		for _, result := range response.Resources {
			err = checkChange(plan.Name, "AlterConfigs", sarama.KError(result.ErrorCode), &result.ErrorMsg)
		}
		return err
	})
}

// MaxRecordBytes returns a topic's limit on size, or 0 if this client may not see it.
func (c *Cluster) MaxRecordBytes(ctx context.Context, topic string) (int, error) {
	settings, err := c.TopicSettings(ctx, topic, MaxMessageBytes)
	if err != nil || len(settings) == 0 {
		return 0, err
	}
	return strconv.Atoi(settings[MaxMessageBytes])
}

// TopicSettings returns some of a topic's configuration, or nothing if this client may not see it.
func (c *Cluster) TopicSettings(ctx context.Context, topic string, names ...string) (map[string]string, error) {
	request := &sarama.DescribeConfigsRequest{
		Version: 2, Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: names}},
	}
	settings := map[string]string{}
	err := c.Retry(ctx, func() error {
		response, err := AskAny(ctx, c, (*sarama.Broker).DescribeConfigs, request)
		if err != nil || len(response.Resources) == 0 {
			return err
		}
		result := response.Resources[0]
		for _, entry := range result.Configs {
			settings[entry.Name] = entry.Value
		}
		return Check(sarama.KError(result.ErrorCode), "topic", topic)
	})
	if IsAny(err, sarama.ErrTopicAuthorizationFailed) {
		return nil, nil
	}
	return settings, err
}

// DeleteTopics returns once the topics are gone.
func (c *Cluster) DeleteTopics(ctx context.Context, topics []string) error {
	request := &sarama.DeleteTopicsRequest{Version: 3, Topics: topics, Timeout: c.RequestTimeout}
	err := askController(ctx, c, (*sarama.Broker).DeleteTopics, request, func(response *sarama.DeleteTopicsResponse) error {
		for topic, code := range response.TopicErrorCodes {
			if code != sarama.ErrNoError && code != sarama.ErrUnknownTopicOrPartition {
				return Check(code, "topic", topic)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.Retry(ctx, func() error {
		left, err := c.Layout(ctx, topics)
		if len(left) > 0 {
			return fmt.Errorf("deleting %s: %w", topics[0], sarama.ErrRequestTimedOut)
		}
		return err
	})
}

// MaxMessageBytes names a topic's limit on size.
const MaxMessageBytes = "max.message.bytes"

// DeleteRecords deletes the start of a partition.
func (c *Cluster) DeleteRecords(ctx context.Context, leader string, at TopicPartition, before int64) error {
	response, err := Ask(ctx, c, Target{Address: leader}, (*sarama.Broker).DeleteRecords, &sarama.DeleteRecordsRequest{
		Version: 1, Timeout: c.RequestTimeout,
		Topics: map[string]*sarama.DeleteRecordsRequestTopic{at.Topic: {PartitionOffsets: map[int32]int64{at.Partition: before}}},
	})
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = Check(partition.Err, "topic", at.Topic)
		}
	}
	return err
}
