package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// Spring's dead-letter headers, and two of our own.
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
	roundsHeader            = "streamhost_rounds"
)

var deadLetterHeaders = []string{
	originalTopicHeader, originalPartitionHeader, originalOffsetHeader, originalTimeHeader, originalTimeTypeHeader,
	exceptionClassHeader, exceptionMessageHeader, exceptionTraceHeader, parkedByHeader,
}

const (
	maxMessageBytes = "max.message.bytes"
	maxReasonBytes  = 4096
	// deadLetterRoom is added to the source's limit on size, for the headers.
	deadLetterRoom = 64 << 10
)

// deadLetterTopic is Spring's name, made valid where the group's name would spoil it.
func deadLetterTopic(topic, group string) string {
	name := "error." + topic + "." + notInTopicName.ReplaceAllString(group, "_")
	if len(name) > maxTopicName {
		sum := digest(name)
		return name[:maxTopicName-len(sum)] + sum
	}
	return name
}

// parkedGroup is where the removal of a group's parked messages is committed.
func parkedGroup(destination, group string) string {
	return "streamhost.parked." + destination + "." + group
}

func (c *consumer) parksAs() string { return cmp.Or(c.spec.Group, sdk.AnonymousGroup) }

func (c *consumer) deadLetterTopic(source string) string {
	return cmp.Or(c.options.DLQName, deadLetterTopic(source, c.parksAs()))
}

func (c *consumer) isDeadLetterTopic(topic string) bool {
	return topic == c.options.DLQName ||
		strings.HasPrefix(topic, "error.") && strings.HasSuffix(topic, "."+notInTopicName.ReplaceAllString(c.parksAs(), "_"))
}

// deadLetterSettings returns how copies are written: as the binder's outputs
// are, on this input's cluster, and then as dlq-producer-properties say. What
// outputs lack to reach that cluster, such as a login, is the input's.
func (c *consumer) deadLetterSettings() (*cluster, properties, error) {
	if c.options.DLQName != "" {
		if err := checkTopicName(c.options.DLQName); err != nil {
			return nil, properties{}, err
		}
		if slices.Contains(c.topics, c.options.DLQName) {
			return nil, properties{}, invalid("dlq-name must differ from the destination")
		}
	}
	own := map[string]string{}
	input, outputs := c.binder.mergeProperties("consumer", c.options.Configuration), c.binder.mergeProperties("producer", nil)
	for _, option := range connectionOptions {
		_, bound := c.options.Configuration[option.Name]
		_, known := outputs[option.Name]
		if value, set := input[option.Name]; set && (bound || !known) {
			own[option.Name] = value
		}
	}
	own["bootstrap.servers"] = c.cluster.Servers
	maps.Copy(own, c.options.DLQ.Configuration)
	target, props, err := c.binder.connect("producer", own)
	if err == nil && props.Servers != c.cluster.Servers {
		err = invalid("dlq-producer-properties.configuration.bootstrap.servers: messages are parked on the input's own cluster; remove it")
	}
	props.Compression = cmp.Or(c.options.DLQ.Compression, props.Compression)
	return target, props, err
}

var connectionOptions = sdk.OptionsOf[connection]()

// planCopies plans a topic that has room for a source's records, and keeps them
// until someone acts, whatever the broker's defaults.
func (c *consumer) planCopies(ctx context.Context, source, name string) (*cluster, topicPlan, error) {
	plan := topicPlan{
		topicOptions: c.options.DLQ.Topic, name: name, fixed: true,
		defaults: map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"},
	}
	target, _, err := c.deadLetterSettings()
	if err != nil {
		return nil, plan, err
	}
	partitions, err := c.cluster.awaitPartitions(ctx, source, 0)
	if err != nil {
		return nil, plan, err
	}
	plan.partitions = max(1, partitions)
	limit, err := c.cluster.maxRecordBytes(ctx, source)
	if limit > 0 {
		plan.defaults[maxMessageBytes] = strconv.Itoa(min(limit+deadLetterRoom, math.MaxInt32))
	}
	return target, plan, err
}

func (c *consumer) provisionDeadLetters(ctx context.Context, source string) error {
	target, plan, err := c.planCopies(ctx, source, c.deadLetterTopic(source))
	if err != nil {
		return err
	}
	plan.partitions = max(1, cmp.Or(c.options.DLQPartitions, plan.partitions))
	_, err = c.binder.provision(ctx, target, plan)
	return err
}

// provisionReturns gives the return topic each of the source's partitions, so
// that a record comes back to the instance that has its number.
func (c *consumer) provisionReturns(ctx context.Context, source string) error {
	target, plan, err := c.planCopies(ctx, source, returnTopic(source, c.spec.Group))
	if err != nil {
		return err
	}
	plan.topicOptions = topicOptions{ReplicationFactor: plan.ReplicationFactor}
	count, err := c.binder.provision(ctx, target, plan)
	if err != nil || count >= plan.partitions {
		return err
	}
	if err := target.growTopic(ctx, plan); err != nil {
		return err
	}
	_, err = target.awaitPartitions(ctx, plan.name, plan.partitions)
	return err
}

// findDeadLetterTopics describes those of the group's dead-letter topics that exist.
func (c *consumer) findDeadLetterTopics(ctx context.Context) (layout, error) {
	sources := c.topics
	if c.pattern != nil {
		found, err := c.findTopics(ctx)
		if err != nil {
			return nil, err
		}
		sources = slices.Collect(maps.Keys(found))
	}
	names := []string{}
	for _, source := range sources {
		names = append(names, c.deadLetterTopic(source))
	}
	slices.Sort(names)
	return c.cluster.layout(ctx, slices.Compact(names))
}

// deadLetter is what a parked record says about itself.
type deadLetter struct {
	place
	group, reason string
}

func (c *consumer) readDeadLetter(record fetched) deadLetter {
	opened := openRecord(record.Record, c.spec.HeaderMode)
	letter := deadLetter{
		place: place{opened.text(originalTopicHeader), record.claim.partition},
		group: cmp.Or(opened.text(parkedByHeader), c.parksAs()), reason: opened.text(exceptionMessageHeader),
	}
	opened.number(originalPartitionHeader, &letter.partition)
	if letter.topic == "" && len(c.topics) == 1 {
		letter.topic = c.topics[0]
	} else if letter.topic == "" && c.options.DLQName == "" {
		letter.topic = strings.TrimSuffix(strings.TrimPrefix(record.claim.topic, "error."), "."+c.parksAs())
	}
	return letter
}

// originOf returns where a record of a subscription or return path was first read.
func (c *consumer) originOf(record fetched) place {
	if c.spec.Returned {
		return c.readDeadLetter(record).place
	}
	return record.claim.place
}

// traceOrigin tells a delivery where its record came from.
func (c *consumer) traceOrigin(record fetched, into *sdk.Delivery) {
	source := record.claim.topic
	if c.spec.Parked || c.spec.Returned {
		letter := c.readDeadLetter(record)
		source, into.Reason = letter.topic, letter.reason
	}
	if source != c.spec.Destination {
		into.Source = source
	}
	if c.spec.Returned {
		opened, millis := openRecord(record.Record, c.spec.HeaderMode), into.Time.UnixMilli()
		opened.number(originalOffsetHeader, &into.Offset)
		opened.number(originalTimeHeader, &millis)
		into.Time = time.UnixMilli(millis)
		into.Headers = into.Headers.Without(func(name string) bool { return slices.Contains(deadLetterHeaders, name) })
	}
}

// parkedHere tells this group's records from others in a shared dead-letter topic.
func (c *consumer) parkedHere(record fetched) bool {
	letter := c.readDeadLetter(record)
	return letter.group == c.parksAs() &&
		(letter.topic == "" || slices.Contains(c.topics, letter.topic) || c.pattern != nil && c.pattern.MatchString(letter.topic))
}

func (e *envelope) text(name string) (text string) {
	if data := e.find(name); !e.embedded || json.Unmarshal(data, &text) != nil {
		return string(data)
	}
	return text
}

// number reads a header that add wrote, and leaves into as it is if there is none.
func (e *envelope) number(name string, into any) {
	if data := e.find(name); e.embedded {
		_ = json.Unmarshal(data, into)
	} else if len(data) == binary.Size(into) {
		_, _ = binary.Decode(data, binary.BigEndian, into)
	}
}

// drop removes headers, without changing the record that they came from.
func (e *envelope) drop(names ...string) {
	e.headers = slices.DeleteFunc(slices.Clone(e.headers), func(header *sarama.RecordHeader) bool {
		return slices.Contains(names, string(header.Key))
	})
}

// add appends text, or a number in binary, as Spring does; among embedded headers both are JSON.
func (e *envelope) add(name string, value any) {
	data := []byte{}
	if text, isText := value.(string); e.embedded {
		data, _ = json.Marshal(value)
	} else if isText {
		data = append(data, text...)
	} else if count, isCount := value.(int); isCount {
		data = strconv.AppendInt(data, int64(count), 10)
	} else {
		data, _ = binary.Append(data, binary.BigEndian, value)
	}
	e.headers = append(e.headers, &sarama.RecordHeader{Key: []byte(name), Value: data})
}

func (e *envelope) seal(key []byte) (record sarama.Record, err error) {
	if e.embedded {
		record.Key = key
		record.Value, err = embed(e.headers, e.payload)
		return record, err
	}
	return sarama.Record{Key: key, Value: e.payload, Headers: e.headers}, nil
}
