package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// consumer reads the partitions that it has claimed. One goroutine decides which those
// are, one finds their starts and leaders, one for each leader fetches, and one commits.
type consumer struct {
	binder    *binder
	cluster   *cluster
	spec      sdk.ConsumerSpec
	options   consumerOptions
	props     properties
	isolation sarama.IsolationLevel
	topics    []string       // nil with a pattern
	pattern   *regexp.Regexp // nil without
	group     string         // under which it commits
	start     string         // "latest", "none", or else the earliest
	bound     time.Time
	ends      map[place]int64 // at that time
	member    *member         // nil unless the group rebalances

	ready     chan struct{} // closed once the first claims are committed
	markReady func()
	unwatch   func()

	ctx     context.Context // its cause is why the consumer is broken
	fail    context.CancelCauseFunc
	running sync.WaitGroup

	// A commit outlives ctx: one that was cut short could land after the last.
	commitCtx  context.Context
	abandon    context.CancelFunc
	committing sync.Mutex // taken before mu; guards the next two
	noteBytes  int
	resetMark  string // in each commit, so that a rebind does not reset the offsets again

	arrived, settled, dirty, overdue, unlocated wake.Signal
	stalls                                      stalls

	mu        sync.Mutex
	as        membership
	claims    map[place]*claim
	located   bool // each of the first claims has been tried
	startCut  bool // a claim was revoked before its start was stored
	fetchers  map[string]*fetcher
	throttled int // fetchers that wait for a quota
	buffered  int // bytes in all claims
	unsettled sdk.Limit
	holding   bool               // a claim waits for settlements before it delivers more
	truncated map[sdk.Token]bool // deliveries whose offsets now belong to other records
	acks      int                // since the last commit began
	finished  int                // all acks so far
	stored    int                // those of them that a commit has stored
	ledger    sdk.Ledger[fetched]
	decoder   decoder
	taken     []sdk.Delivery // what Receive last returned, whose memory the next uses

	copier *writer // parks or replays; only Settle and Close use it
}

// Receive implements [sdk.Consumer].
func (c *consumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	for {
		if err := cmp.Or(ctx.Err(), context.Cause(c.ctx)); err != nil {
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
func (c *consumer) Watch(ctx context.Context) error {
	select {
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// heldBack reports whether a claim must wait for settlements: see [sdk.Capabilities.FairPartitions].
func (c *consumer) heldBack(claim *claim) bool {
	window, all, own, count := c.spec.Window, c.unsettled, claim.unsettled, len(c.claims)
	return claim.recalled || (all.Messages >= window.Messages || all.Bytes >= window.Bytes) && !c.spec.Parked &&
		(own.Messages*count >= window.Messages || own.Bytes*count >= window.Bytes)
}

// deliver shares the limit among the claims so as to level what each has unsettled.
func (c *consumer) deliver(limit sdk.Limit) ([]sdk.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ready []*claim
	waiting, more, refill, held := 0, !c.spec.Parked, false, 0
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
	starved := c.buffered >= c.spec.Window.Bytes
	c.holding = held > 0
	if starved && waiting == 0 && held < len(c.claims) {
		c.shed()
	}
	count, bytes := min(waiting, max(1, limit.Messages), c.headroom(), maxTaken), 0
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
			hungry := c.hungry(claim)
			for claim.unsettled.Messages < level && !done(claim) && !full() {
				deliveries = deliveries[:len(deliveries)+1]
				bytes += c.take(claim, &deliveries[len(deliveries)-1])
			}
			refill = refill || !hungry && c.hungry(claim)
		}
		ready = slices.DeleteFunc(ready, done)
	}
	if refill || starved && c.buffered < c.spec.Window.Bytes {
		c.wakeFetchers()
	}
	c.taken = deliveries
	return deliveries, nil
}

// shed drops fetched records that cannot be delivered now, until the other claims have room for theirs.
func (c *consumer) shed() {
	for _, claim := range c.claims {
		if len(claim.fresh) > 0 && c.buffered >= c.spec.Window.Bytes {
			claim.offset, claim.shed = claim.fresh[0].offset(), true
			claim.tracker.Rewind(claim.offset)
			c.dropFresh(claim, claim.offset)
		}
	}
}

// headroom is how many more records may be delivered before a commit succeeds. Without it,
// a slow or unreachable coordinator would leave ever more for a crash to repeat.
func (c *consumer) headroom() int {
	most := c.spec.Window.Messages * uncommittedWindows
	if most <= 0 || c.finished == c.stored || c.options.AckMode == "TIME" {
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
func (c *consumer) take(claim *claim, into *sdk.Delivery) int {
	queue := &claim.fresh
	if into.Redelivered = len(claim.released) > 0; into.Redelivered {
		queue = &claim.released
	} else {
		share := claim.bytes / len(claim.fresh)
		claim.bytes -= share
		c.buffered -= share
	}
	record := (*queue)[0]
	(*queue)[0], *queue = fetched{}, (*queue)[1:]

	c.decoder.decode(record.Record, into)
	into.Partition, into.Offset, into.Time = int(claim.partition), record.offset(), record.time()
	c.traceOrigin(record, into)
	if limit := c.binder.config.MaxMessageBytes; limit > 0 && into.Size() > limit {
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

func (c *consumer) countUnsettled(claim *claim, messages, bytes int) {
	claim.unsettled.Messages += messages
	claim.unsettled.Bytes += bytes
	c.unsettled.Messages += messages
	c.unsettled.Bytes += bytes
}

// Settle implements [sdk.Consumer].
func (c *consumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	var failures []sdk.Failure
	var copies []copying
	c.mu.Lock()
	for _, settlement := range settlements {
		var err error
		switch action := settlement.Action; {
		case action == sdk.Park && !c.spec.Parked, (action == sdk.Replay || action == sdk.Return) && c.spec.Parked:
			if record, ok := c.ledger.Get(settlement.Token); ok {
				copies = append(copies, copying{Settlement: settlement, record: record})
			} else {
				err = sdk.ErrStale
			}
		case action == sdk.Ack, action == sdk.Release, action == sdk.Park:
			err = c.end(settlement.Token, action == sdk.Ack)
		default:
			err = errors.New("only a parked message can be replayed, and any other must be acked, released or parked")
		}
		if err != nil {
			failures = append(failures, sdk.Failure{Token: settlement.Token, Err: err})
		}
	}
	c.announce()
	c.mu.Unlock()
	if len(copies) > 0 {
		failures = append(failures, c.copyAndFinish(ctx, copies)...)
	}
	if c.options.AckMode == "RECORD" || c.options.AckMode == "MANUAL_IMMEDIATE" {
		committed := wake.NewSignal()
		c.running.Go(func() { c.commitOrFail(); committed.Raise() })
		if !await(ctx, committed, nil) {
			return failures, ctx.Err()
		}
	}
	return failures, context.Cause(c.ctx)
}

// end settles a delivery: it is finished, or else given back.
func (c *consumer) end(token sdk.Token, finished bool) error {
	record, ok := c.ledger.Take(token)
	if !ok {
		return sdk.ErrStale
	}
	claim := record.claim
	c.countUnsettled(claim, -1, -record.size)
	claim.recalled = claim.recalled && claim.unsettled.Messages > 0
	switch {
	case len(c.truncated) > 0 && c.truncated[token]:
		delete(c.truncated, token)
	case finished:
		claim.tracker.Finish(record.offset())
		claim.uncommitted = true
		c.acks++
		c.finished++
	case !c.spec.Parked:
		claim.release(record)
		c.arrived.Raise()
	}
	return nil
}

// announce tells the other goroutines of settlements.
func (c *consumer) announce() {
	c.settled.Raise()
	if c.holding {
		c.arrived.Raise()
	}
	if c.acks > 0 {
		c.dirty.Raise()
	}
	if half := c.spec.Window.Messages * uncommittedWindows / 2; c.acks >= min(commitBurst, cmp.Or(half, commitBurst)) {
		c.overdue.Raise()
	}
}

// Close implements [sdk.Consumer].
func (c *consumer) Close(ctx context.Context) error {
	defer c.abandon()
	defer context.AfterFunc(ctx, c.abandon)()
	c.unwatch()
	healthy := c.ctx.Err() == nil
	c.fail(errClosed)
	c.running.Wait()
	c.stalls.end(stalledByPartition)
	if c.copier != nil {
		_ = c.copier.close(ctx) // what it has not confirmed is still unsettled
	}
	defer c.cluster.forgetCoordinator(c.group)
	if healthy && c.spec.Group == "" && !c.spec.Parked {
		if err := c.cluster.deleteGroup(ctx, c.group); !isAny(err, sarama.ErrGroupAuthorizationFailed) {
			return err
		}
		return nil // the broker forgets it in time
	}
	if healthy && c.resetMark != "" {
		c.resetMark = ""
		c.recommitAll()
	}
	err := c.commit()
	if mustRejoin(err) && c.member != nil {
		if as, ok := c.member.finishJoin(ctx); ok {
			c.assign(as, nil)
			err = c.commit()
		}
	}
	if c.member != nil && c.props.InstanceID == "" {
		err = errors.Join(err, c.member.leave(ctx))
	}
	return err
}
