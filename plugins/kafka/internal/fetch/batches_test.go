package fetch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/snappy/xerial"

	"github.com/streamhost/streamhost/plugins/kafka/internal/poll"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
)

func oldMessage(offset int64, version, attributes int8, value []byte) []byte {
	body := wire.AppendFields(nil, version, attributes)
	if version == 1 {
		body = wire.AppendFields(body, int64(1700000000000))
	}
	body = wire.AppendFields(body, int32(-1), int32(len(value)), value)
	return wire.AppendFields(nil, offset, int32(4+len(body)), crc32.ChecksumIEEE(body), body)
}

func storedBatch(first int64, attributes int16, count int32, records []byte) []byte {
	body := wire.AppendFields(nil, attributes, count-1, [3]int64{}, int16(0), int32(0), count, records)
	return wire.AppendFields(nil, first, int32(9+len(body)), int32(0), int8(2), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)), body)
}

// emptyRecords returns records with a null key and value.
func emptyRecords(count int) (records []byte) {
	for i := range count {
		record := append(binary.AppendVarint([]byte{0, 0}, int64(i)), 1, 1, 0)
		records = append(binary.AppendVarint(records, int64(len(record))), record...)
	}
	return records
}

func TestOldMessageFormatsAreRead(t *testing.T) {
	inner := xerial.Encode(nil, slices.Concat(oldMessage(0, 1, 0, []byte("a")), oldMessage(1, 1, 0, []byte("b"))))
	part := chunk{from: 11}
	err := part.read(poll.Block{Batches: slices.Concat(oldMessage(11, 1, int8(sarama.CompressionSnappy), inner), oldMessage(12, 0, 0, []byte("c")))}, 1<<20)
	if err != nil || len(part.records) != 2 || part.next != 13 || part.records[0].Offset() != 11 ||
		string(part.records[0].Content().Value)+string(part.records[1].Content().Value) != "bc" || part.records[0].Content().Key != nil {
		t.Fatalf("got %+v, %v", part, err)
	}
}

func TestABatchOfManyRecordsIsReadInParts(t *testing.T) {
	const count = 10_000
	stored, parts := poll.Block{Batches: storedBatch(0, 0, count, emptyRecords(count))}, 0
	for next := int64(0); next < count; parts++ {
		part := chunk{from: next, next: next}
		err := part.read(stored, 1000)
		if err != nil || part.records[0].Offset() != next || part.next != next+int64(len(part.records)) {
			t.Fatalf("from %d got %d records up to %d, %v", next, len(part.records), part.next, err)
		}
		next = part.next
	}
	if parts < 2 {
		t.Error("all were decoded at once")
	}
}

func TestAnUnreadableBatchHoldsUpNoOther(t *testing.T) {
	for _, codec := range []int16{0, 1, 2, 3, 4, 7} {
		bad := storedBatch(0, codec, 2, []byte("these are no records"))
		var part chunk
		err := part.read(poll.Block{Batches: slices.Concat(bad, storedBatch(2, 0, 1, emptyRecords(1)))}, 1<<20)
		if err != nil || len(part.records) != 2 || part.next != 3 ||
			!bytes.Equal(part.records[0].Content().Value, bad) || !strings.Contains(part.records[0].batch.fault, "offsets 0 to 1") {
			t.Errorf("with codec %d got %+v, %v", codec, part, err)
		}
	}
}

func TestADamagedBatchIsNotPassed(t *testing.T) {
	damaged := storedBatch(0, 0, 1, emptyRecords(1))
	damaged[len(damaged)-2]++
	var part chunk
	if err := part.read(poll.Block{Batches: damaged}, 1<<20); err == nil || part.next != 0 {
		t.Errorf("got %+v, %v", part, err)
	}
}

func FuzzBatches(f *testing.F) {
	f.Add(emptyRecords(2), int16(0), int32(2))
	f.Add(emptyRecords(1), int16(wire.Control), int32(1<<30))
	f.Add(oldMessage(0, 1, 0, nil), int16(2), int32(-1))
	f.Fuzz(func(t *testing.T, data []byte, attributes int16, count int32) {
		for _, batches := range [][]byte{data, storedBatch(0, attributes, count, data)} {
			var part chunk
			_ = part.read(poll.Block{Batches: batches}, 1<<20)
			if part.stored > len(batches) {
				t.Errorf("read %d of %d bytes", part.stored, len(batches))
			}
		}
	})
}
