package sdk

import (
	"bytes"
	"strings"
	"time"
)

// NoPartition marks a delivery from a subscription that has no partitions.
const NoPartition = -1

// Message is what a producer sends. In Payload and Key, nil differs from empty.
type Message struct {
	Payload     []byte
	Key         []byte
	ContentType string
	Headers     Headers
	// Partition is the host's choice when [ProducerSpec.Partitioned] is set, and
	// means nothing to other producers. In a delivery it is the partition whose
	// order the host must keep, or [NoPartition].
	Partition int
	// Route is the broker's own address within the destination, such as a
	// routing key. The host fills it from an option with [RoleRoute].
	Route string
	// Delay holds the message back. It needs [Capabilities.Delay].
	Delay time.Duration
	// TTL lets the broker discard the message if it has not been delivered
	// within this time. It needs [Capabilities.Expiry].
	TTL time.Duration
}

// Size is what the message counts against limits on bytes.
func (m *Message) Size() int {
	return len(m.Payload) + len(m.Key) + len(m.ContentType) + len(m.Headers.packed) + len(m.Route)
}

// Clone returns a copy that shares no memory with the message. Messages that
// arrive together share a buffer, which any one of them keeps alive.
func (m *Message) Clone() Message {
	clone := *m
	clone.Payload, clone.Key, clone.Headers.packed = bytes.Clone(m.Payload), bytes.Clone(m.Key), strings.Clone(m.Headers.packed)
	clone.ContentType, clone.Route = strings.Clone(m.ContentType), strings.Clone(m.Route)
	return clone
}

// Delivery is a received message. Only Message and Token are required.
type Delivery struct {
	Message
	Token Token
	// Source is the destination that the message came from, when that differs
	// from the one bound, as with a pattern.
	Source string
	// Offset is the message's position in its partition, in a log.
	Offset int64
	// Time is the broker's timestamp.
	Time time.Time
	// Redelivered is true when the broker knows of an earlier delivery.
	Redelivered bool
	// Rounds counts how often the message has been parked and has come back.
	Rounds int
	// Reason says why the message was parked. See [ConsumerSpec.Parked].
	Reason string
	// Fault says why the binder could not read the message, such as a corrupt
	// batch. The host parks it without calling a handler.
	Fault string
	// BrokerID identifies a message that has no [Message.ID], as its sender's own
	// id or its place in a log does. It is the same in each delivery, also after
	// parking, and no other message of the destination ever has it. In doubt, it is empty.
	BrokerID string
}

// HeaderMode says how headers travel. Modes other than the default need
// [Capabilities.HeaderModes].
type HeaderMode uint8

const (
	// NativeHeaders uses the broker's own headers.
	NativeHeaders HeaderMode = iota
	// NoHeaders writes none.
	NoHeaders
	// EmbeddedHeaders puts them before the payload, in Spring's format.
	EmbeddedHeaders
)
