package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
)

var errNoPipes = errors.New(`the configuration has no pipes; add one like this to application.yml, or name its file with -c:
  streamhost:
    pipes:
      copy:
        from: orders-in
        to: orders-out`)

func (a *app) runCommand() *cobra.Command {
	var admin adminFlags
	return admin.addTo(&cobra.Command{
		Use:   "run",
		Short: "Host the configuration's pipes",
		Long: `Host the configuration's pipes.

Each streamhost.pipes.<name> has from and to, and may have filter and transform
expressions. SIGTERM or Ctrl-C finishes the messages under way and exits 0.
A second one ends at once.`,
		Example: `  streamhost run -c pipes.yml
  streamhost run -c pipes.yml --profile prod
  streamhost run -c pipes.yml --admin 8080`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), &admin) },
	})
}

func (a *app) run(ctx context.Context, admin *adminFlags) error {
	cfg, err := a.load()
	if err != nil {
		return err
	}
	if len(cfg.Pipes) == 0 {
		a.warn(cfg.Warnings)
		return errNoPipes
	}
	host, err := a.newHost(cfg)
	if err != nil {
		return err
	}
	core.Pipes(host)
	stopAdmin, err := admin.serve(host, a.console)
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := host.Start(ctx); err != nil {
		return err
	}
	a.console.say("running %s: %s", counted(len(cfg.Pipes), "pipe"), strings.Join(slices.Sorted(maps.Keys(cfg.Pipes)), ", "))
	stop := a.console.progress(func() string { return totals(host) })
	<-ctx.Done()
	a.console.say("finishing the messages under way; a second signal ends at once")
	err = host.Shutdown(context.WithoutCancel(ctx))
	stop()
	a.console.say("stopped: %s", totals(host))
	return err
}

func totals(host *core.Host) string {
	var received, sent, parked int64
	for _, binding := range host.Bindings() {
		received, sent, parked = received+binding.Received, sent+binding.Confirmed, parked+binding.Parked
	}
	return fmt.Sprintf("%d received, %d sent, %d parked", received, sent, parked)
}
