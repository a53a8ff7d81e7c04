package produce

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

// Upper bounds on the bytes that the protocol puts around a request's batches, and around a batch's records.
const requestFraming, batchFraming = 26, 75

// request has one batch for each of some partitions. Those of a topic are next to each other.
type request struct {
	parts []part
	size  int // at least that of their batches
	began time.Time
	// answered stops the watch for a stall.
	answered func() bool
}

// part is a batch as one request has it.
type part struct {
	buf     *Buffer
	records []*Record
	head    wire.Batch
}

// answer is the outcome of a part.
type answer struct {
	code   sarama.KError
	reason string // in the broker's words, if it gave any
	err    error  // why there is no code
}

// appendRequest encodes the body of a Produce.
func (w *Writer) appendRequest(data []byte, r *request) []byte {
	order := binary.BigEndian
	data = append(slices.Grow(data, len(w.preamble)+4+r.size), w.preamble...)
	count := func(at int) { order.PutUint32(data[at:], order.Uint32(data[at:])+1) }
	topicsAt, partitionsAt := len(data), 0
	data = order.AppendUint32(data, 0)
	for i := range r.parts {
		p := &r.parts[i]
		if i == 0 || p.buf.Topic != r.parts[i-1].buf.Topic {
			count(topicsAt)
			data = order.AppendUint32(wire.AppendText(data, p.buf.Topic), 0)
			partitionsAt = len(data) - 4
		}
		count(partitionsAt)
		data = order.AppendUint32(order.AppendUint32(data, uint32(p.buf.Partition)), 0)
		start := len(data)
		data = p.appendBatch(data, r.began.UnixMilli())
		order.PutUint32(data[start-4:], uint32(len(data)-start))
	}
	return data
}

// preambleOf encodes what each of a writer's requests starts with.
func preambleOf(props client.Properties, transaction *Transactional) []byte {
	id, acks := any(int16(-1)), sarama.WaitForAll
	if transaction != nil {
		id = transaction.ID
	}
	if props.Acks == "1" {
		acks = sarama.WaitForLocal
	}
	return wire.AppendFields(nil, id, int16(acks), client.Millis(props.RequestTimeout))
}

func (p *part) appendBatch(data []byte, now int64) []byte {
	timeOf := func(out *Record) int64 {
		if out.time == timeOfSending {
			return now
		}
		return out.time
	}
	head := &p.head
	head.Count, head.LastOffsetDelta, head.FirstTime = int32(len(p.records)), int32(len(p.records)-1), timeOf(p.records[0])
	return wire.AppendBatch(data, head, func(data []byte) []byte {
		for i, out := range p.records {
			at := timeOf(out)
			data, head.MaxTime = wire.AppendRecord(data, &out.content, at-head.FirstTime, int64(i)), max(head.MaxTime, at)
		}
		return data
	})
}

// readAnswers decodes a Produce's answer of version 3 to 8, without its throttle time.
func readAnswers(body []byte, version int16, parts int) (map[client.TopicPartition]answer, error) {
	r, answers := wire.Reader{Rest: body}, make(map[client.TopicPartition]answer, parts)
	err := r.EachPartition(func(topic string) {
		at, a := client.TopicPartition{Topic: topic, Partition: r.Int32()}, answer{code: sarama.KError(r.Int16())}
		r.Take(2 * 8) // the batch's offset and time
		if version >= 5 {
			r.Take(8) // the log's start
		}
		if version >= 8 {
			for faults := r.Int32(); faults > 0 && !r.Short; faults-- {
				r.Int32() // the record's index
				a.reason = cmp.Or(a.reason, r.Text())
			}
			a.reason = cmp.Or(a.reason, r.Text())
		}
		answers[at] = a
	})
	if err != nil {
		return nil, fmt.Errorf("%w; check brokers and security.protocol", err)
	}
	return answers, nil
}
