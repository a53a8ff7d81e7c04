// Package streamtest tests an application without a broker, a plugin program or
// a sleep.
//
// The application keeps its real configuration. A memory broker in the test's
// process stands in for each binder, and the options of particular binders are
// left out. Failed messages are retried without waiting, and [App.Advance] skips delays.
// Schedules take their real time; use [testing/synctest] to skip it.
package streamtest

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/internal/testmode"
	"github.com/streamhost/streamhost/sdk"
)

// App is an application under test. Call its methods from the test's goroutine.
type App struct {
	// Host is where the test registers the application's handlers and outputs.
	Host *core.Host
	// Patience is how long a wait may take before it fails the test. It starts at 10 s.
	Patience time.Duration

	t        testing.TB
	config   *config.Config
	recorder *recorder
	// outside stands for the services that send to the application.
	outside    *core.Host
	started    bool
	awaitSends func(context.Context)
}

// New returns an application that starts when it is first used, and shuts down
// with the test. It logs to the test's output.
func New(t testing.TB, cfg *config.Config, options ...core.Option) *App {
	t.Helper()
	app := &App{Patience: 10 * time.Second, t: t, config: cfg}
	options = append([]core.Option{core.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil)))}, options...)
	empty, err := config.Load(config.NoSearch(), config.Environ(nil))
	app.check(err)
	app.Host, err = core.New(cfg, options...)
	app.check(err)
	app.outside, err = core.New(empty, options...)
	app.check(err)
	app.recorder, err = newRecorder(t.Context())
	app.check(err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), app.Patience)
		defer cancel()
		for _, stop := range []func(context.Context) error{app.Host.Shutdown, app.outside.Shutdown, app.recorder.close} {
			if err := stop(ctx); err != nil {
				t.Errorf("shutting down: %v", err)
			}
		}
	})
	return app
}

func (a *App) check(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// Start starts the host, unless it has started. The other methods call it.
func (a *App) Start() {
	a.t.Helper()
	if a.started {
		return
	}
	a.started = true
	mode := testmode.Mode{Binder: a.recorder.plugin(false), SkipBackOff: true, AckAtOnce: true, AwaitSends: &a.awaitSends}
	a.check(a.Host.Start(testmode.With(a.t.Context(), mode)))
	a.check(a.outside.Start(testmode.With(a.t.Context(), testmode.Mode{Binder: a.recorder.plugin(true), SkipSendMiddleware: true})))
}

// Send sends a message to the destination of an input, as another service
// would. A partitioned input gets it on its first partition.
func (a *App) Send(input string, payload any, options ...core.SendOption) {
	a.t.Helper()
	binder, binding := a.input(input)
	destination := binding.Destinations()[0]
	if slices.Contains(binding.Destinations(), input) {
		destination = input
	}
	options = append([]core.SendOption{core.ContentType(binding.ContentType)}, options...)
	a.check(a.outside.Send(a.t.Context(), onBinder(binder, destination), payload, options...))
}

// Wait returns once every message for the application's inputs has been acked or
// parked, and what their handlers sent has gone out.
func (a *App) Wait() {
	a.t.Helper()
	a.Start()
	// An ack does not wait for what its handler sent with SendAsync,
	// and that may be another input's next message.
	deadline := time.Now().Add(a.Patience)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	for before, acks := -1, a.awaitSettled(deadline); acks != before; before, acks = acks, a.awaitSettled(deadline) {
		a.awaitSends(ctx)
		if ctx.Err() != nil {
			a.t.Fatalf("after %s, the application is still sending", a.Patience)
		}
	}
}

// awaitSettled returns how many acks there have been by then.
func (a *App) awaitSettled(deadline time.Time) (acks int) {
	a.t.Helper()
	var unsettled []string
	if !a.recorder.await(time.Until(deadline), func() bool {
		acks, unsettled = a.recorder.acks, a.recorder.unsettled()
		return unsettled == nil
	}) {
		a.t.Fatalf("after %s, messages are still unsettled on %q", a.Patience, unsettled)
	}
	return acks
}

// Parked waits as [App.Wait] does, and returns what an input has parked.
func (a *App) Parked(input string) []core.ParkedMessage {
	a.t.Helper()
	binder, binding := a.input(input)
	a.Wait()
	var parked []core.ParkedMessage
	for _, destination := range binding.Destinations() {
		for _, m := range a.recorder.peek(onBinder(binder, parking.Destination(destination, binding.Group))) {
			d := parking.Restore(sdk.Delivery{Message: m})
			raw, err := core.Decode[[]byte](a.Host, rawMessage(d.Message, destination))
			a.check(err)
			parked = append(parked, core.ParkedMessage{Message: raw, Reason: d.Reason})
		}
	}
	return parked
}

// Receive waits for the next message that the application sends to an output or destination.
func Receive[T any](a *App, output string) core.Message[T] {
	a.t.Helper()
	find := a.output(output)
	var destination string
	if !a.recorder.await(a.Patience, func() bool { destination = find(); return len(a.recorder.sent[destination]) > 0 }) {
		a.t.Fatalf("after %s, nothing has been sent to %q", a.Patience, output)
	}
	return decodeAll[T](a, destination, 1)[0]
}

// ReceiveAll waits as [App.Wait] does, and returns the messages for an output
// or destination that have not been received yet. It fails the test for a name
// that is not configured and has never been bound, which is likely misspelt.
func ReceiveAll[T any](a *App, output string) []core.Message[T] {
	a.t.Helper()
	find := a.output(output)
	a.Wait()
	var destination string
	a.recorder.update(func() { destination = find() })
	if destination == "" && !slices.Contains(a.config.BindingNames(), output) {
		a.t.Fatalf("the application has no output or destination %q", output)
	}
	return decodeAll[T](a, destination, len(a.recorder.peek(destination)))
}

func decodeAll[T any](a *App, onBinder string, count int) (messages []core.Message[T]) {
	a.t.Helper()
	_, destination, _ := strings.Cut(onBinder, ":")
	for _, m := range a.recorder.take(onBinder, count) {
		decoded, err := core.Decode[T](a.Host, rawMessage(m, destination))
		a.check(err)
		messages = append(messages, decoded)
	}
	return messages
}

func rawMessage(m sdk.Message, destination string) core.Message[[]byte] {
	return core.Message[[]byte]{Payload: m.Payload, Metadata: core.Metadata{
		Key: m.Key, Headers: m.Headers, ContentType: m.ContentType, Destination: destination, Partition: m.Partition, Route: m.Route,
	}}
}

// bound finds the binding that the host has for a name in code, or else the
// configuration's for that name, with no binder.
func (a *App) bound(name, suffix string) (binder string, binding config.Binding) {
	a.t.Helper()
	a.Start()
	for _, candidate := range []string{name + suffix, name} {
		var err error
		binding, err = a.config.Binding(candidate)
		a.check(err)
		for _, b := range a.Host.Bindings() {
			if b.Name == binding.Name && b.Input == (suffix == "-in-0") {
				return b.Binder, binding
			}
		}
	}
	return "", binding
}

// input finds an input by its name or by a destination that it reads.
func (a *App) input(name string) (binder string, binding config.Binding) {
	a.t.Helper()
	if binder, binding = a.bound(name, "-in-0"); binder != "" {
		return binder, binding
	}
	for _, b := range a.Host.Bindings() {
		if binding, err := a.config.Binding(b.Name); err == nil && b.Input && slices.Contains(binding.Destinations(), name) {
			return b.Binder, binding
		}
	}
	a.t.Fatalf("the application has no input %q", name)
	return "", binding
}

// output returns a function, to call under the recorder's lock, that gives the
// recorder's name for an output or destination, or "" until that is bound.
func (a *App) output(name string) func() string {
	a.t.Helper()
	binder, binding := a.bound(name, "-out-0")
	return func() string {
		if binder != "" {
			return onBinder(binder, binding.Destination)
		}
		for _, known := range slices.Sorted(maps.Keys(a.recorder.sent)) {
			if _, destination, _ := strings.Cut(known, ":"); destination == binding.Destination {
				return known
			}
		}
		return ""
	}
}
