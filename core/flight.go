package core

import (
	"math/bits"
	"sync"

	"github.com/streamhost/streamhost/sdk"
)

// flight is a run of messages that go to the binder as one batch. Its slices
// never grow past their capacity, since others point into them.
type flight struct {
	messages []sdk.Message
	pendings []Pending
	bytes    int
	// blocks hold no payload of a later flight.
	blocks []*block
	// sealed flights take no more messages.
	sealed bool
	landed bool
	// spoiled is set if a binder that broke may still be reading the messages.
	spoiled bool
	// unroutable holds, by index, the refusals of the messages that wait for a subscription.
	unroutable map[int]error
	batch      *sdk.Batch
}

const (
	maxFlight = 512
	// Flights past minPooledFlight use the lists of earlier ones, which are pooled by powers of two.
	minPooledFlight = 8
)

var messageLists [10]sync.Pool

func newFlight(size int) *flight {
	f := &flight{pendings: make([]Pending, 0, size)}
	if size <= minPooledFlight {
		f.messages = make([]sdk.Message, 0, size)
		return f
	}
	class := bits.Len(uint(size - 1))
	if list, ok := messageLists[class].Get().(*[]sdk.Message); ok {
		f.messages = *list
	} else {
		f.messages = make([]sdk.Message, 0, 1<<class)
	}
	return f
}

func (f *flight) full() bool { return len(f.pendings) == cap(f.pendings) }

func (f *flight) ended() bool {
	for i := range f.pendings {
		if !f.pendings[i].claimed.Load() {
			return false
		}
	}
	return true
}

func (f *flight) recyclable() bool { return !f.spoiled && cap(f.messages) > minPooledFlight }

// recycle must wait until the flight has landed, and Send has returned.
func (f *flight) recycle() {
	clear(f.messages)
	messageLists[bits.Len(uint(cap(f.messages)-1))].Put(new(f.messages[:0]))
}

// block lets small payloads share an allocation.
type block [16 << 10]byte

const maxSmallPayload = len(block{}) / 4

var blocks = sync.Pool{New: func() any { return new(block) }}

// shelf holds copies of the small payloads of one output.
type shelf struct {
	// reuse is set if the binder reads a payload only before it resolves it, as a plugin's client does.
	reuse bool
	// block is the one being filled, if it is to be used again.
	block *block
	free  []byte
}

func (s *shelf) keep(payload []byte, f *flight) []byte {
	switch {
	case len(payload) <= len(s.free):
	case !s.reuse:
		s.free = new(block)[:]
	default:
		if s.block != nil {
			f.blocks = append(f.blocks, s.block)
		}
		s.block = blocks.Get().(*block)
		s.free = s.block[:]
	}
	kept := s.free[:len(payload):len(payload)]
	s.free = s.free[copy(kept, payload):]
	return kept
}

// release takes a flight that has landed after all before it, and whether it was the last.
func (s *shelf) release(f *flight, last bool) {
	for _, b := range f.blocks {
		blocks.Put(b)
	}
	if last && s.block != nil {
		blocks.Put(s.block)
		s.block, s.free = nil, nil
	}
}

func isSmall(payload []byte) bool { return len(payload) > 0 && len(payload) <= maxSmallPayload }
