package fetch

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

const (
	// recordOverhead is about what a fetched record takes beyond its bytes.
	recordOverhead = 64
	// BatchHeader marks a record whose value is a whole batch, and counts the records in that.
	BatchHeader = "streamhost_batch"
)

// batchHead is what the records of one batch share.
type batchHead struct {
	firstTime, maxTime int64
	logAppendTime      bool
	epoch              int32  // of the leader that wrote it
	fault              string // why its one record is the batch itself, unopened
}

// Record is one that was fetched.
type Record struct {
	stored wire.Stored
	offset int64
	batch  *batchHead
	claim  *claim
	size   int // as delivered
}

// Content returns the record's key, value and headers.
func (f Record) Content() wire.Record { return f.stored.Content() }

func (f Record) memory() int { return len(f.stored) + recordOverhead }

// Source returns the record's partition.
func (f Record) Source() client.TopicPartition { return f.claim.TopicPartition }

// Appended reports whether the record's time is the broker's.
func (f Record) Appended() bool { return f.batch.logAppendTime }

// Offset returns the record's position in its partition.
func (f Record) Offset() int64 { return f.offset }

// Place names the record for ever. It has the topic's id and the leader's epoch, since
// a topic that is made again and a log that is cut back reuse offsets. It is empty before Kafka 2.8.
func (f Record) Place() string {
	if f.claim.topicID == (sarama.Uuid{}) {
		return ""
	}
	var buffer [64]byte
	text := base64.RawURLEncoding.AppendEncode(buffer[:0], f.claim.topicID[:])
	for _, number := range [...]int64{int64(f.claim.Partition), int64(f.batch.epoch), f.Offset()} {
		text = strconv.AppendInt(append(text, '.'), number, 10)
	}
	return string(text)
}

// Time is zero for a record in the oldest format.
func (f Record) Time() time.Time {
	switch {
	case f.batch.logAppendTime:
		return time.UnixMilli(f.batch.maxTime)
	case f.batch.firstTime < 0:
		return time.Time{}
	}
	return time.UnixMilli(f.batch.firstTime + f.stored.TimeDelta())
}

// chunk is what one fetch brought for one claim.
type chunk struct {
	claim      *claim
	from, next int64 // the offset that was asked for, and the one to ask for next
	epoch      int32 // of the last batch
	epochStart int64 // the first batch here that has it
	records    []Record
	bytes      int // their memory
	stored     int // the size of their batches in the log
	nextBatch  int // that of the one after them, or 0
}

// read adds a block's records, without the markers and the aborted records of
// transactions. It expands batches only until their memory reaches a limit, and
// leaves the rest to be fetched again.
func (c *chunk) read(b poll.Block, limit int) (err error) {
	slices.SortFunc(b.Aborted, func(a, b sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	for log := (wire.Reader{Rest: b.Batches}); ; {
		start := log.Rest
		first := log.Int64()
		length := log.Int32()
		c.nextBatch = 0
		if !log.Short {
			c.nextBatch = wire.LengthEnd + int(length)
		}
		r := wire.Reader{Rest: log.Take(int64(length))}
		if log.Short || c.bytes >= limit {
			return nil
		}
		whole := start[:len(start)-len(log.Rest)]
		epoch, version := r.Int32(), r.Int8()
		if version < 2 {
			if err := c.readOld(whole, 0, nil); err != nil {
				return fmt.Errorf("the message at offset %d, in the format from before Kafka 0.11: %w", first, err)
			}
			c.next, c.stored = max(c.next, first+1), c.stored+len(whole)
			continue
		}
		batch, ok := wire.ReadBatch(&r)
		if !ok {
			return fmt.Errorf("the batch at offset %d has a wrong checksum", first)
		}
		last := first + int64(batch.LastOffsetDelta)
		for ; len(b.Aborted) > 0 && b.Aborted[0].FirstOffset <= last; b.Aborted = b.Aborted[1:] {
			aborting[b.Aborted[0].ProducerID] = true
		}
		if epoch != c.epoch {
			c.epoch, c.epochStart = epoch, first
		}
		c.stored += len(whole)
		next := last + 1
		switch {
		case batch.Count <= 0: // compaction has emptied it
		case batch.Attributes&wire.Control != 0:
			if isAbortMarker(r.Rest) {
				delete(aborting, batch.ProducerID)
			}
		case batch.Attributes&wire.Transactional == 0 || !aborting[batch.ProducerID]:
			before := *c
			head := &batchHead{firstTime: batch.FirstTime, maxTime: batch.MaxTime, logAppendTime: batch.Attributes&wire.LogAppendTime != 0, epoch: epoch}
			if next, err = c.readBatch(head, first, batch, r.Rest, limit); err != nil {
				*c, next = before, last+1
				head.fault = fmt.Sprintf("the batch of offsets %d to %d %v", first, last, err)
				c.add(unopened(whole, batch.Count), last, head)
			}
		}
		c.next = max(c.next, next)
		if next <= last {
			return nil
		}
	}
}

// isAbortMarker reads a control batch, whose one key is a version and a type of two bytes each.
func isAbortMarker(records []byte) bool {
	marker, _, _ := wire.CutRecord(records)
	key := marker.Content().Key
	return len(key) >= 4 && key[2] == 0 && key[3] == byte(sarama.ControlRecordAbort)
}

// readBatch adds a batch's records, and returns the offset after them. It stops
// early if the records are so many that their overhead alone reaches the limit.
func (c *chunk) readBatch(head *batchHead, first int64, batch wire.Batch, data []byte, limit int) (next int64, err error) {
	if data, err = wire.Expand(batch.Attributes.Codec(), data); err != nil {
		return 0, err
	}
	const least = 4096 // so that a small limit does not expand a batch again for each record
	most := len(c.records) + max(least, limit/recordOverhead)
	c.records = slices.Grow(c.records, min(int(batch.Count), len(data), most-len(c.records)))
	for range batch.Count {
		if len(c.records) == most {
			return c.records[most-1].offset + 1, nil
		}
		stored, delta, rest := wire.CutRecord(data)
		if stored == nil {
			return 0, fmt.Errorf("cannot be read: %w", wire.ErrMalformed)
		}
		c.add(stored, first+delta, head)
		data = rest
	}
	return first + int64(batch.LastOffsetDelta) + 1, nil
}

// add passes over what lies before the offset that was asked for.
func (c *chunk) add(stored wire.Stored, offset int64, head *batchHead) {
	if offset >= c.from {
		c.records = append(c.records, Record{stored: stored, offset: offset, batch: head, claim: c.claim})
		c.bytes += len(stored) + recordOverhead
	}
}

// unopened makes a single record of a batch, to be parked as it is.
func unopened(whole []byte, count int32) wire.Stored {
	mark := wire.Header{Key: []byte(BatchHeader), Value: strconv.AppendInt(nil, int64(count), 10)}
	return wire.Store(wire.Record{Value: whole, Headers: wire.AppendHeaders(nil, []wire.Header{mark})})
}

// readOld adds messages in the format from before Kafka 0.11. There a compressed
// message wraps others, and has the offset of the last.
func (c *chunk) readOld(messages []byte, last int64, wrapper *batchHead) error {
	var records []Record
	for r := (wire.Reader{Rest: messages}); len(r.Rest) > 0; {
		offset, head := r.Int64(), &batchHead{firstTime: -1}
		r.Int32() // the size
		sum := uint32(r.Int32())
		summed := r.Rest
		version, attributes := r.Int8(), wire.Attributes(r.Int8())
		if version == 1 {
			head.firstTime = r.Int64()
		}
		head.maxTime, head.logAppendTime = head.firstTime, attributes&wire.LogAppendTime != 0
		content := wire.Record{Key: r.Nullable(int64(r.Int32())), Value: r.Nullable(int64(r.Int32()))}
		if r.Short || sum != crc32.ChecksumIEEE(summed[:len(summed)-len(r.Rest)]) {
			return wire.ErrMalformed
		}
		if attributes.Codec() != sarama.CompressionNone && wrapper == nil {
			inner, err := wire.Expand(attributes.Codec(), content.Value)
			if err != nil {
				return err
			}
			return c.readOld(inner, offset, head)
		}
		records = append(records, Record{stored: wire.Store(content), offset: offset, batch: head})
	}
	for _, old := range records {
		if wrapper != nil {
			old.offset += last - records[len(records)-1].offset
			old.batch.maxTime, old.batch.logAppendTime = wrapper.maxTime, wrapper.logAppendTime
		}
		c.add(old.stored, old.offset, old.batch)
	}
	return nil
}
