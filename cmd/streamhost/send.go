package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

// A line of JSON may spend six bytes on each byte of its message, and has headers too.
const (
	jsonGrowth   = 6
	jsonOverhead = 8 << 20
)

func (a *app) sendCommand() *cobra.Command {
	var asJSON bool
	var delay string
	cmd := &cobra.Command{
		Use:   "send NAME",
		Short: "Send each line of standard input",
		Long: `Send each line of standard input to a binding, or else a destination.

A line is sent as it stands, unless the binding has a schema registry: then it is
JSON for the subject's latest schema. Blank lines are skipped. The exit code is 0
only when the broker has confirmed them all. The first line that fails stops
the command, which says how far it came.`,
		Example: `  streamhost send orders < orders.jsonl
  echo '{"payload":{"id":7},"key":"7","headers":{"try":2}}' | streamhost send orders --json
  streamhost tail orders --json | streamhost send orders-copy --json`,
		Args:              oneArgument(nameArgument),
		ValidArgsFunction: a.completeNames,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.send(cmd.Context(), args[0], asJSON, delay) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, `read each line as {"payload", "headers", "key"}`)
	cmd.Flags().StringVar(&delay, "delay", "", "hold each message back for this long, such as 5s or 2d")
	return cmd
}

func (a *app) send(ctx context.Context, name string, asJSON bool, delayFlag string) error {
	delay, err := parseDelay(delayFlag)
	if err != nil {
		return err
	}
	// A destination's max-delay is that of the binding which has one.
	t, err := a.findTarget(ctx, name, func(b config.Binding) bool { return delay > 0 && b.Group == "" && b.Producer.MaxDelay > 0 })
	if err != nil {
		return err
	}
	t.asOutput()
	host, err := t.newHost()
	if err != nil {
		return err
	}
	s := &sending{output: core.Output[[]byte](host, t.Name), asJSON: asJSON, delay: delay, limit: t.cfg.MaxMessageSize}
	if err := host.Start(ctx); err != nil {
		return err
	}
	t.warnIfPrivate()
	if isTerminal(os.Stdin) {
		a.console.say("type a message a line, and end with Ctrl-D")
	} else {
		defer a.console.progress(func() string { return fmt.Sprintf("%d confirmed", s.confirmed.Load()) })()
	}
	err = s.sendAll(ctx, os.Stdin)
	// Every outcome is known by now, and Shutdown would only repeat a failure.
	if closing := host.Shutdown(context.WithoutCancel(ctx)); err == nil && closing != nil {
		a.console.say("warning: %v", closing)
	}
	if delay > 0 && s.confirmed.Load() > 0 && !t.plugin.spec.Capabilities.Delay {
		a.console.say("note: the %s binder cannot delay by itself, so these arrive only while a host runs that has an output to %q with producer.max-delay",
			t.plugin.Type, t.Destination)
	}
	if err == nil && isTerminal(os.Stderr) {
		a.console.say("%s confirmed", counted(s.confirmed.Load(), "message"))
	}
	return err
}

// parseDelay reads a duration as the configuration does, except that it needs a unit.
func parseDelay(flag string) (time.Duration, error) {
	if flag == "" || flag == "0" {
		return 0, nil
	}
	text, _ := sdk.Option{Type: sdk.TypeDuration}.Normalize(flag)
	delay, err := time.ParseDuration(text)
	if err != nil || delay < 0 || strings.Trim(flag, "+0123456789") == "" {
		return 0, usagef("--delay: want a duration from 0 with its unit, such as 5s or 2d, not %q", flag)
	}
	return delay, nil
}

// sending is one run of send.
type sending struct {
	output *core.Sender[[]byte]
	asJSON bool
	delay  time.Duration
	limit  int

	confirmed atomic.Int64
	// failure is the outcome of the first line that failed.
	failure    error
	failedLine int
	// later counts the lines after it that were under way, and laterConfirmed those of them that arrived.
	later, laterConfirmed int64
	lastLine              int
}

type sentLine struct {
	number  int
	pending *core.Pending
}

func (s *sending) sendAll(ctx context.Context, input io.Reader) error {
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	sent := make(chan sentLine, 8192)
	var collecting sync.WaitGroup
	collecting.Go(func() { s.collect(context.WithoutCancel(ctx), sent, stopReading) })
	number, err := s.sendLines(reading, input, sent)
	close(sent)
	collecting.Wait()

	confirmed := s.confirmed.Load()
	switch {
	case s.later > 0:
		return fmt.Errorf("line %d: %w\n%s confirmed before it, and %d of the %d after it that were under way; nothing after line %d was sent",
			s.failedLine, s.failure, counted(confirmed-s.laterConfirmed, "message"), s.laterConfirmed, s.later, s.lastLine)
	case s.failure != nil:
		number, err = s.failedLine, s.failure
	case errors.Is(err, io.EOF):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %s confirmed; line %d and what follows was not sent", errInterrupted, counted(confirmed, "message"), number)
	}
	return fmt.Errorf("line %d: %w\n%s confirmed before it; nothing after it was sent", number, err, counted(confirmed, "message"))
}

// sendLines returns the number of the line at which it stopped, and why.
func (s *sending) sendLines(ctx context.Context, input io.Reader, sent chan<- sentLine) (int, error) {
	limit := s.limit
	if s.asJSON {
		limit = limit*jsonGrowth + jsonOverhead
	}
	lines := newLineReader(interruptible(ctx, input), limit)
	// An interrupt stops the reading, and leaves no send with an unknown outcome.
	sendCtx := context.WithoutCancel(ctx)
	for {
		payload, err := lines.next()
		var options []core.SendOption
		if err == nil && s.asJSON {
			payload, options, err = parseRecord(payload)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return lines.number, err
		}
		pending := s.output.SendAsync(sendCtx, payload, append([]core.SendOption{core.Delay(s.delay)}, options...)...)
		sent <- sentLine{lines.number, pending}
		if err := pending.Err(); err != nil {
			return lines.number, err
		}
	}
}

func (s *sending) collect(ctx context.Context, sent <-chan sentLine, stopReading func()) {
	for line := range sent {
		err := line.pending.Wait(ctx)
		if err == nil {
			s.confirmed.Add(1)
		}
		s.lastLine = line.number
		switch {
		case s.failure != nil:
			s.later++
			if err == nil {
				s.laterConfirmed++
			}
		case err != nil:
			s.failure, s.failedLine = err, line.number
			stopReading()
		}
	}
}
