package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/fetch"
	"github.com/streamhost/streamhost/plugins/kafka/internal/parking"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/sdk"
)

// BindProducer implements [sdk.Binder]. Required groups need nothing, since a
// topic keeps its records for the groups that come later.
func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	c, props, config, err := b.prepareOutput(ctx, spec)
	if err != nil {
		return nil, err
	}
	return produce.NewProducer(ctx, c, props, config)
}

// prepareOutput makes an output's topic, and says how its records are written.
func (b *binder) prepareOutput(ctx context.Context, spec sdk.ProducerSpec) (c *client.Cluster, props client.Properties, config produce.Config, err error) {
	if spec.ReturnTo != "" || spec.Waiting != "" {
		return b.prepareWaiting(ctx, spec)
	}
	var options producerOptions
	if err := spec.Options.Decode(&options); err != nil {
		return nil, props, config, err
	}
	c, props, err = b.connect("producer", options.Configuration)
	if err == nil {
		err = b.checkOutputCluster(c)
	}
	if err != nil {
		return nil, props, config, err
	}
	props.Compression = cmp.Or(options.Compression, props.Compression)
	keys, err := record.FindFormat("key.serializer", props.KeySerializer)
	if err != nil {
		return nil, props, config, err
	}
	values, err := b.valueFormat("value.serializer", props.ValueSerializer, "use-native-encoding", spec.NativeEncoding)
	if err != nil {
		return nil, props, config, err
	}
	partitions, err := b.topics.Provision(ctx, c, client.TopicPlan{
		TopicOptions: options.Topic, Name: spec.Destination,
		Partitions: max(1, spec.PartitionCount, b.options.MinPartitionCount), Required: spec.PartitionCount,
	})
	if err != nil {
		return nil, props, config, err
	}
	return c, props, produce.Config{
		Spec: spec, Logger: b.config.Logger, Encoder: record.NewEncoder(spec, keys, values, options.HeaderPatterns, b.options.Headers),
		Partitions: partitions, UseTopicHeader: options.UseTopicHeader, CloseTimeout: options.CloseTimeout,
	}, nil
}

// BindConsumer implements [sdk.Binder].
func (b *binder) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if spec.Waiting != "" {
		in, err := b.ownerOf(spec)
		if err != nil {
			return nil, err
		}
		return in.BindWaiting(ctx), nil
	}
	var options consumerOptions
	if err := spec.Options.Decode(&options); err != nil {
		return nil, err
	}
	in, err := b.newInput(spec, options)
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Parked:
		return in.BindParked(ctx)
	case spec.Returned:
		return in.BindReturns(ctx), nil
	}
	if spec.Since.IsZero() {
		err = b.provisionInput(ctx, in, options)
	} else {
		_, err = in.View(ctx) // a misspelled topic must not pass for one with an empty past
	}
	if err != nil {
		return nil, err
	}
	return in.Subscribe(ctx)
}

func (b *binder) newInput(spec sdk.ConsumerSpec, options consumerOptions) (*parking.Input, error) {
	config, err := b.fetchConfig(spec, options)
	if err != nil {
		return nil, err
	}
	in := &parking.Input{
		Config: config, DeadLetterName: options.DLQName, DeadLetterPartitions: options.DLQPartitions, DeadLetterOptions: options.DLQ.Topic,
		Provisioner: b.topics, Finder: &b.returns, Warn: b.warn,
	}
	if err := readDestination(in, options.Pattern); err != nil {
		return nil, err
	}
	if in.CopyCluster, in.CopyProps, err = b.connectCopies(in, options); err != nil {
		return nil, err
	}
	if spec.Transactional && !spec.Parked {
		in.Transactions, err = b.transactionsOf(in, options)
	}
	return in, err
}

func (b *binder) fetchConfig(spec sdk.ConsumerSpec, options consumerOptions) (config fetch.Config, err error) {
	config = fetch.Config{
		Spec: spec, Logger: b.config.Logger, MaxMessageSize: b.config.MaxMessageBytes, Deletions: &b.deletions, Polls: &b.polls,
		Group: spec.Group, Rebalance: options.AutoRebalance, ResetOffsets: options.ResetOffsets, AckMode: options.AckMode,
		Decoder: record.Decoder{Mode: spec.HeaderMode, Lenient: spec.Parked},
	}
	if config.Cluster, config.Props, err = b.connect("consumer", options.Configuration); err != nil {
		return config, err
	}
	if id, set := options.Configuration["group.id"]; set && id != spec.Group {
		return config, client.Invalid("configuration.group.id differs from the binding's group; set group to %q instead", id)
	}
	if options.AckMode == "" && options.AckEachRecord && options.AutoCommitOffset {
		config.AckMode = "RECORD"
	}
	config.Start = cmp.Or(options.StartOffset, config.Props.OffsetReset)
	if spec.Waiting != "" {
		return config, nil // its records hold what the host has read
	}
	config.Decoder.Values, err = b.valueFormat("value.deserializer", config.Props.ValueDeserializer, "use-native-decoding", spec.NativeDecoding)
	return config, err
}

func readDestination(in *parking.Input, isPattern bool) (err error) {
	if isPattern {
		if in.Pattern, err = regexp.Compile("^(?:" + in.Spec.Destination + ")$"); err != nil {
			return client.Invalid("with destination-is-pattern the destination must be a regular expression: %w", err)
		}
		return nil
	}
	for topic := range strings.SplitSeq(in.Spec.Destination, ",") {
		in.Topics = append(in.Topics, strings.TrimSpace(topic))
		err = errors.Join(err, client.CheckTopicName(strings.TrimSpace(topic)))
	}
	slices.Sort(in.Topics)
	in.Topics = slices.Compact(in.Topics)
	return err
}

func (b *binder) provisionInput(ctx context.Context, in *parking.Input, options consumerOptions) error {
	if options.EnableDLQ != nil && !*options.EnableDLQ {
		b.warn("enable-dlq=false does not discard failed messages: they are parked unless consumer.on-failure says otherwise")
	}
	if in.Spec.PartitionCount > 0 && !options.AutoRebalance {
		return client.Invalid("consumer.partition-count needs the group to assign partitions; remove it, or auto-rebalance-enabled=false")
	}
	need := cmp.Or(in.Spec.PartitionCount, max(1, in.Spec.InstanceCount)*max(1, in.Spec.Concurrency))
	for _, topic := range in.Topics {
		plan := client.TopicPlan{TopicOptions: options.Topic, Name: topic, Partitions: max(need, b.options.MinPartitionCount)}
		if !options.AutoRebalance {
			plan.Required = in.Spec.InstanceCount
		}
		if _, err := b.topics.Provision(ctx, in.Cluster, plan); err != nil {
			return err
		}
		if options.EnableDLQ != nil && *options.EnableDLQ {
			if err := in.ProvisionDeadLetters(ctx, topic); err != nil {
				return err
			}
		}
	}
	return nil
}

// connectCopies returns how copies are written: as the binder's outputs
// are, on this input's cluster, and then as dlq-producer-properties say. What
// outputs lack to reach that cluster, such as a login, is the input's.
func (b *binder) connectCopies(in *parking.Input, options consumerOptions) (*client.Cluster, client.Properties, error) {
	if options.DLQName != "" {
		if err := client.CheckTopicName(options.DLQName); err != nil {
			return nil, client.Properties{}, err
		}
		if slices.Contains(in.Topics, options.DLQName) {
			return nil, client.Properties{}, client.Invalid("dlq-name must differ from the destination")
		}
	}
	own := map[string]string{}
	inputs, outputs := b.mergeProperties("consumer", options.Configuration), b.mergeProperties("producer", nil)
	for _, option := range connectionOptions {
		_, bound := options.Configuration[option.Name]
		_, known := outputs[option.Name]
		if value, set := inputs[option.Name]; set && (bound || !known) {
			own[option.Name] = value
		}
	}
	own["bootstrap.servers"] = in.Cluster.Servers
	maps.Copy(own, options.DLQ.Configuration)
	target, props, err := b.connect("producer", own)
	if err == nil && props.Servers != in.Cluster.Servers {
		err = client.Invalid("dlq-producer-properties.configuration.bootstrap.servers: messages are parked on the input's own cluster; remove it")
	}
	props.Compression = cmp.Or(options.DLQ.Compression, props.Compression)
	return target, props, err
}

var connectionOptions = sdk.OptionsOf[client.Connection]()

// valueFormat returns the format of a binding's payloads, which applies only under a switch such as use-native-encoding.
func (b *binder) valueFormat(property, class, switchName string, native bool) (record.Format, error) {
	found, err := record.FindFormat(property, class)
	if native {
		return found, err
	}
	if err != nil || found != (record.Format{}) {
		b.warn(fmt.Sprintf("%s has no effect on a binding without %s, whose payloads the host converts by content type", property, switchName))
	}
	return record.Format{}, nil
}
