package fetch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// busyPause spaces the fetches of quiet partitions while others have records waiting.
const busyPause = 50 * time.Millisecond

// fetcher fetches the claims that one broker leads. The consumer's lock guards it.
type fetcher struct {
	address   string
	wake      wake.Signal
	interrupt context.CancelFunc // ends the request in flight
	busy      bool               // its last fetch brought something

	// These measure the memory of records.
	ahead   int     // to have waiting
	taken   int     // delivered since the last plan
	spare   int     // how much could be, before the next fetch was due
	density float64 // their size in the log, for each byte
}

// exhausted reports whether all the parked messages of a claim have been fetched.
func (c *Consumer) exhausted(claim *claim) bool {
	return c.Spec.Parked && claim.offset >= c.ends[claim.TopicPartition] && claim.vouched()
}

func (c *Consumer) wakeFetchers() {
	for _, claim := range c.claims {
		if claim.leader == "" || claim.revoked || !c.runsLow(claim) {
			continue
		}
		f := c.fetchers[claim.leader]
		if f == nil {
			f = &fetcher{address: claim.leader, wake: wake.NewSignal(), interrupt: func() {}, ahead: minAhead, density: 0.25}
			c.fetchers[f.address] = f
			c.running.Go(func() { c.fetchInBackground(f) })
		}
		f.wake.Raise()
	}
}

func (c *Consumer) fetchInBackground(f *fetcher) {
	defer c.Polls.Enter(c.sourceOf(f))()
	for c.ctx.Err() == nil {
		c.awaitQuota(f)
		ctx, cancel := context.WithCancel(c.ctx)
		p, progress := c.planFetch(f, cancel), false
		if len(p.claims) > 0 {
			var err error
			progress, err = c.fetch(ctx, f, p)
			c.afterFetch(ctx, f, p, progress, err)
		}
		switch {
		case len(p.claims) == 0 && !p.putOff:
			f.wake.Wait(ctx, nil)
		case !progress && p.wait == 0:
			f.wake.Wait(ctx, time.After(busyPause))
		}
		cancel()
	}
}

func (c *Consumer) afterFetch(ctx context.Context, f *fetcher, p plan, progress bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f.busy = progress || err != nil
	for _, claim := range p.claims {
		if err != nil && ctx.Err() == nil && claim.leader == f.address {
			c.failClaim(claim, err)
		}
	}
	c.reportProblems()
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

// fetch sends one request for the claims. Its error concerns them all.
func (c *Consumer) fetch(ctx context.Context, f *fetcher, p plan) (progress bool, err error) {
	blocks, from, err := c.fetchChecked(ctx, f, p)
	if err != nil || blocks == nil {
		return err == nil, err
	}
	size, largest, used, memory := 0, 0, 0, 0
	for at := range p.claims {
		size, largest = size+len(blocks[at].Batches), max(largest, len(blocks[at].Batches))
	}
	for at, claim := range p.claims {
		block, answered := blocks[at]
		if !answered {
			continue // the broker is throttling
		}
		// A few records that stay unsettled must not keep all of the answer in memory.
		if size > minFetchBytes && len(block.Batches) < size/8 {
			block.Batches = slices.Clone(block.Batches)
		}
		part := c.accept(ctx, f, claim, from[at], block, guessBatch(from[at], block, largest))
		used, memory = used+part.stored, memory+part.bytes
	}
	if memory > 0 {
		c.mu.Lock()
		f.adapt(p, used, memory)
		c.mu.Unlock()
	}
	return used > 0, nil
}

// fetchChecked returns no blocks if it had to validate positions instead. Only the first check of a
// claim's topic, which gives its leader's epoch, must come before the fetch; later ones share its round trip.
func (c *Consumer) fetchChecked(ctx context.Context, f *fetcher, p plan) (poll.Blocks, poll.Asks, error) {
	err := c.checkTopics(ctx, f.address, c.unwatched(watchGap, func(claim *claim) bool { return p.claims[claim.TopicPartition] == claim && claim.seen.IsZero() }))
	if err != nil {
		return nil, nil, err
	}
	from, doubtful := make(poll.Asks, len(p.claims)), poll.Asks{}
	c.mu.Lock()
	for at, claim := range p.claims {
		from[at] = poll.Ask{Offset: claim.offset, Epoch: claim.epoch, LeaderEpoch: claim.leaderEpoch, Bytes: c.bytesOf(claim, p.share)}
		if claim.doubtful() {
			doubtful[at] = from[at]
		}
	}
	c.mu.Unlock()
	if len(doubtful) > 0 {
		return nil, nil, c.validate(ctx, f, p.claims, doubtful)
	}
	var check errgroup.Group
	if topics := c.unwatched(watchGap, func(claim *claim) bool { return p.claims[claim.TopicPartition] == claim }); len(topics) > 0 {
		check.Go(func() error { return c.checkTopics(ctx, f.address, topics) })
	}
	blocks, err := c.fetchBlocks(ctx, f, p, from)
	return blocks, from, cmp.Or(check.Wait(), err)
}

func (c *Consumer) sourceOf(f *fetcher) poll.Source {
	return poll.Source{Cluster: c.Cluster, Address: f.address, Rack: c.Props.Rack, Isolation: c.isolation, MinBytes: int(c.Props.FetchMinBytes), Wait: c.Props.FetchWait}
}

func (c *Consumer) fetchBlocks(ctx context.Context, f *fetcher, p plan, all poll.Asks) (poll.Blocks, error) {
	from := c.sourceOf(f)
	from.Wait, from.Rack = p.wait, c.rack()
	if p.quiet {
		return c.Polls.Fetch(ctx, from, all, p.bytes)
	}
	return from.Fetch(ctx, all, p.bytes)
}

// accept queues as much of a claim's block as the window has room for. The guess is at the size of the batch after it.
func (c *Consumer) accept(ctx context.Context, f *fetcher, claim *claim, from poll.Ask, block poll.Block, guess int) (part chunk) {
	part = chunk{claim: claim, from: from.Offset, next: from.Offset, epoch: client.NoEpoch}
	problem := client.Check(block.Code, "topic", claim.Topic)
	// A follower may only be behind, so it is the leader that says where the log is.
	if block.Code == sarama.ErrOffsetOutOfRange && !c.onFollower(claim) {
		problem = c.restartOldest(ctx, f, claim, from)
	} else if problem == nil {
		c.mu.Lock()
		// With less than a quarter of the window, most of each fetch would be thrown away.
		quarter := c.Spec.Window.Bytes/4 + 1
		room := min(quarter, c.Spec.Window.Bytes+quarter-c.buffered)
		c.mu.Unlock()
		problem = part.read(block, room)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.current(f, claim, from.Offset) {
		return part
	}
	if block.Code == sarama.ErrNoError {
		c.store(part, from)
		c.noteBarrier(claim, block)
		claim.behind, claim.lastFetch, claim.nextBatch = claim.offset < block.Readable(c.isolation), part.bytes, 0
		if claim.behind {
			claim.nextBatch = cmp.Or(part.nextBatch, guess)
		}
	}
	if problem == nil {
		claim.problem = nil
		c.chooseReplica(claim, block.Replica)
	} else if ctx.Err() == nil {
		c.failClaim(claim, problem)
	}
	return part
}

// current reports whether an answer about an offset is still of use to a claim.
func (c *Consumer) current(f *fetcher, claim *claim, offset int64) bool {
	return c.claims[claim.TopicPartition] == claim && claim.leader == f.address && claim.offset == offset && !claim.revoked
}

// store queues the records that were fetched from a position.
func (c *Consumer) store(part chunk, from poll.Ask) {
	claim, next, before := part.claim, part.next, part.claim.tracker.Position()
	if claim.epoch == client.NoEpoch {
		claim.epoch = from.LeaderEpoch // no record so far is of a later one
	} else if part.epoch > claim.epoch {
		claim.epoch, claim.epochStart = part.epoch, part.epochStart
	}
	claim.seen, claim.validated = time.Now(), from.LeaderEpoch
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
		if len(claim.fresh) == 0 {
			claim.fresh, claim.moved = records, claim.seen
		} else {
			claim.fresh = append(claim.fresh, records...)
		}
	}
	if claim.tracker.Position() != before && !c.Spec.Parked {
		claim.uncommitted = true
		c.dirty.Raise()
	}
	c.arrived.Raise()
}
