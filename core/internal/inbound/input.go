// Package inbound receives messages, orders them into lanes, calls handlers, and settles.
package inbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/core/internal/share"
	"github.com/streamhost/streamhost/core/internal/sizing"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/internal/testmode"
	"github.com/streamhost/streamhost/sdk"
)

const defaultBatchSize = 100

// Env is what a host gives its inputs. It does not change once the host starts.
type Env struct {
	Config    *config.Config
	Binders   *binders.Set
	Codec     *message.Codec
	Telemetry *telemetry.Provider
	// Values carries the values of the start's context to handlers.
	Values context.Context
	Mode   testmode.Mode
}

// Input is a binding that receives.
type Input struct {
	Binding  config.Binding
	Observer *telemetry.Observer
	// These must be set before Prepare. ErrorHandler may be nil.
	Dispatcher   Dispatcher
	ErrorHandler func(ctx context.Context, m message.Message, cause error) error
	Postpone     Postponer

	env      *Env
	inFlight atomic.Int64

	// These are set by Prepare, binder last.
	specs          []sdk.ConsumerSpec
	origin         message.Origin
	policy         failure.Policy
	bounds         flow.Bounds
	concurrency    int
	batchSize      int
	batchWait      time.Duration
	rebindInterval time.Duration
	orderingKey    *spel.Expression
	binder         atomic.Pointer[binders.Binder]

	// mu orders starts and the close. Nobody waits while holding it.
	mu     sync.Mutex
	closed bool
	run    atomic.Pointer[run]
}

// New returns an input that is stopped.
func New(env *Env, binding config.Binding) *Input {
	return &Input{Binding: binding, Observer: env.Telemetry.Observer(binding.Name), env: env}
}

// Binder is nil until the input is prepared.
func (in *Input) Binder() *binders.Binder { return in.binder.Load() }

// consumerRoles are the binder's options that the host acts on.
type consumerRoles struct {
	Window         int           `option:"window"`
	BatchSize      int           `option:"batch-size"`
	BatchWait      time.Duration `option:"batch-wait"`
	MaxConcurrency int           `option:"max-concurrency"`
	RebindInterval time.Duration `option:"rebind-interval"`
	Requeue        bool          `option:"requeue"`
}

// Prepare combines the binding's configuration with its binder's options.
func (in *Input) Prepare(ctx context.Context) error {
	binder, err := in.env.Binders.Of(ctx, in.Binding)
	if err != nil {
		return err
	}
	c := in.Binding.Consumer
	var roles consumerRoles
	var keyErr error
	options, err := binder.ConsumerOptions(in.Binding)
	in.env.Binders.Warn(options.Warnings...)
	in.orderingKey, keyErr = message.Compile("consumer.ordering-key-expression", c.OrderingKeyExpression, "core.Key when sending")
	indexes, instances, shareErr := share.Indexes(c, binder.Spec)
	if err := errors.Join(err, options.DecodeRoles(&roles), shareErr, keyErr); err != nil {
		return in.Wrap(err)
	}
	if !c.Since.IsZero() && !binder.Spec.Capabilities.Seeks {
		return in.Wrap(fmt.Errorf("the %s binder keeps no log, so nothing can be read since a time", binder.Spec.Name))
	}
	if in.Dispatcher.alone && c.HandlerTimeout > 0 {
		in.env.Binders.Warn(fmt.Sprintf("input %q is a stream, whose operators consumer.handler-timeout does not limit", in.Binding.Name))
	}
	in.origin = message.Origin{Binding: in.Binding.Name, Group: in.Binding.Group, MetadataHeaders: binder.Spec.MetadataHeaders}
	if in.origin.Serdes, err = in.env.Codec.OpenSerdes(options.Serialization, in.Observer.Stalled); err != nil {
		return in.Wrap(err)
	}
	in.policy = failure.Policy{
		MaxAttempts: c.MaxAttempts, InitialWait: c.BackOffInitialInterval, MaxWait: c.BackOffMaxInterval,
		Multiplier: c.BackOffMultiplier, Recovers: in.ErrorHandler != nil,
	}
	if err := in.allowDelays(binder); err != nil {
		return in.Wrap(err)
	}
	if c.OnFailure == config.OnFailureDrop {
		in.policy.Last = failure.Drop
	} else if c.OnFailure == config.OnFailureRequeue || roles.Requeue {
		in.policy.Last = failure.Release
	}
	in.concurrency, in.rebindInterval = max(c.Concurrency, roles.MaxConcurrency), roles.RebindInterval
	if in.Dispatcher.Batches {
		in.batchSize, in.batchWait = cmp.Or(c.BatchSize, roles.BatchSize, defaultBatchSize), cmp.Or(c.BatchWait, roles.BatchWait)
	}
	var window int
	window, in.bounds = sizing.Choose(sizing.Input{
		Window: c.Window, BindersWindow: roles.Window, Bytes: c.WindowBytes, Handled: in.concurrency * max(in.batchSize, 1),
		Explicit: c.Window > 0 || options.Values[options.NameOf(sdk.RoleWindow)] != "", Transactional: binder.Transactional,
		Competes: !binder.Spec.Capabilities.Rebalances, Alone: c.Partitioned || in.Binding.Group == "", Polled: in.Dispatcher.polled,
	})
	for _, destination := range in.Binding.Destinations() {
		for _, index := range indexes {
			in.specs = append(in.specs, sdk.ConsumerSpec{
				Binding: in.Binding.Name, Destination: destination, Group: in.Binding.Group,
				Partitioned: c.Partitioned, InstanceIndex: index, InstanceCount: instances, PartitionCount: c.PartitionCount,
				Concurrency: in.concurrency, Window: sdk.Limit{Messages: window, Bytes: c.WindowBytes},
				HeaderMode: c.HeaderMode, NativeDecoding: c.NativeDecoding, Since: c.Since, Options: options.Values,
				Transactional: binder.Transactional,
			})
			if !c.Partitioned {
				break
			}
		}
	}
	if err := plan.CheckInput(&binder.Spec, c, in.specs); err != nil {
		in.specs = nil
		return in.Wrap(err)
	}
	in.Observer.Describe(telemetry.Process, binder.System, in.Binding.Name, in.Binding.Destination, in.Binding.Group)
	in.binder.Store(binder)
	return nil
}

// Wrap names the input in an error.
func (in *Input) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("input %q: %w", in.Binding.Name, err)
}

// AutoStart starts the input paused, unless consumer.auto-startup is off.
func (in *Input) AutoStart(ctx context.Context) error {
	switch c := in.Binding.Consumer; {
	case c.Partitioned && in.Binding.Group == "":
		return in.Wrap(errors.New("consumer.partitioned needs a group; set the binding's group"))
	case len(c.RetryDelays) > 0 && in.Binding.Group == "":
		return in.Wrap(errors.New("consumer.retry-delays needs a group for messages to come back to; set the binding's group"))
	case !c.AutoStartup:
		return nil
	}
	return in.start(ctx, true)
}

// Start binds the input, unless it is running. It waits for a stop that is under way.
func (in *Input) Start(ctx context.Context) error { return in.start(ctx, false) }

func (in *Input) start(ctx context.Context, paused bool) error {
	for {
		in.mu.Lock()
		r, closed := in.run.Load(), in.closed
		fresh := r == nil && !closed
		if fresh {
			r = newRun(in, paused)
			in.run.Store(r)
		}
		in.mu.Unlock()
		switch {
		case closed:
			return in.Wrap(errors.New("the host is shutting down"))
		case fresh:
			return in.Wrap(r.start(ctx))
		case !r.stopping.Load():
			return in.Wrap(r.awaitBind(ctx))
		}
		r.beginStop(ctx) // a stream that has failed, and has said why
		select {
		case <-r.stopped:
		case <-ctx.Done():
			return in.Wrap(ctx.Err())
		}
	}
}

// BeginStop ends the intake and any bind that is under way, and returns a function
// that waits for the input to drain. The context is the grace period.
func (in *Input) BeginStop(ctx context.Context) (wait func() error) {
	r := in.run.Load()
	if r == nil {
		return func() error { return nil }
	}
	r.beginStop(ctx)
	return func() error {
		<-r.stopped
		return in.Wrap(r.stopErr)
	}
}

// Close stops the input for good.
func (in *Input) Close(ctx context.Context) error {
	in.mu.Lock()
	in.closed = true
	in.mu.Unlock()
	return in.BeginStop(ctx)()
}

// Handles reports whether a context is that of one of the input's running handlers.
func (in *Input) Handles(ctx context.Context) bool {
	return work.From(ctx).Any(func(input work.Input) bool { return input.(*delivery).session.run == in.run.Load() })
}

// OriginOf describes the input whose handler has the given context. It is nil for any other context.
func OriginOf(ctx context.Context) *message.Origin {
	for input := range work.From(ctx).Inputs() {
		return &input.(*delivery).session.run.input.origin
	}
	return nil
}

// SetPaused holds or lets go a running input's handlers, retries and fetching.
func (in *Input) SetPaused(paused bool) {
	if r := in.run.Load(); r != nil {
		r.queue.update(func() { r.queue.paused = paused })
		r.changed.Raise()
	}
}

// MessageOf returns the message, as it came, whose handler of single messages has the given context.
func MessageOf(ctx context.Context) (m message.Message) {
	for input := range work.From(ctx).Inputs() {
		m = input.(*delivery).view()
	}
	return m
}
