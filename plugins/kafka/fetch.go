package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

const (
	// recordOverhead is about what a decoded record takes beyond its bytes.
	recordOverhead = 160
	// minFetchBytes keeps a small window from costing a request for each record.
	minFetchBytes = 64 << 10
	// busyPause spaces the fetches of quiet partitions while others have records waiting.
	busyPause = 50 * time.Millisecond
	// maxExpandedBatch bounds what one compressed batch may expand to.
	maxExpandedBatch = 256 << 20
)

// sarama has only a process-wide limit, and by default none.
func init() {
	sarama.MaxDecompressedBatchSize = cmp.Or(sarama.MaxDecompressedBatchSize, maxExpandedBatch)
}

// hungry reports whether a claim has less than its share of the window waiting.
// Each partition is refilled by itself, so that a long backlog in one starves no other.
func (c *consumer) hungry(claim *claim) bool {
	return c.buffered < c.spec.Window.Bytes && !c.exhausted(claim) &&
		len(claim.fresh) <= (c.spec.Window.Messages-1)/len(c.claims)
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
			retry.pause(ctx, math.MaxInt64)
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
	request := &sarama.FetchRequest{
		Version: 11, Isolation: c.isolation, SessionEpoch: -1, MaxWaitTime: millis(c.props.FetchWait),
		MinBytes: clampBytes(int(c.props.FetchMinBytes)),
		MaxBytes: clampBytes(min(int(c.props.FetchMaxBytes), max(c.spec.Window.Bytes-c.buffered, minFetchBytes))),
	}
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

func clampBytes(bytes int) int32 { return int32(min(max(bytes, 1), maxRecordSize)) }

func (c *consumer) fetch(ctx context.Context, address string, request *sarama.FetchRequest, asked map[*claim]int64) (progress bool, err error) {
	response, err := ask(ctx, c.cluster, target{address, c.props.FetchWait}, (*sarama.Broker).Fetch, request)
	if err != nil {
		return false, err
	}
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
			if records, next, bytes := readBlock(block, claim, from); next > from {
				progress = true
				c.store(claim, from, records, next, bytes)
			}
		}
		if err == nil || problem != nil && passing(err) {
			err = problem
		}
	}
	return progress, err
}

// store queues what a fetch from one offset brought.
func (c *consumer) store(claim *claim, from int64, records []fetched, next int64, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if claim.next != from {
		return // the partition's new leader was quicker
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
		claim.bytes += bytes
		c.buffered += bytes
		claim.fresh = slices.Insert(records, 0, claim.fresh...)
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
	c.store(claim, from, nil, first, 0)
	return nil
}

func (c *consumer) findLeaders(ctx context.Context) error {
	c.mu.Lock()
	places := slices.Collect(maps.Keys(c.claims))
	c.mu.Unlock()
	found, err := c.cluster.layout(ctx, topicsOf(places))
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range places {
		if int(at.partition) >= len(found[at.topic]) {
			return errDeleted(at.topic)
		}
		c.claims[at].leader = found.leader(at)
	}
	c.wakeFetchers()
	return nil
}

// readBlock returns the records from an offset on, without the markers and the
// aborted records of transactions; the offset to fetch next; and their memory.
func readBlock(block *sarama.FetchResponseBlock, claim *claim, from int64) (records []fetched, next int64, bytes int) {
	aborted := block.AbortedTransactions // listed only for read_committed
	slices.SortFunc(aborted, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	batches, count := recordBatches(block)
	records, next = make([]fetched, 0, count), from
	for _, batch := range batches {
		for ; len(aborted) > 0 && aborted[0].FirstOffset <= batch.LastOffset(); aborted = aborted[1:] {
			aborting[aborted[0].ProducerID] = true
		}
		next = max(next, batch.LastOffset()+1)
		if batch.Control {
			// The key is a version and a type, two bytes each.
			if key := batch.Records[0].Key; len(key) >= 4 && key[2] == 0 && key[3] == byte(sarama.ControlRecordAbort) {
				delete(aborting, batch.ProducerID)
			}
			continue
		}
		if batch.IsTransactional && aborting[batch.ProducerID] {
			continue
		}
		for _, record := range batch.Records {
			bytes += recordSize(record) + recordOverhead
			if record := (fetched{record, batch, claim}); record.offset() >= from {
				records = append(records, record)
			}
		}
	}
	if len(block.RecordsSet) == 0 && !block.Partial {
		next = max(next, offsetAfterEmptyBatches(block))
	}
	return records, next, bytes
}

// offsetAfterEmptyBatches gets past batches that compaction has emptied. sarama
// drops them, and keeps their end only in a private field.
func offsetAfterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if field := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset"); field.IsValid() && !field.IsNil() {
		return field.Elem().Int()
	}
	return 0
}

// recordBatches returns the complete batches, and counts their records. A
// message in the format from before Kafka 0.11 becomes a batch of one.
func recordBatches(block *sarama.FetchResponseBlock) (batches []*sarama.RecordBatch, count int) {
	for _, set := range block.RecordsSet {
		if batch := set.RecordBatch; batch != nil && len(batch.Records) > 0 {
			batches, count = append(batches, batch), count+len(batch.Records)
		}
		if set.MsgSet == nil {
			continue
		}
		for _, wrapper := range set.MsgSet.Messages {
			inner := wrapper.Messages()
			for _, old := range inner {
				offset := old.Offset
				if old.Msg.Version >= 1 {
					offset += wrapper.Offset - inner[len(inner)-1].Offset
				}
				batches, count = append(batches, &sarama.RecordBatch{
					FirstOffset: offset, FirstTimestamp: old.Msg.Timestamp, Records: []*sarama.Record{{Key: old.Msg.Key, Value: old.Msg.Value}},
				}), count+1
			}
		}
	}
	return batches, count
}
