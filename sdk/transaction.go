package sdk

import (
	"context"
	"fmt"
)

// Transactor is a [Consumer] that stores messages and settles deliveries in one
// step. See [ConsumerSpec.Transactional]. Transact overlaps other methods as
// Settle does, and never overlaps Settle, which works as on any consumer.
type Transactor interface {
	// Transact makes all of a transaction take effect, or none of it. It commits
	// only while the deliveries are still this member's, so that no other member
	// can commit them too. Readers of committed messages see nothing before that.
	//
	// It returns nil once the transaction is committed, and an [*AbortError] if
	// some of its parts kept it from that. With any other error the outcome is
	// unknown, and the consumer is broken.
	Transact(context.Context, Transaction) error
}

// Transaction is what commits together.
type Transaction struct {
	Outputs []Output
	// Settlements is never empty. Each is an [Ack] or, under [Capabilities.Parks],
	// a [Park] whose copy is part of the transaction. With each delivery of a
	// partition, the host settles or has settled all earlier ones.
	Settlements []Settlement
}

// Output is a transaction's messages for one destination, in order. The binder
// prepares the destination and stores them as it does for a producer with that
// spec, whose functions it does not call.
type Output struct {
	Spec     ProducerSpec
	Messages []Message
}

// AbortError says that nothing of a transaction took effect, and names at least
// one part that is to blame. The consumer is not broken.
type AbortError struct {
	// Settlements are as those that [Consumer.Settle] reports.
	Settlements []Failure
	Messages    []MessageFailure
}

// MessageFailure is a message that was refused, or turned away with [ErrFull].
type MessageFailure struct {
	// Output is a place in [Transaction.Outputs], and Index one in its messages.
	Output, Index int
	Err           error
}

func (e *AbortError) Error() string {
	var first error
	if len(e.Messages) > 0 {
		first = e.Messages[0].Err
	} else if len(e.Settlements) > 0 {
		first = e.Settlements[0].Err
	}
	return fmt.Sprintf("the transaction was aborted: %v", first)
}
