// Package host starts, controls and stops the bindings of one application, in the right order.
package host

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
	"github.com/streamhost/streamhost/core/internal/request"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/core/internal/waiting"
	"github.com/streamhost/streamhost/internal/testmode"
	"github.com/streamhost/streamhost/sdk/wake"
)

// progressInterval is how often bindings look for work that stands still.
const progressInterval = 5 * time.Second

// ErrorHandler gets a message that has failed for the last time.
type ErrorHandler = func(ctx context.Context, m message.Message, cause error) error

// Host is an application's bindings and binders. Its methods are safe for concurrent use.
type Host struct {
	Config  *config.Config
	Codec   *message.Codec
	Binders *binders.Set
	Outputs *outbound.Set
	// These may be set before the host is used. ErrorHandler may be nil.
	Telemetry    telemetry.Provider
	Middleware   func(message.Handler) message.Handler
	ErrorHandler ErrorHandler

	inbound inbound.Env
	waiting *waiting.Set
	warned  sync.Map

	// lifecycle lets one Start or Shutdown run at a time, and guards what follows.
	lifecycle sync.Mutex
	suppliers []*function.Supplier
	answerers []*request.Answerer
	metrics   metric.Registration
	stopErr   error

	started chan struct{}
	// quit is cancelled when Shutdown begins, and grace when its grace period is over.
	quit, grace         context.Context
	startQuit, endGrace context.CancelFunc

	mu         sync.Mutex
	phase      phase
	registered registrations
	inputs     []Input
	askers     map[*outbound.Output]*request.Asker
}

// Input is a planned input, and what runs it.
type Input struct {
	*inbound.Input
	Planned *plan.Input
}

type phase int

const (
	registering phase = iota
	starting
	stopped
)

// New returns a host that has not started.
func New(cfg *config.Config) *Host {
	h := &Host{Config: cfg, Codec: message.NewCodec(cfg.MaxMessageSize), started: make(chan struct{})}
	h.askers = map[*outbound.Output]*request.Asker{}
	h.quit, h.startQuit = context.WithCancel(context.Background())
	h.grace, h.endGrace = context.WithCancel(context.Background())
	h.Telemetry.Log = slog.Default()
	h.Binders = binders.NewSet(cfg)
	h.Binders.Log, h.Binders.Warn = h.Telemetry.Log, h.warn
	h.inbound = inbound.Env{Config: cfg, Binders: h.Binders, Codec: h.Codec, Telemetry: &h.Telemetry}
	h.Outputs = outbound.NewSet(outbound.Env{
		Config: cfg, Binders: h.Binders, Codec: h.Codec, Telemetry: &h.Telemetry, Started: h.started, Quit: h.quit.Done(),
	})
	h.waiting = waiting.NewSet(h.quit, &h.inbound, h.Outputs)
	return h
}

// warn logs each warning once, though several bindings may share its cause.
func (h *Host) warn(warnings ...string) {
	for _, warning := range warnings {
		if _, repeated := h.warned.LoadOrStore(warning, true); !repeated {
			h.Telemetry.Log.Warn(warning)
		}
	}
}

// Run starts the host, and shuts it down when the context ends.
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

// Start binds every output and then every input. After an error the host is stopped.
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
	if mode.SkipSendMiddleware {
		h.Outputs.Middleware = nil
	}
	h.inbound.Values, h.inbound.Mode, h.Binders.StandIn = context.WithoutCancel(ctx), mode, mode.Binder
	if mode.AwaitSends != nil {
		*mode.AwaitSends = h.awaitSends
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
	h.warn(h.Config.Warnings...)
	inputs, err := h.build()
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.inputs = inputs
	h.mu.Unlock()
	h.addDelayingOutputs(inputs)
	h.Binders.RetryFailures(false)
	defer h.Binders.RetryFailures(true)
	var mistakes []error
	for _, a := range h.answerers {
		mistakes = append(mistakes, a.Prepare(ctx, h.Outputs))
	}
	for _, out := range h.Outputs.Bindings() {
		mistakes = append(mistakes, out.Prepare(ctx))
	}
	for _, in := range inputs {
		mistakes = append(mistakes, in.Prepare(ctx), h.checkTransactions(in))
	}
	for _, relay := range h.Relays() {
		mistakes = append(mistakes, relay.Prepare(ctx))
	}
	return joinDistinct(mistakes)
}

func (h *Host) bind(ctx context.Context) error {
	err := binders.BindAll(ctx, h.Outputs.Bindings(), (*outbound.Output).AutoStart)
	if err == nil {
		err = binders.BindAll(ctx, h.allAskers(), (*request.Asker).Start)
	}
	if err == nil {
		err = binders.BindAll(ctx, h.inputs, func(in Input, ctx context.Context) error { return h.autoStart(ctx, in) })
	}
	if err == nil && h.Telemetry.Meters != nil {
		h.metrics, err = h.Telemetry.Meters.Register(h.collect)
	}
	if err != nil {
		return err
	}
	h.waiting.StartDynamic()
	h.announce()
	// Nothing is handled or supplied before every subscription exists, so that
	// no input of this host misses what another part of it sends.
	close(h.started)
	for _, in := range h.inputs {
		in.SetPaused(false)
	}
	for _, s := range h.suppliers {
		s.Start(h.inbound.Values, h.quit)
	}
	for _, relay := range h.Relays() {
		relay.Start(h.quit, h.grace)
	}
	if h.Binders.StandIn == nil { // a test's fake clock may skip days
		go h.watchProgress()
	}
	return nil
}

func (h *Host) watchProgress() {
	for wake.Sleep(h.grace, progressInterval) {
		for _, in := range h.inputs {
			in.CheckProgress()
			in.Observer.Summarize()
		}
		for _, out := range h.Outputs.All() {
			out.CheckProgress()
		}
		h.checkWaiting()
	}
}

// Shutdown drains the inputs and suppliers, then the outputs, and closes the binders.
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
	defer time.AfterFunc(h.Config.ShutdownGrace, h.endGrace).Stop()
	var sources []closer
	for _, relay := range h.Relays() {
		sources = append(sources, relay)
	}
	for _, s := range h.suppliers {
		sources = append(sources, s)
	}
	for _, in := range h.inputs {
		in.BeginStop(h.grace)
		sources = append(sources, in)
	}
	h.Outputs.BeginShutdown()
	errs := []error{binders.StopAll(h.grace, sources, closer.Close), h.waiting.Close(h.grace), h.Outputs.Close(h.grace), h.closeAskers(), h.Binders.Close(h.grace)}
	for _, in := range h.inputs {
		in.Observer.Summarize()
	}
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

// Inputs is empty until the host starts.
func (h *Host) Inputs() []Input {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.inputs
}

// collect reports to OpenTelemetry.
func (h *Host) collect(ctx context.Context, to telemetry.Collection) {
	// A silent broker must not hold up the other metrics.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, in := range h.Inputs() {
		to.Input(in.Observer, in.InFlight())
		if backlog, err := in.Backlog(ctx); err == nil {
			to.Backlog(in.Observer, backlog)
		}
	}
	for _, out := range h.Outputs.All() {
		if out.Binder() != nil {
			to.Output(out.Observer, out.InFlight())
		}
	}
	for _, relay := range h.Relays() {
		s := relay.Status()
		to.Outbox(s.Table, s.Backlog, s.SetAside, s.Oldest)
	}
	for _, b := range h.Binders.All() {
		to.Restarts(b.Config.Name, b.State().Restarts)
	}
}
