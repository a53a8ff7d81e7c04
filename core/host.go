package core

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/convert"
	"github.com/streamhost/streamhost/internal/testmode"
)

// parallelBinds spares a broker when an application has hundreds of bindings.
const parallelBinds = 32

// Host connects an application's inputs and outputs to brokers. Its methods are
// safe for concurrent use.
type Host struct {
	config       *config.Config
	log          *slog.Logger
	converters   *convert.Registry
	binders      *binders
	middleware   []Middleware
	errorHandler ErrorHandler
	tracer       trace.Tracer
	meters       *meters
	dynamic      dynamicOutputs
	// checking is set by Check, which has no registrations and reports warnings itself.
	checking bool
	warned   sync.Map

	// lifecycle lets one Start or Shutdown run at a time.
	lifecycle sync.Mutex
	// values carries the values of Start's context to handlers.
	values  context.Context
	mode    testmode.Mode
	started chan struct{}
	// quit is cancelled when Shutdown begins.
	quit      context.Context
	startQuit context.CancelFunc
	// grace is cancelled when the grace period of Shutdown is over.
	grace    context.Context
	endGrace context.CancelFunc
	stopErr  error

	mu         sync.Mutex
	phase      phase
	registered registrations
	inputs     []*input
	suppliers  []*supplier
	outputs    map[string]*output
}

type phase int

const (
	registering phase = iota
	starting
	running
	stopped
)

// New returns a host that has not started.
func New(cfg *config.Config, options ...Option) (*Host, error) {
	if cfg == nil {
		return nil, errors.New("core.New needs a configuration from config.Load")
	}
	h := &Host{config: cfg, log: slog.Default(), converters: convert.NewRegistry(), outputs: map[string]*output{}}
	h.binders, h.started = newBinders(h), make(chan struct{})
	h.quit, h.startQuit = context.WithCancel(context.Background())
	h.grace, h.endGrace = context.WithCancel(context.Background())
	for _, option := range options {
		if err := option(h); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Run starts the host, and shuts it down when the context ends. It also
// returns when [Host.Shutdown] is called.
func (h *Host) Run(ctx context.Context) error {
	if err := h.Start(ctx); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-h.quit.Done():
	}
	return h.Shutdown(context.WithoutCancel(ctx))
}

// Start binds every output and then every input, and returns when messages can
// flow. The context bounds only the start, and passes its values to handlers.
// After an error the host is stopped, and holds nothing.
func (h *Host) Start(ctx context.Context) error {
	h.lifecycle.Lock()
	defer h.lifecycle.Unlock()
	if !h.advance(starting) {
		return errors.New("a host starts only once; make another with core.New")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.quit, cancel)()
	h.values, h.mode = context.WithoutCancel(ctx), testmode.From(ctx)
	if h.mode.AwaitSends != nil {
		*h.mode.AwaitSends = h.awaitSends
	}
	if err := h.start(ctx); err != nil {
		h.startQuit()
		// What failed to start matters more than what then failed to stop.
		_ = h.stop()
		return err
	}
	return nil
}

func (h *Host) start(ctx context.Context) error {
	h.warn(h.config.Warnings)
	if err := h.plan(); err != nil {
		return err
	}
	var mistakes []error
	for _, out := range h.allOutputs() {
		mistakes = append(mistakes, out.prepareAlone(ctx))
	}
	for _, in := range h.inputs {
		mistakes = append(mistakes, in.prepare(ctx))
	}
	if err := joinDistinct(mistakes); err != nil {
		return err
	}
	h.advance(running)
	if err := bindAll(ctx, h.allOutputs(), (*output).autoStart); err != nil {
		return err
	}
	if err := bindAll(ctx, h.inputs, (*input).autoStart); err != nil {
		return err
	}
	// Nothing is handled or supplied before every subscription exists, so that
	// no input of this host misses what another part of it sends.
	close(h.started)
	for _, in := range h.inputs {
		in.resume()
	}
	for _, s := range h.suppliers {
		s.start()
	}
	return nil
}

func bindAll[B any](ctx context.Context, bindings []B, bind func(B, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBinds)
	for _, b := range bindings {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return bind(b, ctx)
		})
	}
	return group.Wait()
}

// Shutdown stops taking messages, lets running handlers finish, waits for
// their outputs and acks, and stops the plugins. What has not finished when the
// context or streamhost.shutdown-grace ends is cancelled, and its messages go
// back to their groups. A handler must not wait for Shutdown.
func (h *Host) Shutdown(ctx context.Context) error {
	h.startQuit()
	defer context.AfterFunc(ctx, h.endGrace)()
	h.lifecycle.Lock()
	defer h.lifecycle.Unlock()
	h.mu.Lock()
	done := h.phase == stopped
	h.mu.Unlock()
	if !done {
		h.stopErr = h.stop()
	}
	return h.stopErr
}

func (h *Host) stop() error {
	ctx := h.grace
	defer time.AfterFunc(h.config.ShutdownGrace, h.endGrace).Stop()
	for _, out := range h.allOutputs() {
		out.outbox.beginShutdown()
	}
	var sources []stopper
	for _, s := range h.suppliers {
		sources = append(sources, s)
	}
	for _, in := range h.inputs {
		sources = append(sources, in)
	}
	err := stopAll(ctx, sources)
	h.advance(stopped)
	err = errors.Join(err, stopAll(ctx, append(h.allOutputs(), h.dynamic.close()...)))
	return errors.Join(err, h.binders.close(ctx))
}

type stopper interface {
	// close ends a binding for good. Its context is the grace period.
	close(context.Context) error
}

func stopAll[S stopper](ctx context.Context, bindings []S) error {
	errs := make([]error, len(bindings))
	var group sync.WaitGroup
	for i, b := range bindings {
		group.Go(func() { errs[i] = b.close(ctx) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// advance reports false if the host has reached that phase already.
func (h *Host) advance(to phase) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	from := h.phase
	h.phase = max(from, to)
	return from < to
}

func (h *Host) isStarting() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.phase == starting
}

func (h *Host) isRunning() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.phase == running
}

func (h *Host) allOutputs() []*output {
	h.mu.Lock()
	defer h.mu.Unlock()
	outputs := make([]*output, 0, len(h.outputs))
	for _, o := range h.outputs {
		outputs = append(outputs, o)
	}
	return outputs
}

func (h *Host) allInputs() []*input {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.inputs)
}
