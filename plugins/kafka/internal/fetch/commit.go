package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
)

const (
	// maxNoteBytes is within the default of the broker's offset.metadata.max.bytes.
	maxNoteBytes = 4000
	// commitPause spaces background commits, unless commitBurst acks come sooner.
	commitPause = 20 * time.Millisecond
	commitBurst = 8192
	// uncommittedWindows bounds what has been delivered and not yet committed.
	uncommittedWindows = 8
	// timedCommitPause is Spring's for the ack mode TIME.
	timedCommitPause = 5 * time.Second
)

func (c *Consumer) commitInBackground() {
	pause, early := commitPause, c.overdue
	if c.AckMode == "TIME" {
		pause, early = timedCommitPause, nil
	}
	if c.Store != nil {
		pause = markerPause
	}
	for c.dirty.Wait(c.ctx, nil) {
		c.commitOrFail()
		early.Wait(c.ctx, time.After(pause))
	}
}

func (c *Consumer) recommitAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		claim.uncommitted = claim.tracker != nil
	}
	c.dirty.Raise()
}

func (c *Consumer) commitOrFail() {
	// The heartbeat learns of a rebalance too, and the next generation commits again.
	if err := c.commit(); err != nil && !group.MustRejoin(err) {
		c.Fail(err)
	}
}

// commit stores the positions that have moved.
func (c *Consumer) commit() error {
	c.committing.Lock()
	defer c.committing.Unlock()
	c.checkBeforeCommit(c.commitCtx, func(claim *claim) bool { return claim.uncommitted })
	for {
		err := c.commitOnce()
		if !c.shortenNotes(err) {
			return err
		}
	}
}

// checkBeforeCommit allows for the round trip, by which even a new check is old when the commit
// arrives. The commit finds out for itself whether the coordinator or a topic is gone.
func (c *Consumer) checkBeforeCommit(ctx context.Context, picked func(*claim) bool) {
	_ = c.checkTopics(ctx, c.Cluster.KnownCoordinator(c.Group), c.unwatched(watchGap+c.Cluster.RoundTrip(), picked))
}

// shortenNotes reports whether a commit that has failed is worth another try with shorter notes.
func (c *Consumer) shortenNotes(err error) bool {
	if !group.NoteTooLarge(err) || c.noteBytes == 0 || c.Spec.Parked {
		return false
	}
	c.noteBytes /= 2
	return true
}

// commitOf needs both locks.
func (c *Consumer) commitOf(claim *claim, tracker *offsets.Tracker) group.Commit {
	note, _ := tracker.Note(c.noteBytes)
	if c.noteBytes > 0 {
		note += c.Mark(claim.Topic, c.as.ID)
	}
	// The epoch is the last that was fetched, so that it vouches for the note too.
	return group.Commit{Offset: tracker.Position(), Note: note + c.resetMark, Epoch: claim.epoch}
}

func (c *Consumer) commitOnce() (err error) {
	c.mu.Lock()
	as, commits, claims := c.as, map[client.TopicPartition]group.Commit{}, []*claim(nil)
	for at, claim := range c.claims {
		if claim.uncommitted {
			commits[at], claims = c.commitOf(claim, claim.tracker), append(claims, claim)
			claim.uncommitted = false
		}
	}
	finished := c.finished
	c.acks = 0
	c.mu.Unlock()
	if len(commits) > 0 {
		c.stalls.begin(stalledByCommit, "a commit waits for the group's coordinator")
		if c.Store != nil {
			err = c.Store(c.commitCtx, as, commits)
		} else {
			err = group.StoreCommits(c.commitCtx, c.Cluster, as, commits, c.Spec.Parked)
		}
		c.stalls.end(stalledByCommit)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range claims {
		claim.uncommitted, claim.startStored = claim.uncommitted || err != nil, claim.startStored || err == nil
	}
	switch {
	case err == nil:
		c.stored = finished
		c.arrived.Raise() // there is headroom again
		return nil
	case as.Generation == group.NoGeneration && group.MustRejoin(err):
		return fmt.Errorf("group %q has members that rebalance, so it takes no commits from outside (%s); "+
			"give all its members the same auto-rebalance-enabled", as.Group, err.Error())
	}
	return fmt.Errorf("committing offsets: %w", err)
}

var errScattered = errors.New("too many parked messages have been removed from among ones that stay; " +
	"remove or replay the oldest of this partition first")

// WithinNote fails the settlements whose removal would not fit in a commit.
func (c *Consumer) WithinNote(settlements []sdk.Settlement, removes func(sdk.Settlement) bool) (kept []sdk.Settlement, failures []sdk.Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	trials := map[*claim]*offsets.Tracker{}
	for _, settlement := range settlements {
		if record, ok := c.ledger.Get(settlement.Token); ok && removes(settlement) {
			trial := cmp.Or(trials[record.claim], record.claim.tracker).Clone()
			trial.Finish(record.Offset())
			if _, fits := trial.Note(maxNoteBytes); !fits && trial.Position() <= record.Offset() {
				failures = append(failures, sdk.Failure{Token: settlement.Token, Err: errScattered})
				continue
			}
			trials[record.claim] = trial
		}
		kept = append(kept, settlement)
	}
	return kept, failures
}

// Positions returns the offset before which all is finished, for each partition whose position is not in doubt.
func (c *Consumer) Positions() map[client.TopicPartition]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	positions := map[client.TopicPartition]int64{}
	for at, claim := range c.claims {
		if claim.tracker != nil && claim.vouched() && !claim.doubtful() && claim.problem == nil {
			positions[at] = claim.tracker.Position()
		}
	}
	return positions
}
