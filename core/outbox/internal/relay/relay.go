// Package relay sends the rows of an outbox, keeps count of them, and prunes the inbox.
package relay

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/host"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/outbox/internal/store"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Nothing tells of a commit: NOTIFY would make all commits take one lock. So the relay looks
// soon after each Send of its own instance, and ever less often from then on.
const minPoll, maxPoll = time.Millisecond, 250 * time.Millisecond

// Relay is one instance's. It implements [host.Relay], but for Prepare.
type Relay struct {
	*store.Store
	outputs *outbound.Set
	log     *slog.Logger

	lastSend atomic.Int64
	sent     wake.Signal
	running  sync.WaitGroup
	// quit ends when no more sends are to begin, and grace when nothing is to be waited for.
	quit, grace context.Context

	mu           sync.Mutex
	destinations map[string]*destination
	status       host.OutboxStatus
}

// New returns a relay that has not started.
func New(h *host.Host, s *store.Store) *Relay {
	return &Relay{
		Store: s, outputs: h.Outputs, log: h.Telemetry.Log.With("outbox", s.Name()), sent: wake.NewSignal(),
		destinations: map[string]*destination{}, status: host.OutboxStatus{Table: s.Name()},
	}
}

// Expect says that a row may be committed soon.
func (r *Relay) Expect() {
	r.lastSend.Store(int64(telemetry.Now()))
	r.sent.Raise()
}

// Start implements [host.Relay].
func (r *Relay) Start(quit, grace context.Context) {
	r.quit, r.grace = quit, grace
	r.running.Go(r.poll)
	r.running.Go(r.watch)
	r.running.Go(r.prune)
}

// Close implements [host.Relay]. It waits only briefly for a broker, since what is not confirmed stays in the table.
func (r *Relay) Close(grace context.Context) error {
	defer time.AfterFunc(binders.CloseTime, r.outputs.AbandonStored).Stop()
	binders.Wait(grace, &r.running)
	return nil
}

// NewBackOff spaces the tries at a database or broker that fails.
func NewBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.2, Multiplier: 2, MaxInterval: 2 * time.Second}
}

// poll starts a goroutine for each destination that has work.
func (r *Relay) poll() {
	failures := NewBackOff()
	for {
		began := time.Now()
		// Cancelling a statement would cost the application a connection, so it has until the grace period ends.
		busy := r.busy()
		found, err := r.Destinations(r.grace, busy...)
		pause := max(minPoll, time.Since(began)) // a slow database gets fewer questions
		if err == nil {
			failures.Reset()
			r.dispatch(found, busy)
		} else {
			pause = failures.NextBackOff() // watch reports it
		}
		if !wake.Sleep(r.quit, pause) {
			return
		}
		quiet := telemetry.Now().Since(telemetry.Instant(r.lastSend.Load()))
		if !r.sent.Wait(r.quit, time.After(min(quiet/4, maxPoll))) {
			return
		}
	}
}

func (r *Relay) busy() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, d := range r.destinations {
		if d.busy {
			names = append(names, name)
		}
	}
	return names
}

// destination needs the lock.
func (r *Relay) destination(name string) *destination {
	if r.destinations[name] == nil {
		r.destinations[name] = newDestination(r, name)
	}
	return r.destinations[name]
}

// dispatch takes what was found while some destinations were busy.
func (r *Relay) dispatch(found map[string]store.State, busy []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.destinations, func(name string, _ *destination) bool {
		_, hasRows := found[name]
		return !hasRows && !slices.Contains(busy, name)
	})
	for name, state := range found {
		d := r.destination(name)
		if hasWork := state == store.Ready || len(d.stranded) > 0 || state == store.Postponed && !time.Now().Before(d.nextRetry); !hasWork {
			continue
		}
		d.busy = true
		r.running.Go(func() {
			d.serve()
			r.mu.Lock()
			defer r.mu.Unlock()
			d.busy = false
		})
	}
}

// AwaitSends implements [host.Relay].
func (r *Relay) AwaitSends(ctx context.Context) {
	for {
		found, err := r.Destinations(ctx)
		if err == nil && !slices.ContainsFunc(slices.Collect(maps.Values(found)), func(s store.State) bool { return s <= store.Postponed }) {
			return
		}
		r.Expect()
		if !wake.Sleep(ctx, 5*minPoll) {
			return
		}
	}
}

func (r *Relay) prune() {
	const interval = time.Minute
	for pause := time.Duration(0); wake.Sleep(r.quit, pause); {
		more, err := r.Prune(r.grace)
		pause = interval
		if err != nil {
			r.log.Warn("cannot prune the inbox", "error", err)
		} else if more {
			pause = minPoll
		}
	}
}
