package client

import (
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Connection holds the client properties that decide how brokers are reached.
// Bindings that agree on them share their connections.
type Connection struct {
	Servers        string        `option:"bootstrap.servers" doc:"Brokers to ask first."`
	ClientID       string        `option:"client.id" default:"streamhost" doc:"The name in the broker's logs and quotas."`
	DialTimeout    time.Duration `option:"socket.connection.setup.timeout.ms" default:"5000" doc:"The longest wait to connect and log in."`
	RequestTimeout time.Duration `option:"request.timeout.ms" default:"30000" doc:"The longest wait for an answer, or for a new leader or coordinator."`
	security
}

// Properties are the Java client's settings, under its names.
type Properties struct {
	Connection
	MetadataAge time.Duration `option:"metadata.max.age.ms" default:"15000" doc:"How often to look for new partitions and topics."`

	Acks               string        `option:"acks" default:"all" choices:"all,-1,1" doc:"The replicas that must store a record. 0 is refused, since nothing could be confirmed."`
	Idempotence        bool          `option:"enable.idempotence" default:"true" doc:"Let the broker discard a batch that is sent twice. It applies with acks all."`
	Compression        string        `option:"compression.type" default:"none" choices:"none,gzip,snappy,lz4,zstd" doc:"How record batches are compressed."`
	MaxRequestSize     sdk.Size      `option:"max.request.size" doc:"The most bytes in a produce request, before compression; a record that cannot fit is refused. Without it, requests stay within 8 MiB unless one record is larger."`
	BufferMemory       sdk.Size      `option:"buffer.memory" default:"32MB" doc:"The unconfirmed bytes at which an output blocks."`
	DeliveryTimeout    time.Duration `option:"delivery.timeout.ms" default:"30000" doc:"How long a partition is tried on a reachable cluster before the host binds again, and sends again what is still wanted."`
	TransactionTimeout time.Duration `option:"transaction.timeout.ms" default:"10000" doc:"How long a transaction may stay open, and so how long one of a lost member holds up readers."`
	KeySerializer      string        `option:"key.serializer" role:"key.serializer" doc:"One of Kafka's or Confluent's serializers, for keys."`
	KeyDeserializer    string        `option:"key.deserializer" role:"key.deserializer" doc:"One of Confluent's deserializers, for keys. With any other, keys arrive as bytes."`
	ValueSerializer    string        `option:"value.serializer" role:"value.serializer" doc:"One of Kafka's or Confluent's serializers, for outputs with use-native-encoding."`
	ValueDeserializer  string        `option:"value.deserializer" role:"value.deserializer" doc:"One of Kafka's or Confluent's deserializers, for inputs with use-native-decoding."`

	OffsetReset      string        `option:"auto.offset.reset" choices:"earliest,latest,none" doc:"Where a new group starts; none makes that an error."`
	Isolation        string        `option:"isolation.level" default:"read_committed" choices:"read_committed,read_uncommitted" doc:"Whether records of open and aborted transactions are delivered."`
	InstanceID       string        `option:"group.instance.id" doc:"A fixed name for this member, which then keeps its partitions for session.timeout.ms after it stops."`
	SessionTimeout   time.Duration `option:"session.timeout.ms" default:"10000" doc:"How long the group waits for a silent member."`
	Heartbeat        time.Duration `option:"heartbeat.interval.ms" default:"500" doc:"How often a member reports, and so how soon it learns of a rebalance."`
	RebalanceTimeout time.Duration `option:"max.poll.interval.ms" default:"300000" doc:"How long a rebalance waits for this member. Running handlers get nine tenths of it."`
	Assignors        []string      `option:"partition.assignment.strategy" default:"RangeAssignor,CooperativeStickyAssignor,RoundRobinAssignor,StickyAssignor" doc:"The assignors to offer, best first."`
	Rack             string        `option:"client.rack" doc:"Where this client runs. A broker with a replica.selector.class then has it read from a replica in the same rack."`
	FetchMinBytes    sdk.Size      `option:"fetch.min.bytes" default:"1" doc:"The bytes that a fetch waits for."`
	FetchWait        time.Duration `option:"fetch.max.wait.ms" default:"500" doc:"How long a fetch waits for them."`
	FetchMaxBytes    sdk.Size      `option:"fetch.max.bytes" default:"16MB" doc:"The most that one fetch asks for. Within that and the binding's window, the rate and the round trip decide."`
	PartitionBytes   sdk.Size      `option:"max.partition.fetch.bytes" doc:"The most that one fetch asks of a partition. Without it, the partitions share the fetch."`

	_ sdk.Refused `option:"transactional.id" doc:"Set the binder's transaction.transaction-id-prefix instead."`
	_ sdk.Refused `option:"partitioner.class" doc:"A Java partitioner cannot run here. Use producer.partition-key-expression and partition-selector-expression."`
	_ sdk.Refused `option:"partitioner.ignore.keys" default:"false" doc:"A key always decides the partition. Use producer.partition-key-expression to choose otherwise."`
	_ sdk.Refused `option:"interceptor.classes" doc:"Java interceptors cannot run here. Remove it, and do their work in the application."`
	_ sdk.Ignored `option:"group.protocol" doc:"The classic protocol is used, which the broker also admits to groups of the consumer protocol."`
	_ sdk.Ignored `option:"group.id" doc:"The binding's group names the group."`
	_ sdk.Ignored `option:"enable.auto.commit" alias:"auto.commit.interval.ms" doc:"Only finished records are committed; see ack-mode."`
	_ sdk.Ignored `option:"max.poll.records" doc:"The host's window bounds what is delivered."`
	_ sdk.Ignored `option:"batch.size" alias:"linger.ms,max.in.flight.requests.per.connection" doc:"A request carries whatever is queued. With idempotence up to five are in flight to each broker, and otherwise one."`
	_ sdk.Ignored `option:"retries" alias:"retry.backoff.ms,retry.backoff.max.ms,reconnect.backoff.ms,reconnect.backoff.max.ms,max.block.ms" doc:"The host sends again until the caller's deadline."`
	_ sdk.Ignored `option:"allow.auto.create.topics" doc:"The binder's auto-create-topics decides."`
}

// Validate refuses values that cannot work.
func (p *Properties) Validate() error {
	for name, value := range map[string]int64{
		"socket.connection.setup.timeout.ms": int64(p.DialTimeout), "request.timeout.ms": int64(p.RequestTimeout),
		"metadata.max.age.ms": int64(p.MetadataAge), "heartbeat.interval.ms": int64(p.Heartbeat),
		"transaction.timeout.ms": int64(p.TransactionTimeout),
		"buffer.memory":          int64(p.BufferMemory), "bootstrap.servers": int64(len(p.Servers)),
	} {
		if value <= 0 {
			return Invalid("%s must not be zero, negative or empty", name)
		}
	}
	if p.Heartbeat >= p.SessionTimeout {
		return Invalid("heartbeat.interval.ms must be less than session.timeout.ms")
	}
	return nil
}
