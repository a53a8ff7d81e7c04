package kafka

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// doubtful reports whether the partition has a new leader, whose log may lack what was read.
func (c *claim) doubtful() bool { return c.epoch != noEpoch && c.validated != c.leaderEpoch }

// validate asks a leader where its log parts from the one that was read, and moves the claims back to there.
func (c *consumer) validate(ctx context.Context, f *fetcher, asked map[place]*claim, positions map[place]position) error {
	ends, err := c.cluster.epochEnds(ctx, f.address, positions)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for at, from := range positions {
		claim := asked[at]
		end, answered := ends[at]
		switch {
		case !c.current(f, claim, from.offset):
			continue
		case !answered:
			c.setAside(claim, errMalformed)
			continue
		case end.code != sarama.ErrNoError:
			c.failClaim(claim, check(end.code, "topic", at.topic))
			continue
		case end.epoch == noEpoch && from.epoch <= from.leaderEpoch: // the log is in a format without epochs
		case end.epoch == noEpoch && (claim.problem == nil || time.Since(claim.failing) < c.props.RequestTimeout):
			c.setAside(claim, sarama.ErrUnknownLeaderEpoch) // this leader may have been replaced, and not know it yet
			continue
		case end.epoch == noEpoch: // what was read was another log
			c.truncate(claim, 0)
			claim.epoch = noEpoch
		case end.epoch < from.epoch:
			c.truncate(claim, min(end.offset, claim.epochStart))
			claim.epoch, claim.epochStart = end.epoch, math.MaxInt64
		default:
			c.truncate(claim, end.offset)
		}
		claim.validated, claim.problem = from.leaderEpoch, nil
	}
	c.arrived.Raise() // a listing may be at its end
	return nil
}

// truncate forgets what is known of a claim's records from an offset on, since others have taken their places.
func (c *consumer) truncate(claim *claim, end int64) {
	if !claim.tracker.Truncate(end) {
		return
	}
	c.binder.config.Logger.Warn("the broker has truncated the log below what the group had read; going on from where the logs part",
		"binding", c.spec.Binding, "topic", claim.topic, "partition", claim.partition, "position", claim.offset, "offset", end)
	c.dropFresh(claim, end)
	claim.released = slices.DeleteFunc(claim.released, func(record fetched) bool { return record.offset() >= end })
	for token, record := range c.ledger.All() {
		if record.claim == claim && record.offset() >= end {
			if c.truncated == nil {
				c.truncated = map[sdk.Token]bool{}
			}
			c.truncated[token] = true
		}
	}
	claim.offset, claim.uncommitted = min(claim.offset, end), true
	c.dirty.Raise()
}

// restartOldest moves a claim whose position is outside the log to the oldest record.
func (c *consumer) restartOldest(ctx context.Context, f *fetcher, claim *claim, from position) error {
	leaders := layout{claim.topic: slices.Repeat([]string{f.address}, int(claim.partition)+1)}
	firsts, err := c.cluster.offsetsAt(ctx, leaders, []place{claim.place}, sarama.OffsetOldest, c.isolation)
	if err != nil {
		return err
	}
	first := firsts[claim.place]
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.current(f, claim, from.offset) {
		return nil
	}
	if !c.spec.Parked {
		c.binder.config.Logger.Warn("the group's position is no longer in the log; going on from the oldest record",
			"binding", c.spec.Binding, "topic", claim.topic, "partition", claim.partition, "position", from.offset, "oldest", first)
	}
	if first < from.offset {
		c.truncate(claim, first)
	}
	c.store(chunk{claim: claim, next: first, epoch: noEpoch}, from)
	return nil
}
