// Package rig holds what the cases of one run share: the binder under test, and what it and its broker can do.
package rig

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/secret"
	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

const maxMessageBytes = 8 << 20

// Rig holds what the cases of one run share. Most of it is as in the suite's Target.
type Rig struct {
	Options, ProducerOptions, ConsumerOptions sdk.Options
	RestartBroker, CutConnections             func(context.Context) error
	Seed                                      uint64
	Patience                                  time.Duration
	Logger                                    *slog.Logger

	Quick, Thorough bool

	// Proxied says that cases can have a [Network]. Each starts a proxy of its own
	// for ProxyOption, unless Options lead through SharedProxy.
	Proxied     bool
	ProxyOption string
	SharedProxy *faultproxy.Proxy
	// Secrets are the texts that no error or log may hold.
	Secrets []string

	Launch   launchFunc
	Spec     sdk.Spec
	Killable bool
	// Idle holds binders that have passed their last case, to be used again.
	Idle chan *Process
}

// Start opens a binder, whose log the detector reads.
func (r *Rig) Start(ctx context.Context, options sdk.Options, log *secret.Detector) (*Process, error) {
	// The launcher gives up by itself when the context ends, and leaves no program behind.
	ctx, cancel := context.WithTimeout(ctx, 3*r.Patience)
	defer cancel()
	logger := slog.New(slog.NewMultiHandler(r.Logger.Handler(), slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	started, err := r.Launch(ctx, sdk.Config{Name: "conformance", Options: options, MaxMessageBytes: maxMessageBytes, Logger: logger})
	if err == nil {
		started.Log = log
	}
	return started, err
}

// StopIdle closes the binders that wait for a case.
func (r *Rig) StopIdle(ctx context.Context) {
	var stopping sync.WaitGroup
	for len(r.Idle) > 0 {
		idle := <-r.Idle
		// The case binder/close judges what Close returns.
		stopping.Go(func() { _ = idle.Stop(ctx, r.Patience) })
	}
	stopping.Wait()
}
