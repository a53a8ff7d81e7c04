package client

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"slices"
	"sync/atomic"
)

// The AMQP client ends its connection on reading a table past these limits.
const (
	MaxFieldDepth = 32
	MaxFieldItems = 8192
	// MaxHeaders leaves room for those that parking adds.
	MaxHeaders = MaxFieldItems - 64
)

// headerSurplus holds the headers past MaxHeaders.
const headerSurplus = "streamhost_surplus"

const (
	frameHead          = 7
	methodFrame        = 1
	contentHeaderFrame = 2
	// largestFrame is the most that a broker allows a whole message.
	largestFrame = 512 << 20
)

// The broker grows a message's headers past its own frame_max, as when it dead-letters one, and the
// library ends its connection on such a frame. So the library is told of a far larger limit in
// connection.tune, and the broker's own is put back in the answer.
const (
	tune, tuneOK         = 10<<16 | 30, 10<<16 | 31
	tuneSize, frameMaxAt = frameHead + 13, frameHead + 6
	defaultFrameMax      = 128 << 10
)

func isMethod(frame []byte, method uint32) bool {
	return len(frame) == tuneSize && frame[0] == methodFrame && binary.BigEndian.Uint32(frame[frameHead:]) == method
}

// frameReader passes frames on, and rewrites headers that the client cannot
// read. One such message would otherwise end the connection of every consumer,
// each time that it came back.
type frameReader struct {
	source *bufio.Reader
	// frameMax is the limit that the broker proposed.
	frameMax atomic.Uint32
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
		if head[0] == methodFrame && r.rest == tuneSize && r.frameMax.Load() == 0 {
			if frame, _ := r.source.Peek(tuneSize); isMethod(frame, tune) {
				r.frameMax.Store(cmp.Or(binary.BigEndian.Uint32(frame[frameMaxAt:]), defaultFrameMax))
				binary.BigEndian.PutUint32(frame[frameMaxAt:], largestFrame)
			}
		}
		if head[0] == contentHeaderFrame && r.rest <= largestFrame {
			r.buffer = slices.Grow(r.buffer[:0], int(r.rest))[:r.rest]
			if _, err := io.ReadFull(r.source, r.buffer); err != nil {
				return 0, err
			}
			r.pending, r.rest = readableFrame(r.buffer), 0
			if len(r.buffer) > socketBuffer {
				r.buffer = nil
			}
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

// CutSized returns the bytes that follow their length in four bytes, as a table does.
func CutSized(data []byte) (value, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(data))
	return data[4:end:end], data[end:], true
}

// headersOf returns a frame's table of headers, if it has one, and where the table's length is.
func headersOf(frame []byte) (table []byte, at int) {
	const flagsAt, hasType, hasEncoding, hasHeaders = frameHead + 12, 0x80, 0x40, 0x20
	at = flagsAt + 2
	if len(frame) <= at || frame[flagsAt]&hasHeaders == 0 {
		return nil, 0
	}
	for _, flag := range [...]byte{hasType, hasEncoding} {
		if frame[flagsAt]&flag != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	table, _, _ = CutSized(frame[min(at, len(frame)-1) : len(frame)-1])
	return table, at
}

// withHeaders returns a frame with another table of headers.
func withHeaders(frame []byte, entries ...[]byte) []byte {
	old, at := headersOf(frame)
	table := slices.Concat(entries...)
	frame = slices.Concat(frame[:at+4], table, frame[at+4+len(old):])
	binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameHead-1))
	binary.BigEndian.PutUint32(frame[at:], uint32(len(table)))
	return frame
}

// readableFrame turns each header that is past the client's limits into bytes,
// and the headers past its count into one.
func readableFrame(frame []byte) []byte {
	table, _ := headersOf(frame)
	for rest, count := table, 0; len(rest) > 0; count++ {
		if count == MaxHeaders && !fits(table, true, 0) {
			entry := append([]byte{byte(len(headerSurplus))}, headerSurplus+"x"...)
			return withHeaders(frame, table[:len(table)-len(rest)], binary.BigEndian.AppendUint32(entry, uint32(len(rest))), rest)
		}
		field, next, ok := cutField(rest, true)
		if ok && !fieldFits(field, 0) {
			field[0] = 'x' // Bytes are laid out like a list or a table.
		}
		rest = next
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
		value, _, ok := CutSized(data[1:])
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
	return field[0] != 'A' && field[0] != 'F' || depth < MaxFieldDepth && fits(field[5:], field[0] == 'F', depth+1)
}

func fits(items []byte, named bool, depth int) bool {
	for count := 1; len(items) > 0; count++ {
		field, rest, ok := cutField(items, named)
		if !ok || count > MaxFieldItems || !fieldFits(field, depth) {
			return false
		}
		items = rest
	}
	return true
}
