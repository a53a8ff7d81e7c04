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

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// consumer reads the partitions that it has claimed. One goroutine decides
// which those are, one for each leader fetches them, and one commits.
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
	ends      map[place]int64
	member    *member // nil unless the group rebalances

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

	arrived, settled, dirty, overdue signal

	mu         sync.Mutex
	as         membership
	claims     map[place]*claim
	fetchers   *crew
	revoking   bool
	buffered   int // bytes in all claims
	fetchBytes int // to ask for next
	acks       int // since the last commit began
	finished   int // all acks so far
	stored     int // those of them that a commit has stored
	ledger     sdk.Ledger[fetched]
	decoder    decoder
	taken      []sdk.Delivery // what Receive last returned, whose memory the next uses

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

// deliver shares the limit among the claims so as to level what each has
// unsettled, which keeps a slow partition from filling the host's window.
func (c *consumer) deliver(limit sdk.Limit) ([]sdk.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ready []*claim
	waiting, more := 0, !c.spec.Parked
	for _, claim := range c.claims {
		if claim.waiting() > 0 && !c.revoking {
			ready, waiting = append(ready, claim), waiting+claim.waiting()
		}
		more = more || !c.exhausted(claim)
	}
	if waiting == 0 && !more {
		return nil, io.EOF
	}
	count, bytes := min(waiting, max(1, limit.Messages), c.headroom(), maxTaken), 0
	clear(c.taken)
	deliveries := slices.Grow(c.taken[:0], count)
	full := func() bool { return len(deliveries) == count || len(deliveries) > 0 && bytes >= limit.Bytes }
	refill, starved := false, c.buffered >= c.spec.Window.Bytes
	for !full() {
		slices.SortFunc(ready, func(a, b *claim) int {
			return cmp.Or(cmp.Compare(a.unsettled, b.unsettled), cmp.Compare(a.lastToken, b.lastToken))
		})
		level := ready[0].unsettled + min(max(1, (count-len(deliveries))/len(ready)), maxRun)
		for _, claim := range ready {
			hungry := c.hungry(claim)
			for claim.unsettled < level && claim.waiting() > 0 && !full() {
				deliveries = deliveries[:len(deliveries)+1]
				delivery := &deliveries[len(deliveries)-1]
				c.take(claim, delivery)
				bytes += delivery.Size()
			}
			refill = refill || !hungry && c.hungry(claim)
		}
		ready = slices.DeleteFunc(ready, func(claim *claim) bool { return claim.waiting() == 0 })
	}
	if refill || starved && count > 0 {
		c.wakeFetchers()
	}
	c.taken = deliveries
	return deliveries, nil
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

// take delivers a claim's next record.
func (c *consumer) take(claim *claim, into *sdk.Delivery) {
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
	into.Token = c.ledger.Add(record)
	claim.lastToken = into.Token
	claim.unsettled++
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
		committed := newSignal()
		c.running.Go(func() { c.commitOrFail(); committed.raise() })
		if !committed.wait(ctx) {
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
	claim.unsettled--
	if finished {
		claim.tracker.Finish(record.offset())
		claim.uncommitted = true
		c.acks++
		c.finished++
	} else if !c.spec.Parked {
		claim.release(record)
		c.arrived.raise()
	}
	return nil
}

// announce tells the other goroutines of settlements.
func (c *consumer) announce() {
	c.settled.raise()
	if c.acks > 0 {
		c.dirty.raise()
	}
	if half := c.spec.Window.Messages * uncommittedWindows / 2; c.acks >= min(commitBurst, cmp.Or(half, commitBurst)) {
		c.overdue.raise()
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
	c.mu.Lock()
	c.revoking = true
	fetchers := c.fetchers
	c.mu.Unlock()
	if fetchers != nil {
		fetchers.running.Wait()
	}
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
	if c.member != nil && c.props.InstanceID == "" {
		err = errors.Join(err, c.member.leave(ctx))
	}
	return err
}
