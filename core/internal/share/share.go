// Package share decides which of a group's partitions are this instance's, from
// its rank on the binder's roster, and reports partitions that nobody reads.
//
// It decides only who asks for a partition. The broker keeps two askers apart,
// so members may disagree for a while without harm.
package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	rankInterval = 250 * time.Millisecond
	// answerTime bounds a question to the roster.
	answerTime = 10 * time.Second
	// unrankedTime is how long a member goes without a rank before it asks for every partition.
	unrankedTime = 5 * time.Second
)

// errNoRoster is for a linked binder that an application has wrapped. Fixed indexes do without.
var errNoRoster = fmt.Errorf("%w: consumer.partition-count needs an sdk.Roster, and the binder has bound another kind of consumer", sdk.ErrInvalid)

// Share is one member's part of the partitions of a group on one destination.
type Share struct {
	spec     sdk.ConsumerSpec
	consumer config.Consumer
	observer *telemetry.Observer

	// These belong to Start, and then to Run.
	reconnector   binders.Reconnector[sdk.Roster]
	roster        sdk.Roster // nil while it is not bound
	rank, members int
	unranked      *time.Timer

	changed wake.Broadcast
	mu      sync.Mutex
	// turns has the partitions that are this member's, if they follow the instances.
	turns map[int]turn
	ended bool
}

// turn lasts for as long as a partition is this member's.
type turn struct {
	context.Context
	end context.CancelFunc
}

// New returns nil unless the input is partitioned and its binder has rosters.
// The spec is that of any of the input's partitions of the destination.
func New(binder *binders.Binder, spec sdk.ConsumerSpec, consumer config.Consumer, observer *telemetry.Observer) *Share {
	if can := binder.Spec.Capabilities; !spec.Partitioned || !can.Rosters || can.Rebalances {
		return nil
	}
	spec.Roster, spec.Recall, spec.Stalled = true, func(int, sdk.Token) {}, nil
	s := &Share{spec: spec, consumer: consumer, observer: observer, turns: map[int]turn{}}
	s.reconnector = binders.Reconnector[sdk.Roster]{
		Log: observer.Log.With("destination", spec.Destination, "path", "roster"), Problem: new(binders.Problem), MaxWait: time.Second,
		Bind: func(ctx context.Context) (sdk.Roster, error) {
			bound, err := binder.BindConsumer(ctx, spec)
			roster, ok := bound.(sdk.Roster)
			if err == nil && !ok {
				return nil, errors.Join(errNoRoster, bound.Close(ctx))
			}
			return roster, err
		},
	}
	return s
}

func (s *Share) follows() bool { return s != nil && s.spec.PartitionCount > 0 }

// Start binds the roster, and takes a first share. Unless it fails, Run must follow.
func (s *Share) Start(ctx context.Context, retryInterval time.Duration) error {
	roster, bound, err := s.reconnector.First(ctx, retryInterval)
	if errors.Is(err, errNoRoster) && !s.follows() {
		s.close(ctx)
		return nil
	} else if err != nil {
		return err
	}
	if s.follows() {
		s.unranked = time.AfterFunc(unrankedTime, s.takeAll)
	}
	if !bound {
		return nil
	}
	s.roster = roster
	if s.follows() {
		err = s.follow(ctx)
	} else if s.consumer.IndexUnset {
		err = s.checkIndex(ctx)
	}
	if !errors.Is(err, sdk.ErrInvalid) {
		return nil // Run meets any other error again.
	}
	s.close(ctx)
	return err
}

// checkIndex refuses to take partition 0 by default, where the group has others.
func (s *Share) checkIndex(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	partitions, err := s.roster.Partitions(ctx)
	if err != nil || len(partitions) < 2 {
		return err
	}
	return fmt.Errorf("%w: group %q has %d partitions of %q, and nothing says which this instance reads; set one of these:\n"+
		"  streamhost.bindings.%s.consumer.partition-count=%[3]d (instances share the partitions by themselves)\n"+
		"  streamhost.bindings.%[5]s.consumer.instance-index=0 (each instance has its own index, and reads that partition)",
		sdk.ErrInvalid, s.spec.Group, len(partitions), s.spec.Destination, s.spec.Binding)
}

// Run keeps the share up to date until the context ends, and then leaves the roster.
func (s *Share) Run(ctx context.Context) {
	defer s.close(ctx)
	for !s.ended {
		if s.roster == nil {
			roster, bound := s.reconnector.Again(ctx)
			if !bound {
				return
			}
			s.roster = roster
		}
		err := s.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		s.reconnector.Lost(err)
		s.closeRoster(ctx)
	}
}

// serve returns why the roster can be used no longer.
func (s *Share) serve(ctx context.Context) error {
	if !s.follows() {
		return s.watchUnread(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { _ = s.watchUnread(ctx) }) // Rank tells of a broken roster
	for {
		if err := s.follow(ctx); err != nil {
			return err
		}
		if !wake.Sleep(ctx, rankInterval) {
			return ctx.Err()
		}
	}
}

// follow takes the share that goes with this member's rank.
func (s *Share) follow(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	rank, members, err := s.roster.Rank(ctx)
	if err != nil || rank < 0 || rank >= members {
		return err
	}
	hadShare := s.unranked.Reset(unrankedTime)
	if hadShare && rank == s.rank && members == s.members {
		return nil
	}
	s.rank, s.members = rank, members
	ranks := owners(s.spec.PartitionCount, members)
	share := s.take(func(partition int) bool { return ranks[partition] == rank }, "")
	s.observer.Log.Info("partitions assigned", "destination", s.spec.Destination, "partitions", share, "instances", members)
	return nil
}

// takeAll is for a member that cannot tell who else there is. Partitions that have
// an owner stay with it, and none is left without one.
func (s *Share) takeAll() {
	s.take(func(int) bool { return true }, fmt.Sprintf("cannot count the instances of group %q, so this one asks for every partition of %q", s.spec.Group, s.spec.Destination))
}

func (s *Share) take(wanted func(partition int) bool, stall string) (share []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return nil
	}
	s.observer.Stalled(&s.unranked, stall)
	for partition := range s.spec.PartitionCount {
		t, held := s.turns[partition]
		if !wanted(partition) {
			if held {
				t.end()
				delete(s.turns, partition)
			}
			continue
		}
		if !held {
			t.Context, t.end = context.WithCancel(context.Background())
			s.turns[partition] = t
		}
		share = append(share, partition)
	}
	s.changed.Raise()
	return share
}

func (s *Share) close(ctx context.Context) {
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	if s.unranked != nil {
		s.unranked.Stop()
		s.observer.Stalled(&s.unranked, "")
	}
	s.closeRoster(ctx)
}

func (s *Share) closeRoster(ctx context.Context) {
	if s.roster == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), binders.CloseTime)
	defer cancel()
	_ = s.roster.Close(ctx) // it holds no message
	s.roster = nil
}

var over = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Turn returns a context that ends when a partition is this member's no longer,
// or has ended. With fixed indexes, or a nil Share, it never ends.
func (s *Share) Turn(partition int) context.Context {
	if !s.follows() {
		return context.Background()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t, held := s.turns[partition]; held {
		return t.Context
	}
	return over
}

// Await waits until a partition is this member's. It reports false if the context ends first.
func (s *Share) Await(ctx context.Context, partition int) bool {
	if s.follows() {
		s.changed.Until(ctx, func() bool { return s.Turn(partition).Err() == nil })
	}
	return ctx.Err() == nil
}

func (s *Share) reads(partition int) bool {
	if s.follows() {
		return s.Turn(partition).Err() == nil
	}
	return slices.Contains(s.consumer.InstanceIndexes, partition)
}
