package fetch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// minFetchBytes keeps a small window from costing a request for each record.
	minFetchBytes = 64 << 10
	// busyPause spaces the fetches of quiet partitions while others have records waiting.
	busyPause = 50 * time.Millisecond
)

// fetcher fetches the claims that one broker leads. The consumer's lock guards it.
type fetcher struct {
	address   string
	wake      wake.Signal
	interrupt context.CancelFunc // ends the request in flight
	bytes     int                // to ask for next
}

// needsFetch reports whether a claim has less than its share of the window waiting.
// Each partition is refilled by itself, so that a long backlog in one starves no
// other, and when half of a large fetch is left, so that the next comes in time.
func (c *Consumer) needsFetch(claim *claim) bool {
	window := c.Spec.Window
	return c.buffered < window.Bytes && claim.bytes*len(c.claims) < window.Bytes && !claim.shed && !c.exhausted(claim) &&
		len(claim.fresh) <= max((window.Messages-1)/len(c.claims), claim.lastFetch/2)
}

// exhausted reports whether all the parked messages of a claim have been fetched.
func (c *Consumer) exhausted(claim *claim) bool {
	return c.Spec.Parked && claim.offset >= c.ends[claim.TopicPartition] && claim.vouched()
}

func (c *Consumer) wakeFetchers() {
	for _, claim := range c.claims {
		if claim.leader == "" || claim.revoked || !c.needsFetch(claim) {
			continue
		}
		f := c.fetchers[claim.leader]
		if f == nil {
			f = &fetcher{address: claim.leader, wake: wake.NewSignal(), interrupt: func() {}, bytes: 4 * minFetchBytes}
			c.fetchers[f.address] = f
			c.running.Go(func() { c.fetchInBackground(f) })
		}
		f.wake.Raise()
	}
}

func (c *Consumer) fetchInBackground(f *fetcher) {
	for c.ctx.Err() == nil {
		c.awaitQuota(f)
		ctx, cancel := context.WithCancel(c.ctx)
		asked, wait := c.planFetch(f, cancel)
		if len(asked) == 0 {
			f.wake.Wait(ctx, nil)
			cancel()
			continue
		}
		progress, err := c.fetch(ctx, f, asked, wait)
		c.mu.Lock()
		for _, claim := range asked {
			if err != nil && ctx.Err() == nil && claim.leader == f.address {
				c.failClaim(claim, err)
			}
		}
		c.reportProblems()
		c.mu.Unlock()
		if !progress && wait == 0 {
			f.wake.Wait(ctx, time.After(busyPause))
		}
		cancel()
	}
}

// awaitQuota sits out the pause that a broker has asked for.
func (c *Consumer) awaitQuota(f *fetcher) {
	pause := c.Cluster.Throttle(f.address, client.FetchTraffic)
	if pause <= 0 {
		return
	}
	c.mu.Lock()
	c.throttled++
	c.stalls.begin(stalledByQuota, "the broker holds back this client, which is over its fetch quota")
	c.mu.Unlock()
	wake.Sleep(c.ctx, pause)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.throttled--
	if c.throttled == 0 {
		c.stalls.end(stalledByQuota)
	}
}

// failClaim sets a claim aside, so that it holds up no other, or breaks the consumer if no retry can help.
func (c *Consumer) failClaim(claim *claim, err error) {
	if errors.Is(err, sdk.ErrInvalid) {
		c.Fail(err)
	}
	c.setAside(claim, err)
}

// planFetch returns a broker's claims that need a fetch, and how long it may wait for their records.
func (c *Consumer) planFetch(f *fetcher, interrupt context.CancelFunc) (asked map[client.TopicPartition]*claim, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	asked, wait, f.interrupt = map[client.TopicPartition]*claim{}, c.Props.FetchWait, interrupt
	for at, claim := range c.claims {
		switch {
		case claim.leader != f.address || claim.revoked || c.exhausted(claim):
		case c.needsFetch(claim):
			asked[at] = claim
		default:
			wait = 0 // this claim will soon need a request
		}
	}
	return asked, wait
}

func clampBytes(bytes int) int32 { return int32(min(max(bytes, 1), wire.MaxSize)) }

// fetch sends one request for the claims. Its error concerns them all.
func (c *Consumer) fetch(ctx context.Context, f *fetcher, asked map[client.TopicPartition]*claim, wait time.Duration) (progress bool, err error) {
	if err := c.checkTopics(ctx, f.address, func(claim *claim) bool { return asked[claim.TopicPartition] == claim }); err != nil {
		return false, err
	}
	from, doubtful := map[client.TopicPartition]position{}, map[client.TopicPartition]position{}
	c.mu.Lock()
	for at, claim := range asked {
		from[at] = claim.position
		if claim.doubtful() {
			doubtful[at] = claim.position
		}
	}
	c.mu.Unlock()
	if len(doubtful) > 0 {
		return true, c.validate(ctx, f, asked, doubtful)
	}
	blocks, err := c.fetchBlocks(ctx, f, from, wait)
	if err != nil {
		return false, err
	}
	size, used, expanded, surplus := 0, 0, 0, false
	for _, block := range blocks {
		size += len(block.batches)
	}
	for at, claim := range asked {
		block, answered := blocks[at]
		if !answered {
			continue // the broker is throttling
		}
		// A few records that stay unsettled must not keep all of the answer in memory.
		if size > minFetchBytes && len(block.batches) < size/8 {
			block.batches = slices.Clone(block.batches)
		}
		part, more := c.accept(ctx, f, claim, from[at], block)
		used, expanded, surplus = used+part.stored, expanded+part.bytes, surplus || more
	}
	// Records expand, above all compressed ones, so what they came to decides what to ask for.
	if surplus {
		f.bytes = max(minFetchBytes, used)
	} else if size > f.bytes/2 && expanded < c.Spec.Window.Bytes/4 {
		f.bytes = min(2*f.bytes, int(c.Props.FetchMaxBytes))
	}
	return used > 0, nil
}

// accept queues as much of a claim's block as the window has room for, and reports whether there was more.
func (c *Consumer) accept(ctx context.Context, f *fetcher, claim *claim, from position, block block) (part chunk, more bool) {
	part = chunk{claim: claim, from: from.offset, next: from.offset, epoch: client.NoEpoch}
	problem := client.Check(block.code, "topic", claim.Topic)
	// A follower may only be behind, so it is the leader that says where the log is.
	if block.code == sarama.ErrOffsetOutOfRange && !c.onFollower(claim) {
		problem = c.restartOldest(ctx, f, claim, from)
	} else if problem == nil {
		c.mu.Lock()
		// With less than a quarter of the window, most of each fetch would be thrown away.
		quarter := c.Spec.Window.Bytes/4 + 1
		room := min(quarter, c.Spec.Window.Bytes+quarter-c.buffered)
		c.mu.Unlock()
		more, problem = part.read(block, room)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.current(f, claim, from.offset) {
		return part, more
	}
	if block.code == sarama.ErrNoError {
		c.store(part, from)
		c.noteBarrier(claim, block)
	}
	if problem == nil {
		claim.problem = nil
		c.chooseReplica(claim, block.replica)
	} else if ctx.Err() == nil {
		c.failClaim(claim, problem)
	}
	return part, more
}

// current reports whether an answer about an offset is still of use to a claim.
func (c *Consumer) current(f *fetcher, claim *claim, offset int64) bool {
	return c.claims[claim.TopicPartition] == claim && claim.leader == f.address && claim.offset == offset && !claim.revoked
}

// store queues the records that were fetched from a position.
func (c *Consumer) store(part chunk, from position) {
	claim, next, before := part.claim, part.next, part.claim.tracker.Position()
	if claim.epoch == client.NoEpoch {
		claim.epoch = from.leaderEpoch // no record so far is of a later one
	} else if part.epoch > claim.epoch {
		claim.epoch, claim.epochStart = part.epoch, part.epochStart
	}
	claim.seen, claim.validated = time.Now(), from.leaderEpoch
	if next == claim.offset {
		return
	}
	if c.Spec.Parked {
		next = min(next, c.ends[claim.TopicPartition])
	}
	records := slices.DeleteFunc(part.records, func(record Record) bool {
		return record.Offset() >= next || c.Spec.Parked && !c.Keep(record) || !claim.tracker.Begin(record.Offset())
	})
	claim.tracker.Skip(next)
	claim.offset = next
	if len(records) > 0 {
		claim.bytes += part.bytes
		c.buffered += part.bytes
		claim.fresh, claim.lastFetch = slices.Insert(records, 0, claim.fresh...), len(records)
	}
	if claim.tracker.Position() != before && !c.Spec.Parked {
		claim.uncommitted = true
		c.dirty.Raise()
	}
	c.arrived.Raise()
}
