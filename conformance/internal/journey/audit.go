package journey

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// audit asks every question that the binder answers, while nothing moves.
func (s *scene) audit() {
	s.ask("1.6", "Ping", func(ctx context.Context) (string, error) { return "", s.p.Home.Binder.(sdk.Pinger).Ping(ctx) })
	for i, m := range s.consumers() {
		if lost := s.watches[m].lost; lost.Err() != nil && s.p.Ctx.Err() == nil {
			s.p.Stop(&verdict.Verdict{Rule: "9.8", Seen: fmt.Sprintf("Watch of %s, which works, ended with: %v", m.Label, context.Cause(lost))})
		}
		s.auditBacklog(m, i%len(s.members))
	}
	if s.reading != anonymous {
		s.auditLag()
	}
	if s.roster != nil {
		s.auditRoster(s.roster.Bound.(sdk.Roster))
	}
}

// ask repeats a question until the answer is right, unless the binder lacks the method.
func (s *scene) ask(rule, method string, question func(context.Context) (complaint string, _ error)) {
	s.p.EventuallyUnder(rule, func() (complaint string) {
		err := s.p.Call(func(ctx context.Context) (err error) {
			complaint, err = question(ctx)
			return err
		})
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return ""
		case err != nil && !s.outage:
			s.p.Stop(&verdict.Verdict{Rule: rule, Symptom: verdict.CallFailed, Seen: fmt.Sprintf("%s (%s): %v", method, s.Name, err)})
		case err != nil:
			complaint = "the error " + err.Error()
		}
		if complaint != "" {
			complaint = fmt.Sprintf("%s (%s) returned %s", method, s.Name, complaint)
		}
		return complaint
	})
}

// count returns how many messages the test picks.
func (s *scene) count(picks func(*entry) bool) int {
	return probe.Read(s.p, func() int {
		return len(slices.DeleteFunc(slices.Clone(s.owed.entries), func(e *entry) bool { return !picks(e) }))
	})
}

func (s *scene) auditBacklog(m *probe.Member, seat int) {
	most := s.count(func(e *entry) bool {
		return e.waits() && e.onPath == m.Spec.Returned && (!s.ownPartitions() || e.partition == seat)
	})
	// A binder may count what a log keeps to end a transaction, what the other of a pair holds, and duplicates.
	if most > 0 && s.transactional || s.reading == pair && s.count(func(e *entry) bool { return e.due }) > 0 || s.p.Caps.Duplicates {
		return
	}
	least := 0
	if s.p.Caps.CountsFetched {
		least = most
	}
	s.ask("1.8", "Backlog", func(ctx context.Context) (string, error) {
		count, err := m.Bound.(sdk.Backlogger).Backlog(ctx)
		if count < int64(least) || count > int64(most) {
			return fmt.Sprintf("%d for %s, while Receive has not returned %d", count, m.Label, most), err
		}
		return "", err
	})
}

func (s *scene) auditLag() {
	// Only messages that no binder can have fetched must be counted, and so there is no least.
	most := s.count(func(e *entry) bool { return e.due || e.behindGap })
	if most > 0 && (s.p.Caps.Seeks || s.p.Caps.Rebalances) || s.p.Caps.Duplicates || s.transactional {
		most = -1 // A log counts all that lies behind its first unsettled message.
	}
	consumers := 1
	if !s.p.Caps.Rebalances && s.reading == pair {
		consumers = len(s.members)
	}
	s.ask("14.1", "Lag", func(ctx context.Context) (string, error) {
		all, err := s.group.Lag(ctx, s.seat(0))
		sum := 0
		for _, at := range all {
			sum += int(at.Backlog)
		}
		if most >= 0 && sum > most || len(all) == 0 || slices.ContainsFunc(all, func(at sdk.Position) bool {
			return at.Consumers != consumers || at.Backlog < 0 || at.Destination != s.group.Destination.Name
		}) {
			return fmt.Sprintf("%+v; want %d consumers in each partition, and no settled message counted", all, consumers), err
		}
		return "", err
	})
}

// auditAbsent asks, from another process, about a group that has no member, so that all its messages wait.
func (s *scene) auditAbsent() {
	if s.p.Caps.Retains || s.p.Caps.Duplicates || s.out.Spec.Partitioned && !s.ownPartitions() {
		return // The group need not exist yet, or has no partitions to count by.
	}
	want := probe.Read(s.p, func() int { return len(s.owedAbsent.waiting()) })
	s.ask("14.1", "Lag of "+s.absent.Label, func(ctx context.Context) (string, error) {
		all, err := s.absent.Lag(ctx, s.seat(0), probe.Within(s.remoteOrHome()))
		sum, consumers := 0, 0
		for _, at := range all {
			sum, consumers = sum+int(at.Backlog), consumers+at.Consumers
		}
		// Sentinels wait there too.
		if sum < want || sum > want+10*s.out.Partitions || consumers > 0 {
			return fmt.Sprintf("%+v; want no consumers, and %d messages or a few more", all, want), err
		}
		return "", err
	})
}

func (s *scene) auditRoster(roster sdk.Roster) {
	s.ask("5.6", "Rank", func(ctx context.Context) (string, error) {
		rank, members, err := roster.Rank(ctx)
		if rank != 0 || members != 1 {
			return fmt.Sprintf("rank %d of %d for the only member", rank, members), err
		}
		return "", err
	})
	s.ask("5.6", "Partitions", func(ctx context.Context) (string, error) {
		states, err := roster.Partitions(ctx)
		right := len(states) == len(s.members)
		for i, state := range states {
			right = right && state.Consumers == 1 && state.Messages <= s.count(func(e *entry) bool { return e.waits() && e.partition == i })
		}
		if !right {
			return fmt.Sprintf("%+v; want one consumer in each of %d partitions, and only waiting messages counted", states, len(s.members)), err
		}
		return "", err
	})
}
