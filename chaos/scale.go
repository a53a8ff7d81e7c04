//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

const sharedPartitions = 12

// scaling is a group whose partitions follow its instances.
type scaling struct {
	*rig
	members []*process
	record  check.Scaling
}

// scale goes from 1 instance to 5 and 2 under load: first by clean stops, and then by kills.
func (r *rig) scale(ctx context.Context) error {
	s := &scaling{rig: r, record: check.Scaling{Killed: map[int]int64{}}}
	if err := s.resize(ctx, 1, false); err != nil {
		return err
	}
	count := strconv.Itoa(sharedPartitions)
	sender, err := r.start(ctx, spec{
		role: "sender", args: []string{"-rate", strconv.Itoa(r.rate), "-count", strconv.Itoa(r.rate * 3600), "-keys", count},
		settings: binding("source", "destination="+first, "producer.partition-count="+count),
	})
	if err != nil {
		return err
	}
	for _, step := range []struct {
		instances int
		kills     bool
	}{{1, false}, {5, false}, {2, false}, {5, false}, {2, true}} {
		began := time.Now()
		if err := s.resize(ctx, step.instances, step.kills); err != nil {
			return err
		}
		if err := await(ctx, "even shares", s.even(journal.Now())); err != nil {
			return err
		}
		r.printf("%d instances have even shares after %.2fs (kills: %t)", step.instances, time.Since(began).Seconds(), step.kills)
		if err := sleep(ctx, 10*r.gap); err != nil {
			return err
		}
	}
	if err := sender.stop(ctx); err != nil {
		return err
	}
	err = await(ctx, "the group to drain", func() (bool, error) { err := s.read(); return check.JudgeScaling(s.record).Lost == 0, err })
	err = errors.Join(err, s.resize(ctx, 0, false), s.read())
	report := check.JudgeScaling(s.record)
	r.printf("\n%v", report)
	if !report.OK() {
		return errors.Join(err, errors.New("a guarantee did not hold"))
	}
	return err
}

// resize starts instances, or ends the oldest, so that ranks change too.
func (s *scaling) resize(ctx context.Context, instances int, kills bool) error {
	for len(s.members) < instances {
		// One instance cannot keep up, so that partitions move with messages fetched ahead.
		p, err := s.start(ctx, spec{role: "member", args: []string{"-slow", (time.Second / time.Duration(s.rate)).String()}, settings: binding("sink",
			"destination="+first, "group="+group, "consumer.partitioned=true", "consumer.partition-count="+strconv.Itoa(sharedPartitions),
			"consumer.back-off-initial-interval=10")})
		if err != nil {
			return err
		}
		s.members = append(s.members, p)
	}
	for ; len(s.members) > instances; s.members = s.members[1:] {
		if kills {
			s.record.Killed[s.members[0].incarnation] = journal.Now()
			s.members[0].kill()
		} else if err := s.members[0].stop(ctx); err != nil {
			return err
		}
	}
	return nil
}

// read takes what is new in the journals.
func (s *scaling) read() error {
	for _, p := range s.processes {
		entries, err := journal.Read(p.files+".journal", p.read)
		if err != nil {
			return err
		}
		p.read += len(entries)
		for _, e := range entries {
			switch e.Event {
			case journal.Confirmed:
				s.record.Confirmed = append(s.record.Confirmed, e.ID)
			case journal.Handled, journal.Rejected:
				s.record.Handled = append(s.record.Handled, check.Handling{Entry: e, Instance: p.incarnation})
			}
		}
	}
	return nil
}

// even tests whether every partition has been read since a moment, and last by instances with even shares.
func (s *scaling) even(since int64) func() (bool, error) {
	latest, seen := map[int]check.Handling{}, 0
	return func() (bool, error) {
		err := s.read()
		for _, h := range s.record.Handled[seen:] {
			if h.At > max(since, latest[h.Partition].At) {
				latest[h.Partition] = h
			}
		}
		seen = len(s.record.Handled)
		shares := make([]int, len(s.members))
		for _, h := range latest {
			at := slices.IndexFunc(s.members, func(p *process) bool { return p.incarnation == h.Instance })
			if at < 0 {
				return false, fmt.Errorf("instance %d handled a message after it had ended", h.Instance)
			}
			shares[at]++
		}
		return len(latest) == sharedPartitions && slices.Max(shares)-slices.Min(shares) <= 1, err
	}
}
