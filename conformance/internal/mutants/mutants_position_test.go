package mutants

import (
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// reporting makes a mutant that changes each position that Lag returns.
func reporting(name, aimedAt string, change func(*refTopic, sdk.ConsumerSpec, *sdk.Position)) mutant {
	return mutant{name: name, aimedAt: aimedAt, lag: func(t *refTopic, spec sdk.ConsumerSpec, all []sdk.Position, err error) ([]sdk.Position, error) {
		for i := range all {
			change(t, spec, &all[i])
		}
		return all, err
	}}
}

var positionMutants = []mutant{
	reporting("lag-counts-one-page", "lag/partitions", func(_ *refTopic, _ sdk.ConsumerSpec, at *sdk.Position) { at.Backlog = min(at.Backlog, 1000) }),
	reporting("lag-counts-every-consumer", "lag/partitions", func(t *refTopic, spec sdk.ConsumerSpec, at *sdk.Position) {
		at.Consumers = len(t.queues[spec.Group].members)
	}),
	reporting("lag-counts-parked-messages", "lag/held", func(t *refTopic, spec sdk.ConsumerSpec, at *sdk.Position) {
		at.Backlog += int64(len(t.parking(spec.Group).ready))
	}),
	onLog(reporting("lag-names-the-last-acked", "lag/held", func(_ *refTopic, _ sdk.ConsumerSpec, at *sdk.Position) { at.Offset-- })),
	{name: "missing-group-has-no-lag", aimedAt: "lag/no-subscription", lag: func(_ *refTopic, _ sdk.ConsumerSpec, all []sdk.Position, _ error) ([]sdk.Position, error) {
		return all, nil
	}},
	{name: "lag-creates-the-group", aimedAt: "lag/no-subscription", lag: func(t *refTopic, spec sdk.ConsumerSpec, all []sdk.Position, err error) ([]sdk.Position, error) {
		t.queue(spec.Group, false)
		return all, err
	}},
	{name: "lag-omits-unused-partitions", aimedAt: "lag/partitions", log: true, lag: func(t *refTopic, spec sdk.ConsumerSpec, all []sdk.Position, err error) ([]sdk.Position, error) {
		return slices.DeleteFunc(all, func(at sdk.Position) bool { return !spec.Parked && t.ends[at.Partition] == 0 }), err
	}},
	{name: "seek-skips-partitions-at-their-end", aimedAt: "seek/any-history", log: true, seek: func(s *refSeek) error {
		s.to = slices.DeleteFunc(slices.Clone(s.to), func(at sdk.Position) bool { return at.Offset >= s.topic.ends[at.Partition] })
		return s.run()
	}},
	{name: "locates-whole-seconds", aimedAt: "seek/locates", log: true, located: func(at time.Time) time.Time { return at.Truncate(time.Second) }},
	{name: "locates-after-the-time", aimedAt: "seek/locates", log: true, located: func(at time.Time) time.Time { return at.Add(time.Millisecond) }},
	{name: "seeks-ten-partitions", aimedAt: "seek/moves", log: true, seek: func(s *refSeek) error {
		s.to = s.to[:min(10, len(s.to))]
		return s.run()
	}},
	{name: "seek-moves-every-group", aimedAt: "seek/moves", log: true, seek: func(s *refSeek) error {
		err := s.run()
		for _, s.queue = range s.topic.queues {
			if err == nil {
				s.move()
			}
		}
		return err
	}},
	{name: "seek-sees-only-its-own-members", aimedAt: "seek/with-members", log: true, seek: func(s *refSeek) error {
		if slices.ContainsFunc(s.queue.members, func(c *refConsumer) bool { return c.binder == s.binder }) {
			return s.run()
		}
		s.move()
		return nil
	}},
	{name: "seek-moves-and-then-fails", aimedAt: "seek/with-members", log: true, seek: func(s *refSeek) error {
		s.move()
		return s.run()
	}},
	onLog(binding("ignores-since", "seek/since", func(s *sdk.ConsumerSpec) { s.Since = time.Time{} })),
	onLog(binding("since-in-whole-seconds", "seek/since", func(s *sdk.ConsumerSpec) { s.Since = s.Since.Truncate(time.Second) })),
}
