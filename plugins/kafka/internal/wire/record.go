package wire

import (
	"encoding/binary"
	"iter"
	"math/bits"
)

// MaxSize leaves room in the 100 MiB past which a broker hangs up.
const MaxSize = 90 << 20

// Record is what a record holds. In each field, nil differs from empty.
type Record struct {
	Key, Value []byte
	Headers    Headers
}

// Size is at least what a record takes in a batch.
func (r *Record) Size() int {
	const framing = 32
	return framing + len(r.Key) + len(r.Value) + len(r.Headers)
}

// Header is one of a record's headers.
type Header struct{ Key, Value []byte }

// Headers are a record's as it stores them: their number, and then each. It is empty if there are none.
type Headers []byte

// AppendHeaders encodes a list of headers.
func AppendHeaders(data Headers, list []Header) Headers {
	data = binary.AppendVarint(data, int64(len(list)))
	for _, header := range list {
		data = appendBytes(appendBytes(data, header.Key), header.Value)
	}
	return data
}

// HeadersSize is how much [AppendHeaders] adds.
func HeadersSize(list []Header) int {
	size := varintSize(int64(len(list)))
	for _, header := range list {
		size += bytesSize(header.Key) + bytesSize(header.Value)
	}
	return size
}

// All yields the headers in order.
func (h Headers) All() iter.Seq[Header] {
	return func(yield func(Header) bool) {
		for count, at := varintAt(h, 0); count > 0 && at <= len(h); count-- {
			var header Header
			header.Key, at = bytesAt(h, at)
			header.Value, at = bytesAt(h, at)
			if !yield(header) {
				return
			}
		}
	}
}

// Stored is a record as it lies in a batch, without the length before it.
type Stored []byte

// AppendRecord adds a record to a batch. Its time, in milliseconds, and its offset count from the batch's first.
func AppendRecord(data []byte, r *Record, timeDelta, offsetDelta int64) []byte {
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) + bytesSize(r.Key) + bytesSize(r.Value) + max(1, len(r.Headers))
	return appendStored(binary.AppendVarint(data, int64(size)), r, timeDelta, offsetDelta)
}

// Store returns a record as if it were the first of a batch.
func Store(r Record) Stored { return appendStored(make([]byte, 0, r.Size()), &r, 0, 0) }

func appendStored(data []byte, r *Record, timeDelta, offsetDelta int64) []byte {
	const attributes = 0 // none are defined
	data = binary.AppendVarint(binary.AppendVarint(append(data, attributes), timeDelta), offsetDelta)
	data = appendBytes(appendBytes(data, r.Key), r.Value)
	if len(r.Headers) == 0 {
		return append(data, 0)
	}
	return append(data, r.Headers...)
}

// CutRecord checks the first of a batch's records. It returns nil if that is malformed.
func CutRecord(records []byte) (first Stored, offsetDelta int64, rest []byte) {
	first, end := bytesAt(records, 0)
	_, at := varintAt(first, 1)
	offsetDelta, at = varintAt(first, at)
	_, at = bytesAt(first, at)
	_, at = bytesAt(first, at)
	count, at := varintAt(first, at)
	for ; count > 0 && at <= len(first); count-- {
		_, at = bytesAt(first, at)
		_, at = bytesAt(first, at)
	}
	if count < 0 || at > len(first) {
		return nil, 0, nil
	}
	return first, offsetDelta, records[end:]
}

// TimeDelta is in milliseconds from the batch's first time.
func (s Stored) TimeDelta() int64 {
	delta, _ := varintAt(s, 1)
	return delta
}

// Content points into the stored record.
func (s Stored) Content() (r Record) {
	_, at := varintAt(s, 1)
	_, at = varintAt(s, at)
	r.Key, at = bytesAt(s, at)
	r.Value, at = bytesAt(s, at)
	if at < len(s) && s[at] != 0 {
		r.Headers = Headers(s[at:])
	}
	return r
}

// varintAt returns a number and where it ends. For a malformed one that is past the data's end, as it then is for all that follow.
func varintAt(data []byte, at int) (value int64, end int) {
	var zigzag uint64
	for shift := uint(0); at < len(data) && shift < 64; shift += 7 {
		b := data[at]
		at++
		zigzag |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return int64(zigzag>>1) ^ -int64(zigzag&1), at
		}
	}
	return 0, len(data) + 1
}

// bytesAt is varintAt for bytes after their length, which is negative for nil.
func bytesAt(data []byte, at int) (value []byte, end int) {
	size, at := varintAt(data, at)
	if size < 0 {
		return nil, at
	}
	if size > int64(len(data)-at) {
		return nil, len(data) + 1
	}
	end = at + int(size)
	return data[at:end:end], end
}

func appendBytes(data, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(data, -1)
	}
	return append(binary.AppendVarint(data, int64(len(value))), value...)
}

func varintSize(value int64) int { return (bits.Len64(uint64(value<<1^value>>63)|1) + 6) / 7 }

func bytesSize(value []byte) int { return varintSize(int64(len(value))) + len(value) }
