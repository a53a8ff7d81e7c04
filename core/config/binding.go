package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// Binding is what the configuration says about one input or output, with all defaults applied.
type Binding struct {
	// Name is the final name, after any renaming by function.bindings.
	Name        string
	Destination string
	// Group is empty for an anonymous input.
	Group       string
	ContentType string
	// Binder is empty if the binding names none; see [Config.BinderFor].
	Binder                 string
	ErrorHandlerDefinition string
	// Serialization has the properties for a schema registry. They may hold secrets.
	Serialization map[string]string
	// Declared reports whether the configuration mentions the binding.
	Declared bool
	Consumer Consumer
	Producer Producer
}

// Destinations returns the destinations of an input, which may list several with commas.
func (b Binding) Destinations() []string {
	var destinations []string
	for _, destination := range property.SplitList(b.Destination, ",") {
		if !slices.Contains(destinations, destination) {
			destinations = append(destinations, destination)
		}
	}
	return destinations
}

// The values of [Consumer.OnFailure].
const (
	OnFailurePark    = "park"
	OnFailureRequeue = "requeue"
	OnFailureDrop    = "drop"
)

// The values of [Consumer.Ordering].
const (
	OrderingPartition = "partition"
	OrderingKey       = "key"
)

// The values of [Producer.PartitionHash].
const (
	HashCode    = "hash-code"
	HashMurmur2 = "murmur2"
)

// Consumer holds the settings of a binding that is used as an input.
type Consumer struct {
	AutoStartup            bool          `option:"auto-startup" default:"true" doc:"Whether the input starts with the host."`
	Concurrency            int           `option:"concurrency" default:"1" doc:"How many handlers run side by side."`
	Partitioned            bool          `option:"partitioned" default:"false" doc:"Whether the destination is partitioned. It needs a group."`
	PartitionCount         int           `option:"partition-count" doc:"How many partitions a partitioned input has. The group's instances then share them evenly, and need no index. Unset or 0, each reads the partition of its index."`
	MaxAttempts            int           `option:"max-attempts" default:"3" doc:"How often a message is tried, counting the first time. With retry-delays it counts within each round, and is 1 unless set."`
	BackOffInitialInterval time.Duration `option:"back-off-initial-interval" default:"1s" doc:"The wait before the second attempt."`
	BackOffMaxInterval     time.Duration `option:"back-off-max-interval" default:"10s" doc:"The longest wait between attempts."`
	BackOffMultiplier      float64       `option:"back-off-multiplier" default:"2" doc:"How much longer each wait is than the last."`
	OnFailure              string        `option:"on-failure" default:"park" choices:"park,requeue,drop" doc:"What becomes of a message whose attempts are used up."`
	HandlerTimeout         time.Duration `option:"handler-timeout" doc:"Ends the context of a handler that takes longer, and fails its attempt. Unset, there is no limit."`
	BatchMode              bool          `option:"batch-mode" default:"false" doc:"Whether the handler takes batches."`
	BatchSize              int           `option:"batch-size" doc:"The most messages in a batch. Unset, the binder's setting applies."`
	BatchWait              time.Duration `option:"batch-wait" doc:"How long to wait for a batch to fill. Unset, the binder's setting applies."`
	Ordering               string        `option:"ordering" default:"partition" choices:"partition,key" doc:"What is handled in order. With key, different keys of one partition run side by side."`
	OrderingKeyExpression  string        `option:"ordering-key-expression" doc:"The key for ordering: key. Unset, it is the message's own."`
	Window                 int           `option:"window" doc:"The most messages that are received and not yet settled. Unset, the binder's setting applies, and without that it follows the handlers and the round trip."`
	NativeDecoding         bool          `option:"use-native-decoding" default:"false" doc:"Whether the binder's deserializer settings say how payloads are read."`
	ReplyDestinations      []string      `option:"reply-destinations" doc:"Where core.Answer may send replies. Unset, it is the destination's name and .replies."`
	WindowBytes            int
	RetryDelays            []time.Duration
	HeaderMode             sdk.HeaderMode
	// Since is zero, or the time from which an input without a group reads a log.
	Since time.Time
	// InstanceCount is at least 1.
	InstanceCount int
	// InstanceIndexes has at least one index, and each is below InstanceCount.
	InstanceIndexes []int
	// IndexUnset says that the index is 0 only because nothing has set one.
	IndexUnset bool
	// MaxAttemptsSet says that MaxAttempts is the user's, and no default.
	MaxAttemptsSet bool
}

// Producer holds the settings of a binding that is used as an output.
type Producer struct {
	AutoStartup                 bool     `option:"auto-startup" default:"true" doc:"Whether the output starts with the host."`
	PartitionKeyExpression      string   `option:"partition-key-expression" doc:"Gives each message the key that chooses its partition."`
	PartitionKeyExtractorName   string   `option:"partition-key-extractor-name" alias:"partition-key-extractor-class" doc:"The registered Go function that does so instead."`
	PartitionSelectorExpression string   `option:"partition-selector-expression" doc:"Turns a key into a partition. Unset, partition-hash does."`
	PartitionSelectorName       string   `option:"partition-selector-name" alias:"partition-selector-class" doc:"The registered Go function that does so instead."`
	PartitionHash               string   `option:"partition-hash" choices:"hash-code,murmur2" doc:"How a key is hashed when there is no selector: hash-code agrees with Spring Cloud Stream up to 5.0, and murmur2 with 5.1. Required under spring.cloud.stream, and hash-code by default under streamhost."`
	PartitionCount              int      `option:"partition-count" default:"1" doc:"How many partitions the destination has."`
	RequiredGroups              []string `option:"required-groups" doc:"Groups that get every message, even if they have never run."`
	AllowUnroutable             bool     `option:"allow-unroutable" default:"false" doc:"Whether a message that no group can get counts as sent."`
	Window                      int      `option:"window" doc:"The most messages that are sent and not yet confirmed. Unset, it is 4096, and grows where the round trip would limit the rate."`
	CloudEvents                 string   `option:"cloud-events" choices:"binary,structured" doc:"Sends each message as a CloudEvent, with its attributes in the headers or in the body."`
	Poller                      Poller   `option:"poller"`
	FollowPartitions            bool     `option:"dynamic-partition-updates-enabled" doc:"Whether keys are spread over partitions that the destination gains while the output runs. Unset, it is false under spring.cloud.stream, and true under streamhost."`
	NativeEncoding              bool     `option:"use-native-encoding" default:"false" doc:"Whether the binder's serializer settings say how payloads are written."`
	ReplyDestination            string   `option:"reply-destination" doc:"Where core.Ask has its replies sent. Unset, it is the destination's name and .replies."`

	MaxDelay time.Duration `option:"max-delay" doc:"The longest delay that a message may have. A binder that cannot delay needs it, and then gets waiting destinations."`

	WindowBytes int
	HeaderMode  sdk.HeaderMode
	// AmbiguousHash is set if the output is partitioned under Spring's root, with neither
	// partition-hash nor a selector. An output with a key and no selector in Go must not start.
	AmbiguousHash error
}

// StructuredEvents is the value of [Producer.CloudEvents] that puts the attributes in the body.
const StructuredEvents = "structured"

// Poller says when a supplier is called. If Cron is set, FixedDelay does not apply.
type Poller struct {
	FixedDelay         time.Duration `option:"fixed-delay" default:"1s" doc:"The wait between polls of a supplier."`
	InitialDelay       time.Duration `option:"initial-delay" default:"0" doc:"The wait before the first poll."`
	Cron               string        `option:"cron" doc:"When to poll, in place of fixed-delay."`
	MaxMessagesPerPoll int           `option:"max-messages-per-poll" default:"1" doc:"How often each poll calls the supplier. Negative means until it has nothing."`

	_ sdk.Refused `option:"fixed-rate" doc:"Use fixed-delay or cron."`
	_ sdk.Refused `option:"time-unit" default:"MILLISECONDS" doc:"Write the unit with the delay, as in 5s."`
	_ sdk.Ignored `option:"receive-timeout" doc:"A supplier decides itself how long it waits."`
}

// BindingNames returns the names of the declared bindings, sorted.
func (c *Config) BindingNames() []string {
	return slices.Clone(c.bindingNames)
}

// Binding returns the settings for any name. One that is not declared gets the
// defaults, and its name as its destination.
func (c *Config) Binding(name string) (Binding, error) {
	if renamed := c.renames[property.Squash(name)]; renamed != "" {
		name = renamed
	}
	if strings.TrimSpace(name) == "" {
		return Binding{}, errors.New("a binding needs a name")
	}
	var r property.Report
	b, _ := c.binding(name, &r)
	return b, r.Err()
}

// binding also returns the picker, which knows where each value came from.
func (c *Config) binding(name string, r *property.Report) (Binding, *pick.Picker) {
	p := pick.New(bindingTable, c.resolver, r)
	for _, level := range c.defaults {
		p.Add(level)
	}
	own := c.bindings.Named(name)
	p.Add(own)
	var keys bindingKeys
	p.Decode(&keys)

	b := Binding{
		Name: name, Declared: len(own) > 0, Destination: cmp.Or(strings.TrimSpace(keys.Destination), name),
		Group: strings.TrimSpace(keys.Group), ContentType: cmp.Or(strings.TrimSpace(keys.ContentType), "application/json"),
		Binder: strings.TrimSpace(keys.Binder), ErrorHandlerDefinition: strings.TrimSpace(keys.ErrorHandlerDefinition),
		Consumer: keys.Consumer.Consumer, Producer: keys.Producer.Producer,
	}
	if len(keys.Serialization) > 0 {
		b.Serialization = keys.Serialization
	}
	b.Consumer.HeaderMode, b.Consumer.WindowBytes = keys.Consumer.headerMode(), int(keys.Consumer.MaxBytes)
	b.Producer.HeaderMode, b.Producer.WindowBytes = keys.Producer.headerMode(), int(keys.Producer.MaxBytes)
	if p.Levels["producer.poller.fixed-delay"] > p.Levels["producer.poller.cron"] {
		b.Producer.Poller.Cron = ""
	}
	if keys.Consumer.SinceText != "" {
		var err error
		b.Consumer.Since, err = time.Parse(time.RFC3339, keys.Consumer.SinceText)
		p.Require(err == nil && b.Consumer.Since.Unix() >= 0, "consumer.since", "want a time from 1970 on, such as 2026-03-01T08:00:00Z")
		p.Require(b.Group == "", "consumer.since", "a group goes on from its own position; move that with streamhost seek")
	}
	b.readDelays(p, keys.Consumer.Delays)
	b.Producer.applyRootDefaults(p)
	b.Consumer.MaxAttemptsSet = p.Sources["consumer.max-attempts"] != nil
	c.chooseInstances(&b.Consumer, keys.Consumer, p)
	b.check(p)
	return b, p
}

// applyRootDefaults fills in the partitioning settings whose defaults depend on
// whether a Spring application may read the same keys.
func (o *Producer) applyRootDefaults(p *pick.Picker) {
	var set, spring *property.Entry
	for _, name := range []string{"partition-count", "partition-key-extractor-name", "partition-key-expression"} {
		if e := p.Sources["producer."+name]; e != nil {
			set = e
			if !e.Strict {
				spring = e
			}
		}
	}
	if p.Sources["producer.dynamic-partition-updates-enabled"] == nil {
		e := cmp.Or(spring, set, p.Sources["destination"])
		o.FollowPartitions = e == nil || e.Strict
	}
	if spring != nil && o.PartitionHash+o.PartitionSelectorExpression+o.PartitionSelectorName == "" {
		const key = "spring.cloud.stream.default.producer.partition-hash"
		o.AmbiguousHash = errors.New(spring.Describe("Spring's partition hash depends on its version, so set one of these, or the binding's own producer.partition-hash:\n"+
			"  %s=%s (as Spring Cloud Stream up to 5.0)\n  %[1]s=%[3]s (as 5.1 and later)", key, HashCode, HashMurmur2))
	}
	o.PartitionHash = cmp.Or(o.PartitionHash, HashCode)
}

func (k sharedKeys) headerMode() sdk.HeaderMode {
	switch k.Headers {
	case "none", "raw":
		return sdk.NoHeaders
	case "embeddedHeaders":
		return sdk.EmbeddedHeaders
	default:
		return sdk.NativeHeaders
	}
}

func (b Binding) check(p *pick.Picker) {
	p.Require(len(property.SplitList(p.Values["destination"], ",")) > 0, "destination", "want a name, but the value is empty; without this key the destination is the binding's name")
	if source := p.Sources["destination"]; source != nil && strings.Contains(source.Text, "${") && b.Destination != b.Name {
		p.Require(len(property.SplitList(b.Destination, ",")) > strings.Count(b.Destination, ","), "destination", "a placeholder leaves one of the names empty")
	}
	if source := p.Sources["group"]; source != nil && strings.TrimSpace(source.Text) != "" {
		p.Require(b.Group != "", "group", "a placeholder leaves the group empty, so the input would miss what is sent while it is away; "+
			`set the placeholder, or write group: "" for an anonymous input`)
	}
	for _, name := range []string{"destination", "group"} {
		if text := p.Values[name]; strings.ContainsAny(text, `"'“”‘’#`) {
			p.Report.Warn(p.Sources[name], "quotes, and a # with all that follows it, are part of the name here")
		}
	}
	p.AtLeast(1, "consumer.concurrency", "consumer.max-attempts", "consumer.back-off-multiplier", "consumer.batch-size",
		"consumer.window", "consumer.window-bytes", "producer.partition-count", "producer.window", "producer.window-bytes")
	p.AtLeast(0, "consumer.back-off-initial-interval", "consumer.back-off-max-interval", "consumer.batch-wait", "consumer.handler-timeout",
		"producer.poller.fixed-delay", "producer.poller.initial-delay")
	if c, wait := b.Consumer, p.Sources["consumer.back-off-initial-interval"]; wait != nil && c.BackOffInitialInterval > c.BackOffMaxInterval {
		p.Report.Warn(wait, "each wait is cut to back-off-max-interval, which is %s; raise that too", c.BackOffMaxInterval)
	}
	p.Require(b.Producer.Poller.MaxMessagesPerPoll != 0, "producer.poller.max-messages-per-poll", "want a number other than 0")
	p.Require(b.Producer.PartitionKeyExpression == "" || b.Producer.PartitionKeyExtractorName == "",
		"producer.partition-key-extractor-name", "partition-key-expression is set too; remove one")
	p.Require(b.Producer.PartitionSelectorExpression == "" || b.Producer.PartitionSelectorName == "",
		"producer.partition-selector-name", "partition-selector-expression is set too; remove one")
}

// checkOrdering warns where a partition key may be mistaken for the key that ordering: key goes by.
func (b Binding) checkOrdering(p *pick.Picker, partitionKeys map[string]string) {
	example := ""
	for _, destination := range b.Destinations() {
		example = cmp.Or(example, partitionKeys[destination])
	}
	if example != "" || b.Consumer.Partitioned {
		p.Report.Warn(p.Sources["consumer.ordering"], "has no effect on messages that have only a partition key, which does not travel with them; "+
			"unless the sender sets a message key too, set consumer.ordering-key-expression, as in %s", cmp.Or(example, "payload.id"))
	}
}

// instances are the settings that spread partitions over instances.
type instances struct {
	// count is 0 if it was not set.
	count   int
	indexes []int
	// source set the indexes.
	source *property.Entry
}

// with returns in as overridden by the options that p has picked under prefix.
func (in instances) with(p *pick.Picker, prefix string, count, index int, list []string) instances {
	if count > 0 {
		in.count = count
	}
	p.Require(count != 0, prefix+"instance-count", "want at least 1")
	if source := p.Sources[prefix+"instance-index"]; source != nil && index >= 0 {
		in.indexes, in.source = []int{index}, source
	}
	if len(list) > 0 {
		in.indexes, in.source = nil, p.Sources[prefix+"instance-index-list"]
		for _, item := range list {
			index, ok := property.NewSegment(strings.TrimSpace(item)).Index()
			p.Require(ok, prefix+"instance-index-list", "want whole numbers from 0")
			in.indexes = append(in.indexes, index)
		}
		slices.Sort(in.indexes)
		in.indexes = slices.Compact(in.indexes)
	}
	return in
}

func (c *Config) chooseInstances(consumer *Consumer, keys consumerKeys, p *pick.Picker) {
	in := c.instances.with(p, "consumer.", keys.Count, keys.Index, keys.IndexList)
	consumer.checkPartitionCount(keys, len(c.defaults), p)
	consumer.IndexUnset = in.source == nil
	highest := slices.Max(in.indexes)
	switch {
	case consumer.PartitionCount > 0:
		in.count, in.indexes = 1, []int{0}
	case in.count <= 1 && !consumer.Partitioned:
		// Platforms number every instance, whether or not it shares partitions.
		in.count, in.indexes = 1, []int{0}
	case in.count == 0:
		in.count = highest + 1
	case highest >= in.count:
		p.Report.Fail(in.source, "index %d needs an instance-count above it, but that is %d; indexes start at 0", highest, in.count)
	}
	consumer.InstanceCount, consumer.InstanceIndexes = in.count, slices.Clone(in.indexes)
}

// maxSharedPartitions bounds consumer.partition-count, since one instance may have to read them all.
const maxSharedPartitions = 4096

// checkPartitionCount clears a count that is only a default for other inputs than this one.
func (c *Consumer) checkPartitionCount(keys consumerKeys, defaultLevels int, p *pick.Picker) {
	const name = "consumer.partition-count"
	p.Require(c.PartitionCount >= 0 && c.PartitionCount <= maxSharedPartitions, name, "want a number from 0 to %d", maxSharedPartitions)
	if c.PartitionCount == 0 {
		return
	}
	level, indexLevel := p.Levels[name], 0
	if len(keys.IndexList) > 0 {
		indexLevel = p.Levels["consumer.instance-index-list"]
	} else if keys.Index >= 0 {
		indexLevel = p.Levels["consumer.instance-index"]
	}
	p.Require(c.Partitioned || level <= defaultLevels, name, "needs consumer.partitioned: true; set that too, or remove this")
	p.Require(indexLevel != level, name, "the input's instance-index or instance-index-list is set too; remove one")
	if !c.Partitioned || indexLevel > level {
		c.PartitionCount = 0
	}
}
