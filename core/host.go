package core

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/function"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/internal/testmode"
	"github.com/streamhost/streamhost/sdk/wake"
)

// progressInterval is how often bindings look for work that stands still.
const progressInterval = 5 * time.Second

// Host connects an application's inputs and outputs to brokers. Its methods are
// safe for concurrent use.
type Host struct {
	config       *config.Config
	telemetry    telemetry.Provider
	codec        *message.Codec
	binders      *binders.Set
	outputs      *outbound.Set
	inbound      inbound.Env
	middleware   []Middleware
	errorHandler ErrorHandler
	warned       sync.Map

	// lifecycle lets one Start or Shutdown run at a time, and guards what follows.
	lifecycle sync.Mutex
	suppliers []*function.Supplier
	metrics   metric.Registration
	stopErr   error

	started chan struct{}
	// quit is cancelled when Shutdown begins, and grace when its grace period is over.
	quit, grace         context.Context
	startQuit, endGrace context.CancelFunc

	mu         sync.Mutex
	phase      phase
	registered registrations
	inputs     []input
}

// input is a planned input, and what runs it.
type input struct {
	*inbound.Input
	planned *plan.Input
}

type phase int

const (
	registering phase = iota
	starting
	stopped
)

// New returns a host that has not started.
func New(cfg *config.Config, options ...Option) (*Host, error) {
	if cfg == nil {
		return nil, errors.New("core.New needs a configuration from config.Load")
	}
	h := &Host{config: cfg, codec: message.NewCodec(cfg.MaxMessageSize), binders: binders.NewSet(cfg), started: make(chan struct{})}
	h.quit, h.startQuit = context.WithCancel(context.Background())
	h.grace, h.endGrace = context.WithCancel(context.Background())
	h.telemetry.Log = slog.Default()
	for _, option := range options {
		if err := option(h); err != nil {
			return nil, err
		}
	}
	h.binders.Log, h.binders.Warn = h.telemetry.Log, h.warn
	h.binders.RetryFailures(true)
	h.inbound = inbound.Env{Config: cfg, Binders: h.binders, Codec: h.codec, Telemetry: &h.telemetry}
	h.outputs = outbound.NewSet(outbound.Env{
		Config: cfg, Binders: h.binders, Codec: h.codec, Telemetry: &h.telemetry, Started: h.started, Quit: h.quit.Done(),
	})
	return h, nil
}

// warn logs each warning once, though several bindings may share its cause.
func (h *Host) warn(warnings ...string) {
	for _, warning := range warnings {
		if _, repeated := h.warned.LoadOrStore(warning, true); !repeated {
			h.telemetry.Log.Warn(warning)
		}
	}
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
	mode := testmode.From(ctx)
	h.inbound.Values, h.inbound.Mode, h.binders.StandIn = context.WithoutCancel(ctx), mode, mode.Binder
	if mode.AwaitSends != nil {
		*mode.AwaitSends = h.outputs.AwaitSends
	}
	err := h.prepare(ctx)
	if err == nil {
		err = h.bind(ctx)
	}
	if err != nil {
		h.startQuit()
		h.advance(stopped)
		_ = h.stop() // what failed to start matters more than what then failed to stop
	}
	return err
}

// prepare makes the planned bindings, and reports the mistakes of them all.
func (h *Host) prepare(ctx context.Context) error {
	h.warn(h.config.Warnings...)
	inputs, err := h.build()
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.inputs = inputs
	h.mu.Unlock()
	h.binders.RetryFailures(false)
	defer h.binders.RetryFailures(true)
	var mistakes []error
	for _, out := range h.outputs.Bindings() {
		mistakes = append(mistakes, out.Prepare(ctx))
	}
	for _, in := range inputs {
		mistakes = append(mistakes, in.Prepare(ctx))
	}
	return joinDistinct(mistakes)
}

func (h *Host) bind(ctx context.Context) error {
	err := binders.BindAll(ctx, h.outputs.Bindings(), (*outbound.Output).AutoStart)
	if err == nil {
		err = binders.BindAll(ctx, h.inputs, input.AutoStart)
	}
	if err == nil && h.telemetry.Meters != nil {
		h.metrics, err = h.telemetry.Meters.Register(h.collect)
	}
	if err != nil {
		return err
	}
	// Nothing is handled or supplied before every subscription exists, so that
	// no input of this host misses what another part of it sends.
	close(h.started)
	for _, in := range h.inputs {
		in.SetPaused(false)
	}
	for _, s := range h.suppliers {
		s.Start(h.inbound.Values, h.quit)
	}
	if h.binders.StandIn == nil { // a test's fake clock may skip days
		go h.watchProgress()
	}
	return nil
}

func (h *Host) watchProgress() {
	for wake.Sleep(h.grace, progressInterval) {
		for _, in := range h.inputs {
			in.CheckProgress()
		}
		for _, out := range h.outputs.All() {
			out.CheckProgress()
		}
	}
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
	if h.advance(stopped) {
		h.stopErr = h.stop()
	}
	return h.stopErr
}

func (h *Host) stop() error {
	defer h.endGrace()
	defer time.AfterFunc(h.config.ShutdownGrace, h.endGrace).Stop()
	h.outputs.BeginShutdown()
	var sources []closer
	for _, s := range h.suppliers {
		sources = append(sources, s)
	}
	for _, in := range h.inputs {
		sources = append(sources, in)
	}
	errs := []error{binders.StopAll(h.grace, sources, closer.Close), h.outputs.Close(h.grace), h.binders.Close(h.grace)}
	if h.metrics != nil {
		errs = append(errs, h.metrics.Unregister())
	}
	return errors.Join(errs...)
}

type closer interface{ Close(context.Context) error }

// advance reports false if the host has reached that phase already.
func (h *Host) advance(to phase) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	from := h.phase
	h.phase = max(from, to)
	return from < to
}

func (h *Host) allInputs() []input {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.inputs
}
