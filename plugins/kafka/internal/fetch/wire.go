package fetch

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

var order = binary.BigEndian

// exchange sends a request that is encoded here. sarama expands all of a fetch's
// batches at once, hides the empty ones, and lacks OffsetForLeaderEpoch.
func (c *Consumer) exchange(ctx context.Context, to client.Target, key, version uint16, body ...any) (*wire.Reader, error) {
	answer, err := c.Cluster.Exchange(ctx, to, client.FetchTraffic, key, version, wire.AppendFields(nil, body...))
	return &wire.Reader{Rest: answer}, err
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

// readable returns where a consumer's reading ends for now.
func (b block) readable(isolation sarama.IsolationLevel) int64 {
	if isolation == sarama.ReadCommitted && b.stable >= 0 {
		return b.stable
	}
	return b.end
}

// fetchBlocks sends a Fetch of version 11, outside any fetch session. A throttled answer has no blocks.
func (c *Consumer) fetchBlocks(ctx context.Context, f *fetcher, p plan, positions map[client.TopicPartition]position, bytes map[client.TopicPartition]int) (map[client.TopicPartition]block, error) {
	const key, version, replica, noSession, sessionless = 1, 11, int32(-1), int32(0), int32(-1)
	least, most := clampBytes(int(c.Props.FetchMinBytes)), clampBytes(p.bytes)
	partitions := appendPartitions(positions, func(data []byte, at client.TopicPartition, from position) []byte {
		const noLogStart = math.MaxUint64 // only a follower has one
		data = order.AppendUint64(order.AppendUint32(data, uint32(from.leaderEpoch)), uint64(from.offset))
		return order.AppendUint32(order.AppendUint64(data, noLogStart), uint32(clampBytes(bytes[at])))
	})
	r, err := c.exchange(ctx, client.Target{Address: f.address, Hold: p.wait}, key, version, replica, client.Millis(p.wait), least, most,
		int8(c.isolation), noSession, sessionless, partitions, int32(0), c.rack()) // no forgotten topics
	if err != nil {
		return nil, err
	}
	code, blocks := sarama.KError(r.Int16()), make(map[client.TopicPartition]block, len(positions))
	r.Int32() // the session
	err = r.EachPartition(func(topic string) {
		at, b := client.TopicPartition{Topic: topic, Partition: r.Int32()}, block{code: sarama.KError(r.Int16())}
		b.end, b.stable = r.Int64(), r.Int64()
		r.Int64() // the log's start
		for count := r.Int32(); count > 0 && !r.Short; count-- {
			b.aborted = append(b.aborted, sarama.AbortedTransaction{ProducerID: r.Int64(), FirstOffset: r.Int64()})
		}
		b.replica = r.Int32()
		b.batches = r.Nullable(int64(r.Int32()))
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
	partitions := appendPartitions(positions, func(data []byte, _ client.TopicPartition, from position) []byte {
		return wire.AppendFields(data, from.leaderEpoch, from.epoch)
	})
	r, err := c.exchange(ctx, client.Target{Address: address}, key, version, replica, partitions)
	if err != nil {
		return nil, err
	}
	ends := map[client.TopicPartition]epochEnd{}
	return ends, r.EachPartition(func(topic string) {
		code, at := sarama.KError(r.Int16()), client.TopicPartition{Topic: topic, Partition: r.Int32()}
		ends[at] = epochEnd{code, r.Int32(), r.Int64()}
	})
}

// appendPartitions encodes a list of topics, each with its partitions' numbers and fields. A broker fills
// its answer in that order, which is random here so that no partition always comes last.
func appendPartitions(positions map[client.TopicPartition]position, fields func([]byte, client.TopicPartition, position) []byte) []byte {
	topics := client.PartitionsByTopic(slices.Collect(maps.Keys(positions)))
	data := wire.AppendFields(nil, int32(len(topics)))
	for topic, partitions := range topics {
		data = wire.AppendFields(data, topic, int32(len(partitions)))
		for _, partition := range partitions {
			at := client.TopicPartition{Topic: topic, Partition: partition}
			data = fields(order.AppendUint32(data, uint32(partition)), at, positions[at])
		}
	}
	return data
}
