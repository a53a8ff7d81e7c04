package outbound

import (
	"context"
	"time"

	"github.com/streamhost/streamhost/core/internal/telemetry"
)

const (
	// sweepInterval is how late a deadline, a revoked input or part of a batch's confirms may be noticed.
	sweepInterval = 50 * time.Millisecond
	// outagePatience is how long a rebalance or a stop waits for an output to be bound again.
	outagePatience = 5 * time.Second
)

// sweepLater needs the buffer's lock.
func (o *Output) sweepLater() {
	if !o.buffer.sweeping {
		o.buffer.sweeping = true
		time.AfterFunc(sweepInterval, o.sweep)
	}
}

// sweep ends the sends that should not wait any longer, and frees the room of those
// that have ended. It repeats while the buffer has messages.
func (o *Output) sweep() {
	b, now := &o.buffer, telemetry.Now()
	for _, sent := range b.batches() {
		for _, i := range sent.Confirmed() {
			o.confirm(sent.entries[i : i+1])
			b.update(func(b *buffer) { b.free(sent.entries[i]) })
		}
	}
	for _, e := range b.unfinished() {
		if e.deadline != 0 && e.deadline <= now {
			e.fail(o.unconfirmed(context.DeadlineExceeded))
		}
	}
	// Results leave the queue under the lock, so that none goes out after an earlier one was withdrawn.
	var withdrawn []*entry
	b.mu.Lock()
	blocked := o.blocked()
	for range b.queued.Len() {
		switch e := b.queued.PopFront(); {
		case e.finished():
			b.free(e)
		case blocked && e.unit.Withdraw():
			b.free(e)
			withdrawn = append(withdrawn, e)
		default:
			b.queued.PushBack(e)
		}
	}
	b.sweeping = false
	if b.queued.Len() > 0 || len(b.sent) > 0 {
		o.sweepLater()
	} else {
		b.turnedAway, b.brokenSince = nil, 0
	}
	b.mu.Unlock()
	for _, e := range withdrawn {
		e.fail(o.withdrawn())
	}
	b.changed.Raise()
}

// blocked reports whether queued messages only wait, for something that may take
// any time. It needs the buffer's lock.
func (o *Output) blocked() bool {
	b := &o.buffer
	cutOff := o.Problem.Age() > outagePatience || b.brokenSince != 0 && telemetry.Now().Since(b.brokenSince) > outagePatience
	return b.paused || b.turnedAway != nil || cutOff || b.state != running && !b.served
}
