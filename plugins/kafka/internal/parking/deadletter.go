package parking

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/fetch"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/sdk"
)

// Spring's dead-letter headers, and one of our own.
const (
	originalTopicHeader     = "x-original-topic"
	originalPartitionHeader = "x-original-partition"
	originalOffsetHeader    = "x-original-offset"
	originalTimeHeader      = "x-original-timestamp"
	originalTimeTypeHeader  = "x-original-timestamp-type"
	exceptionClassHeader    = "x-exception-fqcn"
	exceptionMessageHeader  = "x-exception-message"
	exceptionTraceHeader    = "x-exception-stacktrace"
	parkedByHeader          = "streamhost_parked_by"
)

var deadLetterHeaders = []string{
	originalTopicHeader, originalPartitionHeader, originalOffsetHeader, originalTimeHeader, originalTimeTypeHeader,
	exceptionClassHeader, exceptionMessageHeader, exceptionTraceHeader, parkedByHeader,
}

const (
	maxReasonBytes = 4096
	// deadLetterRoom is added to the source's limit on size, for the headers.
	deadLetterRoom = 64 << 10
)

// deadLetterTopic is Spring's name, made valid where the group's name would spoil it.
func deadLetterTopic(topic, group string) string {
	name := "error." + topic + "." + client.Sanitize(group)
	if len(name) > client.MaxTopicName {
		sum := client.Digest(name)
		return name[:client.MaxTopicName-len(sum)] + sum
	}
	return name
}

// parkedGroup is where the removal of a group's parked messages is committed.
func parkedGroup(destination, group string) string {
	return "streamhost.parked." + destination + "." + group
}

func (in *Input) parksAs() string { return cmp.Or(in.Spec.Group, sdk.AnonymousGroup) }

func (in *Input) deadLetterTopic(source string) string {
	return cmp.Or(in.DeadLetterName, deadLetterTopic(source, in.parksAs()))
}

func (in *Input) isDeadLetterTopic(topic string) bool {
	return topic == in.DeadLetterName ||
		strings.HasPrefix(topic, "error.") && strings.HasSuffix(topic, "."+client.Sanitize(in.parksAs()))
}

func keepForever() map[string]string {
	return map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
}

// planCopies plans a topic that has room for a source's records, and keeps them
// until someone acts, whatever the broker's defaults.
func (in *Input) planCopies(ctx context.Context, source, name string) (client.TopicPlan, error) {
	plan := client.TopicPlan{
		TopicOptions: in.DeadLetterOptions, Name: name, Fixed: true,
		Defaults: keepForever(),
	}
	partitions, err := in.Cluster.AwaitPartitions(ctx, source, 0)
	if err != nil {
		return plan, err
	}
	plan.Partitions = max(1, partitions)
	limit, err := in.Cluster.MaxRecordBytes(ctx, source)
	if limit > 0 {
		plan.Defaults[client.MaxMessageBytes] = strconv.Itoa(min(limit+deadLetterRoom, math.MaxInt32))
	}
	return plan, err
}

// ProvisionDeadLetters makes a source's dead-letter topic, unless it exists.
func (in *Input) ProvisionDeadLetters(ctx context.Context, source string) error {
	plan, err := in.planCopies(ctx, source, in.deadLetterTopic(source))
	if err != nil {
		return err
	}
	plan.Partitions = max(1, cmp.Or(in.DeadLetterPartitions, plan.Partitions))
	_, err = in.Provisioner.Provision(ctx, in.CopyCluster, plan)
	return err
}

// provisionReturns gives the return topic each of the source's partitions, so
// that a record comes back to the instance that has its number.
func (in *Input) provisionReturns(ctx context.Context, source string) error {
	plan, err := in.planCopies(ctx, source, returnTopic(source, in.Spec.Group))
	if err != nil {
		return err
	}
	plan.TopicOptions = client.TopicOptions{ReplicationFactor: plan.ReplicationFactor}
	count, err := in.Provisioner.Provision(ctx, in.CopyCluster, plan)
	if err != nil || count >= plan.Partitions {
		return err
	}
	_, err = in.CopyCluster.GrowTopic(ctx, plan)
	return err
}

// findDeadLetterTopics describes those of the group's dead-letter topics that exist.
func (in *Input) findDeadLetterTopics(ctx context.Context) (client.Layout, error) {
	sources := in.Topics
	if in.Pattern != nil {
		found, err := in.findSources(ctx)
		if err != nil {
			return nil, err
		}
		sources = slices.Collect(maps.Keys(found))
	}
	names := []string{}
	for _, source := range sources {
		names = append(names, in.deadLetterTopic(source))
	}
	slices.Sort(names)
	return in.Cluster.Layout(ctx, slices.Compact(names))
}

// deadLetter is what a parked record says about itself.
type deadLetter struct {
	client.TopicPartition
	group, reason string
}

func (in *Input) readDeadLetter(rec fetch.Record) deadLetter {
	opened := record.Open(rec.Content(), in.Spec.HeaderMode)
	letter := deadLetter{
		TopicPartition: client.TopicPartition{Topic: opened.Text(originalTopicHeader), Partition: rec.Source().Partition},
		group:          cmp.Or(opened.Text(parkedByHeader), in.parksAs()), reason: opened.Text(exceptionMessageHeader),
	}
	opened.Number(originalPartitionHeader, &letter.Partition)
	if letter.Topic == "" && len(in.Topics) == 1 {
		letter.Topic = in.Topics[0]
	} else if letter.Topic == "" && in.DeadLetterName == "" {
		letter.Topic = strings.TrimSuffix(strings.TrimPrefix(rec.Source().Topic, "error."), "."+in.parksAs())
	}
	return letter
}

// originOf returns where a record of a subscription or return path was first read.
func (in *Input) originOf(rec fetch.Record) client.TopicPartition {
	if in.Spec.Returned {
		return in.readDeadLetter(rec).TopicPartition
	}
	return rec.Source()
}

// traceOrigin tells a delivery where its record came from.
func (in *Input) traceOrigin(rec fetch.Record, into *sdk.Delivery) {
	source := rec.Source().Topic
	if in.Spec.Parked || in.Spec.Returned {
		letter := in.readDeadLetter(rec)
		source, into.Reason = letter.Topic, letter.reason
	}
	if source != in.Spec.Destination {
		into.Source = source
	}
	if in.Spec.Parked {
		into.Headers = into.Headers.With(readableHeaders(record.Open(rec.Content(), in.Spec.HeaderMode)))
	}
	if in.Spec.Returned {
		opened, millis := record.Open(rec.Content(), in.Spec.HeaderMode), into.Time.UnixMilli()
		opened.Number(originalOffsetHeader, &into.Offset)
		opened.Number(originalTimeHeader, &millis)
		into.Time = time.UnixMilli(millis)
		into.Headers = into.Headers.Without(func(name string) bool { return slices.Contains(deadLetterHeaders, name) })
	}
}

// readableHeaders gives the dead-letter headers their types, which a record does not list.
func readableHeaders(opened record.Envelope) sdk.Headers {
	var typed sdk.HeaderBuilder
	for _, name := range deadLetterHeaders {
		small, large := int32(-1), int64(-1)
		switch name {
		case originalPartitionHeader:
			if opened.Number(name, &small); small >= 0 {
				_ = typed.Add(name, small) // a number is always a valid header
			}
		case originalOffsetHeader, originalTimeHeader:
			if opened.Number(name, &large); large >= 0 {
				_ = typed.Add(name, large)
			}
		default:
			if opened.Find(name) != nil {
				typed.AddText(name, opened.Text(name))
			}
		}
	}
	return typed.Headers()
}

// parkedHere tells this group's records from others in a shared dead-letter topic.
func (in *Input) parkedHere(rec fetch.Record) bool {
	letter := in.readDeadLetter(rec)
	return letter.group == in.parksAs() && (letter.Topic == "" || in.reads(letter.Topic))
}

func (in *Input) reads(topic string) bool {
	return slices.Contains(in.Topics, topic) || in.Pattern != nil && in.Pattern.MatchString(topic)
}

// RelatedNames lists a destination and its groups, with the topics and groups that parking adds to them.
func RelatedNames(destination string, readers []string) (topics, groups []string) {
	topics, groups = []string{destination}, slices.Clone(readers)
	for _, reader := range append(slices.Clone(readers), sdk.AnonymousGroup) {
		if topic := deadLetterTopic(destination, reader); !slices.Contains(topics, topic) {
			topics = append(topics, topic, returnTopic(destination, reader))
			groups = append(groups, parkedGroup(destination, reader), returnGroup(reader))
		}
	}
	for _, reader := range append(slices.Clone(readers), "") {
		for _, name := range waitingNames {
			topics, groups = append(topics, waitingTopic(destination, reader, name)), append(groups, waitingGroup(destination, reader, name))
		}
	}
	return topics, groups
}
