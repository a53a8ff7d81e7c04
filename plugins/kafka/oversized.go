package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/IBM/sarama"
)

const (
	// batchHeader marks a record whose value is a whole batch, and counts the records in that.
	batchHeader = "streamhost_batch"
	// unopened is the version of the batch that holds such a record in memory.
	unopened = -1
)

// sarama has only a process-wide limit on what a batch expands to, and by default
// none. A record in a larger batch could not be written again, and so not parked.
func init() {
	sarama.MaxDecompressedBatchSize = cmp.Or(sarama.MaxDecompressedBatchSize, maxRecordSize)
}

// fetchAroundOversized repeats a fetch that a batch spoiled by expanding past
// the limit. It asks for each claim alone, and in the one that fails for one
// batch at a time, up to and including the culprit.
func (c *consumer) fetchAroundOversized(ctx context.Context, address string, asked map[*claim]int64) error {
	for held, from := range asked {
		c.mu.Lock()
		hungry := c.hungry(held)
		c.mu.Unlock()
		for size := max(int(c.props.PartitionBytes), minFetchBytes); hungry; {
			request := c.newFetch(size)
			request.AddBlock(held.topic, held.partition, from, clampBytes(size), -1)
			progress, err := c.fetch(ctx, address, request, map[*claim]int64{held: from})
			oversized := errors.Is(err, sarama.ErrDecompressedBatchTooLarge)
			if oversized && size > 1 {
				size = 1 // a broker always gives the first batch whole
				continue
			}
			if oversized {
				err = c.fetchUnopened(ctx, address, request, held, from)
			}
			if err != nil {
				return err
			}
			c.mu.Lock()
			from = held.next
			c.mu.Unlock()
			if size > 1 || !progress {
				break
			}
		}
	}
	return nil
}

// fetchUnopened queues the one batch that a request asks for as a single record,
// to be parked as it is. sarama cannot give its bytes, so they come from the connection.
func (c *consumer) fetchUnopened(ctx context.Context, address string, request *sarama.FetchRequest, held *claim, from int64) error {
	ctx, cancel := context.WithTimeout(ctx, c.props.RequestTimeout)
	defer cancel()
	var answer bytes.Buffer
	l, err := c.cluster.dial(ctx, address, &answer)
	if err == nil {
		defer l.close()
		answer.Reset()
		err = l.do(ctx, func(broker *sarama.Broker) error { _, err := broker.Fetch(request); return err })
	}
	if err == nil {
		return nil // the log has changed meanwhile
	} else if !errors.Is(err, sarama.ErrDecompressedBatchTooLarge) {
		return c.cluster.explain(address, err)
	}
	block, ok := readUnopened(answer.Bytes(), held.topic)
	if !ok {
		return fmt.Errorf("offset %d of partition %d of topic %q is in the format from before Kafka 0.11 (%w); move the group's offset past it",
			from, held.partition, held.topic, err)
	}
	c.storeAll([]haul{readBlock(block, held, from)})
	return nil
}

// readUnopened reads the answer to a fetch of version 11 for one batch of one partition.
func readUnopened(answer []byte, topic string) (block *sarama.FetchResponseBlock, ok bool) {
	const (
		beforeAborted = 58 // the fields of fixed size up to the count of aborted transactions
		lengthEnd     = 12 // where a batch's length starts to count
		transactional = 0x10
		logAppendTime = 0x08
	)
	rest, ok := answer[min(beforeAborted+len(topic), len(answer)):], true
	read := func(into any) {
		size, err := binary.Decode(rest, binary.BigEndian, into)
		rest, ok = rest[size:], ok && err == nil
	}
	block = &sarama.FetchResponseBlock{}
	var aborted int32
	for read(&aborted); ok && aborted > 0; aborted-- {
		transaction := &sarama.AbortedTransaction{}
		read(transaction)
		block.AbortedTransactions = append(block.AbortedTransactions, transaction)
	}
	read(new([2]int32)) // the preferred replica, and the size of all batches
	raw := rest
	var head struct {
		FirstOffset                  int64
		Length, _                    uint32
		Version                      int8
		_                            int32
		Attributes                   int16
		LastOffsetDelta              int32
		FirstTime, MaxTime, Producer int64
		_                            [6]byte
		Count                        int32
	}
	if read(&head); !ok || head.Version != 2 || int64(head.Length) > int64(len(raw)-lengthEnd) {
		return nil, false
	}
	block.RecordsSet = []*sarama.Records{{RecordBatch: &sarama.RecordBatch{
		Version: unopened, FirstOffset: head.FirstOffset, LastOffsetDelta: head.LastOffsetDelta, ProducerID: head.Producer,
		IsTransactional: head.Attributes&transactional != 0, LogAppendTime: head.Attributes&logAppendTime != 0,
		FirstTimestamp: time.UnixMilli(head.FirstTime), MaxTimestamp: time.UnixMilli(head.MaxTime),
		Records: []*sarama.Record{{
			OffsetDelta: int64(head.LastOffsetDelta), Value: raw[:lengthEnd+int(head.Length)],
			Headers: []*sarama.RecordHeader{{Key: []byte(batchHeader), Value: strconv.AppendInt(nil, int64(head.Count), 10)}},
		}},
	}}}
	return block, true
}
