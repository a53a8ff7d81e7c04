package fetch

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// exchange sends a request that is encoded here. sarama expands all of a fetch's
// batches at once, hides the empty ones, and lacks OffsetForLeaderEpoch.
func (c *Consumer) exchange(ctx context.Context, to client.Target, key, version uint16, body ...any) (*reader, error) {
	answer, err := c.Cluster.Exchange(ctx, to, client.FetchTraffic, key, version, appendFields(nil, body...))
	return &reader{rest: answer}, err
}

// position is where a partition is read.
type position struct {
	offset      int64 // the next to fetch
	epoch       int32 // of a leader whose log held all that was read, or client.NoEpoch
	leaderEpoch int32 // of the leader to ask, which refuses if that is not its own
}

// block is a fetch's answer for one partition.
type block struct {
	code        sarama.KError
	aborted     []sarama.AbortedTransaction // listed only for read_committed
	replica     int32                       // the broker to ask instead, if not negative
	end, stable int64                       // the high watermark, and the last stable offset
	batches     []byte                      // as stored; the last may be cut short
}

// fetchBlocks sends a Fetch of version 11, outside any fetch session. A throttled answer has no blocks.
func (c *Consumer) fetchBlocks(ctx context.Context, f *fetcher, positions map[client.TopicPartition]position, wait time.Duration) (map[client.TopicPartition]block, error) {
	const key, version, replica, noSession, sessionless = 1, 11, int32(-1), int32(0), int32(-1)
	least, most := clampBytes(int(c.Props.FetchMinBytes)), clampBytes(min(int(c.Props.FetchMaxBytes), f.bytes))
	partitions := appendPartitions(positions, func(from position) []any {
		return []any{from.leaderEpoch, from.offset, int64(-1), clampBytes(int(c.Props.PartitionBytes))}
	})
	r, err := c.exchange(ctx, client.Target{Address: f.address, Hold: wait}, key, version, replica, client.Millis(wait), least, most,
		int8(c.isolation), noSession, sessionless, partitions, int32(0), c.rack()) // no forgotten topics
	if err != nil {
		return nil, err
	}
	code, blocks := sarama.KError(r.int16()), map[client.TopicPartition]block{}
	r.int32() // the session
	err = r.eachPartition(func(topic string) {
		at, b := client.TopicPartition{Topic: topic, Partition: r.int32()}, block{code: sarama.KError(r.int16())}
		b.end, b.stable = r.int64(), r.int64()
		r.int64() // the log's start
		for count := r.int32(); count > 0 && !r.short; count-- {
			b.aborted = append(b.aborted, sarama.AbortedTransaction{ProducerID: r.int64(), FirstOffset: r.int64()})
		}
		b.replica = r.int32()
		b.batches = r.nullable(int64(r.int32()))
		blocks[at] = b
	})
	return blocks, errors.Join(err, client.Check(code, "broker", f.address))
}

// epochEnd is the latest epoch in a leader's log that is not after the one asked about, and where it ends.
type epochEnd struct {
	code   sarama.KError
	epoch  int32
	offset int64
}

// epochEnds sends an OffsetForLeaderEpoch of version 3.
func (c *Consumer) epochEnds(ctx context.Context, address string, positions map[client.TopicPartition]position) (map[client.TopicPartition]epochEnd, error) {
	const key, version, replica = 23, 3, int32(-1)
	partitions := appendPartitions(positions, func(from position) []any { return []any{from.leaderEpoch, from.epoch} })
	r, err := c.exchange(ctx, client.Target{Address: address}, key, version, replica, partitions)
	if err != nil {
		return nil, err
	}
	ends := map[client.TopicPartition]epochEnd{}
	return ends, r.eachPartition(func(topic string) {
		code, at := sarama.KError(r.int16()), client.TopicPartition{Topic: topic, Partition: r.int32()}
		ends[at] = epochEnd{code, r.int32(), r.int64()}
	})
}

// appendPartitions encodes a list of topics, each with its partitions' numbers and fields. A broker fills
// its answer in that order, which is random here so that no partition always comes last.
func appendPartitions(positions map[client.TopicPartition]position, fields func(position) []any) []byte {
	topics := client.PartitionsByTopic(slices.Collect(maps.Keys(positions)))
	data := appendFields(nil, int32(len(topics)))
	for topic, partitions := range topics {
		data = appendFields(data, topic, int32(len(partitions)))
		for _, partition := range partitions {
			data = appendFields(appendFields(data, partition), fields(positions[client.TopicPartition{Topic: topic, Partition: partition}])...)
		}
	}
	return data
}

// appendFields encodes text, integers of fixed size, and bytes that are encoded already.
func appendFields(data []byte, fields ...any) []byte {
	for _, field := range fields {
		if text, isText := field.(string); isText {
			data = append(binary.BigEndian.AppendUint16(data, uint16(len(text))), text...)
		} else {
			data, _ = binary.Append(data, binary.BigEndian, field)
		}
	}
	return data
}

var errMalformed = errors.New("the data is not in Kafka's format")

// reader decodes the protocol's fields. Past the end it gives zeros, and sets short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(size int64) (data []byte) {
	if uint64(size) > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	data, r.rest = r.rest[:size:size], r.rest[size:]
	return data
}

// nullable is take, for which a negative size means nil.
func (r *reader) nullable(size int64) []byte {
	if size < 0 {
		return nil
	}
	return r.take(size)
}

func (r *reader) fixed(size int64) (value int64) {
	for _, b := range r.take(size) {
		value = value<<8 | int64(b)
	}
	return value
}

func (r *reader) int16() int16 { return int16(r.fixed(2)) }
func (r *reader) int32() int32 { return int32(r.fixed(4)) }
func (r *reader) int64() int64 { return r.fixed(8) }

func (r *reader) varint() int64 {
	value, size := binary.Varint(r.rest)
	if size <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

// eachPartition goes through a list of topics, and calls read for each of their partitions.
func (r *reader) eachPartition(read func(topic string)) error {
	for topics := r.int32(); topics > 0 && !r.short; topics-- {
		topic := string(r.take(int64(r.int16())))
		for partitions := r.int32(); partitions > 0 && !r.short; partitions-- {
			read(topic)
		}
	}
	if r.short {
		return fmt.Errorf("reading a broker's answer: %w", errMalformed)
	}
	return nil
}
