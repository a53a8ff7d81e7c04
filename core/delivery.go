package core

import (
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// delivery is a received message on its way to being settled. It belongs to
// the queue, to one handler, or to the attempt that waits for its outputs.
type delivery struct {
	// message is nil once the delivery is settled: a neighbour that is held keeps
	// this struct alive, and must not keep the message too.
	message     *sdk.Delivery
	token       sdk.Token
	partition   int
	session     *session
	orderingKey string
	next        *delivery
	size        int

	attempts int
	failure  *failure
	// unhandled is the error that the error handler was given, once it has had its turn.
	unhandled error
	// first saves an allocation for the messages that need only one attempt.
	first attempt
}

// failure is why the last attempt failed, and when the next may start.
type failure struct {
	err error
	due time.Time
}

func (d *delivery) ack() {
	d.session.run.input.stats.acked.Add(1)
	d.settle(sdk.Settlement{Action: sdk.Ack})
}

func (d *delivery) release() { d.settle(sdk.Settlement{Action: sdk.Release}) }

func (d *delivery) settle(s sdk.Settlement) {
	d.message.Payload = nil // its neighbours point into the same slice
	d.message, s.Token = nil, d.token
	d.session.submit(s, d.size)
	d.session.run.finished()
}

// detach lets a delivery that may be held for long stop keeping its neighbours' buffer alive.
func (d *delivery) detach() {
	own := *d.message
	own.Message, own.Source, own.Fault = own.Clone(), strings.Clone(own.Source), ""
	d.message = &own
}

// abandon leaves the delivery to go back to its group when its session closes.
// One that is recalled is released, since the binder waits for it.
func (d *delivery) abandon() {
	if d.session.recalled(d.partition, d.token) {
		d.release()
	} else {
		d.session.run.finished()
	}
}

// lapsed reports whether the message has gone back to its group, or is wanted back.
func (d *delivery) lapsed() bool {
	return d.session.ended.Load() || d.session.recalled(d.partition, d.token)
}

// failLater sends the delivery through the queue again, where a handler deals
// with the failure as with one of its own.
func (d *delivery) failLater(err error) {
	d.fail(err)
	r := d.session.run
	r.queue.putBack(d)
	if d.lapsed() {
		d.session.withdraw()
	}
	r.finished()
}
