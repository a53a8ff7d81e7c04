package fetch

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

var order = binary.BigEndian

// exchange sends a request that is encoded here. sarama expands all of a fetch's
// batches at once, hides the empty ones, and lacks OffsetForLeaderEpoch.
func exchange(ctx context.Context, c *client.Cluster, to client.Target, key, version uint16, body ...any) (*wire.Reader, error) {
	answer, err := c.Exchange(ctx, to, client.FetchTraffic, key, version, wire.AppendFields(nil, body...))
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

// source is a broker, with what a fetch says for all its partitions.
type source struct {
	cluster       *client.Cluster
	address, rack string
	isolation     sarama.IsolationLevel
	minBytes      int32
	wait          time.Duration
}

// asks is what a fetch asks of each partition.
type asks map[client.TopicPartition]ask

type ask struct {
	position
	bytes int32
}

// fetch sends a Fetch of version 11, outside any fetch session. A throttled answer has no blocks.
func (s source) fetch(ctx context.Context, all asks, bytes int) (map[client.TopicPartition]block, error) {
	const key, version, replica, noSession, sessionless = 1, 11, int32(-1), int32(0), int32(-1)
	partitions := appendPartitions(all, func(data []byte, a ask) []byte {
		const noLogStart = math.MaxUint64 // only a follower has one
		data = order.AppendUint64(order.AppendUint32(data, uint32(a.leaderEpoch)), uint64(a.offset))
		return order.AppendUint32(order.AppendUint64(data, noLogStart), uint32(a.bytes))
	})
	r, err := exchange(ctx, s.cluster, client.Target{Address: s.address, Hold: s.wait}, key, version, replica, client.Millis(s.wait), s.minBytes, clampBytes(bytes),
		int8(s.isolation), noSession, sessionless, partitions, int32(0), s.rack) // no forgotten topics
	if err != nil {
		return nil, err
	}
	code, blocks := sarama.KError(r.Int16()), make(map[client.TopicPartition]block, len(all))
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
	return blocks, errors.Join(err, client.Check(code, "broker", s.address))
}

// epochEnd is the latest epoch in a leader's log that is not after the one asked about, and where it ends.
type epochEnd struct {
	code   sarama.KError
	epoch  int32
	offset int64
}

// epochEnds sends an OffsetForLeaderEpoch of version 3.
func (c *Consumer) epochEnds(ctx context.Context, address string, positions asks) (map[client.TopicPartition]epochEnd, error) {
	const key, version, replica = 23, 3, int32(-1)
	partitions := appendPartitions(positions, func(data []byte, a ask) []byte { return wire.AppendFields(data, a.leaderEpoch, a.epoch) })
	r, err := exchange(ctx, c.Cluster, client.Target{Address: address}, key, version, replica, partitions)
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
func appendPartitions(positions asks, fields func([]byte, ask) []byte) []byte {
	topics := client.PartitionsByTopic(slices.Collect(maps.Keys(positions)))
	data := wire.AppendFields(nil, int32(len(topics)))
	for topic, partitions := range topics {
		data = wire.AppendFields(data, topic, int32(len(partitions)))
		for _, partition := range partitions {
			at := client.TopicPartition{Topic: topic, Partition: partition}
			data = fields(order.AppendUint32(data, uint32(partition)), positions[at])
		}
	}
	return data
}
