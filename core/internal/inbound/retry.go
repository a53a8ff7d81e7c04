package inbound

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

// Postponer emits a copy of a failed message, which comes back after a wait to the subscription of a destination.
type Postponer func(ctx context.Context, destination string, m message.Message, wait time.Duration, cause error) error

func (in *Input) allowDelays(binder *binders.Binder) error {
	supported := delay.Supports(binder.Spec.Capabilities)
	in.policy.Delays, in.policy.Returns = in.Binding.Consumer.RetryDelays, supported && in.Binding.Group != ""
	if len(in.policy.Delays) > 0 && !supported {
		return fmt.Errorf("consumer.retry-delays: this version of the %s binder has a return path that the host cannot send to; upgrade it", binder.Spec.Name)
	}
	return nil
}

// Specs has one for each subscription, once the input is prepared.
func (in *Input) Specs() []sdk.ConsumerSpec { return in.specs }

// NewMover returns a prepared input of the host's own, which reads a waiting destination.
func NewMover(env *Env, binder *binders.Binder, spec sdk.ConsumerSpec, observer *telemetry.Observer, handler message.Handler) *Input {
	spec.Transactional = binder.Transactional
	in := New(env, config.Binding{Name: spec.Binding})
	in.Observer, in.Dispatcher, in.concurrency, in.specs = observer, Single(handler), 1, []sdk.ConsumerSpec{spec}
	in.policy = failure.Policy{MaxAttempts: 1, InitialWait: binders.MaxRebindWait, MaxWait: binders.MaxRebindWait, Multiplier: 1, Last: failure.Release}
	in.binder.Store(binder)
	return in
}

// takeRetry makes a message that has come back after a delay look as it first did.
func (d *delivery) takeRetry() {
	m := &d.message
	if !strings.Contains(m.Headers.Packed(), sdk.RetryHeader) {
		return
	}
	if _, present := m.Headers.Get(sdk.RetryHeader); !present {
		return
	}
	retry, err := sdk.ReadRetry(m.Headers)
	m.Headers = m.Headers.Without(func(name string) bool { return name == sdk.RetryHeader })
	spec, can := &d.session.subscription.spec, d.session.run.input.Binder().Spec.Capabilities
	switch ownPath := spec.Group != "" && (spec.Returned || can.ReplaysToGroup && can.Waits); {
	case !ownPath:
	case err != nil:
		d.failure = &failed{err: err, Decision: failure.Decision{Action: failure.Park, Final: true}}
	case retry.Group == spec.Group:
		routing, _ := sdk.UnpackHeaders(string(retry.Routing)) // ReadRetry has checked them
		m.Headers, d.retry = m.Headers.With(routing), &retry
		m.Source, m.Offset, m.Route, m.Time, m.Rounds = retry.Source, retry.Offset, retry.Route, retry.Time, retry.Rounds
	}
}

// decide says what follows a failure, which may be that of the copy for a retry.
func (d *delivery) decide(err error) *failed {
	f, retries := &failed{err: err}, 0
	if d.retry != nil {
		retries = d.retry.Count
	}
	if d.failure != nil && d.failure.postponed != nil {
		f.postponed = d.failure.postponed
		f.err = fmt.Errorf("%w; it cannot be retried later: %w", f.postponed, err)
	}
	f.Decision = failure.Decide(f.err, d.attempts-d.excused, retries, d.session.run.input.policy)
	return f
}

// postpone sends a copy to the group's return path. As after any output, the delivery is acked once that is confirmed.
func (w *worker) postpone(d *delivery) {
	in, f, unit := w.run.input, d.failure, new(work.Unit)
	if f.postponed == nil {
		f.postponed = f.err
	}
	if in.env.Mode.SkipBackOff {
		f.Delay = 0
	}
	unit.Begin(d.traced(), d, d.session.committer)
	m := d.view()
	if d.untyped {
		m.Raw = new(d.message)
		m.Raw.ContentType = "" // so that it is read as the binding then says
	}
	// This may wait for a bind, and is no handler, so consumer.handler-timeout does not apply.
	err := in.Postpone(unit, d.session.subscription.spec.Destination, m, f.Delay, f.postponed)
	if !w.end(d, unit, err) {
		d.putBack()
	}
}

// countAck counts a delivery that is acked as retried, if a copy has taken its place.
func (d *delivery) countAck() {
	if observer := d.session.run.input.Observer; d.failure != nil && d.failure.Action == failure.Delay {
		observer.Retried.Add(1)
	} else {
		observer.Acked.Add(1)
	}
}
