package fetch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
	"github.com/streamhost/streamhost/sdk/wake"
)

// markerPause spaces the transactions that only move a position past markers and aborted records.
const markerPause = 500 * time.Millisecond

// Store commits positions in a transaction.
type Store func(context.Context, group.Membership, map[client.TopicPartition]group.Commit) error

var (
	errOutdated         = errors.New("the group has moved on to another generation")
	errMissedGeneration = errors.New("this member has missed a generation of its group, in which others may have read its partitions")
)

// Transact finishes deliveries through a store that adds their results. While the
// group refuses the member's generation, it waits for the next or for the deliveries to be revoked.
func (c *Consumer) Transact(ctx context.Context, settlements []sdk.Settlement, store Store) error {
	c.stalls.begin(stalledByTransaction, "a transaction waits for the brokers, or for a rebalance to end")
	defer c.stalls.end(stalledByTransaction)
	var refused group.Membership
	for pauses := client.NewBackOff(); ; {
		as, err := c.transactOnce(ctx, settlements, store, refused)
		_, aborted := errors.AsType[*sdk.AbortError](err)
		switch {
		case err == nil || aborted:
			return err
		case errors.Is(err, errOutdated), client.IsAny(err, sarama.ErrRebalanceInProgress):
		case group.MustRejoin(err) && c.member != nil:
			refused = as
		default:
			c.Fail(err)
			return err
		}
		if !wake.Sleep(ctx, pauses.NextBackOff()) {
			return ctx.Err()
		}
	}
}

func (c *Consumer) transactOnce(ctx context.Context, settlements []sdk.Settlement, store Store, refused group.Membership) (as group.Membership, err error) {
	c.committing.Lock()
	defer c.committing.Unlock()
	c.checkBeforeCommit(ctx, func(claim *claim) bool { return claim.unsettled.Messages > 0 })
	for again := true; again; again = c.shortenNotes(err) {
		c.mu.Lock()
		as = c.as
		t, planErr := c.planTransaction(settlements)
		c.mu.Unlock()
		if planErr != nil {
			return as, planErr
		} else if as == refused {
			return as, errOutdated
		}
		if err = store(ctx, as, t.commits); err == nil {
			c.finishTransaction(settlements, t)
		}
	}
	return as, err
}

// transaction is what some settlements come to.
type transaction struct {
	records []Record // one for each
	commits map[client.TopicPartition]group.Commit
}

// planTransaction leaves the trackers as they are, so that no other commit can pass a record whose results are not stored.
func (c *Consumer) planTransaction(settlements []sdk.Settlement) (t transaction, _ error) {
	if err := c.Broken(); err != nil {
		return t, err
	}
	var stale []sdk.Failure
	var ahead []Record
	trials := map[*claim]*offsets.Tracker{}
	t.records = make([]Record, len(settlements))
	for i, s := range settlements {
		record, held := c.ledger.Get(s.Token)
		if !held {
			stale = append(stale, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
			continue
		}
		trial := trials[record.claim]
		if trial == nil {
			trial = record.claim.tracker.Clone()
			trials[record.claim] = trial
		}
		t.records[i] = record
		if c.truncated[s.Token] {
			continue
		}
		trial.Finish(record.Offset())
		if record.Offset() >= trial.Position() {
			ahead = append(ahead, record)
		}
	}
	if len(stale) > 0 {
		return t, &sdk.AbortError{Settlements: stale}
	}
	for _, record := range ahead {
		if position := trials[record.claim].Position(); position <= record.Offset() {
			return t, fmt.Errorf("a transaction cannot settle offset %d of partition %d of topic %q before offset %d",
				record.Offset(), record.claim.Partition, record.claim.Topic, position)
		}
	}
	t.commits = map[client.TopicPartition]group.Commit{}
	for claim, trial := range trials {
		t.commits[claim.TopicPartition] = c.commitOf(claim, trial)
	}
	return t, nil
}

// finishTransaction also finishes the records whose tokens a rebalance has ended
// meanwhile, or the commit that follows it would move their position back.
func (c *Consumer) finishTransaction(settlements []sdk.Settlement, t transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, record := range t.records {
		if c.end(settlements[i].Token, true) != nil {
			record.claim.tracker.Finish(record.Offset())
		}
	}
	for at, commit := range t.commits {
		if claim := c.claims[at]; claim != nil && claim.tracker != nil {
			claim.uncommitted = c.commitOf(claim, claim.tracker) != commit
			if claim.uncommitted {
				c.dirty.Raise()
			}
		}
	}
	c.acks, c.stored = 0, c.finished
	c.announce()
	c.arrived.Raise()
}
