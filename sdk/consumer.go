package sdk

import (
	"cmp"
	"context"
	"time"
)

// AnonymousGroup is the group name under which anonymous consumers park.
const AnonymousGroup = "anonymous"

// ReplayHeader names the group of a message that an earlier version replayed to
// the whole destination. A binder does not write it, and the host removes it.
const ReplayHeader = "streamhost_replay_group"

// ConsumerSpec says what a consumer receives.
type ConsumerSpec struct {
	// Binding is the input's name, for logs and errors.
	Binding     string
	Destination string
	// Group names a durable subscription, whose members share its messages.
	// Without one the consumer is anonymous: it gets its own copy of what is
	// sent while it is bound.
	Group string
	// MemberID is unique to this member, and stays the same when the host binds
	// it again after a failure, so that the new consumer can replace the old.
	MemberID string
	// Partitioned says that this member takes the partition numbered
	// InstanceIndex, one of InstanceCount. A binder that declares
	// [Capabilities.Rebalances] may assign partitions itself instead.
	Partitioned   bool
	InstanceIndex int
	InstanceCount int
	// PartitionCount is above 0 if the group's partitions follow its instances.
	// Under [Capabilities.Rosters] the host then binds only this member's share,
	// and the consumer delivers nothing until every other consumer of its
	// partition has closed or died.
	PartitionCount int
	// Roster binds the group's [Roster] instead of its subscription; only binders
	// that declare [Capabilities.Rosters] see it. With a PartitionCount it first
	// creates the subscription of every partition, and otherwise nothing.
	Roster bool
	// Replies marks an anonymous consumer of replies. Under [Replies.Direct] the
	// destination is a new address, which lasts as long as the consumer.
	Replies bool
	// Concurrency is how many messages the host handles side by side.
	Concurrency int
	// Window is the most that the host holds unsettled. A binder needs to fetch
	// this much ahead, and should not fetch much more.
	Window Limit
	// FirstWindow is above 0 if the host will size the window. A [Resizer] then starts with that many messages.
	FirstWindow int
	HeaderMode  HeaderMode
	// Parked binds the group's parked messages instead of its subscription; only binders
	// that declare [Capabilities.Parks] are asked to. Such a consumer creates
	// nothing. It delivers each message that was parked before it was bound,
	// once, and then Receive returns [io.EOF]. [Ack] removes a message, [Replay]
	// and [Return] send it back, and anything else leaves it parked. Settle must
	// still work after io.EOF.
	Parked bool
	// Returned binds the group's return path instead of its subscription; only
	// binders that declare [Capabilities.Returns] see it, beside each subscription
	// of a group. It is read from its oldest message. Each looks as it did, with
	// one more round, and parks where the subscription's messages do.
	Returned bool
	// Waiting reads what [ProducerSpec.Waiting] sends to, from its oldest message, once
	// that exists. Without a Group all such consumers share it, and Options are an output's.
	Waiting string
	// Since, unless it is zero, starts an anonymous consumer at the first messages
	// from that time on. It needs [Capabilities.Seeks].
	Since time.Time
	// Transactional asks for a [Transactor] that delivers only committed messages;
	// only binders that declare [Capabilities.Transactions] see it. The bind fails
	// with [ErrInvalid] if the broker or the settings cannot fence a lost member.
	Transactional bool
	// NativeDecoding asks for payloads to be read as the binder's own deserializer settings say.
	NativeDecoding bool
	// Recall asks the host to give back a partition's deliveries, up to and
	// including a token, because the partition is moving to another member. The
	// host releases those that no handler has started, finishes the others, and
	// so settles them all soon. It does not block, and is never nil.
	Recall func(partition int, through Token)
	// Stalled, unless it is nil, tells the host why some or all of the work makes
	// no progress while the consumer is not broken. Empty text ends the stall.
	Stalled func(reason string)
	// Options holds the values that were set for [Spec.ConsumerOptions].
	Options Options
}

// ResizerWindow is the window that a [Resizer] starts with.
func (c *ConsumerSpec) ResizerWindow() Limit {
	return Limit{Messages: cmp.Or(c.FirstWindow, c.Window.Messages), Bytes: c.Window.Bytes}
}

// Limit bounds a number of messages by count and by [Message.Size].
type Limit struct {
	Messages int
	// Bytes is reached, not checked ahead: the message that crosses it is the
	// last, so one large message always gets through.
	Bytes int
}

// Consumer receives from one subscription. Receive and Settle may run at the
// same time, but neither overlaps itself, and Close overlaps neither.
type Consumer interface {
	// Receive waits for a message, and returns it with any others that are ready,
	// within the limit and in order. When its context ends it returns that error,
	// and loses nothing. Any other error means that the consumer is broken.
	//
	// The caller may change the slice, and the next call may use it again. What
	// a delivery points to must never change.
	Receive(context.Context, Limit) ([]Delivery, error)
	// Settle ends deliveries, in any order, and reports those that it could not
	// end: with [ErrStale] when the token is unknown, used or revoked; otherwise
	// the delivery stays unsettled and can be settled again. The error is for a
	// broken consumer. Settle does not keep the slice.
	Settle(context.Context, []Settlement) ([]Failure, error)
	// Close makes every settlement so far last, gives unsettled deliveries back
	// to the group, and leaves it.
	Close(context.Context) error
}

// Backlogger is a [Consumer] that can count the messages that wait for it: those
// at the broker, and those that it has fetched and Receive has not returned.
// Backlog may overlap the other methods.
type Backlogger interface {
	Backlog(context.Context) (int64, error)
}

// Watcher is a [Consumer] that can tell of its loss while nobody calls Receive,
// as when the host's window is full. Watch may overlap Receive and Settle.
type Watcher interface {
	// Watch waits until the consumer is broken or the context ends, and says why.
	Watch(context.Context) error
}

// Resizer is a [Consumer] that lets the host fit its window to the handlers and the
// round trip. Resize may overlap Receive and Settle.
type Resizer interface {
	// Resize replaces the count in [ConsumerSpec.Window], as soon as that needs no message to be
	// given back or reordered. If the window has to cover a round trip to the broker, it makes one,
	// which the host times. The first call may return [errors.ErrUnsupported], and the consumer then
	// has had, and keeps, the spec's Window. Any other error means that the consumer is broken.
	Resize(ctx context.Context, messages int) error
}

// Token identifies one delivery. Each is greater than zero and than all that
// its consumer issued before, also when a message is delivered again. A
// [Ledger] issues them.
type Token uint64

// Action is how a delivery ends.
type Action uint8

const (
	// Ack removes the message from the group.
	Ack Action = iota + 1
	// Release gives the message back, to be delivered again to any member,
	// ahead of those that the binder has not fetched yet.
	Release
	// Park moves the message to the group's dead-letter destination, and acks
	// it once the copy is confirmed. For a binder that does not declare
	// [Capabilities.Parks] the host does this with a producer and an Ack.
	Park
	// Replay copies a parked message to its destination, or to its group alone
	// under [Capabilities.ReplaysToGroup], and removes it once the copy is
	// confirmed. See [ConsumerSpec.Parked].
	Replay
	// Return is like Replay, but copies to the group's return path, or else fails
	// with [ErrNoReader]. See [Capabilities.Returns].
	Return
)

// Settlement ends one delivery.
type Settlement struct {
	Token  Token
	Action Action
	// Reason says why the message is parked.
	Reason string
}

// Failure is a settlement that did not take effect.
type Failure struct {
	Token Token
	Err   error
}
