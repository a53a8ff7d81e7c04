package main

import (
	"context"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/launcher"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

// app holds what all commands share.
type app struct {
	files, profiles, pairs []string
	binder                 string
	verbose                bool
	console                *console
}

// load reads the configuration as the flags say, and then as more does.
func (a *app) load(more ...config.Option) (*config.Config, error) {
	return config.Load(append([]config.Option{
		config.Files(a.files...), config.Profiles(a.profiles...), config.Set(a.pairs...), config.DefaultBinder(a.binder),
	}, more...)...)
}

func (a *app) loadWithRegistry(more ...config.Option) (*config.Config, *registry.Registry, error) {
	cfg, err := a.load(more...)
	if err != nil {
		return nil, nil, err
	}
	manifests, err := registry.Load(cfg.Registry, cfg.Dirs)
	return cfg, manifests, err
}

// newHost leaves out the configuration's functions, which only its application has.
func (a *app) newHost(cfg *config.Config) (*core.Host, error) {
	cfg.Functions, cfg.RoutingExpression = nil, ""
	return core.New(cfg, core.WithLogger(a.logger(isNoNews)))
}

// describe starts a plugin only to ask for its spec.
func (a *app) describe(ctx context.Context, manifest registry.Manifest) (sdk.Spec, error) {
	log := slog.New(slog.DiscardHandler)
	if a.verbose {
		log = a.logger(nil)
	}
	process, err := launcher.Start(ctx, manifest, log)
	if err != nil {
		return sdk.Spec{}, err
	}
	defer process.Kill()
	return process.Spec(), nil
}

// plugin is the binder of a binding, and the program behind it.
type plugin struct {
	config.Binder
	manifest registry.Manifest
	spec     sdk.Spec
}

func (a *app) pluginFor(ctx context.Context, cfg *config.Config, manifests *registry.Registry, binding config.Binding) (p plugin, err error) {
	if p.Binder, err = cfg.BinderFor(binding, manifests.Types()); err != nil {
		return p, err
	}
	if p.manifest, err = manifests.Lookup(p.Type); err != nil {
		return p, err
	}
	p.spec, err = a.describe(ctx, p.manifest)
	return p, err
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.console.say("warning: %s", warning)
	}
}

func (a *app) completeNames(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	cfg, err := a.load()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return cfg.BindingNames(), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeBinders(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	cfg, manifests, err := a.loadWithRegistry()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return append(cfg.BinderNames(), slices.Concat(manifests.Types()...)...), cobra.ShellCompDirectiveNoFileComp
}
