package consume

import (
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/streamhost/streamhost/sdk/wake"
)

// buffer holds what has arrived and the host has not asked for yet.
//
// The broker limits that by count alone, and a consumer cannot lower its limit,
// or stop reading, without losing its place or its connection. So bodies past
// the budget wait in temporary files.
type buffer struct {
	budget int
	log    *slog.Logger
	ready  wake.Signal

	mu      sync.Mutex
	waiting []*envelope
	bytes   int
	filling *spill
	warned  bool
	closed  bool
	filled  bool
}

// spill is a temporary file that goes when its last body has been read.
type spill struct {
	file   *os.File
	size   int64
	bodies int
}

func (b *buffer) put(e *envelope) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	b.filled, e.size = true, len(e.Body)
	if b.bytes >= b.budget && e.size > 0 {
		if err := b.spill(e); err != nil && !b.warned {
			b.warned = true
			b.log.Warn("keeping large prefetched messages in memory; lower prefetch, or make TMPDIR writable", "error", err)
		}
	}
	b.bytes += len(e.Body)
	b.waiting = append(b.waiting, e)
	b.ready.Raise()
}

func (b *buffer) spill(e *envelope) error {
	if b.filling == nil || b.filling.size >= int64(b.budget) {
		file, err := os.CreateTemp("", "streamhost-rabbit-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // Where an open file cannot be removed, release does it.
		b.filling = &spill{file: file}
	}
	s := b.filling
	s.bodies++
	if _, err := s.file.WriteAt(e.Body, s.size); err != nil {
		b.release(s)
		return err
	}
	e.spill, e.offset, e.Body = s, s.size, nil
	s.size += int64(e.size)
	return nil
}

func (b *buffer) release(s *spill) {
	s.bodies--
	if s.bodies > 0 {
		return
	}
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
	if b.filling == s {
		b.filling = nil
	}
}

// take returns the oldest message, or nil.
func (b *buffer) take() (*envelope, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		return nil, nil
	}
	e := b.waiting[0]
	b.waiting[0], b.waiting = nil, b.waiting[1:]
	b.bytes -= len(e.Body)
	if e.spill != nil {
		defer b.release(e.spill)
		e.Body = make([]byte, e.size)
		if _, err := e.spill.file.ReadAt(e.Body, e.offset); err != nil {
			return nil, fmt.Errorf("read a prefetched message back: %w", err)
		}
	}
	return e, nil
}

func (b *buffer) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting)
}

// used reports whether any message has come.
func (b *buffer) used() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.filled
}

// close drops all messages but those that keep picks, and any that come later.
func (b *buffer) close(keep func(*envelope) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var kept []*envelope
	for _, e := range b.waiting {
		if keep(e) {
			kept = append(kept, e)
		} else if e.spill != nil {
			b.release(e.spill)
		}
	}
	b.waiting, b.closed = kept, true
}
