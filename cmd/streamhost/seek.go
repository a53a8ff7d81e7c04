package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
)

const whereForms = "earliest, latest, a time such as 2026-03-01T08:00:00Z, or -2h for two hours ago"

// latest lies past every message, whatever its sender's clock said.
var latest = time.Date(2261, time.January, 1, 0, 0, 0, 0, time.UTC)

// parseWhere reads a place in a log.
func parseWhere(flag, text string, now time.Time) (time.Time, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return time.Unix(0, 0), nil
	case "latest":
		return latest, nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	ago, agoErr := parseSpan(text)
	_, numberErr := strconv.ParseInt(text, 10, 64)
	switch {
	case numberErr == nil:
		return at, usagef("%s takes no offset, since each partition has its own; want %s", flag, whereForms)
	case agoErr == nil && ago > 0:
		return at, usagef("%s %s lies in the future; for the past, write -%s", flag, text, strings.TrimPrefix(text, "+"))
	case agoErr == nil:
		at = now.Add(ago)
	case err != nil:
		return at, usagef("%s %q: want %s; a time needs its zone", flag, text, whereForms)
	case at.After(now):
		return at, usagef("%s %s lies in the future; for the end of the log, write latest", flag, text)
	}
	return time.UnixMilli(max(at.UnixMilli(), 0)), nil
}

// parseSpan reads a duration, or a number of days.
func parseSpan(text string) (time.Duration, error) {
	if days, err := strconv.ParseInt(strings.TrimSuffix(text, "d"), 10, 32); err == nil {
		text = fmt.Sprint(24*days, "h")
	}
	return time.ParseDuration(text)
}

func (a *app) seekCommand() *cobra.Command {
	var group, where string
	var yes bool
	cmd := &cobra.Command{
		Use:   "seek NAME --to WHERE",
		Short: "Move a group to another place in a log, after asking",
		Long: `Move a group to another place in a log, so that it handles messages again or
skips them. It shows the move and asks first. The group's members must be stopped.`,
		Example: `  streamhost seek orders-in --to -24h
  streamhost seek orders --group billing --to latest --yes`,
		Args:              oneArgument(nameArgument),
		ValidArgsFunction: a.completeNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			at, err := parseWhere("--to", where, time.Now())
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			return a.withGroup(ctx, args[0], group, func(t *target, host *core.Host) error {
				err := host.Seek(ctx, t.Name, at, func(from, to []core.Position) error {
					summary, err := printMoves(from, to)
					switch {
					case err != nil || yes:
						return err
					case !isTerminal(os.Stdin):
						return usagef("seek asks first, and standard input is not a terminal; add --yes to go ahead")
					}
					return a.console.confirm(ctx, fmt.Sprintf("Really move the group %q, so that it %s?", t.Group, summary))
				})
				if err == nil {
					a.console.say("moved the group %q", t.Group)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVarP(&group, "group", "g", "", "the group `NAME`, if not the binding's")
	cmd.Flags().StringVar(&where, "to", "", "`WHERE`: "+whereForms)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func printMoves(from, to []core.Position) (summary string, _ error) {
	rows := [][]string{{"DESTINATION", "PARTITION", "FROM", "TO", "AGAIN", "SKIPPED"}}
	var again, skipped int64
	for i, p := range to {
		back, ahead := max(from[i].Offset-p.Offset, 0), max(p.Offset-from[i].Offset, 0)
		again, skipped = again+back, skipped+ahead
		rows = append(rows, []string{p.Destination, numberOrDash(p.Partition), fmt.Sprint(from[i].Offset), fmt.Sprint(p.Offset), fmt.Sprint(back), fmt.Sprint(ahead)})
	}
	return fmt.Sprintf("handles %s again and skips %d", counted(again, "message"), skipped), printTable(rows)
}
