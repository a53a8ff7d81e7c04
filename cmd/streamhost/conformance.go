package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/core/config"
)

// suiteBinding is the binding whose producer and consumer options the suite uses.
const suiteBinding = "conformance"

type conformanceFlags struct {
	conformance.Target
	restart, cut            string
	junit, markdown         string
	asJSON, quick, thorough bool
}

func (a *app) conformanceCommand() *cobra.Command {
	var f conformanceFlags
	cmd := &cobra.Command{
		Use:   "conformance TYPE",
		Short: "Check a binder against the specification",
		Long: `Check a binder against the specification, through its real program.

TYPE is a type of binder, or a binder in the configuration, which also gives
its options. The suite uses fresh destinations. It exits 1 if a case fails.`,
		Example: `  streamhost conformance memory
  streamhost conformance kafka -c test.yml --junit report.xml
  streamhost conformance rabbit -c test.yml --proxy addresses --restart ./restart-broker.sh`,
		Args:              oneArgument("a type of binder, as 'streamhost binders list' shows"),
		ValidArgsFunction: a.completeBinders,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := regexp.Compile(f.Run); err != nil {
				return usagef("--run: %w", err)
			}
			switch {
			case f.quick && f.thorough:
				return usagef("give --quick or --thorough, not both")
			case f.ProxyAt != "" && f.Proxy == "":
				return usagef("--proxy-at needs --proxy")
			case f.quick:
				f.Depth = conformance.Quick
			case f.thorough:
				f.Depth = conformance.Thorough
			}
			return a.conformance(cmd.Context(), args[0], f)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.asJSON, "json", false, "print the report as one JSON object")
	flags.StringVar(&f.junit, "junit", "", "also write the report to `FILE` as JUnit XML")
	flags.StringVar(&f.markdown, "markdown", "", "also write the report to `FILE` as Markdown")
	flags.StringVar(&f.Run, "run", "", "run only the cases whose ids match `REGEXP`")
	flags.Uint64Var(&f.Seed, "seed", 0, "repeat the model-based run of seed `N`")
	flags.BoolVar(&f.thorough, "thorough", false, "take larger sizes and longer waits, for up to ten minutes")
	flags.BoolVar(&f.quick, "quick", false, "take small sizes and no long waits, which gives no verdict")
	flags.StringVar(&f.Proxy, "proxy", "", "cut and stall connections to the address in the binder's `OPTION`")
	flags.StringVar(&f.ProxyAt, "proxy-at", "", "have that proxy listen at the `ADDRESS` which the broker advertises")
	flags.StringVar(&f.restart, "restart", "", "a shell `COMMAND` that restarts the broker and waits for it")
	flags.StringVar(&f.cut, "cut", "", "a shell `COMMAND` that breaks every connection to the broker, in place of the proxy")
	flags.DurationVar(&f.Patience, "patience", 0, "fail a case after this `TIME` without progress (default 30s)")
	flags.IntVar(&f.Parallel, "parallel", 0, "run `N` cases at once (default 12)")
	return cmd
}

func (a *app) conformance(ctx context.Context, binder string, f conformanceFlags) error {
	target, err := a.suiteTarget(ctx, binder, f)
	if err != nil {
		return err
	}
	var done, failed atomic.Int64
	target.Progress = func(result conformance.Result) {
		done.Add(1)
		if result.Status == conformance.Fail {
			failed.Add(1)
		}
		if !f.asJSON {
			_, _ = fmt.Fprintln(stdout{}, visible(result.String())) // the conclusion fails in the same way
		}
	}
	stop := func() {}
	if f.asJSON || !isTerminal(os.Stdout) {
		stop = a.console.progress(func() string { return fmt.Sprintf("%s done, %d failed", counted(done.Load(), "case"), failed.Load()) })
	}
	report, err := conformance.Run(ctx, target)
	stop()
	if report == nil {
		return err
	}
	write := report.WriteConclusion
	if f.asJSON {
		write = report.WriteJSON
	}
	err = errors.Join(err, writeFile(f.junit, report.WriteJUnit), writeFile(f.markdown, report.WriteMarkdown), write(stdout{}))
	if err == nil && report.Failed() {
		return fmt.Errorf("%s failed", counted(report.Count(conformance.Fail), "case"))
	}
	return err
}

func (a *app) suiteTarget(ctx context.Context, binder string, f conformanceFlags) (conformance.Target, error) {
	t := f.Target
	cfg, manifests, err := a.loadWithRegistry()
	if err != nil {
		return t, err
	}
	p, err := a.pluginFor(ctx, cfg, manifests, config.Binding{Name: suiteBinding, Binder: binder})
	if err != nil {
		return t, errors.New(strings.TrimPrefix(err.Error(), "binding "+suiteBinding+": "))
	}
	if t.Command, err = p.manifest.Program(); err != nil {
		return t, err
	}
	t.Args, t.Env, t.SHA256 = p.manifest.Args, p.manifest.Env, p.manifest.SHA256
	t.RestartBroker, t.CutConnections = shellCommand(f.restart), shellCommand(f.cut)
	if a.verbose {
		t.Logger = a.logger(nil)
	}
	var warnings [3][]string
	var errs [3]error
	t.Options, warnings[0], errs[0] = p.Options(p.spec)
	t.ProducerOptions, warnings[1], errs[1] = p.ProducerOptions(p.spec, suiteBinding)
	t.ConsumerOptions, warnings[2], errs[2] = p.ConsumerOptions(p.spec, suiteBinding)
	a.warn(slices.Concat(cfg.Warnings, slices.Concat(warnings[:]...)))
	return t, errors.Join(errs[:]...)
}

// shellCommand returns nil for an empty command.
func shellCommand(line string) func(context.Context) error {
	if line == "" {
		return nil
	}
	return func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", line)
		if runtime.GOOS == "windows" {
			cmd = exec.CommandContext(ctx, "cmd", "/C", line)
		}
		// Through a pipe, Run would wait for a broker that the command leaves running.
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		return cmd.Run()
	}
}

// writeFile does nothing for an empty path.
func writeFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
