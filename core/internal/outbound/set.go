// Package outbound builds messages, holds them within a window, sends them, and
// sends them again until their outcomes are known.
package outbound

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/core/internal/telemetry"
	"github.com/streamhost/streamhost/sdk"
)

// The failures of a send that only the host knows of.
var (
	ErrStopped     = fmt.Errorf("%w: stopped", sdk.ErrRefused)
	ErrUnconfirmed = errors.New("not confirmed")
	errShutDown    = fmt.Errorf("%w: the host has shut down", ErrStopped)
)

// Env is what a host gives its outputs. It does not change once the host starts.
type Env struct {
	Config    *config.Config
	Binders   *binders.Set
	Codec     *message.Codec
	Telemetry *telemetry.Provider
	// Started is closed when messages may flow, and Quit when the shutdown begins.
	Started, Quit <-chan struct{}

	// LadderBound is told of each output whose delayed messages the host must move.
	LadderBound func(*binders.Binder, sdk.ProducerSpec)
	// Delaying takes its place for a dynamic destination, before each delayed message.
	Delaying func(context.Context, *Output, time.Duration) error

	// These are the application's functions, by the names that they are registered under.
	Callbacks     map[string]func(m *sdk.Delivery, outcome error)
	PartitionKeys map[string]func(message.Message) (any, error)
	Selectors     map[string]func(key any, count int) int
	// Checking is set when there is no application, and so no such function.
	Checking bool
	// Storing is set when the host has an outbox.
	Storing bool
}

// Set is a host's outputs: those of bindings, and a cache of dynamic destinations.
type Set struct {
	// Middleware may change a finished message, and returns its id. It may be nil.
	Middleware func(ctx context.Context, o *Output, m *sdk.Message, id string) (string, error)
	Env
	// closed is closed, under the lock, once no more outputs are made.
	closed chan struct{}
	// known remembers the dynamic names that turned out to be bindings.
	known sync.Map
	// ending is set by BeginShutdown.
	ending atomic.Bool

	mu       sync.Mutex
	bindings map[string]*Output
	dynamic  []*Output // least recently used first
	evicted  sync.WaitGroup
}

// NewSet returns a set without outputs.
func NewSet(env Env) *Set {
	return &Set{Env: env, bindings: map[string]*Output{}, closed: make(chan struct{})}
}

// Named returns the output for a name in code, and makes it on first use.
func (s *Set) Named(name string, suffixed plan.Naming) (*Output, error) {
	planned, err := plan.ResolveOutput(s.Config, name, suffixed)
	if err != nil {
		return nil, err
	}
	return s.Get(planned)
}

// Get returns a binding's output, and makes it on first use.
func (s *Set) Get(planned plan.Output) (*Output, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(planned)
}

func (s *Set) get(planned plan.Output) (*Output, error) {
	name := planned.Binding.Name
	if s.bindings[name] == nil {
		if isClosed(s.closed) {
			return nil, errShutDown
		}
		s.bindings[name] = s.newOutput(planned)
	}
	return s.bindings[name], nil
}

// Bindings returns the outputs that are not dynamic.
func (s *Set) Bindings() []*Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.bindings))
}

// All returns every output.
func (s *Set) All() []*Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(slices.Clone(s.dynamic), maps.Values(s.bindings))
}

// Send is [Output.Send] for a name that is known only at run time.
func (s *Set) Send(ctx context.Context, name string, payload Payload, options []Option) error {
	out, err := s.acquire(name, "")
	if err != nil {
		return err
	}
	defer out.release()
	return out.Send(ctx, payload, options)
}

// acquire returns the output for a name, which stays bound until it is released.
func (s *Set) acquire(name, binder string) (*Output, error) {
	if known, ok := s.known.Load(name); ok {
		return known.(*Output), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(s.closed) {
		return nil, errShutDown
	}
	key := dynamicKey{name, binder}
	if at := slices.IndexFunc(s.dynamic, func(o *Output) bool { return o.key == key }); at >= 0 {
		out := s.dynamic[at]
		out.users.Add(1)
		s.dynamic = append(slices.Delete(s.dynamic, at, at+1), out)
		return out, nil
	}
	planned, err := plan.ResolveOutput(s.Config, name, plan.IfConfigured)
	switch allowed := s.Config.DynamicDestinations; {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", sdk.ErrRefused, err)
	case planned.Binding.Declared || s.bindings[planned.Binding.Name] != nil:
		out, err := s.get(planned)
		s.known.Store(name, out)
		return out, err
	case len(allowed) > 0 && !slices.Contains(allowed, name):
		return nil, fmt.Errorf("%w: %q is not a binding, and is not listed in dynamic-destinations", sdk.ErrRefused, name)
	}
	if binder != "" {
		planned.Binding.Binder = binder
	}
	s.evict(s.Config.DynamicDestinationCacheSize - 1)
	out := s.newOutput(planned)
	out.key = key
	out.users.Add(1)
	s.dynamic = append(s.dynamic, out)
	return out, nil
}

type dynamicKey struct{ name, binder string }

// Dynamic reports whether the output stands for no binding.
func (o *Output) Dynamic() bool { return o.key.name != "" }

func (o *Output) release() {
	if o.Dynamic() {
		o.users.Add(-1)
	}
}

// evict closes only idle outputs, so that no message is lost or overtaken.
func (s *Set) evict(keep int) {
	excess := len(s.dynamic) - keep
	s.dynamic = slices.DeleteFunc(s.dynamic, func(out *Output) bool {
		if excess <= 0 || out.users.Load() > 0 || !out.buffer.empty() {
			return false
		}
		excess--
		s.evicted.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), s.Config.ShutdownGrace)
			defer cancel()
			if err := out.close(ctx); err != nil {
				out.Observer.Log.Warn("closing a dynamic destination", "error", err)
			}
		})
		return true
	})
}

// BeginShutdown keeps the results of the last handlers from waiting for a resume
// or start that will not come. The inputs must be stopping, so that this parks nothing.
func (s *Set) BeginShutdown() {
	s.ending.Store(true)
	for _, out := range s.Bindings() {
		out.buffer.update(func(b *buffer) {
			b.paused = false
			if b.state == stopped {
				b.state = closed
			}
		})
	}
}

// AwaitSends waits until the running outputs are empty.
func (s *Set) AwaitSends(ctx context.Context) {
	for _, out := range s.All() {
		if running, paused := out.State(); running && !paused {
			out.buffer.changed.Until(ctx, out.buffer.empty)
		}
	}
}

// Close drains and closes every output. Its context is the grace period.
func (s *Set) Close(ctx context.Context) error {
	s.mu.Lock()
	close(s.closed)
	s.mu.Unlock()
	defer binders.Wait(ctx, &s.evicted)
	return binders.StopAll(ctx, s.All(), (*Output).close)
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
