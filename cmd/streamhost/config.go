package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

func (a *app) configShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Print the resolved configuration, with secrets hidden",
		Long:  "Print the bindings, and each setting with where it came from. Secrets are hidden,\nand no broker is contacted.",
		Example: `  streamhost config show -c application.yml --profile prod
  streamhost config show --json | jq .bindings`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			summary, err := a.summarize(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(summary)
			}
			defer a.warn(summary.Warnings)
			return printSummary(summary)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// summarize asks the plugins that it can start which of their options are secret.
func (a *app) summarize(ctx context.Context) (config.Summary, error) {
	cfg, err := a.load()
	if err != nil {
		return config.Summary{}, err
	}
	var specs []sdk.Spec
	if manifests, err := registry.Load(cfg.Registry, cfg.Dirs); err != nil {
		cfg.Warnings = append(cfg.Warnings, err.Error())
	} else {
		for _, binder := range a.describeAll(ctx, manifests) {
			specs = append(specs, binder.spec)
		}
	}
	return cfg.Summary(specs...), ctx.Err()
}

func printSummary(summary config.Summary) error {
	if len(summary.Profiles) > 0 {
		_, _ = fmt.Fprintf(stdout{}, "Profiles: %s\n\n", visible(strings.Join(summary.Profiles, ", ")))
	}
	bindings := [][]string{{"BINDING", "DESTINATION", "GROUP", "BINDER", "CONTENT TYPE"}}
	for _, name := range slices.Sorted(maps.Keys(summary.Bindings)) {
		b := summary.Bindings[name]
		bindings = append(bindings, []string{name, b.Destination, orEmpty(b.Group), orEmpty(b.Binder), b.ContentType})
	}
	if err := printTable(append(bindings, nil)); err != nil {
		return err
	}
	settings := [][]string{{"KEY", "VALUE", "FROM"}}
	for _, s := range summary.Settings {
		settings = append(settings, []string{s.Key, s.Value, s.Origin})
	}
	return printTable(settings)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func (a *app) configCheckCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Validate the configuration against each binder's options",
		Long:    "Validate the configuration against each binder's options, and compile its\nexpressions. The plugins are started, and no broker is contacted.",
		Example: "  streamhost config check -c application.yml --profile prod --strict",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.checkConfig(cmd.Context(), strict) },
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

func (a *app) checkConfig(ctx context.Context, strict bool) error {
	cfg, manifests, err := a.loadWithRegistry()
	if err != nil {
		return err
	}
	summary := cfg.Summary()
	if len(cfg.Dirs) == 0 && len(summary.Settings) == 0 {
		return errors.New("found no configuration; name a file with -c, or run this beside application.yml")
	}
	typeWarnings, err := cfg.CheckTypes(manifests.Types())
	warnings := cfg.Warnings
	if err == nil {
		warnings, err = a.checkBindings(ctx, cfg)
	}
	warnings = slices.Concat(warnings, typeWarnings)
	a.warn(warnings)
	if err != nil {
		return err
	}
	if strict && len(warnings) > 0 {
		return fmt.Errorf("%s, and --strict allows none", counted(len(warnings), "warning"))
	}
	_, err = fmt.Fprintf(stdout{}, "ok: %s, %s, %s\n",
		counted(len(summary.Bindings), "binding"), counted(len(cfg.Pipes), "pipe"), counted(len(warnings), "warning"))
	return err
}

// checkBindings is [core.Check], with the warnings that binders log as they open.
func (a *app) checkBindings(ctx context.Context, cfg *config.Config) ([]string, error) {
	var mu sync.Mutex
	var logged []string
	warnings, err := core.Check(ctx, cfg, core.WithLogger(a.logger(func(record slog.Record) bool {
		if record.Level != slog.LevelWarn {
			return false
		}
		text := record.Message
		for attr := range record.Attrs {
			text += " " + attr.String()
		}
		mu.Lock()
		defer mu.Unlock()
		logged = append(logged, text)
		return true
	})))
	mu.Lock()
	defer mu.Unlock()
	return append(warnings, logged...), err
}
