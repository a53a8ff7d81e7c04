package inbound

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

// State says what the input has been told to do.
func (in *Input) State() (running, paused bool) {
	r := in.run.Load()
	if r == nil || r.stopping.Load() {
		return false, false
	}
	return true, r.queue.isPaused()
}

// Problem says why the input should be working and is not. The return path is no part of that.
func (in *Input) Problem() error {
	r := in.run.Load()
	if r == nil {
		return nil
	}
	errs := []error{r.fault.Get(), in.origin.Serdes.Problem()}
	for _, sub := range r.subscriptions {
		errs = append(errs, sub.problem.Get(), sub.settling.Get())
	}
	return errors.Join(errs...)
}

// InFlight counts the messages that are received and not settled.
func (in *Input) InFlight() int64 { return in.inFlight.Load() }

// Backlog counts the messages that are not handled yet, wherever they wait.
func (in *Input) Backlog(ctx context.Context) (total int64, _ error) {
	r := in.run.Load()
	if r == nil {
		return 0, in.Wrap(errNotBound)
	}
	for _, sub := range r.subscriptions {
		count, err := sub.backlog(ctx)
		if err != nil {
			return 0, in.Wrap(err)
		}
		total += count
	}
	for _, sub := range r.returns {
		count, _ := sub.backlog(ctx) // zero if the return path fails
		total += count
	}
	return total, nil
}

func (sub *subscription) backlog(ctx context.Context) (int64, error) {
	s := sub.current.Load()
	if s == nil && sub.turn().Err() != nil {
		return 0, nil // another member counts that partition
	} else if s == nil {
		return 0, errNotBound
	}
	backlogger, ok := s.consumer.(sdk.Backlogger)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	count, err := backlogger.Backlog(ctx)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return count + int64(s.held.Messages-s.freed.Messages), nil
}

// progress notices for how long a count has stood still. Only CheckProgress uses it.
type progress struct {
	count int64
	since telemetry.Instant
}

func (p *progress) stalled(count int64, hasWork bool) bool {
	now := telemetry.Now()
	if count != p.count || !hasWork || p.since == 0 {
		p.count, p.since = count, now
	}
	return now.Since(p.since) >= telemetry.StallTime
}

// CheckProgress says why work has stood still, once it has for long. One goroutine calls it, every few seconds.
func (in *Input) CheckProgress() {
	var reason string
	if r := in.run.Load(); r != nil {
		reason = r.stall()
		for _, sub := range slices.Concat(r.subscriptions, r.returns) {
			if s := sub.current.Load(); s != nil && reason == "" {
				reason = s.transactions.Stall()
			}
		}
	}
	in.Observer.Stalled(in, reason)
}

func (r *run) stall() (reason string) {
	full := slices.ContainsFunc(r.subscriptions, func(sub *subscription) bool {
		s := sub.current.Load()
		return s != nil && s.windowUsedUp()
	})
	q := r.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.workers {
		if w.progress.stalled(w.turns, len(w.deliveries) > 0 && !q.paused) && reason == "" {
			reason = fmt.Sprintf("%s has for %s or more %s", w.deliveries[0].position(), telemetry.StallTime, phaseTexts[w.phase.Load()])
		}
	}
	switch stalled := r.progress.stalled(r.done.Load(), (full || q.size > 0) && !q.paused); {
	case reason != "" || !stalled:
		return reason
	case q.size > 0 && r.input.Dispatcher.polled:
		return "messages wait for Poll"
	default:
		return "the window is full of messages that wait for confirms, receipts or an open Window"
	}
}

func (d *delivery) position() string {
	if d.message.Partition == sdk.NoPartition {
		return "a message"
	}
	return fmt.Sprintf("a message of partition %d (offset %d)", d.message.Partition, d.message.Offset)
}
