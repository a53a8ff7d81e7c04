package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
)

// previewLength is how much of a payload a listing shows.
const previewLength = 200

// dlqCommand completes a command that acts on the parked messages which its flags select.
func (a *app) dlqCommand(cmd *cobra.Command, act func(context.Context, *parked) error) *cobra.Command {
	var filter parkedFilter
	var group string
	flags := cmd.Flags()
	flags.StringVarP(&group, "group", "g", "", "those that the group `NAME` parked (default: the binding's group)")
	flags.StringVar(&filter.reason, "reason", "", "only those whose reason contains `TEXT`")
	flags.StringVar(&filter.payload, "payload", "", "only those whose payload contains `TEXT`")
	flags.StringArrayVar(&filter.headers, "header", nil, "only those with the header `NAME[=VALUE]` (repeatable)")
	flags.IntVarP(&filter.count, "count", "n", 0, "only the first `N` that match")
	cmd.Args, cmd.ValidArgsFunction = oneArgument(nameArgument), a.completeNames
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A variable that a script forgot to set must not select everything.
		for _, name := range []string{"group", "reason", "payload"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return usagef("--%s is empty; give it a value, or leave it out", name)
			}
		}
		if err := checkCount(cmd, filter.count); err != nil {
			return err
		}
		p, err := a.openParked(cmd.Context(), args[0], group, filter)
		if err != nil {
			return err
		}
		return errors.Join(act(cmd.Context(), p), p.host.Shutdown(context.WithoutCancel(cmd.Context())))
	}
	return cmd
}

func (a *app) dlqListCommand() *cobra.Command {
	var asJSON bool
	cmd := a.dlqCommand(&cobra.Command{
		Use:   "list NAME",
		Short: "Show parked messages with their reasons, and leave them parked",
		Example: `  streamhost dlq list orders-in
  streamhost dlq list orders --group billing --reason timeout --json`,
	}, func(ctx context.Context, p *parked) error { return a.listParked(ctx, p, asJSON) })
	cmd.Flags().BoolVar(&asJSON, "json", false, `print a line as tail --json does, with "reason"`)
	return cmd
}

func (a *app) listParked(ctx context.Context, p *parked, asJSON bool) error {
	format := lineFormat{terminal: !asJSON || isTerminal(os.Stdout)}
	out := bufio.NewWriter(stdout{})
	found, err := p.visit(ctx, core.Keep, func(m *core.ParkedMessage) (err error) {
		line := out.AvailableBuffer()
		if asJSON {
			line = appendRecord(line, &m.Message, m.Reason)
		} else {
			line = fmt.Appendf(line, "%s\t%s", preview(m.Reason), preview(string(m.Payload)))
		}
		_, err = out.Write(format.endLine(line, 0))
		return err
	})
	if err := errors.Join(err, out.Flush()); err != nil {
		return err
	}
	a.console.say("%s", p.describe(found))
	return nil
}

func preview(text string) string {
	short := fmt.Sprintf("%.*s", previewLength, text)
	if len(short) < len(text) {
		short += "…"
	}
	return strings.ReplaceAll(short, "\t", `\t`)
}

func (a *app) dlqReplayCommand() *cobra.Command {
	var yes, toSource bool
	var rate float64
	cmd := a.dlqCommand(&cobra.Command{
		Use:   "replay NAME",
		Short: "Return parked messages to the group that failed them",
		Long: `Return parked messages to the group that failed them, and to no other. Each is
removed only once its new copy is confirmed. Where no streamhost member is known
to read the group, the replay is refused; --to-source reaches such a group.`,
		Example: `  streamhost dlq replay orders-in
  streamhost dlq replay orders-in --reason timeout --count 100
  streamhost dlq replay orders --group legacy --to-source --yes`,
	}, func(ctx context.Context, p *parked) error {
		if rate > 0 {
			p.gap = time.Duration(float64(time.Second) / rate)
		}
		if toSource {
			a.console.say("--to-source writes to %q itself, so other groups may handle the messages again", p.Destination)
			return a.changeParked(ctx, p, core.ReplayToSource, "replay", "replayed", !yes)
		}
		err := a.changeParked(ctx, p, core.Replay, "replay", "replayed", false)
		if errors.Is(err, core.ErrNoReader) {
			return fmt.Errorf("%w; run the group on this version of streamhost first, or add --to-source to write to %q, where every group reads",
				err, p.Destination)
		}
		return err
	})
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if valid := rate >= 0.001; cmd.Flags().Changed("rate") && !valid {
			return usagef("--rate must be a number of messages a second, from 0.001")
		}
		return nil
	}
	cmd.Flags().Float64Var(&rate, "rate", 0, "replay at most `N` messages a second")
	cmd.Flags().BoolVar(&toSource, "to-source", false, "write to the destination that all groups read, after asking")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *app) dlqPurgeCommand() *cobra.Command {
	var yes bool
	cmd := a.dlqCommand(&cobra.Command{
		Use:   "purge NAME",
		Short: "Delete parked messages for good, after asking",
		Example: `  streamhost dlq purge orders-in
  streamhost dlq purge orders-in --header tenant=test --yes`,
	}, func(ctx context.Context, p *parked) error {
		return a.changeParked(ctx, p, core.Purge, "purge", "purged", !yes)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *app) changeParked(ctx context.Context, p *parked, verdict core.Verdict, verb, done string, ask bool) error {
	if ask {
		if !isTerminal(os.Stdin) {
			return usagef("%s asks first, and standard input is not a terminal; add --yes to go ahead", verb)
		}
		found, err := p.visit(ctx, core.Keep, nil)
		if err != nil {
			return err
		} else if found == 0 {
			a.console.say("%s", p.describe(0))
			return nil
		}
		if err := a.console.confirm(ctx, fmt.Sprintf("Really %s %s?", verb, p.describe(found))); err != nil {
			return err
		}
		p.filter.count = found // the answer does not cover what is parked meanwhile
	}
	changed, err := p.visit(ctx, verdict, nil)
	if err != nil && changed > 0 && !errors.Is(err, core.ErrNoReader) {
		a.console.say("stopped after at most %s; the others stay parked", counted(changed, "message"))
	}
	if err == nil {
		_, err = fmt.Fprintln(stdout{}, done, visible(p.describe(changed)))
	}
	return err
}
