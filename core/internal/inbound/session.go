package inbound

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/transaction"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// session is the life of one bound consumer. Its tokens die with it.
type session struct {
	run          *run
	subscription *subscription
	consumer     sdk.Consumer
	committer    work.Committer
	// transactions is the committer of a transactional input, and otherwise nil.
	transactions *transaction.Committer
	// calls ends when the consumer can be used no longer, and abort says why.
	calls context.Context
	abort context.CancelCauseFunc

	ended atomic.Bool
	// leaving is set once its partition is to go to another member.
	leaving atomic.Bool
	// withdrawn is set once no more results of its deliveries may be sent.
	withdrawn atomic.Bool
	// revocations is by partition. The map is never changed.
	revocations atomic.Pointer[map[int]*revocation]
	// room wakes the receiver, and moved the sizer.
	room, moved wake.Signal
	// arriving is set while deliveries count as held and are not in the queue yet.
	arriving atomic.Bool
	// mostActive is the run's, since the sizer last looked. It needs the queue's lock.
	mostActive int64

	mu sync.Mutex
	// limit is the window, or twice that if the binder keeps the rest for starved partitions.
	window, limit sdk.Limit
	// held is what has been received and not yet passed to Settle.
	held sdk.Limit
	settler
}

// revocation has the last tokens of a partition that are revoked, and withdrawn.
type revocation struct{ revoked, withdrawn atomic.Uint64 }

func newSession(r *run, sub *subscription) *session {
	s := &session{run: r, subscription: sub, room: wake.NewSignal(), moved: wake.NewSignal()}
	s.calls, s.abort = context.WithCancelCause(r.closing)
	s.resize(sub.spec.Window.Messages)
	s.chooseCommitter()
	s.work = wake.NewSignal()
	s.gather, s.wait = time.AfterFunc(ackWait, s.work.Raise), ackWait
	return s
}

// serve receives and settles until the run has drained or the consumer breaks,
// and then closes the consumer.
func (s *session) serve() error {
	r := s.run
	intake, stopIntake := context.WithCancel(s.calls)
	defer stopIntake()
	defer context.AfterFunc(r.intake, stopIntake)()

	var readers sync.WaitGroup
	read := func(untilBroken func(context.Context) error) {
		readers.Go(func() {
			err := untilBroken(intake)
			if intake.Err() == nil {
				s.abort(err)
			}
		})
	}
	read(func(ctx context.Context) error {
		size, err := s.sizing().Start(ctx)
		if err != nil {
			return err
		} else if size != nil {
			read(size)
		}
		return s.receive(ctx)
	})
	if watcher, ok := s.consumer.(sdk.Watcher); ok {
		read(watcher.Watch)
	}
	err := s.commit()
	if s.calls.Err() != nil {
		err = context.Cause(s.calls)
	}
	s.ended.Store(true)
	s.abort(nil)
	readers.Wait()
	s.releaseRevoked()
	r.changed.Raise()
	s.mu.Lock()
	r.input.inFlight.Add(-int64(s.held.Messages))
	s.mu.Unlock()

	if err == nil {
		return s.consumer.Close(r.closing)
	}
	closing, stop := context.WithTimeout(r.closing, 5*binders.CloseTime)
	defer stop()
	_ = s.consumer.Close(closing) // it is broken, and err says why
	return err
}

// receive asks for nothing while the input is paused or the session leaves. A broker may count each
// delivery against its message, also one that no handler sees.
func (s *session) receive(ctx context.Context) error {
	r := s.run
	for r.changed.Until(ctx, func() bool { return !r.queue.isPaused() && !s.leaving.Load() }) {
		s.mu.Lock()
		room := sdk.Limit{Messages: s.limit.Messages - s.held.Messages, Bytes: s.limit.Bytes - s.held.Bytes}
		s.mu.Unlock()
		if room.Messages <= 0 || room.Bytes <= 0 {
			select {
			case <-s.room:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		received, err := s.consumer.Receive(ctx, room)
		if err != nil {
			return err
		}
		if r.input.origin.Serdes != nil {
			received = s.awaitSchemas(ctx, received)
		}
		s.push(received)
	}
	return ctx.Err()
}

func (s *session) push(received []sdk.Delivery) {
	s.arriving.Store(true)
	s.run.queue.push(s.admit(received))
	s.arriving.Store(false)
	s.moved.Raise()
	// A revocation can overtake its deliveries.
	if s.revocations.Load() != nil && slices.ContainsFunc(received, func(d sdk.Delivery) bool { return s.revoked(&d) }) {
		s.releaseRevoked()
	}
}

// slabSize is how many deliveries share an allocation, and so how many one that is held keeps alive.
const slabSize = 32

// admit returns the first of a list of deliveries for the queue.
func (s *session) admit(received []sdk.Delivery) (first *delivery) {
	in := s.run.input
	var slab []delivery
	last, bytes := &first, 0
	for i := range received {
		if len(slab) == 0 {
			slab = make([]delivery, min(slabSize, len(received)-i))
		}
		d := &slab[0]
		d.message, d.session, d.untyped = received[i], s, received[i].ContentType == ""
		message.Complete(&d.message, s.subscription.spec.Destination, in.Binding.ContentType)
		d.identity = message.Identify(&d.message)
		d.takeRetry()
		if err := in.inspect(d); err != nil {
			d.fail(failure.MarkDefault(err, failure.Permanent))
		}
		d.size = d.message.Size()
		*last, last, slab, bytes = d, &d.next, slab[1:], bytes+d.size
	}
	in.Observer.Received.Add(int64(len(received)))
	s.hold(len(received), bytes)
	s.enlist(first)
	return first
}

var keySeed = maphash.MakeSeed()

// inspect finds a delivery's ordering key, or why no handler may see it.
func (in *Input) inspect(d *delivery) error {
	if d.message.Fault != "" {
		return errors.New(d.message.Fault)
	}
	if err := in.env.Codec.CheckLimits(&d.message.Message); err != nil || in.Binding.Consumer.Ordering != config.OrderingKey {
		return err
	}
	key := d.message.Key
	if in.orderingKey != nil {
		text, err := in.orderingKey.Text(new(d.view()))
		if err != nil {
			return fmt.Errorf("consumer.ordering-key-expression: %w", err)
		}
		key = []byte(text)
	}
	if len(key) > 0 {
		d.orderingKey = maphash.Bytes(keySeed, key) | 1
	}
	return nil
}

func (s *session) hold(messages, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holdLocked(messages, bytes)
}

func (s *session) holdLocked(messages, bytes int) {
	s.held.Messages += messages
	s.held.Bytes += bytes
	s.run.input.inFlight.Add(int64(messages))
}

// revoke is the binder's request to give a partition back.
func (s *session) revoke(partition int, through sdk.Token) {
	s.mu.Lock()
	r := s.revocation(partition)
	if r == nil {
		r = new(revocation)
		revocations := map[int]*revocation{partition: r}
		if old := s.revocations.Load(); old != nil {
			maps.Copy(revocations, *old)
		}
		s.revocations.Store(&revocations)
	}
	r.revoked.Store(max(uint64(through), r.revoked.Load()))
	s.mu.Unlock()
	s.releaseRevoked()
	s.run.changed.Raise()
}

func (s *session) revocation(partition int) *revocation {
	if revocations := s.revocations.Load(); revocations != nil {
		return (*revocations)[partition]
	}
	return nil
}

func (s *session) revoked(d *sdk.Delivery) bool {
	r := s.revocation(d.Partition)
	return r != nil && uint64(d.Token) <= r.revoked.Load()
}

// releaseRevoked gives back the revoked deliveries that are in the queue.
func (s *session) releaseRevoked() {
	for _, d := range s.run.queue.remove(func(d *delivery) bool { return d.session == s && (d.Lost() || s.revoked(&d.message)) }) {
		d.submit(sdk.Settlement{Action: sdk.Release})
	}
}
