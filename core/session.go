package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// resettleWait spaces the tries at a settlement that failed, such as parking
// in a dead-letter destination that cannot be written.
const resettleWait = time.Second

// Acks gather for ackWait, or until they come to ackRun or a quarter of the window.
// Each round of them costs the plugin and the broker as much as many messages do.
const ackWait, ackRun = 2 * time.Millisecond, 128

// session is the life of one bound consumer. Its tokens die with it.
type session struct {
	run          *run
	subscription *subscription
	consumer     sdk.Consumer

	ended atomic.Bool
	// recalls holds the last token recalled in each partition. The map is never changed.
	recalls atomic.Pointer[map[int]sdk.Token]
	room    wake.Signal
	work    wake.Signal
	// enough is how many acks end their gathering.
	enough sdk.Limit
	// tray takes the next received message, at trayIndex.
	tray      *tray
	trayIndex int

	mu sync.Mutex
	// held is what has been received and not yet passed to Settle.
	held        sdk.Limit
	settlements []sdk.Settlement
	freed       sdk.Limit
	parks       int
	// due is set once the settlements are not to wait for gather.
	due    bool
	gather *time.Timer
}

func newSession(r *run, sub *subscription) *session {
	s := &session{run: r, subscription: sub, room: wake.NewSignal(), work: wake.NewSignal()}
	if window := sub.spec.Window; !r.input.host.mode.AckAtOnce {
		s.enough = sdk.Limit{Messages: min(window.Messages/4, ackRun), Bytes: window.Bytes / 4}
	}
	s.gather = time.AfterFunc(ackWait, s.work.Raise)
	return s
}

// serve receives and settles until the run has drained or the consumer breaks,
// and then closes the consumer.
func (s *session) serve() error {
	r := s.run
	calls, cancel := context.WithCancelCause(r.closing)
	defer cancel(nil)
	intake, stopIntake := context.WithCancel(calls)
	defer stopIntake()
	defer context.AfterFunc(r.intake, stopIntake)()

	var receiver sync.WaitGroup
	receiver.Go(func() {
		if err := s.receive(intake); intake.Err() == nil {
			cancel(err)
		}
	})
	err := s.settle(calls)
	if calls.Err() != nil {
		err = context.Cause(calls)
	}
	s.ended.Store(true)
	cancel(nil)
	receiver.Wait()
	s.withdraw()
	r.change.announce()
	s.mu.Lock()
	r.input.stats.inFlight.Add(-int64(s.held.Messages))
	s.mu.Unlock()

	closing := r.closing
	if err != nil {
		var stop context.CancelFunc
		closing, stop = context.WithTimeout(closing, 5*closeTime)
		defer stop()
	}
	if closeErr := s.consumer.Close(closing); err == nil {
		err = closeErr
	}
	return err
}

func (s *session) receive(ctx context.Context) error {
	r := s.run
	for {
		s.mu.Lock()
		free, full := s.free()
		s.mu.Unlock()
		if full {
			select {
			case <-s.room:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		received, err := s.consumer.Receive(ctx, free)
		if err != nil {
			return err
		}
		r.queue.push(s.admit(received))
		if s.anyRecalled(received) {
			s.withdraw()
		}
	}
}

// free returns the room that is left in the window. It needs the lock.
func (s *session) free() (room sdk.Limit, full bool) {
	window := s.subscription.spec.Window
	room = sdk.Limit{Messages: window.Messages - s.held.Messages, Bytes: window.Bytes - s.held.Bytes}
	return room, room.Messages <= 0 || room.Bytes <= 0
}

// slabSize is how many deliveries share an allocation, and so how many one that is held keeps alive.
const slabSize = 32

// admit returns the first of a list of deliveries for the queue.
func (s *session) admit(received []sdk.Delivery) (first *delivery) {
	in := s.run.input
	var (
		slab  []delivery
		bytes int
	)
	last := &first
	for i := range received {
		raw := &received[i]
		if len(slab) == 0 {
			slab = make([]delivery, min(slabSize, len(received)-i))
		}
		if s.trayIndex %= slabSize; s.trayIndex == 0 {
			s.tray = trays.Get().(*tray)
		}
		d := &slab[0]
		d.untyped = raw.ContentType == ""
		complete(raw, s.subscription.spec.Destination, in.config.ContentType)
		d.message, d.tray, d.token, d.partition, d.session = &s.tray.messages[s.trayIndex], s.tray, raw.Token, raw.Partition, s
		*d.message = *raw
		s.trayIndex++
		if err := in.inspect(d); err != nil {
			d.failure = &failure{err: Permanent(err)}
		}
		d.size = raw.Size()
		*last, last, slab, bytes = d, &d.next, slab[1:], bytes+d.size
	}
	in.stats.received.Add(int64(len(received)))
	s.hold(len(received), bytes)
	return first
}

func (s *session) hold(messages, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.Messages += messages
	s.held.Bytes += bytes
	s.run.input.stats.inFlight.Add(int64(messages))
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
		s.gather.Reset(ackWait)
	}
	s.mu.Unlock()
	if due {
		s.work.Raise()
	}
}

// hurry ends the gathering of acks if no message can come until they have gone.
func (s *session) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, full := s.free(); full && len(s.settlements) > 0 {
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
	for drained := false; !drained; {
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
		s.freed, s.parks, s.due = sdk.Limit{}, 0, false
		s.gather.Stop()
		s.mu.Unlock()
		s.hold(-freed.Messages, -freed.Bytes)
		s.room.Raise()

		stuck, err := s.apply(ctx, batch, parks > 0)
		// What is stuck goes on counting against the window, with an even share of the bytes.
		share := s.subscription.spec.Window.Bytes / s.subscription.spec.Window.Messages
		s.hold(len(stuck), len(stuck)*share)
		if err == nil && again {
			before := len(failed)
			failed, err = s.apply(ctx, failed, true)
			s.hold(len(failed)-before, (len(failed)-before)*share)
			s.room.Raise()
		}
		if err != nil {
			return err
		}
		if failed = append(failed, stuck...); len(failed) == 0 && retry != nil {
			s.subscription.settling.set(nil)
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
			in.stats.parked.Add(1)
		case err == nil, errors.Is(err, sdk.ErrStale):
		default:
			if stuck = append(stuck, settlement); s.subscription.settling.get() == nil {
				in.log.Error("cannot park or settle a message; it stays unacked, and will be tried again", "error", err)
			}
			s.subscription.settling.set(fmt.Errorf("cannot park or settle a message: %w", err))
		}
	}
	return stuck, nil
}

// recall is the binder's request to give a partition back.
func (s *session) recall(partition int, through sdk.Token) {
	recalls := map[int]sdk.Token{}
	s.mu.Lock()
	if old := s.recalls.Load(); old != nil {
		maps.Copy(recalls, *old)
	}
	recalls[partition] = max(through, recalls[partition])
	s.recalls.Store(&recalls)
	s.mu.Unlock()
	s.withdraw()
	s.run.change.announce()
}

func (s *session) recalled(partition int, token sdk.Token) bool {
	recalls := s.recalls.Load()
	return recalls != nil && token <= (*recalls)[partition]
}

// anyRecalled finds deliveries that a recall has overtaken.
func (s *session) anyRecalled(received []sdk.Delivery) bool {
	for i := 0; i < len(received) && s.recalls.Load() != nil; i++ {
		if s.recalled(received[i].Partition, received[i].Token) {
			return true
		}
	}
	return false
}

// withdraw gives back the lapsed deliveries that are in the queue.
func (s *session) withdraw() {
	for _, d := range s.run.queue.remove(func(d *delivery) bool { return d.session == s && d.lapsed() }) {
		d.submit(sdk.Settlement{Action: sdk.Release})
	}
}
