// Package fetch reads partitions within a window, delivers their records, and
// commits what is settled. It leaves the meaning of a parked record to its caller.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Consumer reads the partitions that it has claimed. One goroutine decides which those
// are, one finds their starts and leaders, one for each leader fetches, and one commits.
type Consumer struct {
	Config
	isolation sarama.IsolationLevel
	bound     time.Time
	ends      map[client.TopicPartition]int64 // at that time
	resetMark string                          // in each commit but the last, so that a rebind does not reset the offsets again
	member    *group.Member                   // nil unless the group rebalances

	ready   wake.Signal // raised once the first claims are committed
	unwatch func()

	ctx     context.Context // its cause is why the consumer is broken
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	// A commit outlives ctx: one that was cut short could land after the last.
	commitCtx  context.Context
	abandon    context.CancelFunc
	committing sync.Mutex // taken before mu; guards the next
	noteBytes  int

	arrived, settled, dirty, overdue, unlocated wake.Signal
	stalls                                      stalls

	mu         sync.Mutex
	as         group.Membership
	claims     map[client.TopicPartition]*claim
	located    bool      // each of the first claims has been tried
	startCut   bool      // a claim was revoked before its start was stored
	rackFailed time.Time // when a follower last failed
	fetchers   map[string]*fetcher
	throttled  int // fetchers that wait for a quota
	buffered   int // bytes in all claims
	unsettled  sdk.Limit
	holding    bool               // a claim waits for settlements before it delivers more
	truncated  map[sdk.Token]bool // deliveries whose offsets now belong to other records
	acks       int                // since the last commit began
	finished   int                // all acks so far
	stored     int                // those of them that a commit has stored
	ledger     sdk.Ledger[Record]
	taken      []sdk.Delivery // what Receive last returned, whose memory the next uses
}

// Receive implements [sdk.Consumer].
func (c *Consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	for {
		if err := cmp.Or(ctx.Err(), c.Broken()); err != nil {
			return nil, err
		}
		if deliveries, err := c.deliver(limit); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		select {
		case <-c.arrived:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

// Watch implements [sdk.Watcher].
func (c *Consumer) Watch(ctx context.Context) error {
	select {
	case <-c.ctx.Done():
		return c.Broken()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Resize implements [sdk.Resizer]. Fetches cover their own round trip, but the limit on what is
// uncommitted must last for two: the commit under way, and the next. So it takes the window's part of those.
func (c *Consumer) Resize(ctx context.Context, messages int) error {
	c.mu.Lock()
	c.Spec.Window.Messages = max(1, messages)
	c.wakeFetchers()
	c.mu.Unlock()
	c.arrived.Raise()
	if part := 2 * c.Cluster.RoundTrip() / uncommittedWindows; part >= time.Millisecond {
		wake.Sleep(ctx, part)
	}
	return c.Broken()
}

// Broken returns why the consumer has stopped, or nil.
func (c *Consumer) Broken() error { return context.Cause(c.ctx) }

// heldBack reports whether a claim must wait for settlements: see [sdk.Capabilities.FairPartitions].
func (c *Consumer) heldBack(claim *claim) bool {
	window, all, own, count := c.Spec.Window, c.unsettled, claim.unsettled, len(c.claims)
	return claim.draining || (all.Messages >= window.Messages || all.Bytes >= window.Bytes) && !c.Spec.Parked &&
		// Shares that were rounded up would come to more than the second window.
		(own.Messages >= max(1, window.Messages/count) || own.Bytes*count >= window.Bytes)
}

// deliver shares the limit among the claims so as to level what each has unsettled.
func (c *Consumer) deliver(limit sdk.Limit) ([]sdk.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ready []*claim
	waiting, more, refill, held := 0, !c.Spec.Parked, false, 0
	for _, claim := range c.claims {
		if claim.revoked || c.heldBack(claim) {
			held++
			continue
		}
		if claim.waiting() > 0 {
			ready, waiting = append(ready, claim), waiting+claim.waiting()
		}
		more, refill, claim.shed = more || !c.exhausted(claim), refill || claim.shed, false
	}
	if waiting == 0 && !more {
		return nil, io.EOF
	}
	starved := c.buffered >= c.Spec.Window.Bytes
	c.holding = held > 0
	if starved && waiting == 0 && held < len(c.claims) {
		c.shed()
	}
	count, bytes := min(waiting, max(1, limit.Messages), c.headroom(), maxTaken), 0
	now := time.Now()
	clear(c.taken)
	deliveries := slices.Grow(c.taken[:0], count)
	full := func() bool { return len(deliveries) == count || len(deliveries) > 0 && bytes >= limit.Bytes }
	done := func(claim *claim) bool { return claim.waiting() == 0 || c.heldBack(claim) }
	for len(ready) > 0 && !full() {
		slices.SortFunc(ready, func(a, b *claim) int {
			return cmp.Or(cmp.Compare(a.unsettled.Messages, b.unsettled.Messages), cmp.Compare(a.lastToken, b.lastToken))
		})
		level := ready[0].unsettled.Messages + min(max(1, (count-len(deliveries))/len(ready)), maxRun)
		for _, claim := range ready {
			low, before := c.runsLow(claim), claim.bytes
			for claim.unsettled.Messages < level && !done(claim) && !full() {
				deliveries = deliveries[:len(deliveries)+1]
				bytes += c.take(claim, &deliveries[len(deliveries)-1])
			}
			refill = refill || !low && c.runsLow(claim)
			if f := c.fetchers[claim.leader]; f != nil && claim.bytes < before {
				claim.moved = now
				f.noteTaken(before - claim.bytes)
			}
		}
		ready = slices.DeleteFunc(ready, done)
	}
	if refill || starved && c.buffered < c.Spec.Window.Bytes {
		c.wakeFetchers()
	}
	c.taken = deliveries
	return deliveries, nil
}

// shed drops fetched records that cannot be delivered now, until the other claims have room for theirs.
func (c *Consumer) shed() {
	for _, claim := range c.claims {
		if len(claim.fresh) > 0 && c.buffered >= c.Spec.Window.Bytes {
			claim.offset, claim.shed = claim.fresh[0].Offset(), true
			claim.tracker.Rewind(claim.offset)
			c.dropFresh(claim, claim.offset)
		}
	}
}

// headroom is how many more records may be delivered before a commit succeeds. Without it,
// a slow or unreachable coordinator would leave ever more for a crash to repeat.
func (c *Consumer) headroom() int {
	most := c.Spec.Window.Messages * uncommittedWindows
	if most <= 0 || c.finished == c.stored || c.AckMode == "TIME" {
		return math.MaxInt
	}
	return max(0, most-(c.finished-c.stored)-c.ledger.Len())
}

const (
	// maxRun is the most that one partition delivers before the next has its turn.
	maxRun = 32
	// maxTaken keeps what Receive returns small enough for the processor's cache.
	maxTaken = 512
)

// take delivers a claim's next record, and returns its size.
func (c *Consumer) take(claim *claim, into *sdk.Delivery) int {
	queue := &claim.fresh
	into.Redelivered = len(claim.released) > 0
	if into.Redelivered {
		queue = &claim.released
	} else {
		share := claim.bytes / len(claim.fresh)
		claim.bytes -= share
		c.buffered -= share
	}
	record := (*queue)[0]
	(*queue)[0], *queue = Record{}, (*queue)[1:]

	c.Decoder.Decode(record.Content(), into)
	into.Partition, into.Offset, into.Time = int(claim.Partition), record.Offset(), record.Time()
	if into.ID() == "" {
		into.BrokerID = record.Place()
	}
	c.Complete(record, into)
	if limit := c.MaxMessageSize; limit > 0 && into.Size() > limit {
		into.Fault = fmt.Sprintf("the record has %d bytes, and the limit on a message is %d", into.Size(), limit)
		into.Message = sdk.Message{Partition: into.Partition}
	}
	into.Fault = cmp.Or(record.batch.fault, into.Fault)
	record.size = into.Size()
	into.Token = c.ledger.Add(record)
	claim.lastToken = into.Token
	c.countUnsettled(claim, 1, record.size)
	return record.size
}

func (c *Consumer) countUnsettled(claim *claim, messages, bytes int) {
	claim.unsettled.Messages += messages
	claim.unsettled.Bytes += bytes
	c.unsettled.Messages += messages
	c.unsettled.Bytes += bytes
}

var errNotParked = errors.New("only a parked message can be replayed, and any other must be acked, released or parked")

// Settle implements [sdk.Consumer], for acks and releases.
func (c *Consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	var failures []sdk.Failure
	c.mu.Lock()
	for _, settlement := range settlements {
		err := errNotParked
		if action := settlement.Action; action == sdk.Ack || action == sdk.Release || action == sdk.Park && c.Spec.Parked {
			err = c.end(settlement.Token, action == sdk.Ack)
		}
		if err != nil {
			failures = append(failures, sdk.Failure{Token: settlement.Token, Err: err})
		}
	}
	c.announce()
	c.mu.Unlock()
	if c.AckMode == "RECORD" || c.AckMode == "MANUAL_IMMEDIATE" {
		committed := wake.NewSignal()
		c.running.Go(func() { c.commitOrFail(); committed.Raise() })
		if !committed.Wait(ctx, nil) {
			return failures, ctx.Err()
		}
	}
	return failures, c.Broken()
}

// Delivered returns the record behind a token that is not settled.
func (c *Consumer) Delivered(token sdk.Token) (Record, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ledger.Get(token)
}

// end settles a delivery: it is finished, or else given back.
func (c *Consumer) end(token sdk.Token, finished bool) error {
	record, ok := c.ledger.Take(token)
	if !ok {
		return sdk.ErrStale
	}
	claim := record.claim
	c.countUnsettled(claim, -1, -record.size)
	claim.draining = claim.draining && claim.unsettled.Messages > 0
	switch {
	case c.truncated[token]:
		delete(c.truncated, token)
	case finished:
		claim.tracker.Finish(record.Offset())
		claim.uncommitted = true
		c.acks++
		c.finished++
	case !c.Spec.Parked:
		claim.release(record)
		c.arrived.Raise()
	}
	return nil
}

// announce tells the other goroutines of settlements.
func (c *Consumer) announce() {
	c.settled.Raise()
	if c.holding {
		c.arrived.Raise()
	}
	if c.acks > 0 {
		c.dirty.Raise()
	}
	if half := c.Spec.Window.Messages * uncommittedWindows / 2; c.acks >= min(commitBurst, cmp.Or(half, commitBurst)) {
		c.overdue.Raise()
	}
}

// Close implements [sdk.Consumer].
func (c *Consumer) Close(ctx context.Context) error {
	defer c.abandon()
	defer context.AfterFunc(ctx, c.abandon)()
	c.unwatch()
	healthy := c.ctx.Err() == nil
	c.Fail(client.ErrClosed)
	c.running.Wait()
	c.stalls.end(stalledByPartition)
	defer c.Cluster.ForgetCoordinator(c.Group)
	if healthy && c.Spec.Group == "" && !c.Spec.Parked {
		if err := group.Delete(ctx, c.Cluster, c.Group); !client.IsAny(err, sarama.ErrGroupAuthorizationFailed) {
			return err
		}
		return nil // the broker forgets it in time
	}
	if healthy && c.resetMark != "" {
		c.resetMark = ""
		c.recommitAll()
	}
	err := c.commit()
	if group.MustRejoin(err) && c.member != nil {
		if as, ok := c.member.FinishJoin(ctx); ok {
			c.Assign(as, nil)
			err = c.commit()
		}
	}
	if c.member != nil && c.Props.InstanceID == "" {
		err = errors.Join(err, c.member.Leave(ctx))
	}
	return err
}
