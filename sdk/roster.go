package sdk

import "context"

// NoRank is the rank of a member that has none for the moment. It keeps the partitions that it has.
const NoRank = -1

// Roster is a [Consumer] that delivers nothing, and tells the host about its
// group; see [ConsumerSpec.Roster]. From that the host shares out partitions,
// and reports those that nobody reads. Rank and Partitions may overlap each other.
// After an error from Rank, the host closes the roster and binds another.
type Roster interface {
	Consumer
	// Rank returns how many live members the group has, and this one's number
	// among them, from 0. The first call joins them, until Close or the member's
	// death. The host calls it several times a second, so it can renew a lease.
	//
	// The answer may be out of date, since it decides only who asks for a
	// partition. The fewer ranks change when a member comes or goes, the fewer
	// partitions move.
	Rank(context.Context) (rank, members int, err error)
	// Partitions describes the group's subscriptions, from partition 0 to the last that exists.
	Partitions(context.Context) ([]PartitionState, error)
}

// PartitionState describes a group's subscription to one partition.
type PartitionState struct {
	// Messages counts those that wait.
	Messages int
	// Consumers counts those of any software.
	Consumers int
}

// NoDeliveries has the Receive and Settle of a [Roster], for embedding.
type NoDeliveries struct{}

// Receive waits for its context to end.
func (NoDeliveries) Receive(ctx context.Context, _ Limit) ([]Delivery, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// Settle finds every token stale.
func (NoDeliveries) Settle(_ context.Context, settlements []Settlement) (failures []Failure, _ error) {
	for _, s := range settlements {
		failures = append(failures, Failure{Token: s.Token, Err: ErrStale})
	}
	return failures, nil
}
