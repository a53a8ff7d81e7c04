package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	watchInterval = 2 * time.Second
	// watchSamples smooths the rates, since a group commits in steps.
	watchSamples = 6
)

func (a *app) lagCommand() *cobra.Command {
	var group string
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "lag NAME",
		Short: "Show how many messages a group has not handled",
		Long: `Show how many messages a group has not handled, for each partition. It joins no
group and takes no message.`,
		Example: `  streamhost lag orders-in
  streamhost lag orders --group billing --watch`,
		Args:              oneArgument(nameArgument),
		ValidArgsFunction: a.completeNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withGroup(cmd.Context(), args[0], group, func(t *target, host *core.Host) error {
				if watch {
					return watchLag(cmd.Context(), t, host, asJSON)
				}
				positions, err := host.Lag(cmd.Context(), t.Name)
				if err != nil {
					return err
				} else if asJSON {
					return printJSON(lagOf(t.Group, positions))
				}
				return printLag(positions)
			})
		},
	}
	cmd.Flags().StringVarP(&group, "group", "g", "", "the group `NAME`, if not the binding's")
	cmd.Flags().BoolVar(&asJSON, "json", false, `print {"total", "partitions"}`)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print the total, its rate and the time to catch up, every two seconds")
	return cmd
}

// withGroup gives use a host that has not started, with an input for the group.
func (a *app) withGroup(ctx context.Context, name, group string, use func(*target, *core.Host) error) error {
	t, err := a.findTarget(ctx, name, readBy(group))
	if err != nil {
		return err
	}
	group = cmp.Or(group, t.Group)
	if group == "" {
		return usagef("%q names no group, so say which is meant: --group NAME", name)
	}
	t.asInput(group)
	t.warnIfPrivate()
	host, err := t.newHost()
	if err != nil {
		return err
	}
	err = use(t, host)
	return errors.Join(err, host.Shutdown(context.WithoutCancel(ctx)))
}

// readBy accepts the inputs of a group, or of any if it is empty.
func readBy(group string) func(config.Binding) bool {
	return func(b config.Binding) bool { return b.Group != "" && b.Group == cmp.Or(group, b.Group) }
}

type lag struct {
	Total      int64          `json:"total"`
	Partitions []partitionLag `json:"partitions"`
	// Under --watch: the change of the total in a second, and how long it then takes to reach zero.
	Change  *float64 `json:"changePerSecond,omitempty"`
	Seconds *float64 `json:"secondsToCatchUp,omitempty"`
}

type partitionLag struct {
	Destination string `json:"destination"`
	Group       string `json:"group"`
	Partition   *int   `json:"partition"`
	Backlog     int64  `json:"backlog"`
	Offset      *int64 `json:"offset,omitempty"`
	Consumers   int    `json:"consumers"`
	Owner       string `json:"owner,omitempty"`
}

func lagOf(group string, positions []core.Position) (l lag) {
	for _, p := range positions {
		each := partitionLag{Destination: p.Destination, Group: group, Backlog: p.Backlog, Consumers: p.Consumers, Owner: p.Owner}
		if p.Partition != core.NoPartition {
			each.Partition = &p.Partition
		}
		if p.Offset != sdk.NoOffset {
			each.Offset = &p.Offset
		}
		l.Total, l.Partitions = l.Total+p.Backlog, append(l.Partitions, each)
	}
	return l
}

func numberOrDash[N int | int64](n N) string {
	if n < 0 {
		return "-"
	}
	return fmt.Sprint(n)
}

func printLag(positions []core.Position) error {
	rows := [][]string{{"DESTINATION", "PARTITION", "OFFSET", "BACKLOG", "READ BY"}}
	for _, p := range positions {
		rows = append(rows, []string{p.Destination, numberOrDash(p.Partition), numberOrDash(p.Offset), fmt.Sprint(p.Backlog), cmp.Or(p.Owner, counted(p.Consumers, "consumer"))})
	}
	return printTable(append(rows, []string{"total", "", "", fmt.Sprint(lagOf("", positions).Total)}))
}

type lagSample struct {
	at    time.Time
	total int64
}

func watchLag(ctx context.Context, t *target, host *core.Host, asJSON bool) error {
	var samples []lagSample
	for watching := true; watching; watching = wake.Sleep(ctx, watchInterval) {
		positions, err := host.Lag(ctx, t.Name)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && samples == nil:
			return err
		case err != nil: // an outage is when people watch
			t.app.console.say("%v", err)
			continue
		}
		l, now := lagOf(t.Group, positions), time.Now()
		samples = append(samples[max(0, len(samples)-watchSamples+1):], lagSample{now, l.Total})
		l.extrapolate(samples[0], now)
		line := []byte(now.Format(time.TimeOnly) + "  " + l.trend())
		if asJSON {
			line, _ = json.Marshal(l, jsontext.AllowInvalidUTF8(true)) // its numbers are finite
		}
		if _, err := (stdout{}).Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return nil
}

func (l *lag) extrapolate(from lagSample, now time.Time) {
	if !now.After(from.at) {
		return
	}
	l.Change = new(float64(l.Total-from.total) / now.Sub(from.at).Seconds())
	if *l.Change < 0 {
		l.Seconds = new(float64(l.Total) / -*l.Change)
	}
}

func (l *lag) trend() string {
	total := counted(l.Total, "message")
	switch {
	case l.Total == 0:
		return "caught up"
	case l.Change == nil:
		return total
	case l.Seconds != nil:
		return fmt.Sprintf("%s, falling by %.1f a second; caught up in about %s", total, -*l.Change, time.Duration(min(*l.Seconds+1, 1e9))*time.Second)
	case *l.Change > 0:
		return fmt.Sprintf("%s, growing by %.1f a second", total, *l.Change)
	}
	return total + ", not falling"
}
