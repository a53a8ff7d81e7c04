package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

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

// claim is a partition that this consumer reads. The consumer's lock guards it.
type claim struct {
	place
	topicID     sarama.Uuid
	seen        time.Time // when the topic was last known to be that one
	leader      string
	next        int64 // the offset to fetch
	tracker     *offsets.Tracker
	uncommitted bool

	fresh     []fetched // not delivered yet
	released  []fetched // to deliver again first, in order
	bytes     int       // the memory behind fresh
	lastHaul  int       // how many records the last fetch brought
	unsettled int
	lastToken sdk.Token
}

func (c *claim) waiting() int { return len(c.fresh) + len(c.released) }

func (c *claim) release(record fetched) {
	i, _ := slices.BinarySearchFunc(c.released, record, func(a, b fetched) int { return cmp.Compare(a.offset(), b.offset()) })
	c.released = slices.Insert(c.released, i, record)
}

// startReading lets claims be fetched and delivered, until the context ends.
func (c *consumer) startReading(ctx context.Context, as membership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.as, c.fetchers, c.revoking = as, newCrew(ctx, c.fetchFrom), false
}

// claim starts to read those of the partitions that are new, and commits where it starts.
func (c *consumer) claim(ctx context.Context, places []place) error {
	c.mu.Lock()
	places = slices.DeleteFunc(places, func(at place) bool { return c.claims[at] != nil })
	c.mu.Unlock()
	if len(places) == 0 {
		return nil
	}
	commits, firsts, err := c.positions(ctx, places)
	if err != nil {
		return err
	}
	ends, err := c.cluster.listOffsets(ctx, places, sarama.OffsetNewest, sarama.ReadUncommitted)
	if err != nil {
		return err
	}
	found, ids, err := c.cluster.describe(ctx, topicsOf(places))
	if err != nil {
		return err
	}
	var claims []*claim
	for _, at := range places {
		from, known := commits[at]
		switch {
		case !known && c.start == "none":
			return invalid("group %q has no position in topic %q, and auto.offset.reset is none; set start-offset", c.group, at.topic)
		case !known || c.options.ResetOffsets && !c.isReady() && !strings.HasSuffix(from.note, c.resetMark):
			// A partition that has no end on record was made after the binding, so all of it is new.
			if from = (commit{offset: firsts[at]}); c.start == "latest" {
				from.offset = max(from.offset, c.ends[at])
			}
		case from.offset < firsts[at] || from.offset > ends[at]:
			c.warnOutOfRange(at, from.offset, firsts[at])
			if from.offset > ends[at] {
				from = commit{offset: firsts[at]}
			}
		}
		note, _, _ := strings.Cut(from.note, " ")
		tracker := offsets.New(from.offset, note)
		tracker.Skip(firsts[at])
		claims = append(claims, &claim{
			place: at, topicID: ids[at.topic], seen: time.Now(), leader: found.leader(at), next: tracker.Position(), tracker: tracker,
			uncommitted: !c.spec.Parked && (!known || c.resetMark != "" || tracker.Position() != commits[at].offset),
		})
	}
	c.mu.Lock()
	for _, claim := range claims {
		c.claims[claim.place] = claim
		claim.uncommitted = claim.uncommitted || !strings.Contains(commits[claim.place].note, c.readerMark(claim.topic, c.as))
	}
	c.mu.Unlock()
	// Nothing is delivered before the start is safe, or a restart could pass it.
	if err := c.commit(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wakeFetchers()
	return nil
}

func (c *consumer) isReady() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

func (c *consumer) warnOutOfRange(at place, position, first int64) {
	if !c.spec.Parked {
		c.binder.config.Logger.Warn("the group's position is no longer in the log; going on from the oldest record",
			"binding", c.spec.Binding, "topic", at.topic, "partition", at.partition, "position", position, "oldest", first)
	}
}

// revoke gives up all partitions. While they are still held, it first waits for
// what is being handled, and commits it.
func (c *consumer) revoke(held context.Context) error {
	c.mu.Lock()
	c.revoking = true
	fetchers, recalls := c.fetchers, map[int]sdk.Token{}
	for _, claim := range c.claims {
		if partition := int(claim.partition); claim.unsettled > 0 {
			recalls[partition] = max(recalls[partition], claim.lastToken)
		}
	}
	c.mu.Unlock()
	fetchers.running.Wait()
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx) // Close commits
	}
	for partition, through := range recalls {
		c.spec.Recall(partition, through)
	}
	patience, cancel := context.WithTimeout(held, c.props.RebalanceTimeout/10*9)
	defer cancel()
	for c.ledger.Len() > 0 && patience.Err() == nil {
		c.settled.wait(patience)
	}
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	// Tokens die first, so that no ack is taken which the commit would miss.
	c.mu.Lock()
	for token := range c.ledger.All() {
		c.ledger.Take(token)
	}
	c.mu.Unlock()
	if err := c.commit(); mustRejoin(err) {
		c.binder.config.Logger.Warn("the group went on without this member, so some messages may be delivered again",
			"binding", c.spec.Binding, "error", err)
	} else if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.claims)
	c.buffered, c.stored = 0, c.finished
	return nil
}

func (c *consumer) commitInBackground() {
	pause, early := commitPause, c.overdue
	if c.options.AckMode == "TIME" {
		pause, early = timedCommitPause, nil
	}
	for c.dirty.wait(c.ctx) {
		c.commitOrFail()
		sleep(c.ctx, pause, early)
	}
}

func (c *consumer) recommitAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.claims {
		claim.uncommitted = true
	}
	c.dirty.raise()
}

func (c *consumer) commitOrFail() {
	// The heartbeat learns of a rebalance too, and acts on it.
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
		if !isAny(err, sarama.ErrOffsetMetadataTooLarge) || c.noteBytes == 0 || c.spec.Parked {
			return err
		}
		c.noteBytes /= 2
	}
}

func (c *consumer) commitOnce() error {
	c.mu.Lock()
	as, commits, claims := c.as, map[place]commit{}, []*claim(nil)
	for at, claim := range c.claims {
		if claim.uncommitted {
			note, _ := claim.tracker.Note(c.noteBytes)
			if c.noteBytes > 0 {
				note += c.readerMark(at.topic, as)
			}
			commits[at], claims = commit{claim.tracker.Position(), note + c.resetMark}, append(claims, claim)
			claim.uncommitted = false
		}
	}
	finished := c.finished
	c.acks = 0
	c.mu.Unlock()
	if len(commits) == 0 {
		return nil
	}
	err := c.cluster.storeCommits(c.commitCtx, as, commits, c.spec.Parked)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.stored = max(c.stored, finished)
		c.arrived.raise() // there is headroom again
		return nil
	}
	for _, claim := range claims {
		claim.uncommitted = true
	}
	if as.generation == noGeneration && mustRejoin(err) {
		return fmt.Errorf("group %q has members that rebalance, so it takes no commits from outside (%s); "+
			"give all its members the same auto-rebalance-enabled", as.group, err.Error())
	}
	return fmt.Errorf("committing offsets: %w", err)
}
