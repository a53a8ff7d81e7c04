package fetch

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

// doubtful reports whether the partition has a new leader, whose log may lack what was read.
func (c *claim) doubtful() bool { return c.epoch != client.NoEpoch && c.validated != c.leaderEpoch }

// vouched reports whether a leader has confirmed the position, or it has no epoch to confirm.
func (c *claim) vouched() bool { return c.epoch == client.NoEpoch || c.validated != client.NoEpoch }

// validate asks a leader where its log parts from the one that was read, and moves the claims back to there.
func (c *Consumer) validate(ctx context.Context, f *fetcher, asked map[client.TopicPartition]*claim, positions poll.Asks) error {
	ends, err := c.sourceOf(f).EpochEnds(ctx, positions)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for at, from := range positions {
		claim := asked[at]
		end, answered := ends[at]
		switch {
		case !c.current(f, claim, from.Offset):
			continue
		case !answered:
			c.setAside(claim, wire.ErrMalformed)
			continue
		case end.Code != sarama.ErrNoError:
			c.failClaim(claim, client.Check(end.Code, "topic", at.Topic))
			continue
		case end.Epoch == client.NoEpoch && from.Epoch <= from.LeaderEpoch: // the log is in a format without epochs
		case end.Epoch == client.NoEpoch && (claim.problem == nil || time.Since(claim.failing) < c.Props.RequestTimeout):
			c.setAside(claim, sarama.ErrUnknownLeaderEpoch) // this leader may have been replaced, and not know it yet
			continue
		case end.Epoch == client.NoEpoch: // what was read was another log
			c.truncate(claim, 0)
			claim.epoch = client.NoEpoch
		case end.Epoch < from.Epoch:
			c.truncate(claim, min(end.Offset, claim.epochStart))
			claim.epoch, claim.epochStart = end.Epoch, math.MaxInt64
		default:
			c.truncate(claim, end.Offset)
		}
		claim.validated, claim.problem = from.LeaderEpoch, nil
	}
	c.arrived.Raise() // a listing may be at its end
	return nil
}

// truncate forgets what is known of a claim's records from an offset on, since others have taken their places.
func (c *Consumer) truncate(claim *claim, end int64) {
	if !claim.tracker.Truncate(end) {
		return
	}
	c.Logger.Warn("the broker has truncated the log below what the group had read; going on from where the logs part",
		"binding", c.Spec.Binding, "topic", claim.Topic, "partition", claim.Partition, "position", claim.offset, "offset", end)
	c.dropFresh(claim, end)
	claim.released = slices.DeleteFunc(claim.released, func(record Record) bool { return record.Offset() >= end })
	for token, record := range c.ledger.All() {
		if record.claim == claim && record.Offset() >= end {
			c.truncated[token] = true
		}
	}
	claim.offset, claim.uncommitted = min(claim.offset, end), true
	c.dirty.Raise()
	c.wakeFetchers() // the others may have waited for this room
}

// restartOldest moves a claim whose position is outside the log to the oldest record.
func (c *Consumer) restartOldest(ctx context.Context, f *fetcher, claim *claim, from poll.Ask) error {
	leaders := client.Layout{claim.Topic: slices.Repeat([]string{f.address}, int(claim.Partition)+1)}
	firsts, err := c.Cluster.OffsetsAt(ctx, leaders, []client.TopicPartition{claim.TopicPartition}, sarama.OffsetOldest, c.isolation)
	if err != nil {
		return err
	}
	first := firsts[claim.TopicPartition]
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.current(f, claim, from.Offset) {
		return nil
	}
	if !c.Spec.Parked {
		c.Logger.Warn("the group's position is no longer in the log; going on from the oldest record",
			"binding", c.Spec.Binding, "topic", claim.Topic, "partition", claim.Partition, "position", from.Offset, "oldest", first)
	}
	if first < from.Offset {
		c.truncate(claim, first)
	}
	c.store(chunk{claim: claim, next: first, epoch: client.NoEpoch}, from)
	return nil
}
