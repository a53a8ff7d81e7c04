package wire

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/IBM/sarama"
)

// Attributes are those of a batch, or of a message from before Kafka 0.11.
type Attributes int16

// The attributes beside the compression.
const (
	LogAppendTime Attributes = 0x08
	Transactional Attributes = 0x10
	Control       Attributes = 0x20
)

// Codec returns the compression.
func (a Attributes) Codec() sarama.CompressionCodec { return sarama.CompressionCodec(a & 0x07) }

// Batch is what the records of one batch share. Times are in milliseconds.
type Batch struct {
	Attributes         Attributes
	LastOffsetDelta    int32
	FirstTime, MaxTime int64
	ProducerID         int64
	ProducerEpoch      int16
	FirstSequence      int32
	Count              int32
}

// A batch starts with its offset and length, a leader's epoch, its version, and a checksum of the rest.
const (
	LengthEnd   = 12
	checksumEnd = 21
	headSize    = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendBatch encodes a batch. The function appends its records, and may complete the head.
func AppendBatch(data []byte, head *Batch, records func([]byte) []byte) []byte {
	start := len(data)
	data = records(append(data, make([]byte, headSize)...))
	data = compress(head.Attributes.Codec(), data, start+headSize)

	const noLeaderEpoch, version = 0xffffffff, 2
	order, batch := binary.BigEndian, data[start:]
	fields := order.AppendUint32(batch[:LengthEnd-4], uint32(len(batch)-LengthEnd))
	fields = append(order.AppendUint32(fields, noLeaderEpoch), version)[:checksumEnd]
	fields = order.AppendUint32(order.AppendUint16(fields, uint16(head.Attributes)), uint32(head.LastOffsetDelta))
	fields = order.AppendUint64(order.AppendUint64(fields, uint64(head.FirstTime)), uint64(head.MaxTime))
	fields = order.AppendUint16(order.AppendUint64(fields, uint64(head.ProducerID)), uint16(head.ProducerEpoch))
	order.AppendUint32(order.AppendUint32(fields, uint32(head.FirstSequence)), uint32(head.Count))
	order.PutUint32(batch[checksumEnd-4:], crc32.Checksum(batch[checksumEnd:], castagnoli))
	return data
}

// ReadBatch reads what follows a batch's version, and leaves the reader at the records, which may be compressed.
// It reports false if the checksum is wrong.
func ReadBatch(r *Reader) (head Batch, ok bool) {
	if sum := uint32(r.Int32()); sum != crc32.Checksum(r.Rest, castagnoli) {
		return head, false
	}
	return Batch{Attributes(r.Int16()), r.Int32(), r.Int64(), r.Int64(), r.Int64(), r.Int16(), r.Int32(), r.Int32()}, true
}
