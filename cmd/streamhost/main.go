// Command streamhost runs pipes, sends and shows messages, repairs parked ones,
// and checks configurations and binders.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/internal/garbage"
	"github.com/streamhost/streamhost/sdk"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
	exitClosedPipe  = 141
)

var errInterrupted = errors.New("interrupted")

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	garbage.CollectLess()
	a := &app{console: &console{file: os.Stderr}}
	root := a.rootCommand()
	ctx := a.watchSignals()
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
	case !parsed || errors.As(err, &usageError{}):
		a.console.say("%v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		os.Exit(exitUsage)
	case errors.Is(err, errClosedPipe):
		os.Exit(exitClosedPipe)
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		a.console.say("%v", errInterrupted)
		os.Exit(exitInterrupted)
	case errors.Is(err, errInterrupted):
		a.console.say("%v", err)
		os.Exit(exitInterrupted)
	default:
		a.console.say("%v", err)
		os.Exit(exitFailed)
	}
}

// watchSignals returns a context that the first SIGINT or SIGTERM ends. The second ends the program.
func (a *app) watchSignals() context.Context {
	// A closed pipe must fail the write instead of killing us, so that the last acks get out.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		cancel()
		<-signals
		a.console.say("ended at once; messages that were not acked go back to their groups")
		os.Exit(exitInterrupted)
	}()
	return ctx
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "streamhost",
		Short: "Carry messages between brokers, configured as in Spring Cloud Stream",
		Long: `Carry messages between brokers, configured as in Spring Cloud Stream.

Without -c, application.yml is read from the working folder and from ./config.
Data goes to standard output, and everything else to standard error.

Exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted, 141 output closed.`,
		Example: `  streamhost run -c pipes.yml
  streamhost send orders < orders.jsonl
  streamhost tail orders --count 10`,
		Version:       sdk.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(stdout{})
	flags := root.PersistentFlags()
	flags.StringArrayVarP(&a.files, "config", "c", nil, "read the configuration from `FILE` (repeatable)")
	flags.StringArrayVar(&a.profiles, "profile", nil, "activate the profile `NAME` (repeatable)")
	flags.StringArrayVar(&a.pairs, "set", nil, "override a setting with `key=value` (repeatable)")
	flags.StringVar(&a.binder, "binder", "", "use the binder `NAME` for bindings that name none")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log what the host and the plugins do")
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yml", "yaml", "properties")
	_ = root.RegisterFlagCompletionFunc("binder", a.completeBinders)
	root.AddCommand(
		a.runCommand(), a.sendCommand(), a.tailCommand(), a.lagCommand(), a.seekCommand(), a.conformanceCommand(), a.topologyCommand(),
		group("config", "Show or check the configuration", a.configShowCommand(), a.configCheckCommand()),
		group("binders", "List, register and scaffold binders", a.bindersListCommand(), a.bindersAddCommand(), a.bindersNewCommand()),
		group("dlq", "List, replay or purge parked messages", a.dlqListCommand(), a.dlqReplayCommand(), a.dlqPurgeCommand()),
	)
	return root
}

// group returns a command that only holds others. Left to itself, cobra would
// answer a misspelt one with help and exit code 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usagef("unknown command %q; did you mean %q?", args[0], near[0])
		}
		return usagef("unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

// oneArgument is cobra.ExactArgs(1) with an error that says what is wanted.
func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("%s takes one argument: %s", cmd.Name(), what)
		}
		return nil
	}
}
