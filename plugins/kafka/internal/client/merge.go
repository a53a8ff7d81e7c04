package client

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Merger lets many bindings share a request. That is sent after each of its calls began, so its answer is as fresh as their own would be.
type Merger[Q, R any] struct {
	// Send makes one request for the calls.
	Send func(context.Context, []Q) (R, error)
	// Fits, if set, reports whether a call may join others.
	Fits func(others []Q, call Q) bool
	// Free is how many requests may be under way before calls wait for company, and Patience is the longest that they do.
	Free     int
	Patience time.Duration

	mu      sync.Mutex
	running int
	next    *merged[Q, R]
}

type merged[Q, R any] struct {
	calls   []Q
	waiting int
	ctx     context.Context // ends when no call waits
	cancel  context.CancelFunc
	timer   *time.Timer

	done   chan struct{}
	answer R
	err    error
}

// Do returns the answer to a request that had the call in it. Others read it too.
func (m *Merger[Q, R]) Do(ctx context.Context, call Q) (answer R, err error) {
	shared := m.join(call)
	if shared == nil {
		defer m.finish()
		return m.Send(ctx, []Q{call})
	}
	defer m.leave(shared)
	select {
	case <-shared.done:
		return shared.answer, shared.err
	case <-ctx.Done():
		return answer, fmt.Errorf("waiting for Kafka: %w", context.Cause(ctx))
	}
}

// join returns nil if the call is to go alone, at once.
func (m *Merger[Q, R]) join(call Q) *merged[Q, R] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running < m.Free {
		m.running++
		return nil
	}
	if m.next != nil && (m.next.waiting == 0 || m.Fits != nil && !m.Fits(m.next.calls, call)) {
		m.launch()
	}
	if m.next == nil {
		next := &merged[Q, R]{done: make(chan struct{})}
		next.ctx, next.cancel = context.WithCancel(context.Background())
		next.timer = time.AfterFunc(m.Patience, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.next == next {
				m.launch()
			}
		})
		m.next = next
	}
	m.next.calls = append(m.next.calls, call)
	m.next.waiting++
	return m.next
}

// launch sends what has gathered, unless all its calls have left. The lock must be held.
func (m *Merger[Q, R]) launch() {
	shared := m.next
	m.next = nil
	shared.timer.Stop()
	if shared.waiting == 0 {
		return
	}
	m.running++
	go func() {
		defer m.finish()
		defer close(shared.done)
		shared.answer, shared.err = m.Send(shared.ctx, shared.calls)
	}()
}

func (m *Merger[Q, R]) finish() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running--
	if m.next != nil && m.running < m.Free {
		m.launch()
	}
}

func (m *Merger[Q, R]) leave(shared *merged[Q, R]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	shared.waiting--
	if shared.waiting == 0 {
		shared.cancel()
	}
}
