package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// Transact implements [sdk.Transactor], by holding the locks of all its destinations.
// A queue that has any room takes the whole transaction, so that one of any size can commit.
func (c *consumer) Transact(_ context.Context, transaction sdk.Transaction) error {
	var producers []*producer
	involved := []*destination{c.queue.destination}
	for _, output := range transaction.Outputs {
		p := c.broker.newProducer(output.Spec)
		p.warned = true // the host reports a transaction that waits
		producers, involved = append(producers, p), append(involved, p.destination)
	}
	slices.SortFunc(involved, func(a, b *destination) int { return cmp.Compare(a.name, b.name) })
	involved = slices.Compact(involved)
	for _, d := range involved {
		d.mu.Lock()
		defer d.mu.Unlock()
	}
	if c.queue.removed {
		return errRemoved
	}
	if aborted := c.check(transaction, producers); aborted != nil {
		return aborted
	}
	for i, p := range producers {
		for _, message := range transaction.Outputs[i].Messages {
			_ = p.route(&message, p.partitionOf(&message)) // check has found no refusal
		}
	}
	for _, s := range transaction.Settlements {
		if acked, ok := c.unsettled.Take(s.Token); ok {
			c.queue.forget(acked)
		}
	}
	for _, d := range involved {
		for _, q := range d.queues {
			q.dispatch()
		}
	}
	return nil
}

// check returns what keeps a transaction from committing, or nil.
func (c *consumer) check(transaction sdk.Transaction, producers []*producer) *sdk.AbortError {
	var aborted sdk.AbortError
	for _, s := range transaction.Settlements {
		switch _, held := c.unsettled.Get(s.Token); {
		case !held:
			aborted.Settlements = append(aborted.Settlements, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action != sdk.Ack:
			aborted.Settlements = append(aborted.Settlements, sdk.Failure{Token: s.Token, Err: fmt.Errorf("action %d: %w", s.Action, errors.ErrUnsupported)})
		}
	}
	for output, p := range producers {
		for i, message := range transaction.Outputs[output].Messages {
			partition := p.partitionOf(&message)
			err := p.refusal(&message, partition)
			if err == nil && !p.hasRoom(partition) {
				err = fmt.Errorf("%q: %w", p.destination.name, sdk.ErrFull)
			}
			if err != nil {
				aborted.Messages = append(aborted.Messages, sdk.MessageFailure{Output: output, Index: i, Err: err})
			}
		}
	}
	if len(aborted.Settlements)+len(aborted.Messages) == 0 {
		return nil
	}
	return &aborted
}
