package rabbit

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"
)

// The AMQP client ends its connection on reading a table past these limits.
const (
	maxFieldDepth = 32
	maxFieldItems = 8192
	// maxHeaders leaves room for those that parking adds.
	maxHeaders = maxFieldItems - 64
)

const (
	frameHead          = 7
	contentHeaderFrame = 2
	// largestFrame is far past any frame_max, so the client will refuse a larger one.
	largestFrame = 16 << 20
)

// frameReader passes frames on, and rewrites headers that the client cannot
// read. One such message would otherwise end the connection of every consumer,
// each time that it came back.
type frameReader struct {
	source *bufio.Reader
	// Of the current frame, either pending is left to give or rest to pass through.
	buffer, pending []byte
	rest            int64
}

func (r *frameReader) Read(p []byte) (int, error) {
	if len(r.pending) == 0 && r.rest == 0 {
		head, err := r.source.Peek(frameHead)
		if err != nil {
			return 0, err
		}
		r.rest = frameHead + int64(binary.BigEndian.Uint32(head[3:])) + 1
		if head[0] == contentHeaderFrame && r.rest <= largestFrame {
			r.buffer = slices.Grow(r.buffer[:0], int(r.rest))[:r.rest]
			if _, err := io.ReadFull(r.source, r.buffer); err != nil {
				return 0, err
			}
			r.pending, r.rest = readableFrame(r.buffer), 0
		}
	}
	if len(r.pending) > 0 {
		n := copy(p, r.pending)
		r.pending = r.pending[n:]
		return n, nil
	}
	n, err := r.source.Read(p[:min(int64(len(p)), r.rest)])
	r.rest -= int64(n)
	return n, err
}

// readableFrame turns each header that is past the client's limits into bytes,
// and the headers past its count into one.
func readableFrame(frame []byte) []byte {
	const flagsAt, hasType, hasEncoding, hasHeaders = frameHead + 12, 0x80, 0x40, 0x20
	at := flagsAt + 2
	if len(frame) <= at || frame[flagsAt]&hasHeaders == 0 {
		return frame
	}
	for _, flag := range [...]byte{hasType, hasEncoding} {
		if frame[flagsAt]&flag != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	table, _, ok := cutPart(frame[min(at, len(frame)):]) // A table has its length before it, like a part.
	for rest, count := table, 0; ok && len(rest) > 0; count++ {
		if count == maxHeaders && !fits(table, true, 0) {
			entry := append([]byte{byte(len(headerSurplus))}, headerSurplus+"x"...)
			entry = binary.BigEndian.AppendUint32(entry, uint32(len(rest)))
			binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameHead-1+len(entry)))
			binary.BigEndian.PutUint32(frame[at:], uint32(len(table)+len(entry)))
			return slices.Insert(frame, at+4+len(table)-len(rest), entry...)
		}
		var field []byte
		if field, rest, ok = cutField(rest, true); ok && !fieldFits(field, 0) {
			field[0] = 'x' // Bytes are laid out like a list or a table.
		}
	}
	return frame
}

// cutField returns the first field of a list or table, from its type on.
func cutField(data []byte, named bool) (field, rest []byte, ok bool) {
	if named {
		data = data[min(1+int(data[0]), len(data)):]
	}
	if len(data) == 0 {
		return nil, nil, false
	}
	size := 1
	switch data[0] {
	case 'V':
	case 't', 'b', 'B':
		size = 2
	case 's', 'u':
		size = 3
	case 'I', 'i', 'f':
		size = 5
	case 'D':
		size = 6
	case 'L': // The specification's name for what RabbitMQ and the client call 'l'.
		data[0], size = 'l', 9
	case 'l', 'd', 'T':
		size = 9
	default:
		value, _, ok := cutPart(data[1:])
		if !ok {
			return nil, nil, false
		}
		size = 5 + len(value)
	}
	if size > len(data) {
		return nil, nil, false
	}
	return data[:size], data[size:], true
}

func fieldFits(field []byte, depth int) bool {
	return field[0] != 'A' && field[0] != 'F' || depth < maxFieldDepth && fits(field[5:], field[0] == 'F', depth+1)
}

func fits(items []byte, named bool, depth int) bool {
	for count := 1; len(items) > 0; count++ {
		field, rest, ok := cutField(items, named)
		if !ok || count > maxFieldItems || !fieldFits(field, depth) {
			return false
		}
		items = rest
	}
	return true
}
