package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
)

// smallCount is the largest --count that also limits what is fetched ahead.
const smallCount = 1024

type tailFlags struct {
	group  string
	since  string
	count  int
	idle   time.Duration
	asJSON bool
}

func (a *app) tailCommand() *cobra.Command {
	var flags tailFlags
	cmd := &cobra.Command{
		Use:   "tail NAME",
		Short: "Print messages as they arrive",
		Long: `Print the messages of a binding, or else a destination, a payload a line.

Without --group, tail gets its own copy of what is sent from now on, and takes
nothing from any group, not even the binding's. With --group it joins that group
and consumes its messages, acking only those that it has written.

It says "subscribed" on standard error once no new message can be missed.`,
		Example: `  streamhost tail orders
  streamhost tail orders --group audit --count 100 > batch.jsonl
  streamhost tail orders --since -2h --idle 2s
  streamhost tail orders --json | jq .headers`,
		Args:              oneArgument(nameArgument),
		ValidArgsFunction: a.completeNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkCount(cmd, flags.count); err != nil {
				return err
			}
			if flags.idle < 0 {
				return usagef("--idle cannot be negative")
			}
			if cmd.Flags().Changed("since") {
				at, err := parseWhere("--since", flags.since, time.Now())
				if err != nil {
					return err
				} else if flags.group != "" {
					return usagef("--since joins no group; to move a group, use streamhost seek")
				}
				flags.since = at.UTC().Format(time.RFC3339Nano)
			}
			return a.tail(cmd.Context(), args[0], flags)
		},
	}
	cmd.Flags().StringVarP(&flags.group, "group", "g", "", "join the group `NAME`, and consume its messages")
	cmd.Flags().StringVar(&flags.since, "since", "", "read a log from `WHERE`: "+whereForms)
	cmd.Flags().IntVarP(&flags.count, "count", "n", 0, "exit after `N` messages")
	cmd.Flags().DurationVar(&flags.idle, "idle", 0, "exit when no message has come for this `TIME`, as in 5s")
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, `print each message as {"payload", "headers", "key", ...}`)
	return cmd
}

// checkCount keeps --count 0 from meaning everything.
func checkCount(cmd *cobra.Command, count int) error {
	if cmd.Flags().Changed("count") && count < 1 {
		return usagef("--count must be at least 1")
	}
	return nil
}

func (a *app) tail(ctx context.Context, name string, flags tailFlags) error {
	t, err := a.findTarget(ctx, name, nil)
	if err != nil {
		return err
	}
	ownGroup := t.Group
	t.asInput(flags.group)
	t.set("consumer.since", flags.since)
	if flags.count > 0 && flags.count <= smallCount {
		t.set("consumer.window", flags.count) // what is fetched ahead is kept from the other members
	}
	// A message that will not be printed waits for the shutdown, instead of going round again.
	t.set("consumer.back-off-initial-interval", "24h")
	t.set("consumer.back-off-max-interval", "24h")
	host, err := t.newHost()
	if err != nil {
		return err
	}
	format := &lineFormat{asJSON: flags.asJSON, terminal: isTerminal(os.Stdout), console: a.console}
	if format.terminal && flags == (tailFlags{asJSON: flags.asJSON}) { // it only watches, with no end
		format.sample = &sampler{console: a.console}
	}
	var pipe gauge
	if flags.group != "" { // a copy cannot be lost
		pipe = pipeGauge(os.Stdout)
	}
	p := newPrinter(format.appendLine, flags.count, pipe)
	core.Consume(host, t.Name, p.handle)
	if err := host.Start(ctx); err != nil {
		return err
	}
	t.warnIfPrivate()
	a.console.say("subscribed to %q %s", t.Destination, subscription(flags, ownGroup))
	if !format.terminal {
		defer a.console.progress(func() string { return fmt.Sprintf("%d printed", p.printed.Load()) })()
	}
	result := make(chan error, 1)
	go func() { result <- p.print(stdout{}, flags.idle) }()
	interrupted := false
	select {
	case err = <-result:
	case <-ctx.Done():
		interrupted = true
		p.close()
	}
	closing := host.Shutdown(context.WithoutCancel(ctx))
	if interrupted && closing == nil { // else the printer may be stuck in a write
		err = <-result
	}
	if errors.Is(err, errClosedPipe) {
		return cmp.Or(closing, err)
	}
	if printed := p.printed.Load(); err == nil && printed < int64(flags.count) {
		why := errInterrupted
		if !interrupted {
			why = fmt.Errorf("idle for %v", flags.idle)
		}
		err = fmt.Errorf("%w after %d of %s", why, printed, counted(flags.count, "message"))
	}
	return errors.Join(err, closing)
}

func subscription(flags tailFlags, ownGroup string) string {
	switch group := flags.group; {
	case flags.since != "" && flags.since != latest.Format(time.RFC3339Nano):
		return "for a copy of the messages since " + flags.since
	case group != "":
		return fmt.Sprintf("in the group %q, whose messages are consumed as they are printed", group)
	case ownGroup != "":
		return fmt.Sprintf("for a copy of new messages; the group %q keeps its own (to consume those, add --group %s)", ownGroup, ownGroup)
	default:
		return "for a copy of new messages"
	}
}
