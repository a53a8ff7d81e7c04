// Package kafka is the binder for Apache Kafka 2.4 and later. It shares topics,
// groups, headers and dead-letter topics with Spring Cloud Stream's Kafka binder.
//
// It uses sarama's requests, codecs, SASL and assignors, but not its producer
// and consumer: those go on sending after a lost record, buffer by partition
// without a total limit, and cannot leave a group as a static member.
package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/sdk"
)

// Plugin is the Kafka binder.
var Plugin = sdk.Plugin{
	Spec: sdk.Spec{
		Name:    "kafka",
		Version: sdk.Version(),
		Capabilities: sdk.Capabilities{
			Durable: true, Shared: true, Retains: true, Rebalances: true, HeaderModes: true, Parks: true, Returns: true,
			FairPartitions: true, Watches: true, CountsFetched: true,
		},
		BinderOptions:   append(sdk.OptionsOf[binderOptions](), springOptions()...),
		ProducerOptions: withRefusedProperties(sdk.OptionsOf[producerOptions]()),
		ConsumerOptions: withRefusedProperties(sdk.OptionsOf[consumerOptions]()),
		RoutingHeaders:  []string{keyHeader, partitionHeader, topicHeader, timeHeader, chosenHeader},
		Prefixes:        []string{springPrefix},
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
	config      sdk.Config
	options     binderOptions
	warned      sync.Map
	sawDeletion sync.Map // members that have seen a topic deleted, until they are bound again
	returns     returnFinder

	mu       sync.Mutex
	clusters map[connection]*cluster
	watched  map[*watched]struct{}
}

// watched is the topics of one binding, for health checks.
type watched struct {
	cluster *cluster
	topics  []string
}

func open(_ context.Context, config sdk.Config) (sdk.Binder, error) {
	b := &binder{config: config, clusters: map[connection]*cluster{}, watched: map[*watched]struct{}{}}
	if err := config.Options.Decode(&b.options); err != nil {
		return nil, err
	}
	if acks := b.options.RequiredAcks; acks != "all" && acks != "-1" && acks != "1" {
		return nil, invalid("required-acks must be all, -1 or 1, not %q; a send cannot be confirmed without an ack", acks)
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
func (b *binder) connect(side string, binding map[string]string) (*cluster, properties, error) {
	props, err := b.decodeProperties(side, binding)
	if err != nil {
		return nil, props, err
	}
	login := b.options.JAAS.Options
	if len(login) == 0 && b.options.Spring.JAASEnabled {
		login = b.options.Spring.JAAS.Options
	}
	if err := props.resolve(login, b.warn); err != nil {
		return nil, props, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.clusters[props.connection]
	if c == nil {
		if c, err = newCluster(props.connection); err != nil {
			return nil, props, err
		}
		b.clusters[props.connection] = c
	}
	return c, props, nil
}

// watch includes topics in health checks until its result is called.
func (b *binder) watch(c *cluster, topics []string) (stop func()) {
	entry := &watched{c, topics}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watched[entry] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watched, entry)
	}
}

// Ping implements [sdk.Pinger].
func (b *binder) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, b.options.HealthTimeout)
	defer cancel()
	bound := map[*cluster][]string{}
	b.mu.Lock()
	for entry := range b.watched {
		bound[entry.cluster] = append(bound[entry.cluster], entry.topics...)
	}
	b.mu.Unlock()
	if len(bound) == 0 {
		c, _, err := b.connect("producer", nil)
		if err != nil {
			return err
		}
		bound[c] = nil
	}
	for c, topics := range bound {
		found, err := c.layout(ctx, append([]string{}, topics...))
		if err == nil && b.options.DownWithoutLeader {
			err = c.checkLeaders(ctx, found)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkLeaders reports a partition that has no leader, or one that does not answer at its address.
func (c *cluster) checkLeaders(ctx context.Context, found layout) error {
	answered := map[string]bool{}
	for _, at := range found.places() {
		leader := found.leader(at)
		if leader == "" {
			return fmt.Errorf("partition %d of topic %q has no leader", at.partition, at.topic)
		}
		if answered[leader] {
			continue
		}
		if _, err := c.metadataFrom(ctx, leader, []string{}); err != nil {
			return fmt.Errorf("the leader of partition %d of topic %q: %w", at.partition, at.topic, err)
		}
		answered[leader] = true
	}
	return nil
}

// Delete implements [sdk.Deleter]. It spares a group that also reads other topics.
func (b *binder) Delete(ctx context.Context, destination string, groups []string, _ int) error {
	if err := checkTopicName(destination); err != nil {
		return err
	}
	c, _, err := b.connect("consumer", nil)
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return group == "" })
	topics, names := []string{destination}, slices.Clone(groups)
	for _, group := range append(groups, sdk.AnonymousGroup) {
		if topic := deadLetterTopic(destination, group); !slices.Contains(topics, topic) {
			topics = append(topics, topic, returnTopic(destination, group))
			names = append(names, parkedGroup(destination, group), returnGroup(group))
		}
	}
	if err := c.deleteTopics(ctx, topics); err != nil {
		return err
	}
	for _, group := range names {
		commits, err := c.committed(ctx, group, nil)
		if err != nil {
			return err
		}
		shared := false
		for at := range commits {
			shared = shared || !slices.Contains(topics, at.topic)
		}
		if !shared {
			if err := c.deleteGroup(ctx, group); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close implements [sdk.Binder].
func (b *binder) Close(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.clusters {
		c.close()
	}
	return nil
}
