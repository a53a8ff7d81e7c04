package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/flow"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Output is a binding that sends.
type Output struct {
	plan.Output
	Observer *telemetry.Observer
	// Problem is why it should be sending and cannot.
	Problem binders.Problem

	// Pause follows each batch that is not full, so that the next is larger. Only copiers have one.
	Pause atomic.Int64

	set    *Set
	buffer buffer
	// key and users are a dynamic destination's.
	key    dynamicKey
	users  atomic.Int32
	copier bool

	// These are set by Prepare, binder last.
	spec       sdk.ProducerSpec
	addressing addressing
	// origin has only the output's serdes, by which expressions read what it has encoded.
	origin   message.Origin
	callback func(*sdk.Delivery, error)
	binder   atomic.Pointer[binders.Binder]
	// ready is set once the partition count is known.
	ready atomic.Bool

	asyncFailure atomic.Pointer[error]

	mu sync.Mutex
	// controlled is set once the output has been bound, or stopped on purpose, so that a send does not start it.
	controlled bool
	loop       *sendLoop
	expected   []reflect.Type
}

func (s *Set) newOutput(planned plan.Output) *Output {
	o := &Output{Output: planned, set: s, Observer: s.Telemetry.Observer(planned.Binding.Name)}
	producer := planned.Binding.Producer
	o.buffer.window, o.buffer.work = sdk.Limit{Messages: cmp.Or(producer.Window, leastWindow), Bytes: producer.WindowBytes}, wake.NewSignal()
	if producer.Window == 0 {
		o.buffer.sized = flow.NewSend(leastWindow, producer.WindowBytes)
	}
	return o
}

// Binder is nil until the output is prepared.
func (o *Output) Binder() *binders.Binder { return o.binder.Load() }

// Prepare combines the binding's configuration with its binder's options. Only
// the host's start and the send loop call it, and never at once.
func (o *Output) Prepare(ctx context.Context) error {
	if o.Binder() != nil {
		return nil
	}
	binder, err := o.set.Binders.Of(ctx, o.Binding)
	if err != nil {
		return err
	}
	configured := o.Binding
	configured.Name = cmp.Or(o.RepliesFor, configured.Name)
	options, err := binder.ProducerOptions(configured)
	o.set.Binders.Warn(options.Warnings...)
	if err == nil {
		o.addressing, err = o.compileAddressing(options, binder.Spec)
	}
	if err == nil {
		o.origin.Serdes, err = o.set.Codec.OpenSerdes(options.Serialization, o.Observer.Stalled)
	}
	if err != nil {
		return o.wrap(err)
	}
	p := o.Binding.Producer
	o.spec = sdk.ProducerSpec{
		Binding: o.Binding.Name, Destination: o.Binding.Destination, Partitioned: o.addressing.partitioner != nil,
		PartitionCount: p.PartitionCount, RequiredGroups: p.RequiredGroups, AllowUnroutable: p.AllowUnroutable,
		Replies: o.RepliesFor != "", NativeEncoding: p.NativeEncoding, Options: options.Values, PartitionsChanged: o.partitionsChanged,
	}
	if binder.Spec.Capabilities.HeaderModes {
		o.spec.HeaderMode = p.HeaderMode
	}
	if err := plan.CheckOutput(&binder.Spec, o.spec); err != nil {
		return o.wrap(err)
	}
	o.callback, _ = plan.Lookup(o.set.Callbacks, o.Aliases)
	o.Observer.Describe(telemetry.Send, binder.System, o.Binding.Name, o.Binding.Destination, "")
	o.binder.Store(binder)
	return nil
}

func (o *Output) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("output %q: %w", o.Binding.Name, err)
}

// AutoStart is [Output.Start], unless producer.auto-startup is off.
func (o *Output) AutoStart(ctx context.Context) error {
	if loop := o.startUnlessControlled(o.set.Config.BindingRetryInterval); loop != nil {
		return loop.awaitBind(ctx)
	}
	return nil
}

// startUnlessControlled returns the loop that is binding, or nil if none is to.
func (o *Output) startUnlessControlled(retryInterval time.Duration) *sendLoop {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.controlled:
		return nil
	case !o.Binding.Producer.AutoStartup:
		o.controlled = true
		o.buffer.setState(stopped)
	case o.loop == nil:
		o.loop = o.startLoop(retryInterval)
	}
	return o.loop
}

// Start binds the output, unless it is running. It waits for a stop that is under way.
func (o *Output) Start(ctx context.Context) error {
	for {
		o.mu.Lock()
		if o.loop == nil && !isClosed(o.set.Quit) {
			o.loop = o.startLoop(o.set.Config.BindingRetryInterval)
		}
		loop := o.loop
		stopping := loop != nil && loop.stopping
		o.mu.Unlock()
		if loop == nil {
			return o.wrap(errShutDown)
		} else if !stopping {
			return loop.awaitBind(ctx)
		}
		select {
		case <-loop.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Stop refuses further sends, except that the results of handlers wait, and drains the output.
func (o *Output) Stop(ctx context.Context) error { return o.drain(ctx, stopped) }

func (o *Output) close(ctx context.Context) error {
	err := o.drain(ctx, closed)
	left := o.buffer.unfinished()
	for _, e := range left {
		e.fail(o.unconfirmed(errShutDown))
	}
	o.sweep()
	if len(left) > 0 {
		err = errors.Join(err, o.wrap(fmt.Errorf("%d messages were %w at the end of the grace period", len(left), ErrUnconfirmed)))
	}
	if failure := o.asyncFailure.Swap(nil); failure != nil {
		err = errors.Join(err, fmt.Errorf("a SendAsync failed, and no Flush followed: %w", *failure))
	}
	return err
}

// drain takes no more messages, waits for those that it has, and ends any bind that is under way.
func (o *Output) drain(ctx context.Context, state state) error {
	o.mu.Lock()
	loop := o.loop
	if loop != nil {
		loop.stopping = true
	}
	o.controlled = true
	o.buffer.setState(state)
	o.mu.Unlock()
	if loop == nil {
		return nil
	}
	o.buffer.changed.Until(ctx, func() bool { return o.buffer.empty() || !isClosed(loop.bound) || isClosed(loop.done) })
	// The producer can only have messages left that nobody waits for.
	defer time.AfterFunc(binders.CloseTime, loop.abort).Stop()
	loop.stop()
	<-loop.done
	return o.wrap(loop.closeErr)
}

// SetPaused holds or lets go the messages of a running output.
func (o *Output) SetPaused(paused bool) {
	o.buffer.update(func(b *buffer) { b.paused = paused && b.state == running })
}

// State says what the output has been told to do.
func (o *Output) State() (isRunning, paused bool) {
	o.buffer.mu.Lock()
	defer o.buffer.mu.Unlock()
	return o.buffer.state == running, o.buffer.paused
}

// InFlight counts the messages that are not confirmed.
func (o *Output) InFlight() int64 {
	o.buffer.mu.Lock()
	defer o.buffer.mu.Unlock()
	return int64(o.buffer.used.Messages)
}

// CheckProgress says why messages wait, once the oldest has for long.
func (o *Output) CheckProgress() {
	b := &o.buffer
	left := b.unfinished()
	b.mu.Lock()
	turnedAway, paused, state := b.turnedAway, b.paused, b.state
	b.mu.Unlock()
	var reason string
	switch problem := o.Problem.Get(); {
	case len(left) == 0:
	case turnedAway != nil:
		reason = "results wait: " + turnedAway.Error()
	case telemetry.Now().Since(left[0].started) < telemetry.StallTime:
	case paused || state != running:
		reason = "messages wait for the output to be resumed or started"
	case problem != nil:
		reason = "messages wait for the binding: " + problem.Error()
	default:
		reason = fmt.Sprintf("the broker has not confirmed a message for %s or more", telemetry.StallTime)
	}
	o.Observer.Stalled(o, reason)
}
