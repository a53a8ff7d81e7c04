package kafka

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"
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

func (c *consumer) commitInBackground() {
	pause, early := commitPause, c.overdue
	if c.options.AckMode == "TIME" {
		pause, early = timedCommitPause, nil
	}
	for await(c.ctx, c.dirty, nil) {
		c.commitOrFail()
		await(c.ctx, early, time.After(pause))
	}
}

func (c *consumer) recommitAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		claim.uncommitted = claim.tracker != nil
	}
	c.dirty.Raise()
}

func (c *consumer) commitOrFail() {
	// The heartbeat learns of a rebalance too, and the next generation commits again.
	if err := c.commit(); err != nil && !mustRejoin(err) {
		c.fail(err)
	}
}

// commit stores the positions that have moved.
func (c *consumer) commit() error {
	c.committing.Lock()
	defer c.committing.Unlock()
	// The commit finds out for itself whether the coordinator or a topic is gone.
	_ = c.checkTopics(c.commitCtx, c.cluster.knownCoordinator(c.group), func(claim *claim) bool { return claim.uncommitted })
	for {
		err := c.commitOnce()
		if !isAny(err, sarama.ErrOffsetMetadataTooLarge, sarama.ErrInvalidCommitOffsetSize) || c.noteBytes == 0 || c.spec.Parked {
			return err
		}
		c.noteBytes /= 2
	}
}

func (c *consumer) commitOnce() (err error) {
	c.mu.Lock()
	as, commits, claims := c.as, map[place]commit{}, []*claim(nil)
	for at, claim := range c.claims {
		if claim.uncommitted {
			// The epoch is the last that was fetched, so that it vouches for the note too.
			note, _ := claim.tracker.Note(c.noteBytes)
			if c.noteBytes > 0 {
				note += c.readerMark(at.topic, as)
			}
			commits[at], claims = commit{claim.tracker.Position(), note + c.resetMark, claim.epoch}, append(claims, claim)
			claim.uncommitted = false
		}
	}
	finished := c.finished
	c.acks = 0
	c.mu.Unlock()
	if len(commits) > 0 {
		c.stalls.begin(stalledByCommit, "a commit waits for the group's coordinator")
		err = c.cluster.storeCommits(c.commitCtx, as, commits, c.spec.Parked)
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
	case as.generation == noGeneration && mustRejoin(err):
		return fmt.Errorf("group %q has members that rebalance, so it takes no commits from outside (%s); "+
			"give all its members the same auto-rebalance-enabled", as.group, err.Error())
	}
	return fmt.Errorf("committing offsets: %w", err)
}
