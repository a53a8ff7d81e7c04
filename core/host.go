package core

import (
	"context"
	"errors"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/host"
)

// Host connects an application's inputs and outputs to brokers. Its methods are
// safe for concurrent use.
type Host struct {
	inner                      *host.Host
	middleware, sendMiddleware []Middleware
}

// New returns a host that has not started.
func New(cfg *config.Config, options ...Option) (*Host, error) {
	if cfg == nil {
		return nil, errors.New("core.New needs a configuration from config.Load")
	}
	h := &Host{inner: host.New(cfg)}
	h.inner.Middleware = h.withMiddleware
	for _, option := range options {
		if err := option(h); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Check validates each configured binding against the options of its binder,
// and compiles its expressions. It starts the plugins and connects to no broker.
// Functions that the configuration names are not checked: [Host.Start] does that.
func Check(ctx context.Context, cfg *config.Config, options ...Option) (warnings []string, err error) {
	h, err := New(cfg, options...)
	if err != nil {
		return nil, err
	}
	return h.inner.Check(ctx)
}

// Run starts the host, and shuts it down when the context ends. It also
// returns when [Host.Shutdown] is called.
func (h *Host) Run(ctx context.Context) error { return h.inner.Run(ctx) }

// Start binds every output and then every input, and returns when messages can
// flow. The context bounds only the start, and passes its values to handlers.
// After an error the host is stopped, and holds nothing.
func (h *Host) Start(ctx context.Context) error { return h.inner.Start(ctx) }

// Shutdown stops taking messages, lets running handlers finish, waits for
// their outputs and acks, and stops the plugins. What has not finished when the
// context or streamhost.shutdown-grace ends is cancelled, and its messages go
// back to their groups. A handler must not wait for Shutdown.
func (h *Host) Shutdown(ctx context.Context) error { return h.inner.Shutdown(ctx) }

// Pause holds a binding without leaving its group. An input starts no more
// handlers or retries, keeps what it has fetched, and asks for no more. An
// output's sends wait, until their deadlines.
func (h *Host) Pause(name string) error { return h.inner.SetPaused(name, host.EitherSide, true) }

// Resume undoes [Host.Pause].
func (h *Host) Resume(name string) error { return h.inner.SetPaused(name, host.EitherSide, false) }

// StopBinding drains a binding as [Host.Shutdown] does. An input leaves its
// group. An output refuses sends, except that the results of handlers wait for it.
// Given the context of one of the input's own handlers, it returns at once.
func (h *Host) StopBinding(ctx context.Context, name string) error {
	return h.inner.StopBinding(ctx, name, host.EitherSide)
}

// StartBinding starts a binding that is stopped, as by auto-startup=false.
func (h *Host) StartBinding(ctx context.Context, name string) error {
	return h.inner.StartBinding(ctx, name, host.EitherSide)
}
