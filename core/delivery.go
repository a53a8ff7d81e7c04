package core

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// delivery is a received message on its way to being settled. It belongs to
// the queue, to one handler, or to the attempt that waits for its outputs.
type delivery struct {
	// message is nil once the delivery is settled. It lies in tray, unless it is detached.
	message *sdk.Delivery
	tray    *tray
	token   sdk.Token
	session *session
	// orderingKey is a hash, and zero for none. Keys that collide only wait for each other.
	orderingKey uint64
	next        *delivery
	size        int
	partition   int

	attempts int
	// untyped is set if the content type is only the binding's.
	untyped bool
	failure *failure
	// first saves an allocation for the messages that need only one attempt.
	first attempt
}

// failure is why the last attempt failed, and when the next may start.
type failure struct {
	err error
	due time.Time
	// unhandled is the error that the error handler was given, once it has had its turn.
	unhandled error
}

// tray holds received messages, and is used again once all have left it.
// Deliveries are not, since an application can keep their contexts.
type tray struct {
	messages [slabSize]sdk.Delivery
	left     atomic.Int32
}

var trays = sync.Pool{New: func() any { return new(tray) }}

// leaveTray must come before the delivery is settled, and after the last use of its message there.
func (d *delivery) leaveTray() {
	if t := d.tray; t != nil {
		*d.message, d.tray = sdk.Delivery{}, nil
		if t.left.Add(1) == slabSize {
			t.left.Store(0)
			trays.Put(t)
		}
	}
}

func (d *delivery) ack() {
	d.session.run.input.stats.acked.Add(1)
	d.settle(sdk.Settlement{Action: sdk.Ack})
}

func (d *delivery) release() { d.settle(sdk.Settlement{Action: sdk.Release}) }

func (d *delivery) park(reason string) {
	if d.untyped {
		d.message.ContentType = "" // so that a replay is read as the binding then says
	}
	parking.Keep(d.session.consumer, d.message)
	d.settle(sdk.Settlement{Action: sdk.Park, Reason: reason})
}

// settle ends a delivery that a handler has taken.
func (d *delivery) settle(s sdk.Settlement) {
	d.submit(s)
	d.session.run.finished()
}

func (d *delivery) submit(s sdk.Settlement) {
	d.leaveTray()
	d.message, s.Token = nil, d.token
	d.session.submit(s, d.size)
}

// detach lets a delivery that may be held for long stop keeping its neighbours' memory alive.
func (d *delivery) detach() {
	own := *d.message
	own.Payload, own.Key, own.Fault = bytes.Clone(own.Payload), bytes.Clone(own.Key), ""
	d.leaveTray()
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
