package wire

import (
	"context"
	"sync"

	"github.com/streamhost/streamhost/sdk/wake"
)

// SendQueue queues the frames of one stream. Sending on a gRPC stream takes one
// goroutine at a time and can block for ever, while Put does neither.
type SendQueue struct {
	// Taken is raised when the queue has been emptied.
	Taken wake.Signal

	filled wake.Signal
	mu     sync.Mutex
	queue  []any
	closed bool
}

// NewSendQueue returns an empty queue.
func NewSendQueue() *SendQueue { return &SendQueue{Taken: wake.NewSignal(), filled: wake.NewSignal()} }

// Put queues a *[Frame] or a protobuf message, unless the last has been queued.
func (o *SendQueue) Put(frame any) { o.put(frame, false) }

// PutLast queues the frame after which Run returns.
func (o *SendQueue) PutLast(frame any) { o.put(frame, true) }

func (o *SendQueue) put(frame any, last bool) {
	o.mu.Lock()
	if !o.closed {
		o.queue, o.closed = append(o.queue, frame), last
	}
	o.mu.Unlock()
	o.filled.Raise()
}

// Len counts the frames that Run has not taken yet.
func (o *SendQueue) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue)
}

// Run sends frames in order, until the last, a failure or the context's end.
func (o *SendQueue) Run(ctx context.Context, send func(any) error) error {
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
