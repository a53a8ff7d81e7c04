package kafka

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

const (
	embeddedMark = 0xff
	// Spring looks for embedded headers only in a longer value.
	embeddedMinimum = 8
)

func looksEmbedded(value []byte) bool {
	return len(value) > embeddedMinimum && value[0] == embeddedMark
}

// embed puts headers, whose values are JSON, before a payload.
func embed(headers []*sarama.RecordHeader, payload []byte) ([]byte, error) {
	if len(headers) == 0 && !looksEmbedded(payload) {
		return payload, nil
	}
	if len(headers) > math.MaxUint8 {
		return nil, fmt.Errorf("%w: at most 255 headers can be embedded, not %d", sdk.ErrTooLarge, len(headers))
	}
	size := 2 + len(payload)
	for _, header := range headers {
		if len(header.Key) == 0 || len(header.Key) > math.MaxUint8 {
			return nil, refused("an embedded header's name must have 1 to 255 bytes, unlike %.40q", header.Key)
		}
		size += 5 + len(header.Key) + len(header.Value)
	}
	value := append(make([]byte, 0, size), embeddedMark, byte(len(headers)))
	for _, header := range headers {
		value = append(append(value, byte(len(header.Key))), header.Key...)
		value = append(binary.BigEndian.AppendUint32(value, uint32(len(header.Value))), header.Value...)
	}
	return append(value, payload...), nil
}

// extract undoes embed. It reports false for a record in any other form.
func extract(record *sarama.Record) (headers []*sarama.RecordHeader, payload []byte, ok bool) {
	if len(record.Headers) > 0 || !looksEmbedded(record.Value) {
		return nil, nil, false
	}
	rest := record.Value[2:]
	for range record.Value[1] {
		if len(rest) == 0 || len(rest) < 5+int(rest[0]) {
			return nil, nil, false
		}
		nameEnd := 1 + int(rest[0])
		name, size := rest[1:nameEnd], binary.BigEndian.Uint32(rest[nameEnd:])
		if rest = rest[nameEnd+4:]; uint64(size) > uint64(len(rest)) || !json.Valid(rest[:size]) {
			return nil, nil, false
		}
		headers, rest = append(headers, &sarama.RecordHeader{Key: name, Value: rest[:size]}), rest[size:]
	}
	return headers, rest, true
}
