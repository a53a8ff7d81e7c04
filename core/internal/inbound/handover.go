package inbound

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/share"
	"github.com/streamhost/streamhost/sdk"
)

// shareOf returns the run's share of a destination's partitions, or nil if it needs none.
func (r *run) shareOf(spec sdk.ConsumerSpec) *share.Share {
	in := r.input
	if r.shares[spec.Destination] == nil && !spec.Returned {
		consumer := in.Binding.Consumer
		// A stand-in cannot tell whether the real binder would need an index.
		consumer.IndexUnset = consumer.IndexUnset && in.env.Mode.Binder == nil
		if s := share.New(in.Binder(), spec, consumer, in.Observer); s != nil {
			r.shares[spec.Destination] = s
		}
	}
	return r.shares[spec.Destination]
}

func (r *run) startShares(ctx context.Context) error {
	return binders.BindAll(ctx, slices.Collect(maps.Values(r.shares)), func(s *share.Share, ctx context.Context) error {
		err := s.Start(ctx, r.input.env.Config.BindingRetryInterval)
		if err == nil {
			r.sessions.Go(func() { s.Run(r.intake) })
		}
		return err
	})
}

// turn ends when the subscription's partition goes to another member.
func (sub *subscription) turn() context.Context { return sub.share.Turn(sub.spec.InstanceIndex) }

// bindInTurn binds, once the partition is this member's. It reports false if the context ends first.
func (sub *subscription) bindInTurn(ctx context.Context) (s *session, bound bool) {
	for !bound {
		if sub.turn().Err() != nil {
			sub.problem.Set(nil)
		}
		if !sub.share.Await(ctx, sub.spec.InstanceIndex) {
			return nil, false
		}
		binding, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(sub.turn(), cancel)
		s, bound = sub.reconnector.Again(binding)
		stop()
		cancel()
	}
	return s, true
}

// handOver ends the session once the handlers that have started are finished, however long they take.
func (s *session) handOver() {
	s.leaving.Store(true)
	s.revoke(s.subscription.spec.InstanceIndex, math.MaxUint64)
	s.revoke(sdk.NoPartition, math.MaxUint64)
	s.work.Raise()
}

// withoutReleases leaves what a leaving session gives back to its Close, which keeps the
// order. A release would only bring the message to the same consumer again.
func (s *session) withoutReleases(batch []sdk.Settlement) []sdk.Settlement {
	if !s.leaving.Load() {
		return batch
	}
	return slices.DeleteFunc(batch, func(each sdk.Settlement) bool { return each.Action == sdk.Release })
}

// handedOver reports whether a leaving session has nothing left to settle.
func (s *session) handedOver() bool {
	if !s.leaving.Load() || s.revocation(sdk.NoPartition) == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held.Messages == 0
}

// finished is for a transactional session. It closes once the run has drained or the partition is handed over.
func (s *session) finished() <-chan struct{} {
	finished := make(chan struct{})
	go func() {
		for drained := false; !drained && !s.handedOver(); {
			select {
			case <-s.work:
			case <-s.run.drained:
				drained = true
			case <-s.calls.Done():
				return
			}
		}
		close(finished)
	}()
	return finished
}
