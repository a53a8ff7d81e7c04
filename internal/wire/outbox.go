package wire

import (
	"context"
	"sync"
)

// Signal wakes the one goroutine that waits for some state to change.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks, and is remembered if nobody is waiting.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Outbox queues the frames of one stream. Sending on a gRPC stream takes one
// goroutine at a time and can block for ever, while Put does neither.
type Outbox struct {
	// Taken is raised when the queue has been emptied.
	Taken Signal

	filled Signal
	mu     sync.Mutex
	queue  []any
	closed bool
}

// NewOutbox returns an empty outbox.
func NewOutbox() *Outbox { return &Outbox{Taken: NewSignal(), filled: NewSignal()} }

// Put queues a *[Frame] or a protobuf message, unless the last has been queued.
func (o *Outbox) Put(frame any) { o.put(frame, false) }

// PutLast queues the frame after which Run returns.
func (o *Outbox) PutLast(frame any) { o.put(frame, true) }

func (o *Outbox) put(frame any, last bool) {
	o.mu.Lock()
	if !o.closed {
		o.queue, o.closed = append(o.queue, frame), last
	}
	o.mu.Unlock()
	o.filled.Raise()
}

// Len counts the frames that Run has not taken yet.
func (o *Outbox) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue)
}

// Run sends frames in order, until the last, a failure or the context's end.
func (o *Outbox) Run(ctx context.Context, send func(any) error) error {
	var frames []any
	for last := false; !last; {
		select {
		case <-o.filled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		o.mu.Lock()
		frames, o.queue, last = o.queue, frames[:0], o.closed
		o.mu.Unlock()
		o.Taken.Raise()
		for _, frame := range frames {
			if err := send(frame); err != nil {
				return err
			}
		}
		clear(frames)
	}
	return nil
}
