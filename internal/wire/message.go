package wire

import (
	"math"
	"time"
)

// MaxMessageBytes is the largest message that fits a gRPC frame.
const MaxMessageBytes = math.MaxInt32 - 2*frameBytes

// frameBytes is the size at which a frame takes no further message. The small
// message that crosses it still fits a buffer of 256 KiB.
const frameBytes = 240 << 10

// noPartition is the value of an absent partition.
const noPartition = -1

// Message is the protocol's Message, in a form that needs no allocation. The sdk
// has the same type, but imports this package.
type Message struct {
	Payload, Key                []byte
	ContentType, Headers, Route string
	Partition                   int
	Delay, TTL                  time.Duration
}

// Delivery is the protocol's Delivery.
type Delivery struct {
	Message
	Token                 uint64
	Source, Reason, Fault string
	BrokerID              string
	Offset                int64
	Time                  time.Time
	Redelivered           bool
	Rounds                int
}

// Tags, as they stand on the wire: a field's number and its type, in one byte.
const (
	varint    = 0
	delimited = 2

	tagStage    = 14<<3 | delimited // ConsumeRequest.stage
	tagHotFrame = 2<<3 | delimited  // ProduceRequest.batch and ConsumeResponse.deliveries

	tagBatchID      = 1<<3 | varint
	tagBatchMessage = 2<<3 | delimited
	tagDelivery     = 1<<3 | delimited

	tagPayload     = 1<<3 | delimited
	tagKey         = 2<<3 | delimited
	tagContentType = 3<<3 | delimited
	tagHeaders     = 4<<3 | delimited
	tagPartition   = 5<<3 | varint
	tagRoute       = 6<<3 | delimited
	tagDelay       = 7<<3 | varint
	tagTTL         = 8<<3 | varint

	tagMessage     = 1<<3 | delimited
	tagToken       = 2<<3 | varint
	tagSource      = 3<<3 | delimited
	tagOffset      = 4<<3 | varint
	tagTime        = 5<<3 | delimited
	tagRedelivered = 6<<3 | varint
	tagRounds      = 7<<3 | varint
	tagReason      = 8<<3 | delimited
	tagFault       = 9<<3 | delimited
	tagBrokerID    = 10<<3 | delimited

	tagSeconds = 1<<3 | varint
	tagNanos   = 2<<3 | varint
)
