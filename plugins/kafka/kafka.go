// Package kafka is the binder for Apache Kafka 2.4 and later. It shares topics,
// groups, headers and dead-letter topics with Spring Cloud Stream's Kafka binder.
//
// This package holds the options, and makes bindings from the internal packages.
// They use sarama's requests, codecs and assignors, but not its producer
// and consumer: those go on sending after a lost record, buffer by partition
// without a total limit, and cannot leave a group as a static member.
package kafka

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/plugins/kafka/internal/parking"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// Plugin is the Kafka binder.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:    "kafka",
		Version: sdk.Version(),
		Capabilities: sdk.Capabilities{
			Durable: true, Shared: true, Retains: true, Rebalances: true, HeaderModes: true, Parks: true, Returns: true,
			Waits: true, FairPartitions: true, Watches: true, CountsFetched: true, Seeks: true, Transactions: true,
		},
		BinderOptions:   slices.Concat(sdk.OptionsOf[binderOptions](), springOptions(), keystore.BundleOptions()),
		ProducerOptions: withRefusedProperties(sdk.OptionsOf[producerOptions]()),
		ConsumerOptions: withRefusedProperties(inputOptions()),
		RoutingHeaders:  record.RoutingHeaders,
		KeyHeader:       record.KeyHeader,
		EventPrefix:     record.EventPrefix,
		Replies: sdk.Replies{
			AddressHeader: "kafka_replyTopic", CorrelationHeader: "kafka_correlationId", EchoedHeaders: []string{record.ReplyPartitionHeader}, Binary: true,
		},
		Prefixes: []string{springPrefix, keystore.BundlePrefix},
		MetadataHeaders: map[string]sdk.Field{
			"kafka_receivedTopic":       sdk.FieldSource,
			"kafka_receivedPartitionId": sdk.FieldPartition,
			"kafka_receivedMessageKey":  sdk.FieldKey,
			"kafka_receivedTimestamp":   sdk.FieldTime,
			"kafka_offset":              sdk.FieldOffset,
			"kafka_groupId":             sdk.FieldGroup,
		},
	},
	Open: open,
}

type binder struct {
	config    sdk.Config
	options   binderOptions
	warned    sync.Map
	topics    client.Provisioner
	deletions sync.Map
	polls     poll.Shared
	returns   parking.ReturnFinder

	mu       sync.Mutex
	clusters map[client.Connection]*client.Cluster
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	b := &binder{config: config, clusters: map[client.Connection]*client.Cluster{}}
	if err := config.Options.Decode(&b.options); err != nil {
		return nil, err
	}
	if acks := b.options.RequiredAcks; acks != "all" && acks != "-1" && acks != "1" {
		return nil, client.Invalid("required-acks must be all, -1 or 1, not %q; a send cannot be confirmed without an ack", acks)
	}
	b.topics = client.Provisioner{
		Create: b.options.AutoCreateTopics, Grow: b.options.AutoAddPartitions, Alter: b.options.AutoAlterTopics,
		Replicas: b.options.ReplicationFactor, Warn: b.warn,
	}
	for _, side := range []string{"consumer", "producer"} {
		if _, err := b.decodeProperties(side, nil); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// warn logs a message once, however often bindings are made again.
func (b *binder) warn(message string) {
	if _, repeated := b.warned.LoadOrStore(message, nil); !repeated {
		b.config.Logger.Warn(message)
	}
}

// connect returns a binding's client properties and the cluster that they name.
func (b *binder) connect(side string, binding map[string]string) (*client.Cluster, client.Properties, error) {
	props, err := b.decodeProperties(side, binding)
	if err != nil {
		return nil, props, err
	}
	login := b.options.JAAS.Options
	if len(login) == 0 && b.options.Spring.JAASEnabled {
		login = b.options.Spring.JAAS.Options
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.clusters[props.Connection]
	if c == nil {
		if c, err = client.NewCluster(props.Connection, login, b.config); err != nil {
			return nil, props, err
		}
		b.clusters[props.Connection] = c
	}
	return c, props, nil
}

// Ping implements [sdk.Pinger].
func (b *binder) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, b.options.HealthTimeout)
	defer cancel()
	b.mu.Lock()
	clusters := slices.Collect(maps.Values(b.clusters))
	b.mu.Unlock()
	clusters = slices.DeleteFunc(clusters, func(c *client.Cluster) bool { return !c.InUse() })
	if len(clusters) == 0 {
		c, _, err := b.connect("producer", nil)
		if err != nil {
			return err
		}
		clusters = append(clusters, c)
	}
	for _, c := range clusters {
		if err := c.Ping(ctx, b.options.DownWithoutLeader); err != nil {
			return err
		}
	}
	return nil
}

// Delete implements [sdk.Deleter]. It spares a group that also reads other topics.
func (b *binder) Delete(ctx context.Context, destination string, groups []string, _ int) error {
	if err := client.CheckTopicName(destination); err != nil {
		return err
	}
	c, _, err := b.connect("consumer", nil)
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(slices.Clone(groups), func(name string) bool { return name == "" })
	topics, names := parking.RelatedNames(destination, groups)
	if err := c.DeleteTopics(ctx, topics); err != nil {
		return err
	}
	for _, name := range names {
		commits, err := group.Committed(ctx, c, name, nil)
		if err != nil {
			return err
		}
		maps.DeleteFunc(commits, func(at client.TopicPartition, _ group.Commit) bool { return slices.Contains(topics, at.Topic) })
		if len(commits) > 0 {
			continue
		}
		if err := group.Delete(ctx, c, name); err != nil {
			return err
		}
	}
	return nil
}

// Close implements [sdk.Binder].
func (b *binder) Close(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.clusters {
		c.Close()
	}
	return nil
}
