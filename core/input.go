package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
)

// input is a binding that receives.
type input struct {
	host   *Host
	config config.Binding
	// aliases are the names under which an application may refer to it.
	aliases      []string
	outputs      []string
	log          *slog.Logger
	form         form
	errorHandler ErrorHandler
	stats        stats
	run          atomic.Pointer[run]

	// lifecycle lets one start or stop run at a time.
	lifecycle sync.Mutex

	// These are set by prepare.
	binder         *binder
	prepared       atomic.Bool
	specs          []sdk.ConsumerSpec
	concurrency    int
	batchSize      int
	batchWait      time.Duration
	rebindInterval time.Duration
	onFailure      string
	orderingKey    *spel.Expression
	warnings       []string
}

// form is a way of handling an input's messages: one by one, in batches, as a
// stream, or by polling.
type form interface {
	// start starts the workers of a run.
	start(*run)
}

// consumerRoles are the binder's options that the host acts on.
type consumerRoles struct {
	Window         int           `option:"window"`
	BatchSize      int           `option:"batch-size"`
	BatchWait      time.Duration `option:"batch-wait"`
	MaxConcurrency int           `option:"max-concurrency"`
	RebindInterval time.Duration `option:"rebind-interval"`
	Requeue        bool          `option:"requeue"`
}

func (h *Host) newInput(binding config.Binding) *input {
	return &input{host: h, config: binding, log: h.log.With("binding", binding.Name)}
}

// prepare combines the binding's configuration with its binder's options.
func (in *input) prepare(ctx context.Context) (err error) {
	if in.prepared.Load() {
		return nil
	}
	if in.binder, err = in.host.binders.of(ctx, in.config); err != nil {
		return err
	}
	options, err := in.binder.consumerOptions(in.config)
	var roles consumerRoles
	if err = errors.Join(err, options.decodeRoles(&roles)); err != nil {
		return in.wrap(err)
	}
	c := in.config.Consumer
	if in.orderingKey, err = compile("consumer.ordering-key-expression", c.OrderingKeyExpression, "core.Key when sending"); err != nil {
		return in.wrap(err)
	}
	in.warnings, in.rebindInterval = options.warnings, roles.RebindInterval
	in.concurrency = max(c.Concurrency, roles.MaxConcurrency)
	if in.onFailure = c.OnFailure; roles.Requeue && c.OnFailure == config.OnFailurePark {
		in.onFailure = config.OnFailureRequeue
	}
	window := cmp.Or(c.Window, roles.Window, defaultWindow)
	switch in.form.(type) {
	case *batchForm:
		in.batchSize, in.batchWait = cmp.Or(c.BatchSize, roles.BatchSize, defaultBatchSize), cmp.Or(c.BatchWait, roles.BatchWait)
	case *pollForm:
		// Polled work is often slow, and what is fetched ahead is kept from the other
		// members. They could not have it anyway where each has its own partitions.
		if !in.binder.spec.Capabilities.Rebalances {
			window = c.Window
		}
	}
	window = max(window, in.concurrency*max(in.batchSize, 1))

	in.specs = nil
	for _, destination := range in.config.Destinations() {
		for _, index := range c.InstanceIndexes {
			in.specs = append(in.specs, sdk.ConsumerSpec{
				Binding: in.config.Name, Destination: destination, Group: in.config.Group,
				Partitioned: c.Partitioned, InstanceIndex: index, InstanceCount: c.InstanceCount,
				Concurrency: in.concurrency, Window: sdk.Limit{Messages: window, Bytes: c.WindowBytes},
				HeaderMode: c.HeaderMode, NativeDecoding: c.NativeDecoding, Options: options.values,
			})
			if !c.Partitioned {
				break
			}
		}
	}
	in.stats.describe(in.host, operationProcess, in.config, in.binder)
	in.prepared.Store(true)
	return nil
}

// feeds records that the input's results go to the outputs, of which any may be nil.
func (in *input) feeds(outputs ...*output) {
	for _, out := range outputs {
		if out != nil && !slices.Contains(in.outputs, out.config.Name) {
			in.outputs = append(in.outputs, out.config.Name)
		}
	}
}

func (in *input) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("input %q: %w", in.config.Name, err)
}

func (in *input) autoStart(ctx context.Context) error {
	if err := in.prepare(ctx); err != nil {
		return err
	}
	in.host.warn(in.warnings)
	if in.config.Consumer.Partitioned && in.config.Group == "" {
		return in.wrap(errors.New("consumer.partitioned needs a group; set the binding's group"))
	}
	if !in.config.Consumer.AutoStartup {
		return nil
	}
	return in.bind(ctx)
}

// bind starts a run, paused.
func (in *input) bind(ctx context.Context) error {
	r := newRun(in)
	in.run.Store(r)
	if err := r.start(ctx); err != nil {
		_ = in.endRun(ctx) // nothing has been handled
		return in.wrap(err)
	}
	return nil
}

func (in *input) start(ctx context.Context) error {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	if r := in.run.Load(); r != nil && !r.stopping.Load() {
		return nil
	}
	_ = in.endRun(ctx) // a stream that has failed, and has said why
	if err := in.host.checkRunning(); err != nil {
		return err
	}
	defer in.resume()
	return in.bind(ctx)
}

// stop is close: unlike an output, an input keeps nothing for its next start.
func (in *input) stop(ctx context.Context) error { return in.close(ctx) }

func (in *input) close(ctx context.Context) error {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	return in.endRun(ctx)
}

func (in *input) endRun(ctx context.Context) error {
	r := in.run.Load()
	if r == nil {
		return nil
	}
	defer in.run.Store(nil)
	return in.wrap(r.stop(ctx))
}

func (in *input) resume() { in.setPaused(false) }

func (in *input) setPaused(paused bool) {
	if r := in.run.Load(); r != nil {
		r.queue.setPaused(paused)
		r.change.announce()
	}
}

// inspect finds a delivery's ordering key, or why no handler may see it.
func (in *input) inspect(d *delivery) error {
	if d.message.Fault != "" {
		return errors.New(d.message.Fault)
	}
	if err := in.host.checkLimits(&d.message.Message); err != nil {
		return err
	}
	switch {
	case in.config.Consumer.Ordering != config.OrderingKey:
	case in.orderingKey == nil:
		d.orderingKey = hashKey(d.message.Key)
	default:
		key, err := in.orderingKey.Text(in.view(d.message))
		if err != nil {
			return fmt.Errorf("consumer.ordering-key-expression: %w", err)
		}
		d.orderingKey = hashKey([]byte(key))
	}
	return nil
}

var keySeed = maphash.MakeSeed()

func hashKey(key []byte) uint64 {
	if len(key) == 0 {
		return 0
	}
	return maphash.Bytes(keySeed, key) | 1
}
