package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

// binders opens each configured binder when a binding first needs it.
type binders struct {
	host     *Host
	linked   map[string]sdk.Plugin
	registry func() (*registry.Registry, error)

	mu     sync.Mutex
	byName map[string]*binder
	closed bool
}

// binder is one configured binder.
type binder struct {
	config config.Binder
	// standIn is set in tests, where the options of the real binder do not apply.
	standIn bool

	// opened is closed once the fields below are set.
	opened     chan struct{}
	err        error
	spec       sdk.Spec
	types      []string
	supervisor *launcher.Supervisor // nil when linked
	warnings   []string
	sdk.Binder
}

func newBinders(h *Host) *binders {
	return &binders{
		host: h, linked: map[string]sdk.Plugin{}, byName: map[string]*binder{},
		registry: sync.OnceValues(func() (*registry.Registry, error) {
			return registry.Load(h.config.Registry, h.config.Dirs)
		}),
	}
}

// of returns the binder of a binding, open.
func (bs *binders) of(ctx context.Context, binding config.Binding) (*binder, error) {
	chosen, err := bs.choose(binding)
	if err != nil {
		return nil, err
	}
	bs.mu.Lock()
	if bs.closed {
		bs.mu.Unlock()
		return nil, errors.New("the host has shut down")
	}
	b, known := bs.byName[chosen.Name]
	if !known {
		b = &binder{config: chosen, standIn: bs.host.mode.Binder != nil, opened: make(chan struct{})}
		bs.byName[chosen.Name] = b
	}
	bs.mu.Unlock()
	if !known {
		// While the host starts or is checked, one failure serves all of the binder's bindings.
		if b.err = bs.open(ctx, b); b.err != nil && !bs.host.checking && !bs.host.isStarting() {
			bs.mu.Lock()
			delete(bs.byName, chosen.Name)
			bs.mu.Unlock()
		}
		close(b.opened)
	}
	<-b.opened
	return b, b.err
}

func (bs *binders) choose(binding config.Binding) (config.Binder, error) {
	chosen, err := bs.configured(binding)
	if standIn := bs.host.mode.Binder; standIn != nil && err != nil {
		return config.Binder{Name: cmp.Or(binding.Binder, standIn.Spec.Name), Type: standIn.Spec.Name}, nil
	}
	return chosen, err
}

func (bs *binders) configured(binding config.Binding) (config.Binder, error) {
	manifests, err := bs.registry()
	if err != nil {
		return config.Binder{}, err
	}
	types := manifests.Types()
	for _, name := range slices.Sorted(maps.Keys(bs.linked)) {
		if !slices.ContainsFunc(types, func(names []string) bool { return names[0] == name }) {
			types = append(types, []string{name})
		}
	}
	return bs.host.config.BinderFor(binding, types)
}

func (bs *binders) open(ctx context.Context, b *binder) (err error) {
	h := bs.host
	settings := sdk.Config{Name: b.config.Name, MaxMessageBytes: h.config.MaxMessageSize, Logger: h.log.With("binder", b.config.Name)}
	plugin, linked := bs.linked[b.config.Type]
	if b.standIn {
		plugin = *h.mode.Binder
	} else if !linked {
		if b.supervisor, err = bs.launch(ctx, b.config.Type, settings); err != nil {
			return err
		}
		plugin = sdk.Plugin{Spec: b.supervisor.Spec(), Open: b.supervisor.Open}
	}
	b.spec = plugin.Spec
	if manifests, err := bs.registry(); err == nil {
		manifest, _ := manifests.Lookup(b.config.Type) // a linked binder need not have one
		b.types = manifest.Types
	}
	if !b.standIn {
		settings.Options, b.warnings, err = b.config.Options(b.spec)
	}
	if err == nil {
		h.warn(b.warnings)
		b.Binder, err = plugin.Open(ctx, settings)
	}
	if err != nil {
		if b.supervisor != nil {
			_ = b.supervisor.Stop(ctx) // it has done nothing that could be lost
		}
		return fmt.Errorf("binder %q: %w", b.config.Name, err)
	}
	b.Binder = parking.Wrap(b.Binder, b.spec)
	return nil
}

func (bs *binders) launch(ctx context.Context, binderType string, settings sdk.Config) (*launcher.Supervisor, error) {
	manifests, err := bs.registry()
	if err != nil {
		return nil, err
	}
	manifest, err := manifests.Lookup(binderType)
	if err != nil {
		return nil, err
	}
	return launcher.Supervise(ctx, manifest, settings.Logger)
}

// all returns the binders that are open, by name.
func (bs *binders) all() []*binder {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	var open []*binder
	for _, name := range slices.Sorted(maps.Keys(bs.byName)) {
		select {
		case <-bs.byName[name].opened:
			if bs.byName[name].err == nil {
				open = append(open, bs.byName[name])
			}
		default:
		}
	}
	return open
}

func (bs *binders) close(ctx context.Context) error {
	bs.mu.Lock()
	bs.closed = true
	all := slices.Collect(maps.Values(bs.byName))
	bs.mu.Unlock()
	return stopAll(ctx, all)
}

func (b *binder) close(ctx context.Context) error {
	if <-b.opened; b.err != nil {
		return nil
	}
	ctx, cancel := lingering(ctx)
	defer cancel()
	if err := b.Close(ctx); err != nil {
		return fmt.Errorf("closing binder %q: %w", b.config.Name, err)
	}
	return nil
}

// bindingOptions is what a user has set for one side of a binding.
type bindingOptions struct {
	declared []sdk.Option
	values   sdk.Options
	warnings []string
}

func (b *binder) producerOptions(binding config.Binding) (o bindingOptions, err error) {
	if o.declared = b.spec.ProducerOptions; b.standIn {
		return o, nil
	}
	o.values, o.warnings, err = b.config.ProducerOptions(b.spec, binding.Name)
	return o, errors.Join(err, b.checkHeaderMode("producer", binding.Producer.HeaderMode))
}

func (b *binder) consumerOptions(binding config.Binding) (o bindingOptions, err error) {
	if o.declared = b.spec.ConsumerOptions; b.standIn {
		return o, nil
	}
	o.values, o.warnings, err = b.config.ConsumerOptions(b.spec, binding.Name)
	if binding.Consumer.HeaderMode == sdk.EmbeddedHeaders { // consumers read native headers in every mode
		err = errors.Join(err, b.checkHeaderMode("consumer", binding.Consumer.HeaderMode))
	}
	return o, err
}

func (b *binder) checkHeaderMode(side string, mode sdk.HeaderMode) error {
	if mode == sdk.EmbeddedHeaders && !b.spec.Capabilities.HeaderModes {
		return fmt.Errorf("%s.header-mode: the %s binder cannot embed headers; remove the setting", side, b.spec.Name)
	}
	return nil
}

// decodeRoles fills a struct whose option tags name roles instead of options.
func (o bindingOptions) decodeRoles(into any) error {
	byRole := sdk.Options{}
	for _, option := range o.declared {
		value, set := o.values[option.Name]
		if !set && option.Default != "" {
			value, _ = option.Normalize(option.Default)
		}
		if option.Role != "" && value != "" {
			byRole[string(option.Role)] = value
		}
	}
	return byRole.Decode(into)
}

func (h *Host) warn(warnings []string) {
	for _, warning := range warnings {
		if _, repeated := h.warned.LoadOrStore(warning, true); !repeated && !h.checking {
			h.log.Warn(warning)
		}
	}
}

func (o bindingOptions) nameOf(role sdk.Role) string {
	for _, option := range o.declared {
		if option.Role == role {
			return option.Name
		}
	}
	return ""
}
