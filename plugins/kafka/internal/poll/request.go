// Package poll sends the requests with which a consumer reads a broker's logs, and lets quiet consumers share
// them. sarama expands all of a fetch's batches at once, hides the empty ones, and lacks OffsetForLeaderEpoch.
package poll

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

// Source is a broker, with what a fetch says for all its partitions.
type Source struct {
	Cluster       *client.Cluster
	Address, Rack string
	Isolation     sarama.IsolationLevel
	MinBytes      int
	Wait          time.Duration
}

// Ask is what a request asks of one partition.
type Ask struct {
	Offset      int64
	Epoch       int32 // of a leader whose log held all that was read, or client.NoEpoch
	LeaderEpoch int32 // of the leader to ask, which refuses if that is not its own
	Bytes       int
}

// Asks are those of a request.
type Asks map[client.TopicPartition]Ask

// Block is a fetch's answer for one partition.
type Block struct {
	Code        sarama.KError
	Aborted     []sarama.AbortedTransaction // listed only for read_committed
	Replica     int32                       // the broker to ask instead, if not negative
	End, Stable int64                       // the high watermark, and the last stable offset
	Batches     []byte                      // as stored; the last may be cut short
}

// Blocks are a fetch's answer. A throttled one has none.
type Blocks map[client.TopicPartition]Block

// Readable returns where a consumer's reading ends for now.
func (b Block) Readable(isolation sarama.IsolationLevel) int64 {
	if isolation == sarama.ReadCommitted && b.Stable >= 0 {
		return b.Stable
	}
	return b.End
}

func (s Source) exchange(ctx context.Context, hold time.Duration, key, version uint16, body ...any) (*wire.Reader, error) {
	answer, err := s.Cluster.Exchange(ctx, client.Target{Address: s.Address, Hold: hold}, client.FetchTraffic, key, version, wire.AppendFields(nil, body...))
	return &wire.Reader{Rest: answer}, err
}

func clampBytes(bytes int) int32 { return int32(min(max(bytes, 1), wire.MaxSize)) }

// Fetch sends one of version 11, outside any fetch session.
func (s Source) Fetch(ctx context.Context, all Asks, bytes int) (Blocks, error) {
	const key, version, replica, noSession, sessionless = 1, 11, int32(-1), int32(0), int32(-1)
	partitions := appendPartitions(all, func(data []byte, a Ask) []byte {
		const noLogStart = math.MaxUint64 // only a follower has one
		data = order.AppendUint64(order.AppendUint32(data, uint32(a.LeaderEpoch)), uint64(a.Offset))
		return order.AppendUint32(order.AppendUint64(data, noLogStart), uint32(clampBytes(a.Bytes)))
	})
	r, err := s.exchange(ctx, s.Wait, key, version, replica, client.Millis(s.Wait), clampBytes(s.MinBytes), clampBytes(bytes),
		int8(s.Isolation), noSession, sessionless, partitions, int32(0), s.Rack) // no forgotten topics
	if err != nil {
		return nil, err
	}
	code, blocks := sarama.KError(r.Int16()), make(Blocks, len(all))
	r.Int32() // the session
	err = r.EachPartition(func(topic string) {
		at, b := client.TopicPartition{Topic: topic, Partition: r.Int32()}, Block{Code: sarama.KError(r.Int16())}
		b.End, b.Stable = r.Int64(), r.Int64()
		r.Int64() // the log's start
		for count := r.Int32(); count > 0 && !r.Short; count-- {
			b.Aborted = append(b.Aborted, sarama.AbortedTransaction{ProducerID: r.Int64(), FirstOffset: r.Int64()})
		}
		b.Replica = r.Int32()
		b.Batches = r.Nullable(int64(r.Int32()))
		blocks[at] = b
	})
	return blocks, errors.Join(err, client.Check(code, "broker", s.Address))
}

// EpochEnd is the latest epoch in a leader's log that is not after the one asked about, and where it ends.
type EpochEnd struct {
	Code   sarama.KError
	Epoch  int32
	Offset int64
}

// EpochEnds sends an OffsetForLeaderEpoch of version 3.
func (s Source) EpochEnds(ctx context.Context, all Asks) (map[client.TopicPartition]EpochEnd, error) {
	const key, version, replica = 23, 3, int32(-1)
	partitions := appendPartitions(all, func(data []byte, a Ask) []byte { return wire.AppendFields(data, a.LeaderEpoch, a.Epoch) })
	r, err := s.exchange(ctx, 0, key, version, replica, partitions)
	if err != nil {
		return nil, err
	}
	ends := map[client.TopicPartition]EpochEnd{}
	return ends, r.EachPartition(func(topic string) {
		code, at := sarama.KError(r.Int16()), client.TopicPartition{Topic: topic, Partition: r.Int32()}
		ends[at] = EpochEnd{code, r.Int32(), r.Int64()}
	})
}

// appendPartitions encodes a list of topics, each with its partitions' numbers and fields. A broker fills
// its answer in that order, which is random here so that no partition always comes last.
func appendPartitions(all Asks, fields func([]byte, Ask) []byte) []byte {
	topics := client.PartitionsByTopic(slices.Collect(maps.Keys(all)))
	data := wire.AppendFields(nil, int32(len(topics)))
	for topic, partitions := range topics {
		data = wire.AppendFields(data, topic, int32(len(partitions)))
		for _, partition := range partitions {
			data = fields(order.AppendUint32(data, uint32(partition)), all[client.TopicPartition{Topic: topic, Partition: partition}])
		}
	}
	return data
}
