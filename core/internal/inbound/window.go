package inbound

import (
	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/core/internal/sizing"
	"github.com/streamhost/streamhost/sdk"
)

func (s *session) sizing() sizing.Session {
	return sizing.Session{
		Bounds: s.run.input.bounds, Consumer: s.consumer, Moved: s.moved, Starved: &s.run.queue.starved, Load: s.load, Resize: s.resize,
	}
}

func (s *session) resize(messages int) {
	in := s.run.input
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window = sdk.Limit{Messages: messages, Bytes: s.subscription.spec.Window.Bytes}
	if in.Binder().Spec.Capabilities.FairPartitions {
		// The binder keeps to a smaller window, but a stuck partition may hold all of the larger one.
		s.limit = sdk.Limit{Messages: max(s.limit.Messages, 2*messages), Bytes: 2 * s.window.Bytes}
	} else {
		s.limit = s.window
	}
	if !in.env.Mode.AckAtOnce {
		s.enough = sdk.Limit{Messages: min(messages/4, ackRun), Bytes: s.window.Bytes / 4}
	}
	s.room.Raise()
}

func (s *session) windowUsedUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held.Messages >= s.window.Messages || s.held.Bytes >= s.window.Bytes
}

func (s *session) load() flow.Load {
	q := s.run.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	unsettled, done := s.held.Messages-s.freed.Messages, s.run.done.Load()
	active := max(s.mostActive, min(int64(unsettled), q.taken-done))
	s.mostActive = 0
	now, busy := q.busyTime()
	return flow.Load{
		Now: now, Settled: s.settled.Messages + s.freed.Messages, Bytes: s.settled.Bytes + s.freed.Bytes,
		Unsettled: unsettled, Active: min(int(active), s.window.Messages), Finished: int(done), Busy: busy,
		Starved: (q.busy.Waiting > 0 || q.missed) && q.ready.Len() == 0 && !q.paused && !s.arriving.Load(),
	}
}
