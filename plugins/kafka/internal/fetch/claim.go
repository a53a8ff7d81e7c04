package fetch

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
)

// position is where a partition is read.
type position struct {
	offset      int64 // the next to fetch
	epoch       int32 // of a leader whose log held all that was read, or client.NoEpoch
	leaderEpoch int32 // of the leader to ask, which refuses if that is not its own
}

// claim is a partition that this consumer reads. The consumer's lock guards it.
type claim struct {
	client.TopicPartition
	topicID sarama.Uuid
	seen    time.Time // when the topic was last known to be that one
	leader  string    // where it is fetched, which may be a follower; empty while it cannot be
	sent    time.Time // when the leader sent it to a follower, or zero
	problem error     // why it could not, until a fetch works
	failing time.Time // since when
	barred  barrier

	position
	epochStart int64 // where the position's epoch began, if that was seen
	validated  int32 // the epoch of the last leader whose log is known to hold the position

	tracker     *offsets.Tracker // nil until the start is known
	reset       bool             // reset-offsets applies to it
	startStored bool             // a restart would not begin later
	uncommitted bool

	fresh    []Record  // not delivered yet
	released []Record  // to deliver again first, in order
	bytes    int       // the memory behind fresh
	shed     bool      // fresh was dropped to make room for other claims
	moved    time.Time // when fresh last began or gave a record

	behind    bool      // the log held more than the last fetch brought
	lastFetch int       // the memory of what that brought
	nextBatch int       // the size of the batch at its position, or a guess; 0 unless it is behind
	asked     time.Time // when it last had its turn among those that are behind

	unsettled sdk.Limit
	lastToken sdk.Token
	revoked   bool // it is moving to another member
	draining  bool // the host is giving back what is unsettled, so nothing may overtake that
}

func newClaim(at client.TopicPartition) *claim {
	return &claim{TopicPartition: at, position: position{epoch: client.NoEpoch, leaderEpoch: client.NoEpoch}, epochStart: math.MaxInt64, validated: client.NoEpoch}
}

func (c *claim) waiting() int { return len(c.fresh) + len(c.released) }

func byOffset(record Record, offset int64) int { return cmp.Compare(record.Offset(), offset) }

func (c *claim) release(record Record) {
	i, _ := slices.BinarySearchFunc(c.released, record.Offset(), byOffset)
	c.released = slices.Insert(c.released, i, record)
}

// dropFresh forgets the records from an offset on that have not been delivered.
func (c *Consumer) dropFresh(claim *claim, from int64) {
	kept, _ := slices.BinarySearchFunc(claim.fresh, from, byOffset)
	freed := claim.bytes - claim.bytes*kept/max(1, len(claim.fresh))
	claim.fresh, claim.bytes, c.buffered = slices.Delete(claim.fresh, kept, len(claim.fresh)), claim.bytes-freed, c.buffered-freed
}

// Assign implements [group.Assignee].
func (c *Consumer) Assign(as group.Membership, partitions []client.TopicPartition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Store != nil && len(c.claims) > 0 && c.member != nil && as.Since > c.as.Generation {
		c.Fail(errMissedGeneration) // the new generation would let it commit them
		return
	}
	for _, at := range partitions {
		if c.claims[at] == nil {
			c.claims[at] = newClaim(at)
			c.claims[at].reset = c.ResetOffsets && c.as.Group == ""
		}
	}
	c.as, c.startCut = as, false
	c.unlocated.Raise()
	c.dirty.Raise()
}

// Revoke implements [group.Assignee].
func (c *Consumer) Revoke(held context.Context, partitions []client.TopicPartition) error {
	if c.ctx.Err() != nil || len(partitions) == 0 {
		return c.Broken() // Close commits
	}
	c.awaitHost(held, c.beginRevoke(partitions))
	if c.ctx.Err() != nil {
		return c.Broken()
	}
	// Tokens die first, so that no ack is taken which the commit would miss.
	c.mu.Lock()
	for token, record := range c.ledger.All() {
		if record.claim.revoked {
			_ = c.end(token, false)
		}
	}
	c.mu.Unlock()
	if err := c.commit(); group.MustRejoin(err) {
		c.Logger.Warn("the group went on without this member, so some messages may be delivered again",
			"binding", c.Spec.Binding, "error", err)
	} else if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range partitions {
		c.dropFresh(c.claims[at], 0)
		delete(c.claims, at)
	}
	for _, claim := range c.claims {
		claim.draining = false
	}
	c.reportProblems()
	c.wakeFetchers()
	c.arrived.Raise()
	return nil
}

// beginRevoke stops the partitions, asks the host for their deliveries, and returns the claims that have some.
// The host knows a partition only by number, so it gives back those of other topics with that number too.
func (c *Consumer) beginRevoke(partitions []client.TopicPartition) (draining []*claim) {
	through := map[int32]sdk.Token{}
	c.mu.Lock()
	for _, at := range partitions {
		c.claims[at].revoked, c.startCut = true, c.startCut || !c.claims[at].startStored
		if c.claims[at].unsettled.Messages > 0 {
			through[at.Partition] = 0
		}
	}
	for _, claim := range c.claims {
		if token, shared := through[claim.Partition]; shared && claim.unsettled.Messages > 0 {
			through[claim.Partition], claim.draining, draining = max(token, claim.lastToken), true, append(draining, claim)
		}
	}
	c.mu.Unlock()
	for partition, token := range through {
		c.Spec.Recall(int(partition), token)
	}
	return draining
}

// awaitHost waits until the claims' deliveries are settled, for as long as the group waits for this member.
func (c *Consumer) awaitHost(held context.Context, claims []*claim) {
	limit := c.Props.RebalanceTimeout / 10 * 9
	patience, cancel := context.WithTimeout(held, limit)
	defer cancel()
	defer c.stalls.end(stalledByHost)
	for slow, logged := time.After(client.StallAfter), false; ; {
		c.mu.Lock()
		claims = slices.DeleteFunc(claims, func(claim *claim) bool { return !claim.draining })
		c.mu.Unlock()
		if len(claims) == 0 {
			return
		}
		what := nameClaims(claims)
		c.stalls.begin(stalledByHost, "a rebalance waits for the handlers that run on "+what)
		select {
		case <-c.settled:
		case <-slow:
			logged = true
			c.Logger.Warn("a rebalance waits for running handlers", "binding", c.Spec.Binding, "partitions", what, "limit", limit)
		case <-patience.Done():
			if logged && held.Err() == nil {
				c.Logger.Warn("the rebalance goes on without the running handlers, so their messages will be delivered again",
					"binding", c.Spec.Binding, "partitions", what)
			}
			return
		}
	}
}

// nameClaims names the first of some claims, which it sorts, and counts the rest.
func nameClaims(claims []*claim) string {
	slices.SortFunc(claims, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	name := fmt.Sprintf("partition %d of topic %q", claims[0].Partition, claims[0].Topic)
	if len(claims) > 1 {
		name += fmt.Sprintf(" and %d more", len(claims)-1)
	}
	return name
}
