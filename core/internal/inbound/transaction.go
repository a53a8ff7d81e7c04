package inbound

import (
	"errors"

	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/transaction"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

func (s *session) chooseCommitter() {
	sub, in := s.subscription, s.run.input
	s.committer = work.AckAfterConfirm{}
	if !sub.spec.Transactional {
		return
	}
	s.transactions = transaction.New(transaction.Session{
		Binder: in.Binder(), Window: sub.spec.Window, Returned: sub.spec.Returned, Spoiled: s.run.changed.Raise,
		Revoked: func(partition int) sdk.Token {
			if r := s.revocation(partition); r != nil {
				return sdk.Token(r.revoked.Load())
			}
			return 0
		},
		Freed: func(freed sdk.Limit) {
			s.hold(-freed.Messages, -freed.Bytes)
			s.room.Raise()
			s.work.Raise()
		},
		Stuck: func(err error) {
			if err != nil && sub.settling.Get() == nil {
				in.Observer.Log.Error("some messages cannot commit; they stay unacked, and will be tried again", "error", err)
			}
			sub.settling.Set(err)
		},
	})
	s.committer = s.transactions
}

// commit passes settlements to the binder until the run has drained.
func (s *session) commit() error {
	if s.transactions == nil {
		return s.settle(s.calls)
	}
	consumer, ok := s.consumer.(transaction.Consumer)
	if !ok {
		return errors.New("the consumer has no transactions")
	}
	return s.transactions.Run(s.calls, consumer, s.finished())
}

// enlist tells the committer of a list of new deliveries.
func (s *session) enlist(list *delivery) {
	if s.transactions == nil {
		return
	}
	s.transactions.Admit(func(admit func(transaction.Delivery, *sdk.Delivery, int) *transaction.Input) {
		for d := list; d != nil; d = d.next {
			d.transacted = admit(d, &d.message, d.size)
		}
	})
}

func (d *delivery) Transacted() *transaction.Input { return d.transacted }

func (d *delivery) Reopen(err error) {
	d.fail(err)
	d.unfinish()
}

func (d *delivery) Redo() {
	d.failure, d.excused = nil, d.excused+1
	d.unfinish()
}

// unfinish is putBack for a delivery that the run no longer counts as active.
func (d *delivery) unfinish() {
	d.session.run.queue.putBack(d)
	if d.Revoked() {
		d.session.releaseRevoked()
	}
}

func (d *delivery) Settled(action sdk.Action) {
	d.forget()
	switch observer := d.session.run.input.Observer; {
	case action == sdk.Park:
		observer.Parked.Add(1)
	case action == sdk.Ack && (d.failure == nil || d.failure.Action != failure.Drop):
		d.countAck()
	}
}

// requeue gives a delivery back to its group. In a transactional input a
// partition's stays here, since the later ones could not commit past it.
func (d *delivery) requeue() {
	if d.transacted == nil || d.message.Partition == sdk.NoPartition {
		d.settle(sdk.Settlement{Action: sdk.Release})
		return
	}
	d.failure, d.message.Redelivered = nil, true
	d.putBack()
}

// commitsWith reports whether two deliveries may share a unit. A transaction has those of one consumer.
func (d *delivery) commitsWith(other *delivery) bool {
	return d.transacted == nil || d.session == other.session
}

func (w *worker) canBatch(d *delivery) bool {
	return len(w.deliveries) == 0 || d.commitsWith(w.deliveries[0])
}

// Spoiled reports whether one of a unit's inputs will be handled again, since a result that it shares is void.
func Spoiled(unit *work.Unit) bool {
	return unit.Any(func(input work.Input) bool { return input.(*delivery).spoiled() })
}

func (d *delivery) spoiled() bool { return d.transacted != nil && d.transacted.Spoiled() }

// CommitTogether is commitsWith for two units, either of which may be nil.
func CommitTogether(a, b *work.Unit) bool {
	for first := range a.Inputs() {
		for second := range b.Inputs() {
			return first.(*delivery).commitsWith(second.(*delivery))
		}
	}
	return true
}
