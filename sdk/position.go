package sdk

import (
	"context"
	"time"
)

// NoOffset is the offset of a position in a queue, which has none.
const NoOffset = -1

// Position is where a group stands in one partition.
type Position struct {
	Destination string
	// Partition is [NoPartition] in a subscription that has none.
	Partition int
	// Offset is that of the next message to handle, or [NoOffset].
	Offset int64
	// Backlog counts the messages from there on. It may leave out those that members hold.
	Backlog int64
	// Consumers counts those that read the partition, and Owner names the one, if the broker does.
	Consumers int
	Owner     string
}

// LagReporter is a [Binder] that can tell how far a group is behind.
type LagReporter interface {
	// Lag describes every partition of a consumer's group. It joins nothing,
	// creates nothing, and wraps [ErrInvalid] if the group has no subscription.
	// With [ConsumerSpec.Parked] the backlogs add up to the group's parked messages, and none is no error.
	// Without [Capabilities.Parks] it then names the host's own dead-letter subscription, which may not exist yet.
	Lag(context.Context, ConsumerSpec) ([]Position, error)
}

// Seeker is a [Binder] with a log, which declares [Capabilities.Seeks].
type Seeker interface {
	LagReporter
	// Locate is like Lag, for a group that stood at each partition's first
	// message from that time on, or at the end where there is none.
	Locate(context.Context, ConsumerSpec, time.Time) ([]Position, error)
	// Seek moves a group to the offsets that Locate gave, so that it handles every
	// message from there on. It changes nothing, and fails, while the group has members.
	Seek(context.Context, ConsumerSpec, []Position) error
}
