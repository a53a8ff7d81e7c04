// Package wire reads and writes Kafka's binary formats: the fields of requests, and
// batches of records with their compression. It does no I/O. Records go straight from
// and to bytes, where sarama would allocate for each, and for each of its headers.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed is why data cannot be read.
var ErrMalformed = errors.New("the data is not in Kafka's format")

// AppendFields encodes text, integers of fixed size, and bytes that are encoded already.
func AppendFields(data []byte, fields ...any) []byte {
	for _, field := range fields {
		if text, isText := field.(string); isText {
			data = AppendText(data, text)
		} else {
			data, _ = binary.Append(data, binary.BigEndian, field)
		}
	}
	return data
}

// AppendText encodes text after its length.
func AppendText(data []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(data, uint16(len(text))), text...)
}

// Reader decodes the protocol's fields. Past the end it gives zeros, and sets Short.
type Reader struct {
	Rest  []byte
	Short bool
}

// Take returns the next bytes, without a copy.
func (r *Reader) Take(size int64) (data []byte) {
	if uint64(size) > uint64(len(r.Rest)) {
		r.Rest, r.Short = nil, true
		return nil
	}
	data, r.Rest = r.Rest[:size:size], r.Rest[size:]
	return data
}

// Nullable is Take, for which a negative size means nil.
func (r *Reader) Nullable(size int64) []byte {
	if size < 0 {
		return nil
	}
	return r.Take(size)
}

func (r *Reader) fixed(size int64) (value int64) {
	for _, b := range r.Take(size) {
		value = value<<8 | int64(b)
	}
	return value
}

// Int8 reads one byte.
func (r *Reader) Int8() int8 { return int8(r.fixed(1)) }

// Int16 reads two bytes.
func (r *Reader) Int16() int16 { return int16(r.fixed(2)) }

// Int32 reads four bytes.
func (r *Reader) Int32() int32 { return int32(r.fixed(4)) }

// Int64 reads eight bytes.
func (r *Reader) Int64() int64 { return r.fixed(8) }

// Text reads text after its length. Null is empty.
func (r *Reader) Text() string { return string(r.Nullable(int64(r.Int16()))) }

// EachPartition goes through a list of topics, and calls read for each of their partitions.
func (r *Reader) EachPartition(read func(topic string)) error {
	for topics := r.Int32(); topics > 0 && !r.Short; topics-- {
		topic := r.Text()
		for partitions := r.Int32(); partitions > 0 && !r.Short; partitions-- {
			read(topic)
		}
	}
	if r.Short {
		return fmt.Errorf("reading a broker's answer: %w", ErrMalformed)
	}
	return nil
}
