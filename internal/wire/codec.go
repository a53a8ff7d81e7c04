package wire

import (
	"bytes"
	"fmt"
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// Frame is an encoded request or response. Sending one gives its memory away.
// Receiving into one allocates a buffer that what is decoded from it may keep.
type Frame []byte

// Loan is memory that can be used again. A frame can be received into one.
type Loan struct {
	Frame
	buffer *[]byte
}

// Borrow returns a loan of that length, with any content.
func Borrow(length int) Loan {
	buffer := buffers.Get(length)
	return Loan{*buffer, buffer}
}

// Return gives the memory back. Nothing may read it afterwards.
func (l Loan) Return() { buffers.Put(l.buffer) }

// codec passes frames through, and is protobuf for everything else.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(value any) (mem.BufferSlice, error) {
	switch value := value.(type) {
	case *Frame:
		return mem.BufferSlice{mem.NewBuffer((*[]byte)(value), &buffers)}, nil
	case proto.Message:
		data, err := proto.Marshal(value)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	default:
		return nil, fmt.Errorf("cannot encode a %T", value)
	}
}

func (codec) Unmarshal(data mem.BufferSlice, value any) error {
	switch value := value.(type) {
	case *Frame:
		parts := make([][]byte, 0, 16)
		for _, part := range data {
			parts = append(parts, part.ReadOnlyData())
		}
		*value = bytes.Join(parts, nil) // unlike Materialize, it does not clear the memory first
		return nil
	case *Loan:
		*value = Borrow(data.Len())
		data.CopyTo(value.Frame)
		return nil
	case proto.Message:
		return proto.Unmarshal(data.Materialize(), value)
	default:
		return fmt.Errorf("cannot decode a %T", value)
	}
}

// bufferPool recycles frames, by powers of two. gRPC's own pool clears what it
// hands out, which is a megabyte for each frame over 32 KiB.
type bufferPool [24]sync.Pool

var buffers bufferPool

// Get returns a buffer of that length, with any content.
func (p *bufferPool) Get(length int) *[]byte {
	class, capacity := bits.Len(uint(length-1)), length
	if class < len(p) && !mem.IsBelowBufferPoolingThreshold(length) {
		if buffer, ok := p[class].Get().(*[]byte); ok {
			*buffer = (*buffer)[:length]
			return buffer
		}
		capacity = 1 << class
	}
	return new(make([]byte, length, capacity))
}

// Put takes a buffer back.
func (p *bufferPool) Put(buffer *[]byte) {
	if class := bits.Len(uint(cap(*buffer))) - 1; class < len(p) && !mem.IsBelowBufferPoolingThreshold(cap(*buffer)) {
		p[class].Put(buffer)
	}
}
