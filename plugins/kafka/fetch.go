package kafka

import (
	"context"
	"errors"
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
		if errors.Is(err, sarama.ErrDecompressedBatchTooLarge) {
			progress, err = true, c.fetchAroundOversized(ctx, address, asked)
		}
		if passing(err) {
			// While the cluster answers, a partition without a leader must not stop the others.
			if !retry.pause(ctx, c.props.RequestTimeout) && ctx.Err() == nil {
				c.binder.config.Logger.Warn("some partitions cannot be fetched; still trying", "binding", c.spec.Binding, "error", err)
				retry = backoff{}
			}
			err = c.findLeaders(ctx)
		} else if retry = (backoff{}); err == nil && !progress && request.MaxWaitTime == 0 {
			sleep(ctx, busyPause, wake)
		}
		if err != nil && ctx.Err() == nil {
			c.fail(err)
		}
	}
}

// planFetch returns a request for a broker's hungry claims, and the offset asked of each.
func (c *consumer) planFetch(address string) (*sarama.FetchRequest, map[*claim]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	request := c.newFetch(min(int(c.props.FetchMaxBytes), c.fetchBytes))
	request.MaxWaitTime, request.MinBytes = millis(c.props.FetchWait), clampBytes(int(c.props.FetchMinBytes))
	asked := map[*claim]int64{}
	for _, claim := range c.claims {
		switch {
		case claim.leader != address || c.exhausted(claim):
		case c.hungry(claim):
			asked[claim] = claim.next
			request.AddBlock(claim.topic, claim.partition, claim.next, clampBytes(int(c.props.PartitionBytes)), -1)
		default:
			// The broker must not hold the request, since this claim will soon need one.
			request.MaxWaitTime = 0
		}
	}
	return request, asked
}

func (c *consumer) newFetch(bytes int) *sarama.FetchRequest {
	return &sarama.FetchRequest{Version: 11, Isolation: c.isolation, SessionEpoch: -1, MaxBytes: clampBytes(bytes)}
}

func clampBytes(bytes int) int32 { return int32(min(max(bytes, 1), maxRecordSize)) }

func (c *consumer) fetch(ctx context.Context, address string, request *sarama.FetchRequest, asked map[*claim]int64) (progress bool, err error) {
	if err := c.checkTopics(ctx, address, func(claim *claim) bool { _, ok := asked[claim]; return ok }); err != nil {
		return false, err
	}
	response, err := ask(ctx, c.cluster, target{address, c.props.FetchWait}, (*sarama.Broker).Fetch, request)
	if err != nil {
		return false, err
	}
	var parts []haul
	for claim, from := range asked {
		block := response.GetBlock(claim.topic, claim.partition)
		var problem error
		switch {
		case block == nil: // the broker is throttling
		case block.Err == sarama.ErrOffsetOutOfRange:
			progress, problem = true, c.skipExpired(ctx, claim, from)
		case block.Err != sarama.ErrNoError:
			problem = check(block.Err, "topic", claim.topic)
		default:
			part := readBlock(block, claim, from)
			progress, parts = progress || part.next > from, append(parts, part)
		}
		if err == nil || problem != nil && passing(err) {
			err = problem
		}
	}
	c.storeAll(parts)
	return progress, err
}

// storeAll queues what one fetch brought, and sizes the next.
func (c *consumer) storeAll(parts []haul) {
	total := 0
	for _, part := range parts {
		total += part.bytes
	}
	for _, part := range parts {
		if total > minFetchBytes && part.bytes < total/8 {
			part.detach()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, part := range parts {
		if part.claim.seen = now; part.next > part.from {
			c.store(part)
		}
	}
	// Records expand, above all compressed ones, so what they came to decides what to ask for.
	if target := c.spec.Window.Bytes / 2; total > target {
		c.fetchBytes = max(minFetchBytes, int(float64(c.fetchBytes)*float64(target)/float64(total)))
	} else if total > c.fetchBytes/2 && total < target/2 {
		c.fetchBytes = min(2*c.fetchBytes, int(c.props.FetchMaxBytes))
	}
}

func (c *consumer) store(part haul) {
	claim, records, next := part.claim, part.records, part.next
	if claim.next != part.from || c.claims[claim.place] != claim {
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
	c.storeAll([]haul{{claim: claim, from: from, next: first}})
	return nil
}
