package outbound

import (
	"cmp"
	"context"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

// checkLimits refuses a message that is too large, or would be while it waits.
func (o *Output) checkLimits(m *sdk.Message) error {
	if m.Delay > 0 && !o.Binder().Spec.Capabilities.Delay {
		m = new(delay.OnLadder(o.spec, *m))
	}
	return cmp.Or(o.set.Codec.CheckLimits(m), o.Binder().Spec.Limits.CheckMessage(m))
}

// bindProducer adds the ladder, if the output's delays need one.
func (o *Output) bindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	binder := o.Binder()
	if !o.NeedsLadder() {
		return binder.BindProducer(ctx, spec)
	}
	producer, err := delay.BindProducer(ctx, binder, spec)
	if err == nil && !o.Dynamic() && (!o.copier || spec.ReturnTo != "") {
		o.set.LadderBound(binder, o.spec)
	}
	return producer, err
}

// NeedsLadder reports whether a prepared output has delays that the host must see to.
func (o *Output) NeedsLadder() bool {
	return o.Binding.Producer.MaxDelay > 0 && !o.Binder().Spec.Capabilities.Delay && o.spec.Waiting == ""
}

// Spec is that of a prepared output.
func (o *Output) Spec() sdk.ProducerSpec { return o.spec }

// announceDelay comes before a message is sent.
func (e *entry) announceDelay(ctx context.Context) error {
	if e.message.Delay <= 0 || e.mode >= stored || !e.output.Dynamic() || !e.output.NeedsLadder() {
		return nil
	}
	ctx, cancel := e.limit(ctx)
	defer cancel()
	return e.output.set.Delaying(ctx, e.output, e.message.Delay)
}

// Describe returns a prepared output as a dynamic destination would have, which is never bound.
func (s *Set) Describe(ctx context.Context, name, binder string) (*Output, error) {
	planned, err := plan.ResolveOutput(s.Config, name, plan.IfConfigured)
	if err != nil {
		return nil, err
	}
	planned.Binding.Binder = cmp.Or(binder, planned.Binding.Binder)
	o := s.newOutput(planned)
	return o, o.Prepare(ctx)
}

// NewCopier returns an output of the host's own, for [Output.Copy]. It binds on first
// need, is in no list of the set's, and must be closed with [Output.CloseCopier].
func (s *Set) NewCopier(binder *binders.Binder, spec sdk.ProducerSpec, window sdk.Limit, observer *telemetry.Observer) *Output {
	o := s.newOutput(plan.Output{Binding: config.Binding{Name: spec.Binding, Destination: spec.Destination, Producer: config.Producer{
		AutoStartup: true, Window: window.Messages, WindowBytes: window.Bytes, MaxDelay: config.MaxDelay,
	}}})
	o.Observer, o.spec, o.copier = observer, spec, true
	o.binder.Store(binder)
	return o
}

// CloseCopier drains the output, and stops it for good.
func (o *Output) CloseCopier(ctx context.Context) error { return o.close(ctx) }

// Copy is [Output.SendResult] for a finished message, which it does not keep.
func (o *Output) Copy(ctx context.Context, m *sdk.Message) error {
	e := &entry{output: o, mode: result, unit: work.From(ctx), message: m.Clone()}
	err := e.awaitReady(ctx)
	if err == nil {
		err = o.wrap(o.checkLimits(m))
	}
	if err != nil {
		return inputFailure(err)
	}
	if e.unit != nil {
		return e.unit.Emit(e)
	}
	e.started = telemetry.Now()
	e.enqueue(ctx)
	return e.await(ctx)
}
