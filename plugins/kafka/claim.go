package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
)

// claim is a partition that this consumer reads. The consumer's lock guards it.
type claim struct {
	place
	topicID sarama.Uuid
	seen    time.Time // when the topic was last known to be that one
	leader  string    // empty while it cannot be fetched
	problem error     // why it could not, until a fetch works
	failing time.Time // since when

	position
	epochStart int64 // where the position's epoch began, if that was seen
	validated  int32 // the epoch of the last leader whose log is known to hold the position

	tracker     *offsets.Tracker // nil until the start is known
	reset       bool             // reset-offsets applies to it
	startStored bool             // a restart would not begin later
	uncommitted bool

	fresh     []fetched // not delivered yet
	released  []fetched // to deliver again first, in order
	bytes     int       // the memory behind fresh
	lastFetch int       // how many records the last fetch brought
	shed      bool      // fresh was dropped to make room for other claims

	unsettled sdk.Limit
	lastToken sdk.Token
	revoked   bool // it is moving to another member
	recalled  bool // the host is giving back what is unsettled, so nothing may overtake that
}

func newClaim(at place) *claim {
	return &claim{place: at, position: position{epoch: noEpoch, leaderEpoch: noEpoch}, epochStart: math.MaxInt64, validated: noEpoch}
}

func (c *claim) waiting() int { return len(c.fresh) + len(c.released) }

func byOffset(record fetched, offset int64) int { return cmp.Compare(record.offset(), offset) }

func (c *claim) release(record fetched) {
	i, _ := slices.BinarySearchFunc(c.released, record.offset(), byOffset)
	c.released = slices.Insert(c.released, i, record)
}

// dropFresh forgets the records from an offset on that have not been delivered.
func (c *consumer) dropFresh(claim *claim, from int64) {
	kept, _ := slices.BinarySearchFunc(claim.fresh, from, byOffset)
	freed := claim.bytes - claim.bytes*kept/max(1, len(claim.fresh))
	claim.fresh, claim.bytes, c.buffered = slices.Delete(claim.fresh, kept, len(claim.fresh)), claim.bytes-freed, c.buffered-freed
}

// assign implements [assignee].
func (c *consumer) assign(as membership, places []place) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range places {
		if c.claims[at] == nil {
			c.claims[at] = newClaim(at)
			c.claims[at].reset = c.options.ResetOffsets && c.as.group == ""
		}
	}
	c.as, c.startCut = as, false
	c.unlocated.Raise()
	c.dirty.Raise()
}

// revoke implements [assignee].
func (c *consumer) revoke(held context.Context, places []place) error {
	if c.ctx.Err() != nil || len(places) == 0 {
		return context.Cause(c.ctx) // Close commits
	}
	c.awaitHost(held, c.recall(places))
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	// Tokens die first, so that no ack is taken which the commit would miss.
	c.mu.Lock()
	for token, record := range c.ledger.All() {
		if record.claim.revoked {
			_ = c.end(token, false)
		}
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
	for _, at := range places {
		c.dropFresh(c.claims[at], 0)
		delete(c.claims, at)
	}
	for _, claim := range c.claims {
		claim.recalled = false
	}
	c.reportProblems()
	c.wakeFetchers()
	c.arrived.Raise()
	return nil
}

// recall stops the partitions, asks the host for their deliveries, and returns the claims that have some.
// The host knows a partition only by number, so it gives back those of other topics with that number too.
func (c *consumer) recall(places []place) (recalled []*claim) {
	through := map[int32]sdk.Token{}
	c.mu.Lock()
	for _, at := range places {
		c.claims[at].revoked, c.startCut = true, c.startCut || !c.claims[at].startStored
		if c.claims[at].unsettled.Messages > 0 {
			through[at.partition] = 0
		}
	}
	for _, claim := range c.claims {
		if token, shared := through[claim.partition]; shared && claim.unsettled.Messages > 0 {
			through[claim.partition], claim.recalled, recalled = max(token, claim.lastToken), true, append(recalled, claim)
		}
	}
	c.mu.Unlock()
	for partition, token := range through {
		c.spec.Recall(int(partition), token)
	}
	return recalled
}

// awaitHost waits until the claims' deliveries are settled, for as long as the group waits for this member.
func (c *consumer) awaitHost(held context.Context, claims []*claim) {
	limit := c.props.RebalanceTimeout / 10 * 9
	patience, cancel := context.WithTimeout(held, limit)
	defer cancel()
	defer c.stalls.end(stalledByHost)
	for slow, logged := time.After(stallAfter), false; ; {
		c.mu.Lock()
		claims = slices.DeleteFunc(claims, func(claim *claim) bool { return !claim.recalled })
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
			c.binder.config.Logger.Warn("a rebalance waits for running handlers", "binding", c.spec.Binding, "partitions", what, "limit", limit)
		case <-patience.Done():
			if logged && held.Err() == nil {
				c.binder.config.Logger.Warn("the rebalance goes on without the running handlers, so their messages will be delivered again",
					"binding", c.spec.Binding, "partitions", what)
			}
			return
		}
	}
}

// nameClaims names the first of some claims, which it sorts, and counts the rest.
func nameClaims(claims []*claim) string {
	slices.SortFunc(claims, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
	name := fmt.Sprintf("partition %d of topic %q", claims[0].partition, claims[0].topic)
	if len(claims) > 1 {
		name += fmt.Sprintf(" and %d more", len(claims)-1)
	}
	return name
}
