package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// output is a binding that sends.
type output struct {
	host       *Host
	config     config.Binding
	nameInCode string
	log        *slog.Logger
	stats      stats
	link       link[sdk.Producer]
	outbox     outbox

	// These are set by prepare.
	binder     *binder
	prepared   atomic.Bool
	spec       sdk.ProducerSpec
	addressing addressing
	callback   func(Message[[]byte], error)
	warnings   []string

	// ready is set, and bound closed, once the partition count is known.
	ready atomic.Bool
	bound chan struct{}

	asyncFailure atomic.Pointer[error]

	lifecycle sync.Mutex
	// attempted is set once the output has been started, or left stopped on purpose.
	attempted bool
	stopPump  func(closing context.Context) error
}

func (h *Host) newOutput(binding config.Binding) *output {
	o := &output{host: h, config: binding, log: h.log.With("binding", binding.Name), bound: make(chan struct{})}
	o.outbox.init(sdk.Limit{Messages: binding.Producer.Window, Bytes: binding.Producer.WindowBytes})
	o.link.log = o.log
	o.link.bind = func(ctx context.Context) (sdk.Producer, error) { return o.binder.BindProducer(ctx, o.spec) }
	return o
}

// output returns the output for a name in code, and makes it on first use.
func (h *Host) output(name string, suffixed naming) (*output, error) {
	binding, err := h.resolve(name, outputSuffix, suffixed)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outputs[binding.Name] == nil {
		if h.phase == stopped {
			return nil, errShutDown
		}
		h.outputs[binding.Name] = h.newOutput(binding)
		h.outputs[binding.Name].nameInCode = name
	}
	return h.outputs[binding.Name], nil
}

var errShutDown = fmt.Errorf("%w: the host has shut down", ErrStopped)

// aliases are the names under which an application may refer to the output.
func (o *output) aliases() []string {
	return []string{o.config.Name, stem(o.config.Name), o.nameInCode, o.nameInCode + outputSuffix}
}

func (o *output) prepareAlone(ctx context.Context) error {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()
	return o.prepare(ctx)
}

// prepare combines the binding's configuration with its binder's options.
func (o *output) prepare(ctx context.Context) (err error) {
	if o.prepared.Load() {
		return nil
	}
	if o.binder, err = o.host.binders.of(ctx, o.config); err != nil {
		return err
	}
	options, err := o.binder.producerOptions(o.config)
	if err == nil {
		o.addressing, err = o.compileAddressing(options)
	}
	if err != nil {
		return o.wrap(err)
	}
	p := o.config.Producer
	o.spec = sdk.ProducerSpec{
		Binding: o.config.Name, Destination: o.config.Destination, Partitioned: o.addressing.partitioner != nil,
		PartitionCount: p.PartitionCount, RequiredGroups: p.RequiredGroups, AllowUnroutable: p.AllowUnroutable, NativeEncoding: p.NativeEncoding, Options: options.values,
	}
	if o.binder.spec.Capabilities.HeaderModes {
		o.spec.HeaderMode = p.HeaderMode
	}
	o.warnings, o.outbox.shelf.borrows = options.warnings, o.binder.supervisor != nil
	o.callback, _ = lookup(o.host.registered.sendCallbacks, o.aliases())
	o.stats.describe(o.host, operationSend, o.config, o.binder)
	o.prepared.Store(true)
	return nil
}

func (o *output) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("output %q: %w", o.config.Name, err)
}

func (o *output) autoStart(ctx context.Context) error {
	return o.startOnce(ctx, o.host.config.BindingRetryInterval)
}

func (o *output) startOnce(ctx context.Context, retryInterval time.Duration) error {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()
	if o.attempted {
		return nil
	}
	if err := o.prepare(ctx); err != nil {
		return err
	}
	o.host.warn(o.warnings)
	if !o.config.Producer.AutoStartup {
		o.attempted = true
		o.outbox.setState(outboxStopped)
		return nil
	}
	return o.bind(ctx, retryInterval)
}

func (o *output) start(ctx context.Context) error {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()
	if err := o.host.checkRunning(); err != nil {
		return err
	}
	if err := o.prepare(ctx); err != nil || o.stopPump != nil {
		return err
	}
	return o.bind(ctx, o.host.config.BindingRetryInterval)
}

func (o *output) bind(ctx context.Context, retryInterval time.Duration) error {
	producer, bound, err := o.link.first(ctx, retryInterval)
	if err != nil {
		return o.wrap(err)
	}
	o.attempted = true
	o.outbox.setState(outboxRunning)
	if bound {
		o.becomeReady(producer)
	}
	pumping, stop := context.WithCancel(context.Background())
	closing, stopClosing := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- o.pump(pumping, closing, producer, bound) }()
	o.stopPump = func(ctx context.Context) error {
		defer stopClosing()
		defer context.AfterFunc(ctx, stopClosing)()
		stop()
		return <-result
	}
	return nil
}

func (o *output) becomeReady(producer sdk.Producer) {
	if o.ready.Load() {
		return
	}
	if counter, ok := producer.(sdk.PartitionCounter); ok && o.spec.Partitioned {
		o.addressing.partitioner.count = max(o.spec.PartitionCount, counter.PartitionCount())
	}
	o.ready.Store(true)
	close(o.bound)
}

func (o *output) stop(ctx context.Context) error { return o.drain(ctx, outboxStopped) }

func (o *output) close(ctx context.Context) error {
	err := o.drain(ctx, outboxClosed)
	if lost := o.abandonAll(o.unconfirmed(errShutDown)); lost > 0 {
		err = errors.Join(err, o.wrap(fmt.Errorf("%d messages were %w at the end of the grace period", lost, ErrUnconfirmed)))
	}
	if failure := o.asyncFailure.Swap(nil); failure != nil {
		err = errors.Join(err, fmt.Errorf("a SendAsync failed, and no Flush followed: %w", *failure))
	}
	return err
}

// drain takes no more messages, and waits for those that it has.
func (o *output) drain(ctx context.Context, state outboxState) error {
	o.lifecycle.Lock()
	defer o.lifecycle.Unlock()
	o.attempted = true
	o.outbox.setState(state)
	if o.stopPump == nil {
		return nil
	}
	o.outbox.waitEmpty(ctx)
	ctx, cancel := lingering(ctx)
	defer cancel()
	stopPump := o.stopPump
	o.stopPump = nil
	o.link.problem.set(nil)
	return o.wrap(stopPump(ctx))
}

func (o *output) setPaused(paused bool) { o.outbox.setPaused(paused) }
