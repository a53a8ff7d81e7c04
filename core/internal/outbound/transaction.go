package outbound

import (
	"fmt"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

// Joins says why the output's messages cannot be part of a binder's transactions, if they cannot.
func (o *Output) Joins(binder *binders.Binder) error {
	if own := o.Binder(); own != nil && own != binder {
		return o.refused(fmt.Errorf("its binder %q cannot join a transaction of the binder %q; move it there, "+
			"or use the outbox (docs/once.md), which works across brokers", own.Config.Name, binder.Config.Name))
	}
	return nil
}

// Stage is in place of Send, for a result that commits with its inputs. It bypasses the send buffer.
func (e *entry) Stage(binder *binders.Binder) (*sdk.ProducerSpec, *sdk.Message) {
	o, b := e.output, &e.output.buffer
	e.started = telemetry.Now()
	err := o.Joins(binder)
	if err == nil {
		open := func() bool { return b.state == running && !b.paused && (o.callback == nil || b.hasRoom()) }
		b.mu.Lock()
		if !open() {
			err = e.waitFor(e.unit, open)
		}
		b.mu.Unlock()
	}
	if err != nil {
		e.leave()
		e.fail(err)
		return nil, nil
	}
	if o.callback != nil {
		e.extend().forCallback = &sdk.Delivery{Message: e.message, Source: o.Binding.Destination}
	}
	e.unit = nil // the committer ends its reference
	return &o.spec, &e.message
}

// Confirm ends staged results of this one's output.
func (e *entry) Confirm(run []work.Output) {
	entries := make([]*entry, len(run))
	for i, each := range run {
		entries[i] = each.(*entry)
		entries[i].leave()
	}
	e.output.confirm(entries)
}

// Refuse ends a staged result and returns the failure of its inputs, or nil if it is to be sent again.
func (e *entry) Refuse(outcome error) error {
	if e.waitsOut(outcome) {
		return nil
	}
	err := e.output.refused(outcome)
	e.leave()
	e.fail(err)
	return inputFailure(err)
}
