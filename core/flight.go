package core

import (
	"math/bits"
	"sync"

	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// flight is a run of messages that go to the binder as one batch. Its slices
// never grow past their capacity, since others point into them.
type flight struct {
	messages []sdk.Message
	pendings []Pending
	bytes    int
	// loans hold payloads of this flight and earlier ones.
	loans []wire.Loan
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
