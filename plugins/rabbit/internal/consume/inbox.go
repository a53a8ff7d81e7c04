package consume

import (
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/streamhost/streamhost/sdk/wake"
)

// inbox holds what has arrived and the host has not asked for yet.
//
// The broker limits that by count alone, and a consumer cannot lower its limit,
// or stop reading, without losing its place or its connection. So bodies past
// the budget wait in temporary files.
type inbox struct {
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

func (in *inbox) put(e *envelope) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return
	}
	in.filled, e.size = true, len(e.Body)
	if in.bytes >= in.budget && e.size > 0 {
		if err := in.spill(e); err != nil && !in.warned {
			in.warned = true
			in.log.Warn("keeping large prefetched messages in memory; lower prefetch, or make TMPDIR writable", "error", err)
		}
	}
	in.bytes += len(e.Body)
	in.waiting = append(in.waiting, e)
	in.ready.Raise()
}

func (in *inbox) spill(e *envelope) error {
	if in.filling == nil || in.filling.size >= int64(in.budget) {
		file, err := os.CreateTemp("", "streamhost-rabbit-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // Where an open file cannot be removed, release does it.
		in.filling = &spill{file: file}
	}
	s := in.filling
	s.bodies++
	if _, err := s.file.WriteAt(e.Body, s.size); err != nil {
		in.release(s)
		return err
	}
	e.spill, e.offset, e.Body = s, s.size, nil
	s.size += int64(e.size)
	return nil
}

func (in *inbox) release(s *spill) {
	s.bodies--
	if s.bodies > 0 {
		return
	}
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
	if in.filling == s {
		in.filling = nil
	}
}

// take returns the oldest message, or nil.
func (in *inbox) take() (*envelope, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.waiting) == 0 {
		return nil, nil
	}
	e := in.waiting[0]
	in.waiting[0], in.waiting = nil, in.waiting[1:]
	in.bytes -= len(e.Body)
	if e.spill != nil {
		defer in.release(e.spill)
		e.Body = make([]byte, e.size)
		if _, err := e.spill.file.ReadAt(e.Body, e.offset); err != nil {
			return nil, fmt.Errorf("read a prefetched message back: %w", err)
		}
	}
	return e, nil
}

func (in *inbox) len() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.waiting)
}

// used reports whether any message has come.
func (in *inbox) used() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.filled
}

// close drops all messages but those that keep picks, and any that come later.
func (in *inbox) close(keep func(*envelope) bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	var kept []*envelope
	for _, e := range in.waiting {
		if keep(e) {
			kept = append(kept, e)
		} else if e.spill != nil {
			in.release(e.spill)
		}
	}
	in.waiting, in.closed = kept, true
}
