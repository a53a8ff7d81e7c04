// Package binders finds, launches and closes binders, and keeps their producers and consumers bound.
package binders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk"
)

// Set opens each configured binder when a binding first needs it. Set its fields before the first use.
type Set struct {
	Log *slog.Logger
	// Warn takes the warnings about a binder's options.
	Warn   func(...string)
	Linked map[string]sdk.Plugin
	// StandIn replaces every binder in tests, where the options of the real ones do not apply.
	StandIn *sdk.Plugin
	// Direction is set while both sides of each binding are checked, since no application says which it uses.
	Direction func(config.Binding) config.Direction

	config   *config.Config
	registry func() (*registry.Registry, error)

	mu     sync.Mutex
	byName map[string]*Binder
	// retries is set while a binder that could not be opened gets another try.
	retries, closed bool
}

// Binder is one configured binder.
type Binder struct {
	sdk.Binder
	// Unwrapped lacks what the host adds, and has the optional interfaces.
	Unwrapped sdk.Binder
	Config    config.Binder
	Spec      sdk.Spec
	// System is the longest of the binder's type names, which is the product's full name.
	System string
	// Transactional is set if its inputs commit their results and acks together.
	Transactional bool
	// Supervisor is nil for a linked binder.
	Supervisor *launcher.Supervisor

	standIn   bool
	direction func(config.Binding) config.Direction
	// lacksDelay is set on a stand-in for a binder that does not delay messages itself.
	lacksDelay bool
	// values are its options as they are set, with those that the host takes out.
	values sdk.Options
	// opened is closed once the other fields are set.
	opened chan struct{}
	err    error
}

// State is that of the plugin's process, and zero for a linked binder.
func (b *Binder) State() launcher.State {
	if b.Supervisor == nil {
		return launcher.State{}
	}
	return b.Supervisor.State()
}

// CheckDelay refuses a delay that an output with the given max-delay cannot provide.
func (b *Binder) CheckDelay(wait, limit time.Duration) error {
	switch {
	case wait < 0:
		return fmt.Errorf("a delay cannot be negative, and this one is %s", wait)
	case limit > 0 && wait > limit:
		return fmt.Errorf("the delay is %s, and producer.max-delay is %s", wait, limit)
	case limit == 0 && wait > 0 && (!b.Spec.Capabilities.Delay || b.lacksDelay):
		return fmt.Errorf("the %s binder cannot delay a message by itself; set producer.max-delay, as in 7d, and the host does", b.Config.Type)
	}
	return nil
}

// NewSet returns a set that has opened nothing.
func NewSet(cfg *config.Config) *Set {
	return &Set{
		config: cfg, retries: true, Linked: map[string]sdk.Plugin{}, byName: map[string]*Binder{},
		registry: sync.OnceValues(func() (*registry.Registry, error) { return registry.Load(cfg.Registry, cfg.Dirs) }),
	}
}

// RetryFailures says whether a binder that cannot be opened is tried again for
// the next binding. While a host starts, one failure should serve them all.
func (s *Set) RetryFailures(retries bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retries = retries
}

// Of returns the binder of a binding, open.
func (s *Set) Of(ctx context.Context, binding config.Binding) (*Binder, error) {
	chosen, err := s.choose(binding)
	if err != nil {
		if s.StandIn == nil {
			return nil, err
		}
		chosen = config.Binder{Name: cmp.Or(binding.Binder, s.StandIn.Spec.Name), Type: s.StandIn.Spec.Name}
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, errors.New("the host has shut down")
	}
	b, known := s.byName[chosen.Name]
	if !known {
		b = &Binder{Config: chosen, standIn: s.StandIn != nil, direction: s.Direction, opened: make(chan struct{})}
		s.byName[chosen.Name] = b
	}
	s.mu.Unlock()
	if known {
		select {
		case <-b.opened:
			return b, b.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer close(b.opened)
	b.err = s.open(ctx, b)
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.err != nil && s.retries {
		delete(s.byName, chosen.Name)
	}
	return b, b.err
}

// Chooses reports whether the configuration settles on a binder for a binding.
func (s *Set) Chooses(binding config.Binding) bool {
	_, err := s.choose(binding)
	return err == nil
}

func (s *Set) choose(binding config.Binding) (config.Binder, error) {
	manifests, err := s.registry()
	if err != nil {
		return config.Binder{}, err
	}
	types := manifests.Types()
	for _, name := range slices.Sorted(maps.Keys(s.Linked)) {
		if !slices.ContainsFunc(types, func(names []string) bool { return names[0] == name }) {
			types = append(types, []string{name})
		}
	}
	return s.config.BinderFor(binding, types)
}

func (s *Set) open(ctx context.Context, b *Binder) error {
	settings := sdk.Config{Name: b.Config.Name, MaxMessageBytes: s.config.MaxMessageSize, Logger: s.Log.With("binder", b.Config.Name)}
	manifest, unknown := s.manifest(b.Config.Type) // a linked binder need not have one
	b.System = slices.MaxFunc(append([]string{b.Config.Type}, manifest.Types...), func(a, b string) int { return len(a) - len(b) })
	var err error
	plugin, linked := s.Linked[b.Config.Type]
	switch {
	case b.standIn:
		can := plugin.Spec.Capabilities
		if !linked {
			can.Delay, can.Expiry = !slices.Contains(manifest.Lacks, "delay"), !slices.Contains(manifest.Lacks, "expiry")
		}
		plugin = *s.StandIn
		b.lacksDelay, plugin.Spec.Capabilities.Expiry = !can.Delay, can.Expiry
	case linked:
	case unknown != nil:
		return unknown
	default:
		b.Supervisor, err = launcher.Supervise(ctx, manifest, settings.Logger)
		if err != nil {
			return err
		}
		plugin = sdk.Plugin{Spec: b.Supervisor.Spec(), Open: b.Supervisor.Open}
	}
	b.Spec = plugin.Spec
	var warnings []string
	if !b.standIn {
		b.values, warnings, err = b.Config.Options(b.Spec)
		settings.Options = serde.ForBinder(b.Spec.BinderOptions, b.values)
	}
	if err == nil {
		s.Warn(warnings...)
		b.Transactional = asksForTransactions(b.Spec, settings.Options)
		b.Binder, err = plugin.Open(ctx, settings)
		b.Unwrapped = b.Binder
	}
	if err != nil {
		if b.Supervisor != nil {
			_ = b.Supervisor.Stop(ctx) // it has done nothing that could be lost
		}
		return fmt.Errorf("binder %q: %w", b.Config.Name, err)
	}
	b.Binder = parking.Wrap(b.Binder, b.Spec)
	return nil
}

func (s *Set) manifest(binderType string) (registry.Manifest, error) {
	manifests, err := s.registry()
	if err != nil {
		return registry.Manifest{}, err
	}
	return manifests.Lookup(binderType)
}

// All returns the binders that are open, by name.
func (s *Set) All() (open []*Binder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		select {
		case <-s.byName[name].opened:
			if s.byName[name].err == nil {
				open = append(open, s.byName[name])
			}
		default:
		}
	}
	return open
}

// Close closes every binder, and opens no more. Its context is the grace period.
func (s *Set) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	all := slices.Collect(maps.Values(s.byName))
	s.mu.Unlock()
	ctx, cancel := Lingering(ctx)
	defer cancel()
	return StopAll(ctx, all, func(b *Binder, ctx context.Context) error {
		<-b.opened
		if b.err != nil {
			return nil
		}
		if err := b.Close(ctx); err != nil {
			return fmt.Errorf("closing binder %q: %w", b.Config.Name, err)
		}
		return nil
	})
}
