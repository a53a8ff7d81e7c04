package inbound

import (
	"bytes"
	"errors"

	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/transaction"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// delivery is a received message on its way to being settled. It belongs to the
// queue, to one worker, or to a unit of work, whose [work.Input] it is. Only its
// owner may touch the message's bytes.
type delivery struct {
	message  sdk.Delivery
	identity message.Identity
	session  *session
	// orderingKey is a hash, and zero for none. Keys that collide only wait for each other.
	orderingKey uint64
	next        *delivery
	size        int

	// transacted is nil unless the input is transactional.
	transacted *transaction.Input

	// excused counts the attempts that another message's failure has made void.
	attempts, excused int
	failure           *failed
	// retry is nil unless the message has come back after a delay.
	retry *sdk.Retry
	// untyped is set if the content type is only the binding's.
	untyped bool
	// pins needs the lock of the run's pinned.
	pins int32
	// first saves an allocation for the messages that need only one attempt.
	first work.Unit
}

func (d *delivery) view() message.Message {
	in := d.session.run.input
	return message.Message{Raw: &d.message, Identity: d.identity, Codec: in.env.Codec, Origin: &in.origin, Retry: d.retry, Attempt: d.attempts - d.excused}
}

// Finish sends a failed delivery through the queue again, where a worker deals
// with the failure as with one of its own.
func (d *delivery) Finish(err error) {
	if err == nil || d.spoiled() && errors.Is(err, ErrUnfinished) { // the committer redoes a spoiled one
		if d.transacted == nil {
			d.countAck()
		}
		d.settle(sdk.Settlement{Action: sdk.Ack})
		return
	}
	if d.transacted != nil {
		d.transacted.Retract()
	}
	d.fail(err)
	d.putBack()
}

func (d *delivery) putBack() {
	r := d.session.run
	r.queue.putBack(d)
	if d.Revoked() {
		d.session.releaseRevoked()
	}
	r.finished()
}

func (d *delivery) Origin() work.Origin {
	return work.Origin{ID: d.identity.ID, Destination: d.message.Source, Group: d.session.run.input.Binding.Group}
}

func (d *delivery) Lost() bool { return d.session.ended.Load() }

func (d *delivery) Revoked() bool {
	return d.Lost() || d.session.run.stopping.Load() || d.session.revoked(&d.message)
}

var errWithdrawn = errors.New("unsent results stood for partitions that move and others that stay")

func (d *delivery) Withdraw() {
	switch s := d.session; {
	case s.subscription.spec.Group == "":
		// Nobody would get the message again, so its results are all that is left of it.
	case s.revoked(&d.message):
		r := s.revocation(d.message.Partition)
		r.withdrawn.Store(r.revoked.Load())
	case d.Revoked():
		s.withdrawn.Store(true)
	default:
		// Only a new consumer gets this message again ahead of those behind it.
		s.withdrawn.Store(true)
		s.ended.Store(true)
		s.abort(errWithdrawn)
	}
}

func (d *delivery) Withdrawn() bool {
	r := d.session.revocation(d.message.Partition)
	return d.session.withdrawn.Load() || r != nil && uint64(d.message.Token) <= r.withdrawn.Load()
}

func (d *delivery) park(reason string) {
	kept := d.message
	if d.untyped {
		kept.ContentType = "" // so that a replay is read as the binding then says
	}
	parking.Keep(d.session.consumer, &kept)
	d.settle(sdk.Settlement{Action: sdk.Park, Reason: reason})
}

// abandon leaves the delivery to go back to its group when its session closes.
// One that the binder revokes is released, since the binder waits for it.
func (d *delivery) abandon() {
	switch {
	case d.session.revoked(&d.message):
		d.settle(sdk.Settlement{Action: sdk.Release})
	case d.Lost():
		d.session.run.finished()
	default:
		d.putBack() // the queue is closed, and keeps it for a later revocation
	}
}

// settle ends a delivery that a worker has taken.
func (d *delivery) settle(s sdk.Settlement) {
	d.submit(s)
	d.session.run.finished()
}

func (d *delivery) submit(s sdk.Settlement) {
	if d.transacted != nil {
		d.transacted.Settle(s.Action, s.Reason)
		return
	}
	s.Token = d.message.Token
	d.forget()
	d.session.submit(s, d.size)
}

// forget lets go of the message's bytes, since its neighbours or the application may keep the delivery.
func (d *delivery) forget() {
	m := &d.message
	m.Payload, m.Key, m.Headers = nil, nil, sdk.Headers{}
	d.identity.Event = nil
}

// detach lets a delivery that may be held for long stop keeping its neighbours' memory alive.
func (d *delivery) detach() { d.message.Payload = bytes.Clone(d.message.Payload) }
