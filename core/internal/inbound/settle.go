package inbound

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// resettleWait spaces the tries at a settlement that failed, such as parking
// in a dead-letter destination that cannot be written.
const resettleWait = time.Second

// Acks gather for ackWait, or until they come to ackRun or a quarter of the window.
// Each round of them costs the plugin and the broker as much as many messages do.
// After a round of busyRun or more, the next may gather for busyWait.
const ackWait, ackRun, busyWait, busyRun = 2 * time.Millisecond, 128, 10 * time.Millisecond, 16

// settler is the settlements that wait for their turn. It needs its session's lock.
type settler struct {
	work wake.Signal
	// enough is how many acks end their gathering.
	enough      sdk.Limit
	settlements []sdk.Settlement
	// freed is the size of those, and settled that of all before them.
	freed, settled sdk.Limit
	parks          int
	// due is set once the settlements are not to wait for gather.
	due    bool
	gather *time.Timer
	wait   time.Duration
}

// submit queues a settlement. It never blocks.
func (s *session) submit(settlement sdk.Settlement, size int) {
	if s.ended.Load() {
		return
	}
	s.mu.Lock()
	s.settlements = append(s.settlements, settlement)
	s.freed.Messages++
	s.freed.Bytes += size
	if settlement.Action == sdk.Park {
		s.parks++
	}
	due := !s.due && (settlement.Action != sdk.Ack || s.freed.Messages >= s.enough.Messages || s.freed.Bytes >= s.enough.Bytes)
	if due {
		s.due = true
	} else if len(s.settlements) == 1 {
		s.gather.Reset(s.wait)
	}
	s.mu.Unlock()
	if due {
		s.work.Raise()
	}
}

// hurry ends the gathering of acks if no message can come until they have gone.
func (s *session) hurry() {
	if s.windowUsedUp() {
		s.work.Raise()
	}
}

// settle passes on whatever has gathered while the last call was in flight,
// until the run has drained.
func (s *session) settle(ctx context.Context) error {
	var (
		batch, failed []sdk.Settlement
		retry         <-chan time.Time
	)
	for drained := false; !drained && !s.handedOver(); {
		again := false
		select {
		case <-s.work:
		case <-retry:
			again = true
		case <-s.run.drained:
			drained = true
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
		batch, s.settlements = s.settlements, batch[:0]
		freed, parks := s.freed, s.parks
		s.freed, s.parks, s.due, s.wait = sdk.Limit{}, 0, false, ackWait
		if freed.Messages >= busyRun {
			s.wait = busyWait
		}
		s.settled = sdk.Limit{Messages: s.settled.Messages + freed.Messages, Bytes: s.settled.Bytes + freed.Bytes}
		s.holdLocked(-freed.Messages, -freed.Bytes)
		s.gather.Stop()
		s.mu.Unlock()
		s.room.Raise()

		stuck, err := s.apply(ctx, s.withoutReleases(batch), parks > 0)
		// What is stuck goes on counting against the window, with an even share of the bytes.
		share := s.subscription.spec.Window.Bytes / s.subscription.spec.Window.Messages
		s.hold(len(stuck), len(stuck)*share)
		s.moved.Raise()
		if err == nil && again {
			before := len(failed)
			failed, err = s.apply(ctx, failed, true)
			s.hold(len(failed)-before, (len(failed)-before)*share)
			s.room.Raise()
		}
		if err != nil {
			return err
		}
		failed = append(failed, stuck...)
		if len(failed) == 0 && retry != nil {
			s.subscription.settling.Set(nil)
			retry = nil
		} else if len(failed) > 0 && (again || retry == nil) {
			retry = time.After(resettleWait)
		}
	}
	return nil
}

// apply returns the settlements that failed and can be tried again.
func (s *session) apply(ctx context.Context, batch []sdk.Settlement, mayPark bool) (stuck []sdk.Settlement, _ error) {
	if len(batch) == 0 {
		return nil, nil
	}
	failures, err := s.consumer.Settle(ctx, batch)
	if err != nil || len(failures) == 0 && !mayPark {
		return nil, err
	}
	in := s.run.input
	byToken := make(map[sdk.Token]error, len(failures))
	for _, failure := range failures {
		byToken[failure.Token] = failure.Err
	}
	for _, settlement := range batch {
		switch err := byToken[settlement.Token]; {
		case err == nil && settlement.Action == sdk.Park:
			in.Observer.Parked.Add(1)
		case err == nil, errors.Is(err, sdk.ErrStale):
		default:
			stuck = append(stuck, settlement)
			if s.subscription.settling.Get() == nil {
				in.Observer.Log.Error("cannot park or settle a message; it stays unacked, and will be tried again", "error", err)
			}
			s.subscription.settling.Set(fmt.Errorf("cannot park or settle a message: %w", err))
		}
	}
	return stuck, nil
}
