package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

const (
	// minFetchBytes keeps a small window from costing a request for each record.
	minFetchBytes = 64 << 10
	// busyPause spaces the fetches of quiet partitions while others have records waiting.
	busyPause = 50 * time.Millisecond
)

// hungry reports whether a claim has less than its share of the window waiting.
// Each partition is refilled by itself, so that a long backlog in one starves no
// other, and when half of a large fetch is left, so that the next comes in time.
func (c *consumer) hungry(claim *claim) bool {
	return c.buffered < c.spec.Window.Bytes && !c.exhausted(claim) &&
		len(claim.fresh) <= max((c.spec.Window.Messages-1)/len(c.claims), claim.lastHaul/2)
}

// exhausted reports whether all the parked messages of a claim have been fetched.
func (c *consumer) exhausted(claim *claim) bool {
	return c.spec.Parked && claim.next >= c.ends[claim.place]
}

func (c *consumer) wakeFetchers() {
	if c.revoking {
		return
	}
	for _, claim := range c.claims {
		if c.hungry(claim) {
			c.fetchers.wake(claim.leader)
		}
	}
}

// fetchFrom fetches the claims that one broker leads.
func (c *consumer) fetchFrom(ctx context.Context, address string, wake signal) {
	var retry backoff
	for ctx.Err() == nil {
		request, asked := c.planFetch(address)
		if len(asked) == 0 {
			wake.wait(ctx)
			continue
		}
		progress, err := c.fetch(ctx, address, request, asked)
		if passing(err) {
			// While the cluster answers, a partition without a leader must not stop the others.
			if !retry.pause(ctx, c.props.RequestTimeout) && ctx.Err() == nil {
				c.binder.config.Logger.Warn("some partitions cannot be fetched; still trying", "binding", c.spec.Binding, "error", err)
				retry = backoff{}
			}
			err = c.findLeaders(ctx)
		} else if retry = (backoff{}); err == nil && !progress && request.wait == 0 {
			sleep(ctx, busyPause, wake)
		}
		if err != nil && ctx.Err() == nil {
			c.fail(err)
		}
	}
}

// planFetch returns a request for a broker's hungry claims, and those claims.
func (c *consumer) planFetch(address string) (fetchRequest, map[place]*claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	request := fetchRequest{
		from: map[place]position{}, isolation: c.isolation, wait: c.props.FetchWait, minBytes: clampBytes(int(c.props.FetchMinBytes)),
		maxBytes: clampBytes(min(int(c.props.FetchMaxBytes), c.fetchBytes)), partitionBytes: clampBytes(int(c.props.PartitionBytes)),
	}
	asked := map[place]*claim{}
	for at, claim := range c.claims {
		switch {
		case claim.leader != address || c.exhausted(claim):
		case c.hungry(claim):
			asked[at], request.from[at] = claim, position{claim.next, noEpoch, noEpoch}
		default:
			// The broker must not hold the request, since this claim will soon need one.
			request.wait = 0
		}
	}
	return request, asked
}

func clampBytes(bytes int) int32 { return int32(min(max(bytes, 1), maxRecordSize)) }

func (c *consumer) fetch(ctx context.Context, address string, request fetchRequest, asked map[place]*claim) (progress bool, err error) {
	if err := c.checkTopics(ctx, address, func(claim *claim) bool { return asked[claim.place] == claim }); err != nil {
		return false, err
	}
	blocks, err := c.cluster.fetch(ctx, address, request)
	if err != nil {
		return false, err
	}
	size, used, expanded, surplus := 0, 0, 0, false
	for _, block := range blocks {
		size += len(block.batches)
	}
	for at, claim := range asked {
		block, from := blocks[at], request.from[at].offset
		problem := check(block.code, "topic", at.topic)
		if block.code == sarama.ErrOffsetOutOfRange {
			progress, problem = true, c.skipExpired(ctx, claim, from)
		} else if problem == nil {
			// A few records that stay unsettled must not keep all of the answer in memory.
			if size > minFetchBytes && len(block.batches) < size/8 {
				block.batches = slices.Clone(block.batches)
			}
			part, more := chunk{claim: claim, from: from, next: from}, false
			more, problem = part.read(block, c.room())
			c.store(part)
			progress, surplus = progress || part.next > from, surplus || more
			used, expanded = used+part.stored, expanded+part.bytes
		}
		if err == nil || problem != nil && passing(err) {
			err = problem
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Records expand, above all compressed ones, so what they came to decides what to ask for.
	if surplus {
		c.fetchBytes = max(minFetchBytes, used)
	} else if size > c.fetchBytes/2 && expanded < c.spec.Window.Bytes/4 {
		c.fetchBytes = min(2*c.fetchBytes, int(c.props.FetchMaxBytes))
	}
	return progress, err
}

// room is how much memory one claim's records may take from a fetch.
func (c *consumer) room() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return min(c.spec.Window.Bytes-c.buffered, c.spec.Window.Bytes/4+1)
}

func (c *consumer) store(part chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	claim, records, next := part.claim, part.records, part.next
	claim.seen = time.Now()
	if next == part.from || claim.next != part.from || c.claims[claim.place] != claim {
		return // the partition's new leader was quicker, or its topic was replaced
	}
	position := claim.tracker.Position()
	if c.spec.Parked {
		next = min(next, c.ends[claim.place])
	}
	records = slices.DeleteFunc(records, func(record fetched) bool {
		return record.offset() >= next || c.spec.Parked && !c.parkedHere(record) || !claim.tracker.Begin(record.offset())
	})
	claim.tracker.Skip(next)
	claim.next = next
	if len(records) > 0 {
		claim.bytes += part.bytes
		c.buffered += part.bytes
		claim.fresh, claim.lastHaul = slices.Concat(claim.fresh, records), len(records)
	}
	if claim.tracker.Position() != position && !c.spec.Parked {
		claim.uncommitted = true
		c.dirty.raise()
	}
	c.arrived.raise()
}

// skipExpired moves a claim past records that the broker has deleted.
func (c *consumer) skipExpired(ctx context.Context, claim *claim, from int64) error {
	firsts, err := c.cluster.listOffsets(ctx, []place{claim.place}, sarama.OffsetOldest, c.isolation)
	if err != nil {
		return err
	}
	first := firsts[claim.place]
	if first <= from {
		return fmt.Errorf("partition %d of topic %q now ends before offset %d", claim.partition, claim.topic, from)
	}
	c.warnOutOfRange(claim.place, from, first)
	c.store(chunk{claim: claim, from: from, next: first})
	return nil
}
