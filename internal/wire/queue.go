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
func (q *SendQueue) Put(frame any) { q.put(frame, false) }

// PutLast queues the frame after which Run returns.
func (q *SendQueue) PutLast(frame any) { q.put(frame, true) }

func (q *SendQueue) put(frame any, last bool) {
	q.mu.Lock()
	if !q.closed {
		q.queue, q.closed = append(q.queue, frame), last
	}
	q.mu.Unlock()
	q.filled.Raise()
}

// Len counts the frames that Run has not taken yet.
func (q *SendQueue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.queue)
}

// Run sends frames in order, until the last, a failure or the context's end.
func (q *SendQueue) Run(ctx context.Context, send func(any) error) error {
	var frames []any
	for last := false; !last; {
		select {
		case <-q.filled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		q.mu.Lock()
		frames, q.queue, last = q.queue, frames[:0], q.closed
		q.mu.Unlock()
		q.Taken.Raise()
		for _, frame := range frames {
			if err := send(frame); err != nil {
				return err
			}
		}
		clear(frames)
	}
	return nil
}
