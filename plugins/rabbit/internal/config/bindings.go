package config

import (
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Common options shape the topology. A producer applies them to its required groups.
type Common struct {
	Prefix             string `option:"prefix" doc:"Starts the names of exchanges and queues."`
	ExchangeType       string `option:"exchange-type" default:"topic" doc:"topic, direct, fanout, headers, or a type from a broker plugin."`
	DeclareExchange    bool   `option:"declare-exchange" default:"true" doc:"Declare the exchange. If false, it must exist."`
	ExchangeDurable    bool   `option:"exchange-durable" default:"true" doc:"The exchange outlives a restart of the broker."`
	ExchangeAutoDelete bool   `option:"exchange-auto-delete" default:"false" doc:"The exchange goes when its last queue does."`
	DelayedExchange    bool   `option:"delayed-exchange" default:"false" doc:"Delay with the broker's delayed-message plugin. Delays also work without it."`

	BindQueue        bool              `option:"bind-queue" default:"true" doc:"Declare and bind the queue. If false, it must exist."`
	GroupOnly        bool              `option:"queue-name-group-only" default:"false" doc:"Name the queue after the group alone."`
	BindingKey       *string           `option:"binding-routing-key" doc:"The key that binds the queue: by default #, or the destination when partitioned."`
	BindingDelimiter string            `option:"binding-routing-key-delimiter" doc:"Splits binding-routing-key into several keys."`
	BindingArguments map[string]string `option:"queue-binding-arguments" doc:"What a headers exchange matches."`

	TTL            *time.Duration `option:"ttl" doc:"The queue discards or dead-letters messages older than this."`
	Expires        *time.Duration `option:"expires" doc:"The queue is deleted when unused for this long."`
	MaxLength      *int64         `option:"max-length" doc:"The most messages in the queue."`
	MaxLengthBytes *sdk.Size      `option:"max-length-bytes" doc:"The most bytes in the queue."`
	MaxPriority    *int64         `option:"max-priority" doc:"The highest priority that the queue tells apart."`
	Overflow       string         `option:"overflow-behavior" doc:"What a full queue does: drop-head, reject-publish or reject-publish-dlx."`
	Lazy           bool           `option:"lazy" default:"false" doc:"Declare a lazy queue."`
	SingleActive   bool           `option:"single-active-consumer" default:"false" doc:"One member gets all messages, and the others stand by."`
	Quorum         Quorum         `option:"quorum"`

	AutoBindDLQ         bool              `option:"auto-bind-dlq" default:"false" doc:"Declare the dead-letter exchange and queue at once, and name them in the queue's arguments."`
	DLQName             string            `option:"dead-letter-queue-name" doc:"The dead-letter queue: by default the queue's name and .dlq."`
	DLX                 *string           `option:"dead-letter-exchange" doc:"The dead-letter exchange: by default the prefix and DLX."`
	DLXType             string            `option:"dead-letter-exchange-type" default:"direct" doc:"That exchange's type."`
	DeclareDLX          bool              `option:"declare-dlx" default:"true" doc:"Whether auto-bind-dlq declares that exchange."`
	DeadLetterKey       *string           `option:"dead-letter-routing-key" doc:"The key of dead letters: by default the queue's name."`
	DLQBindingArguments map[string]string `option:"dlq-binding-arguments" doc:"Arguments of the dead-letter queue's binding."`
	DLQExchange         *string           `option:"dlq-dead-letter-exchange" doc:"Where messages go when dlq-ttl ends. Empty text is the default exchange, which returns them to their queue."`
	DLQKey              *string           `option:"dlq-dead-letter-routing-key" doc:"The key that they then get."`
	DLQTTL              *time.Duration    `option:"dlq-ttl" doc:"ttl for the dead-letter queue."`
	DLQExpires          *time.Duration    `option:"dlq-expires" doc:"expires for the dead-letter queue."`
	DLQMaxLength        *int64            `option:"dlq-max-length" doc:"max-length for the dead-letter queue."`
	DLQMaxLengthBytes   *sdk.Size         `option:"dlq-max-length-bytes" doc:"max-length-bytes for the dead-letter queue."`
	DLQMaxPriority      *int64            `option:"dlq-max-priority" doc:"max-priority for the dead-letter queue."`
	DLQOverflow         string            `option:"dlq-overflow-behavior" doc:"overflow-behavior for the dead-letter queue."`
	DLQLazy             bool              `option:"dlq-lazy" default:"false" doc:"lazy for the dead-letter queue."`
	DLQSingleActive     bool              `option:"dlq-single-active-consumer" default:"false" doc:"single-active-consumer for the dead-letter queue."`
	DLQQuorum           Quorum            `option:"dlq-quorum"`

	Transacted     bool     `option:"transacted" default:"false" doc:"Commit each run of sends or acks in an AMQP transaction."`
	HeaderPatterns []string `option:"header-patterns" default:"*" alias:"request-header-patterns" doc:"The headers that pass, in any case. * matches anything, and a pattern after ! excludes."`

	_ sdk.Ignored `option:"reply-header-patterns" doc:"core.Answer sends all of a reply's headers."`
	_ sdk.Ignored `option:"stream-message-converter-bean-name" alias:"stream-stream-message-converter-bean-name" doc:"The stream protocol is not used."`
	_ sdk.Refused `option:"super-stream" default:"false" doc:"The stream protocol is not used. Partition the destination instead."`
}

// Quorum holds the options of a quorum queue.
type Quorum struct {
	Enabled          bool   `option:"enabled" default:"false" doc:"Declare a quorum queue."`
	DeliveryLimit    *int64 `option:"delivery-limit" doc:"How often it delivers a message again."`
	InitialGroupSize *int64 `option:"initial-group-size" doc:"How many replicas it starts with."`
}

// Producer holds an output's options.
type Producer struct {
	Common
	RoutingKey      *string   `option:"routing-key" doc:"The routing key: by default the destination."`
	RouteExpression string    `option:"routing-key-expression" role:"route" doc:"Computes each message's routing key."`
	DelayExpression string    `option:"delay-expression" role:"delay" doc:"Computes each message's delay, in milliseconds."`
	DeliveryMode    string    `option:"delivery-mode" default:"PERSISTENT" choices:"PERSISTENT,NON_PERSISTENT" doc:"Whether messages outlive a restart of the broker."`
	Compress        bool      `option:"compress" default:"false" doc:"Compress bodies with gzip."`
	Batching        bool      `option:"batching-enabled" default:"false" doc:"Pack waiting messages that have the same properties into Spring's batch format."`
	BatchSize       int       `option:"batch-size" default:"100" doc:"The most messages in such a batch."`
	BatchBytes      sdk.Size  `option:"batch-buffer-limit" default:"10000" doc:"The most bytes in such a batch."`
	MaxUnconfirmed  int       `option:"max-unconfirmed" default:"1024" doc:"The most AMQP messages that await their confirms. More slow a nearby broker down. Unset, it is that many more for each 10 ms of round trip."`
	Alternate       Alternate `option:"alternate-exchange"`

	_ sdk.Ignored `option:"batch-timeout" doc:"A batch takes what is waiting, and never waits for more."`
	_ sdk.Ignored `option:"confirm-ack-channel" doc:"Register a callback with core.OnSend."`
	_ sdk.Ignored `option:"use-confirm-header" doc:"Every send reports its own confirm."`
	_ sdk.Refused `option:"batching-strategy-bean-name" doc:"Only Spring's standard batch format is written."`
	_ sdk.Refused `option:"producer-type" default:"AMQP" doc:"The stream protocol is not used. An AMQP producer can feed an exchange that a stream is bound to."`
}

// Alternate holds the options of an alternate exchange.
type Alternate struct {
	Name       string `option:"name" doc:"The exchange that takes what no queue matches."`
	Exists     bool   `option:"exists" default:"false" doc:"It is set up elsewhere, such as by a policy."`
	Type       string `option:"type" default:"topic" doc:"Its type."`
	Queue      string `option:"binding.queue" doc:"A queue to declare and bind to it."`
	RoutingKey string `option:"binding.routing-key" default:"#" doc:"That binding's key."`
}

// Consumer holds an input's options.
type Consumer struct {
	Common
	AckMode          string        `option:"acknowledge-mode" default:"AUTO" choices:"AUTO,MANUAL,NONE" doc:"NONE acks each message before it is handled. Otherwise the handler's form decides who acks."`
	Prefetch         int           `option:"prefetch" default:"256" role:"window" doc:"The most unacked messages that this member holds. Unset, it follows the handlers and the round trip, where the queue allows that."`
	MaxConcurrency   int           `option:"max-concurrency" role:"max-concurrency" doc:"Raises the number of handlers that run side by side."`
	BatchSize        int           `option:"batch-size" alias:"tx-size" role:"batch-size" doc:"The most messages that a batch handler gets."`
	ReceiveTimeout   time.Duration `option:"receive-timeout" role:"batch-wait" doc:"How long to wait for such a batch to fill."`
	RecoveryInterval time.Duration `option:"recovery-interval" default:"5s" role:"rebind-interval" doc:"The longest wait between attempts to reconnect."`
	Requeue          bool          `option:"requeue-rejected" default:"false" role:"requeue" doc:"Give failed messages back to the queue instead of parking them."`
	Durable          bool          `option:"durable-subscription" default:"true" doc:"If false, the group's queue goes with its last member."`
	Exclusive        bool          `option:"exclusive" default:"false" doc:"Be the queue's only consumer. Other members keep trying to bind."`
	MissingFatal     bool          `option:"missing-queues-fatal" default:"false" doc:"Treat a missing queue as an error in the configuration, instead of waiting for it."`
	TagPrefix        string        `option:"consumer-tag-prefix" default:"streamhost" doc:"Starts the consumer's tag."`
	Priority         int32         `option:"consumer-priority" default:"-1" doc:"Members with a higher number get messages first. Negative sets none."`
	QueueMaxPriority int64         `option:"queue-max-priority" default:"-1" doc:"Replaces max-priority when above 0."`
	AnonymousPrefix  string        `option:"anonymous-group-prefix" default:"anonymous." doc:"Starts the group part of an anonymous queue's name."`
	Republish        bool          `option:"republish-to-dlq" default:"true" doc:"If false, failed messages are rejected, unconfirmed and without the reason. The broker discards them unless auto-bind-dlq or a policy gives the queue a dead-letter exchange."`
	RepublishMode    string        `option:"republish-delivery-mode" alias:"republish-delivey-mode" default:"PERSISTENT" choices:"PERSISTENT,NON_PERSISTENT" doc:"The delivery mode of parked messages."`
	Headroom         sdk.Size      `option:"frame-max-headroom" default:"20000" doc:"How much of a frame a parked message's reason leaves free."`
	ContainerType    string        `option:"container-type" default:"simple" choices:"simple,direct" doc:"Both mean the same here. stream is refused, since the stream protocol is not used."`

	_ sdk.Ignored `option:"enable-batching" doc:"A batch handler always gets batches; see batch-size."`
	_ sdk.Ignored `option:"queue-declaration-retries" doc:"The host keeps trying to bind; see recovery-interval."`
	_ sdk.Ignored `option:"failed-declaration-retry-interval" doc:"The host keeps trying to bind; see recovery-interval."`
}

// DecodeProducer reads and checks an output's options.
func DecodeProducer(set sdk.Options) (*Producer, error) {
	o := new(Producer)
	if err := set.Decode(o); err != nil {
		return nil, err
	}
	if o.MaxUnconfirmed < 1 {
		return nil, Invalid("max-unconfirmed must be at least 1")
	}
	return o, nil
}

// DecodeConsumer reads and checks an input's options.
func DecodeConsumer(set sdk.Options) (*Consumer, error) {
	o := new(Consumer)
	if err := set.Decode(o); err != nil {
		return nil, err
	}
	if o.Transacted && o.AckMode == "NONE" {
		return nil, Invalid("transacted needs acks; remove it, or change acknowledge-mode")
	}
	if o.QueueMaxPriority > 0 {
		o.MaxPriority = &o.QueueMaxPriority
	}
	return o, nil
}

// ValueOr returns the value of an option that may be unset.
func ValueOr[T any](option *T, fallback T) T {
	if option == nil {
		return fallback
	}
	return *option
}
