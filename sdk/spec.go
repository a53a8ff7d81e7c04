package sdk

// Spec describes a binder to the host, which asks for it before anything else.
type Spec struct {
	// Name is the binder's word in configuration keys: its options lie under
	// spring.cloud.stream.<name>.
	Name    string
	Version string

	Capabilities Capabilities
	Limits       Limits

	// BinderOptions lie under <name>.binder, unless they start with one of Prefixes.
	BinderOptions []Option
	// ProducerOptions lie under <name>.bindings.<binding>.producer and <name>.default.producer.
	ProducerOptions []Option
	// ConsumerOptions lie under <name>.bindings.<binding>.consumer and <name>.default.consumer.
	ConsumerOptions []Option
	// Prefixes are other parts of the configuration that this binder reads, such
	// as "spring.rabbitmq". Binder options that start with one are full keys.
	Prefixes []string

	// MetadataHeaders gives the broker's own header names for what a [Delivery]
	// holds in fields, so that expressions can use them at no cost to other messages.
	MetadataHeaders map[string]Field
	// RoutingHeaders are the headers by which a sender can choose where or when a
	// message goes. The host leaves them out when it copies a received message's headers.
	RoutingHeaders []string
	// KeyHeader is the one among them that gives a key to a message without one, if any does.
	KeyHeader string
	// Replies is the broker's convention for request and reply, if it has one.
	Replies Replies
	// EventPrefix starts the names of a CloudEvent's attributes among the headers:
	// "ce_", "cloudEvents_" or "cloudEvents:". Empty means "ce-".
	EventPrefix string
}

// Capabilities are what a binder promises beyond the mandatory rules. The
// conformance suite verifies each one that is declared, and the host refuses
// what needs one that is not.
type Capabilities struct {
	// Durable: confirmed messages and settlements outlive the binder's process.
	Durable bool
	// Shared: the members of a group can be in different processes.
	Shared bool
	// Retains: a message that no group can get yet is kept for groups that come
	// later, instead of being refused with [ErrUnroutable].
	Retains bool
	// Rebalances: the binder spreads a group's partitions over its members by
	// itself, and a partition is the smallest share of the work.
	Rebalances bool
	// Delay: [Message.Delay] is honoured.
	Delay bool
	// Expiry: [Message.TTL] is honoured.
	Expiry bool
	// HeaderModes: every [HeaderMode] is honoured.
	HeaderModes bool
	// Parks: the binder implements [Park], [Replay] and [ConsumerSpec.Parked]
	// itself, to follow its broker's conventions.
	Parks bool
	// ReplaysToGroup: [Replay] reaches only the group that parked the message,
	// whatever software the other groups run. The group needs no return path.
	ReplaysToGroup bool
	// Returns: the binder implements [Return] and [ConsumerSpec.Returned] itself,
	// and needs Parks. Without this or ReplaysToGroup, the host builds the return
	// path from plain destinations.
	Returns bool
	// Waits: the binder implements [ProducerSpec.ReturnTo] for its own return path and,
	// unless it declares Delay, [ProducerSpec.Waiting] and [ConsumerSpec.Waiting].
	// Without this, the host uses plain destinations, and those fields are only hints.
	Waits bool
	// FairPartitions: while [ConsumerSpec.Window] is used up, a consumer delivers
	// only from partitions that hold less than an even share of it. The host
	// takes up to twice the window, so that a stuck partition starves no other.
	FairPartitions bool
	// Watches: every consumer of a subscription is a [Watcher].
	Watches bool
	// CountsFetched: every consumer of a subscription is a [Backlogger] that counts
	// what it has fetched too. Without this, the host takes a count for a lower bound.
	CountsFetched bool
	// Seeks: the broker keeps a log. The binder is a [Seeker], and honours [ConsumerSpec.Since].
	Seeks bool

	// The rest waive a rule that the broker cannot keep. The suite then does not
	// ask for it, and the host refuses settings that rely on it.

	// Unordered: messages may be delivered in any order. It implies ReleaseLosesPlace.
	Unordered bool
	// Duplicates: a message may be delivered again while it is held or after its
	// ack, although nothing failed.
	Duplicates bool
	// ReleaseLosesPlace: a message that was released or left unsettled may come
	// back behind later ones.
	ReleaseLosesPlace bool
	// DropsUnroutable: a message that no subscription can get may be confirmed and
	// lost, instead of being refused with [ErrUnroutable]. It excludes Retains.
	DropsUnroutable bool
	// NoPartitions: a partitioned binding fails with [ErrInvalid].
	NoPartitions bool
	// JoinsNames: a subscription is called <destination>.<group>, and its partitions
	// and parked messages add to that, as other software expects. So two can clash.
	JoinsNames bool

	// Rosters: the binder implements [ConsumerSpec.Roster], and keeps a consumer
	// with [ConsumerSpec.PartitionCount] alone on its partition. The host then
	// spreads a group's partitions over its members.
	Rosters bool
	// Transactions: a consumer that is bound with [ConsumerSpec.Transactional] is a [Transactor].
	Transactions bool
}

// Field names a part of a [Delivery].
type Field string

// The fields that [Spec.MetadataHeaders] can name.
const (
	FieldKey         Field = "key"
	FieldPartition   Field = "partition"
	FieldRoute       Field = "route"
	FieldSource      Field = "source"
	FieldGroup       Field = "group"
	FieldOffset      Field = "offset"
	FieldTime        Field = "time"
	FieldRedelivered Field = "redelivered"
	FieldID          Field = "id"
)
