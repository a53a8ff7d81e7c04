package fetch

import (
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// stallCause is what a consumer can wait for.
type stallCause int

const (
	stalledByGroup stallCause = iota
	stalledByHost
	stalledByPartition
	stalledByCommit
	stalledByTransaction
	stalledByOpenTransaction
	stalledByQuota
	stallCauses
)

// stalls tells the host of the waits that last.
type stalls struct {
	report func(reason string) // or nil

	mu       sync.Mutex
	waits    [stallCauses]*stall
	reported string
}

type stall struct {
	reason string
	since  time.Time
	timer  *time.Timer
}

// begin starts a wait, or renews its reason.
func (s *stalls) begin(cause stallCause, reason string) {
	s.change(func() {
		if s.waits[cause] == nil {
			s.waits[cause] = &stall{since: time.Now(), timer: time.AfterFunc(client.StallAfter, func() { s.change(func() {}) })}
		}
		s.waits[cause].reason = reason
	})
}

func (s *stalls) end(cause stallCause) {
	s.change(func() {
		if wait := s.waits[cause]; wait != nil {
			wait.timer.Stop()
			s.waits[cause] = nil
		}
	})
}

func (s *stalls) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	var reasons []string
	for _, wait := range s.waits {
		if wait != nil && time.Since(wait.since) >= client.StallAfter {
			reasons = append(reasons, wait.reason)
		}
	}
	if reason := strings.Join(reasons, "; "); reason != s.reported && s.report != nil {
		s.reported = reason
		s.report(reason)
	}
}
