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
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
)

const (
	// recordOverhead is about what a decoded record takes beyond its bytes.
	recordOverhead = 160
	// BatchHeader marks a record whose value is a whole batch, and counts the records in that.
	BatchHeader = "streamhost_batch"
)

// A batch's attributes.
const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

// batchHead is what the records of one batch share.
type batchHead struct {
	FirstOffset, lastOffset int64
	firstTime, maxTime      int64
	LogAppendTime           bool
	epoch                   int32  // of the leader that wrote it
	fault                   string // why its one record is the batch itself, unopened
}

// Record is one that was fetched.
type Record struct {
	*sarama.Record
	batch *batchHead
	claim *claim
	size  int // as delivered
}

// Source returns the record's partition.
func (f Record) Source() client.TopicPartition { return f.claim.TopicPartition }

// Appended reports whether the record's time is the broker's.
func (f Record) Appended() bool { return f.batch.LogAppendTime }

// Offset returns the record's position in its partition.
func (f Record) Offset() int64 { return f.batch.FirstOffset + f.OffsetDelta }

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
	case f.batch.LogAppendTime:
		return time.UnixMilli(f.batch.maxTime)
	case f.batch.firstTime < 0:
		return time.Time{}
	}
	return time.UnixMilli(f.batch.firstTime).Add(f.TimestampDelta)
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
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// read adds a block's records, without the markers and the aborted records of
// transactions. It expands batches only until their memory reaches a limit, and
// reports whether it has left some to be fetched again.
func (c *chunk) read(b block, limit int) (more bool, err error) {
	slices.SortFunc(b.aborted, func(a, b sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	for log := (reader{rest: b.batches}); ; {
		start := log.rest
		head := &batchHead{FirstOffset: log.int64()}
		r := reader{rest: log.take(int64(log.int32()))}
		if log.short {
			return false, nil
		} else if c.bytes >= limit {
			return true, nil
		}
		whole := start[:len(start)-len(log.rest)]
		epoch, version := r.int32(), r.fixed(1)
		if version < 2 {
			if err := c.readOld(whole, nil); err != nil {
				return false, fmt.Errorf("the message at offset %d, in the format from before Kafka 0.11: %w", head.FirstOffset, err)
			}
			c.next, c.stored = max(c.next, head.FirstOffset+1), c.stored+len(whole)
			continue
		}
		if sum := uint32(r.int32()); sum != crc32.Checksum(r.rest, castagnoli) {
			return false, fmt.Errorf("the batch at offset %d has a wrong checksum", head.FirstOffset)
		}
		attributes := r.int16()
		head.lastOffset, head.firstTime, head.maxTime = head.FirstOffset+int64(r.int32()), r.int64(), r.int64()
		head.LogAppendTime, head.epoch = attributes&logAppendTimeBit != 0, epoch
		producer := r.int64()
		r.take(2 + 4) // the producer's epoch and sequence number
		count := int(r.int32())
		for ; len(b.aborted) > 0 && b.aborted[0].FirstOffset <= head.lastOffset; b.aborted = b.aborted[1:] {
			aborting[b.aborted[0].ProducerID] = true
		}
		if epoch != c.epoch {
			c.epoch, c.epochStart = epoch, head.FirstOffset
		}
		c.stored += len(whole)
		next := head.lastOffset + 1
		switch {
		case count <= 0: // compaction has emptied it
		case attributes&controlBit != 0:
			// The key is a version and a type, two bytes each.
			var marker sarama.Record
			if readRecord(&r, &marker, new([]*sarama.RecordHeader)) && len(marker.Key) >= 4 && marker.Key[2] == 0 && marker.Key[3] == byte(sarama.ControlRecordAbort) {
				delete(aborting, producer)
			}
		case attributes&transactionalBit == 0 || !aborting[producer]:
			before := *c
			if next, err = c.readBatch(head, sarama.CompressionCodec(attributes&codecBits), r.rest, count, limit); err != nil {
				*c, next = before, head.lastOffset+1
				c.addUnopened(head, whole, count, err)
			}
		}
		c.next = max(c.next, next)
		if next <= head.lastOffset {
			return true, nil
		}
	}
}

// readBatch adds a batch's records, and returns the offset after them. It stops
// early if the records are so many that their overhead alone reaches the limit.
func (c *chunk) readBatch(head *batchHead, codec sarama.CompressionCodec, data []byte, count, limit int) (next int64, err error) {
	if data, err = expand(codec, data); err != nil {
		return 0, err
	}
	const least = 4096 // so that a small limit does not expand a batch again for each record
	records := make([]sarama.Record, min(count, len(data), max(least, limit/recordOverhead)))
	c.records = slices.Grow(c.records, len(records))
	var headers []*sarama.RecordHeader
	for r := (reader{rest: data}); count > 0; count-- {
		if len(data) > 0 && len(records) == 0 {
			return c.records[len(c.records)-1].Offset() + 1, nil
		}
		if len(data) == 0 || !readRecord(&r, &records[0], &headers) {
			return 0, fmt.Errorf("cannot be read: %w", errMalformed)
		}
		if head.FirstOffset+records[0].OffsetDelta >= c.from {
			c.add(&records[0], head)
			records = records[1:]
		}
	}
	return head.lastOffset + 1, nil
}

// readRecord decodes one record. Its headers are taken from spare, which is allocated for many at once.
func readRecord(batch *reader, into *sarama.Record, spare *[]*sarama.RecordHeader) (ok bool) {
	r := reader{rest: batch.take(batch.varint())}
	r.take(1) // attributes, which are unused
	into.TimestampDelta, into.OffsetDelta = time.Duration(r.varint())*time.Millisecond, r.varint()
	into.Key, into.Value = r.nullable(r.varint()), r.nullable(r.varint())
	count := r.varint()
	if uint64(count) > uint64(len(r.rest)) {
		return false
	}
	if len(*spare) < int(count) {
		const most = 512
		alike := 1 + len(batch.rest)/(1+len(into.Key)+len(into.Value)+len(r.rest)) // records left, if they are of this size
		slots := make([]sarama.RecordHeader, max(int(count), min(most, int(count)*alike)))
		*spare = make([]*sarama.RecordHeader, len(slots))
		for i := range slots {
			(*spare)[i] = &slots[i]
		}
	}
	into.Headers, *spare = (*spare)[:count:count], (*spare)[count:]
	for _, header := range into.Headers {
		header.Key, header.Value = r.nullable(r.varint()), r.nullable(r.varint())
	}
	return !r.short
}

func (c *chunk) add(rec *sarama.Record, head *batchHead) {
	c.records = append(c.records, Record{Record: rec, batch: head, claim: c.claim})
	c.bytes += record.Size(rec) + recordOverhead
}

// addUnopened adds a batch as a single record, to be parked as it is.
func (c *chunk) addUnopened(head *batchHead, whole []byte, count int, why error) {
	head.fault = fmt.Sprintf("the batch of offsets %d to %d %v", head.FirstOffset, head.lastOffset, why)
	c.add(&sarama.Record{
		OffsetDelta: head.lastOffset - head.FirstOffset, Value: whole,
		Headers: []*sarama.RecordHeader{{Key: []byte(BatchHeader), Value: strconv.AppendInt(nil, int64(count), 10)}},
	}, head)
}

// readOld adds messages in the format from before Kafka 0.11. There a compressed
// message wraps others, and has the offset of the last.
func (c *chunk) readOld(messages []byte, wrapper *batchHead) error {
	var heads []*batchHead
	var records []*sarama.Record
	for r := (reader{rest: messages}); len(r.rest) > 0; {
		head := &batchHead{FirstOffset: r.int64(), firstTime: -1}
		r.int32() // the size
		sum, summed := uint32(r.int32()), r.rest
		version, attributes := r.fixed(1), r.fixed(1)
		if version == 1 {
			head.firstTime = r.int64()
		}
		head.maxTime, head.LogAppendTime = head.firstTime, attributes&logAppendTimeBit != 0
		rec := &sarama.Record{Key: r.nullable(int64(r.int32())), Value: r.nullable(int64(r.int32()))}
		if r.short || sum != crc32.ChecksumIEEE(summed[:len(summed)-len(r.rest)]) {
			return errMalformed
		}
		if codec := sarama.CompressionCodec(attributes & codecBits); codec != sarama.CompressionNone && wrapper == nil {
			inner, err := expand(codec, rec.Value)
			if err != nil {
				return err
			}
			return c.readOld(inner, head)
		}
		heads, records = append(heads, head), append(records, rec)
	}
	for i, head := range heads {
		if wrapper != nil {
			head.FirstOffset += wrapper.FirstOffset - heads[len(heads)-1].FirstOffset
			head.maxTime, head.LogAppendTime = wrapper.maxTime, wrapper.LogAppendTime
		}
		if head.FirstOffset >= c.from {
			c.add(records[i], head)
		}
	}
	return nil
}
