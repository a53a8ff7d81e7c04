package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	surveyInterval = 5 * time.Second
	// surveyPace stretches the interval for a group with many partitions, each of which costs a call.
	surveyPace = 100 * time.Millisecond
)

// watchUnread reports, as a stall, other members' partitions that have messages and no
// consumer. Each must be seen so twice, which a handover is too short for.
func (s *Share) watchUnread(ctx context.Context) error {
	defer s.observer.Stalled(s, "")
	var before []int
	for wait := surveyInterval; wake.Sleep(ctx, wait); {
		asking, cancel := context.WithTimeout(ctx, answerTime)
		partitions, err := s.roster.Partitions(asking)
		cancel()
		if err != nil && !errors.Is(err, errors.ErrUnsupported) && !s.follows() {
			return err
		}
		var unread, lasting []int
		for i, p := range partitions {
			if p.Messages > 0 && p.Consumers == 0 && !s.reads(i) {
				unread = append(unread, i)
				if slices.Contains(before, i) {
					lasting = append(lasting, i)
				}
			}
		}
		s.observer.Stalled(s, s.describe(lasting))
		before, wait = unread, max(surveyInterval, time.Duration(len(partitions))*surveyPace)
	}
	return ctx.Err()
}

func (s *Share) describe(unread []int) string {
	if len(unread) == 0 {
		return ""
	}
	advice := "run an instance with each of those indexes, or set consumer.partition-count"
	if s.follows() {
		advice = fmt.Sprintf("their instance is paused or cannot bind, or consumer.partition-count, which is %d here, is too low or differs between instances", s.spec.PartitionCount)
	}
	return fmt.Sprintf("partitions %v of %q have messages and no consumer in group %q; %s", unread, s.spec.Destination, s.spec.Group, advice)
}
