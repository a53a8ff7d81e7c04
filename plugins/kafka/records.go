package kafka

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/IBM/sarama"
)

// recordOverhead is about what a decoded record takes beyond its bytes.
const recordOverhead = 160

// haul is what one fetch brought for one claim.
type haul struct {
	claim      *claim
	from, next int64 // the offset that was asked for, and the one to ask for next
	records    []fetched
	bytes      int // their memory
}

// detach copies the records out of the broker's answer, so that a few which
// stay unsettled do not keep all of it in memory.
func (h haul) detach() {
	copies, text := make([]sarama.Record, len(h.records)), make([]byte, 0, h.bytes-len(h.records)*recordOverhead)
	keep := func(data []byte) []byte {
		if data == nil {
			return nil
		}
		text = append(text, data...)
		return text[len(text)-len(data):]
	}
	for i, record := range h.records {
		copies[i] = *record.Record
		copies[i].Key, copies[i].Value = keep(record.Key), keep(record.Value)
		for _, header := range record.Headers {
			header.Key, header.Value = keep(header.Key), keep(header.Value)
		}
		h.records[i].Record, record.batch.Records = &copies[i], nil
	}
}

// readBlock returns the records from an offset on, without the markers and the
// aborted records of transactions.
func readBlock(block *sarama.FetchResponseBlock, claim *claim, from int64) haul {
	aborted := block.AbortedTransactions // listed only for read_committed
	slices.SortFunc(aborted, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	batches, count := recordBatches(block)
	records, next, bytes := make([]fetched, 0, count), from, 0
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
	if len(batches) == 0 {
		next = max(next, offsetAfterEmptyBatches(block))
	}
	return haul{claim, from, next, records, bytes}
}

// offsetAfterEmptyBatches gets past batches that compaction has emptied. sarama
// drops them, and keeps their end only in a private field.
func offsetAfterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if len(block.RecordsSet) > 0 {
		// The answer ends in a batch that is cut short, and the field counts that too.
		if cut := block.RecordsSet[0].RecordBatch; cut != nil {
			return cut.FirstOffset
		}
		return 0
	}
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
