package kafka

import (
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk"
)

type binderOptions struct {
	Brokers            []string           `option:"brokers" doc:"Brokers to ask first, as host or host:port. Without it, spring.kafka.bootstrap-servers, and then localhost."`
	DefaultBrokerPort  int                `option:"default-broker-port" default:"9092" doc:"The port of brokers that name none."`
	Configuration      map[string]string  `option:"configuration,secret" role:"properties" doc:"Client properties for all bindings."`
	ConsumerProperties map[string]string  `option:"consumer-properties,secret" role:"consumer-properties" doc:"Client properties for all inputs."`
	ProducerProperties map[string]string  `option:"producer-properties,secret" role:"producer-properties" doc:"Client properties for all outputs."`
	Headers            []string           `option:"headers" doc:"The headers to embed beside the standard ones, in header mode embeddedHeaders. Without it, all are embedded."`
	RequiredAcks       string             `option:"required-acks" default:"all" doc:"The replicas that must store a record: all (or -1), or 1."`
	AutoCreateTopics   bool               `option:"auto-create-topics" default:"true" doc:"Create topics that are missing, dead-letter topics included."`
	AutoAddPartitions  bool               `option:"auto-add-partitions" default:"false" doc:"Add partitions to a topic that has too few."`
	AutoAlterTopics    bool               `option:"auto-alter-topics" default:"false" doc:"Apply topic.properties to topics that exist."`
	MinPartitionCount  int                `option:"min-partition-count" default:"1" doc:"The least partitions of a topic that is created or grown."`
	ReplicationFactor  int16              `option:"replication-factor" default:"-1" doc:"The replicas of a new topic; -1 leaves it to the broker."`
	HealthTimeout      time.Duration      `option:"health-timeout" default:"60" unit:"1s" doc:"How long a health check waits for the cluster."`
	DownWithoutLeader  bool               `option:"consider-down-when-any-partition-has-no-leader" default:"true" doc:"Fail the health check while a partition of a bound topic has no leader that answers."`
	JAAS               jaasOptions        `option:"jaas"`
	Transaction        transactionOptions `option:"transaction"`

	_ sdk.Refused `option:"header-mapper-bean-name" doc:"A Java header mapper cannot run here. Remove it, and use producer.header-patterns to choose headers."`
	_ sdk.Ignored `option:"health-indicator-consumer-group" doc:"The health check needs no group."`
	_ sdk.Ignored `option:"authorization-exception-retry-interval" doc:"The host decides when to bind again."`
	_ sdk.Ignored `option:"certificate-store-directory" doc:"Key stores are read where they lie."`
	_ sdk.Ignored `option:"enable-observation" doc:"The host does the tracing."`
	_ sdk.Ignored `option:"metrics" doc:"The host reports lag."`
	_ sdk.Ignored `option:"zk-nodes" doc:"ZooKeeper is not used."`
	_ sdk.Ignored `option:"default-zk-port" doc:"ZooKeeper is not used."`
	_ sdk.Ignored `option:"zk-session-timeout" doc:"ZooKeeper is not used."`
	_ sdk.Ignored `option:"zk-connection-timeout" doc:"ZooKeeper is not used."`
	_ sdk.Ignored `option:"offset-update-time-window" doc:"Use consumer.ack-mode."`
	_ sdk.Ignored `option:"offset-update-count" doc:"Use consumer.ack-mode."`
	_ sdk.Ignored `option:"offset-update-shutdown-timeout" doc:"Offsets are always committed at shutdown."`
	_ sdk.Ignored `option:"socket-buffer-size" doc:"The system sizes socket buffers."`

	Spring struct {
		JAAS        jaasOptions `option:"jaas"`
		JAASEnabled bool        `option:"jaas.enabled" default:"false" doc:"Use spring.kafka.jaas."`

		_ sdk.Ignored `option:"listener" doc:"It configures @KafkaListener; use the binding's consumer options."`
		_ sdk.Ignored `option:"template" doc:"It configures KafkaTemplate; use the binding's producer options."`
		_ sdk.Ignored `option:"streams" doc:"It configures Kafka Streams."`
		_ sdk.Ignored `option:"retry" doc:"It configures @KafkaListener; use consumer.max-attempts."`
		_ sdk.Ignored `option:"admin" doc:"Topics are managed with each binding's own connection settings."`
	} `option:"spring.kafka"`
}

type jaasOptions struct {
	Options map[string]string `option:"options,secret" doc:"The options of the login module, such as username and password, when sasl.jaas.config is not set."`

	_ sdk.Ignored `option:"login-module" doc:"sasl.mechanism decides how to log in."`
	_ sdk.Ignored `option:"control-flag" doc:"A login is always required."`
}

// bindingOptions are those that inputs, outputs and dead-letter outputs share.
type bindingOptions struct {
	Configuration map[string]string   `option:"configuration,secret" role:"properties" doc:"Client properties for this binding."`
	Topic         client.TopicOptions `option:"topic"`

	_ sdk.Refused `option:"transaction-manager" doc:"A Java transaction manager cannot run here. Set the binder's transaction.transaction-id-prefix, or use the outbox for a database."`
	_ sdk.Refused `option:"admin" doc:"Write topic.properties, topic.replication-factor or topic.replicas-assignments instead."`
}

// writerOptions are those that outputs and dead-letter outputs share.
type writerOptions struct {
	bindingOptions
	Compression string `option:"compression-type" choices:"none,gzip,snappy,lz4,zstd" doc:"How record batches are compressed. Without it, compression.type decides."`

	_ sdk.Ignored `option:"sync" doc:"Every send is confirmed; the caller chooses whether to wait."`
	_ sdk.Ignored `option:"buffer-size" doc:"A request carries whatever is queued."`
	_ sdk.Ignored `option:"batch-timeout" doc:"A request carries whatever is queued, with no wait."`
}

type producerOptions struct {
	writerOptions
	KeyExpression  string        `option:"message-key-expression" role:"key" doc:"An expression for the record's key. Without it, the header kafka_messageKey."`
	HeaderPatterns []string      `option:"header-patterns" doc:"The headers to send, as patterns with * and a leading !. The first match decides."`
	UseTopicHeader bool          `option:"use-topic-header" default:"false" doc:"Send to the existing topic that the header kafka_topic names."`
	CloseTimeout   time.Duration `option:"close-timeout" unit:"1s" doc:"The longest wait for confirms when the output closes, within the host's own limit."`

	_ sdk.Ignored `option:"send-timeout-expression" doc:"The context of each send bounds it."`
	_ sdk.Ignored `option:"record-metadata-channel" doc:"Each send returns its own outcome."`
	_ sdk.Ignored `option:"allow-non-transactional" doc:"Send is never part of a transaction, and is always allowed."`
}

type consumerOptions struct {
	bindingOptions
	AutoRebalance    bool          `option:"auto-rebalance-enabled" default:"true" doc:"Let the group share out the partitions. If false, this instance takes each partition p where p mod instance-count is instance-index."`
	AckMode          string        `option:"ack-mode" choices:"BATCH,RECORD,TIME,COUNT,COUNT_TIME,MANUAL,MANUAL_IMMEDIATE" doc:"When acks are committed: RECORD and MANUAL_IMMEDIATE before they return, TIME every 5 s, and the others promptly in the background."`
	AckEachRecord    bool          `option:"ack-each-record" default:"false" doc:"The older way to write ack-mode RECORD."`
	AutoCommitOffset bool          `option:"auto-commit-offset" default:"true" doc:"If false, the older way to write ack-mode MANUAL."`
	StartOffset      string        `option:"start-offset" choices:"earliest,latest" doc:"Where a new group starts. Without it, auto.offset.reset, and then earliest, or latest for an anonymous consumer."`
	ResetOffsets     bool          `option:"reset-offsets" default:"false" doc:"Go to start-offset in the partitions that this member gets first, whatever the group has committed."`
	Pattern          bool          `option:"destination-is-pattern" default:"false" doc:"Read every topic whose whole name matches the destination, a regular expression."`
	EnableDLQ        *bool         `option:"enable-dlq" doc:"If true, create the dead-letter topic at once instead of on first need. Only consumer.on-failure turns parking off."`
	DLQName          string        `option:"dlq-name" doc:"The dead-letter topic, instead of error.TOPIC.GROUP."`
	DLQPartitions    int           `option:"dlq-partitions" doc:"The partitions of a new dead-letter topic, instead of as many as its source has."`
	DLQ              writerOptions `option:"dlq-producer-properties"`
	RecoveryInterval time.Duration `option:"recovery-interval" role:"rebind-interval" doc:"The longest wait between attempts to bind again."`

	_ sdk.Ignored `option:"auto-commit-on-error" doc:"A failed record is committed once it is parked; see consumer.on-failure."`
	_ sdk.Ignored `option:"poll-timeout" doc:"The context of each poll bounds it."`
	_ sdk.Ignored `option:"idle-event-interval" doc:"There are no idle events."`
	_ sdk.Ignored `option:"standard-headers" doc:"No id or timestamp header is made up for a record."`
	_ sdk.Ignored `option:"trusted-packages" doc:"Headers are read as plain values, never as classes."`
	_ sdk.Ignored `option:"converter-bean-name" doc:"The host converts payloads."`
	_ sdk.Ignored `option:"common-error-handler-bean-name" doc:"The host retries and parks; see consumer.on-failure."`
	_ sdk.Ignored `option:"tx-commit-recovered" doc:"A parked record always commits with its copy."`
	_ sdk.Ignored `option:"reactive-auto-commit" doc:"It configures the reactive binder."`
	_ sdk.Refused `option:"reactive-at-most-once" default:"false" doc:"Delivery is at least once. Remove it."`
}
