//go:build linux

// Command chaos runs real applications on private brokers, breaks things, and checks that nothing
// was lost. See docs/faults.md. It runs on Linux, in its own folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const help = `Usage: go run . [flags] [mode]

Modes:
  faults    inject faults and check the journals (the default)
  check     check the journals in -dir again
  memory    peak memory with a stalled broker or handler, at a backlog of -messages and a tenth of it
  bindings  start-up and memory at 100 and 1,000 bindings
  soak      goroutines, descriptors and memory over -duration

Flags:`

var modes = map[string]func(*rig, context.Context) error{
	"": (*rig).chaos, "faults": (*rig).chaos, "memory": (*rig).memory, "bindings": (*rig).bindings, "soak": (*rig).soak,
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	o := options{out: os.Stdout}
	brokers := flag.String("broker", "rabbit,kafka", "the brokers to use, one after another; bindings also takes memory")
	flag.IntVar(&o.nodes, "nodes", 1, "1, or 3 for a cluster whose leaders are killed")
	flag.IntVar(&o.messages, "messages", 1_000_000, "the least messages to confirm")
	flag.IntVar(&o.faults, "faults", 200, "how many faults to inject")
	flag.IntVar(&o.rate, "rate", 4000, "messages a second")
	flag.Uint64Var(&o.seed, "seed", 1, "decides the faults' order, victims and lengths")
	flag.Func("only", "inject only these kinds of fault, separated by commas", func(list string) error {
		o.only = strings.Split(list, ",")
		return nil
	})
	flag.DurationVar(&o.gap, "gap", 200*time.Millisecond, "the calm before each fault")
	flag.DurationVar(&o.duration, "duration", 20*time.Minute, "the length of a soak")
	limit := flag.Duration("limit", 30*time.Minute, "give up on a broker after this long")
	flag.StringVar(&o.bin, "bin", "", "use the programs in this folder, or build them there if it has none")
	flag.StringVar(&o.dir, "dir", "", "keep journals and logs here; by default only those of a failed run are kept")
	flag.Usage = func() {
		fmt.Fprintln(flag.CommandLine.Output(), help)
		flag.PrintDefaults()
	}
	flag.Parse()
	mode := modes[flag.Arg(0)]
	switch {
	case flag.Arg(0) == "check":
		return judge(o)
	case mode == nil || flag.NArg() > 1:
		return fmt.Errorf("unknown mode %q: flags come first, and -h lists the modes", strings.Join(flag.Args(), " "))
	case o.nodes != 1 && (o.nodes != 3 || flag.Arg(0) == "soak"):
		return errors.New("-nodes must be 1, or 3 except in a soak")
	case o.faults < 0 || o.rate < 1:
		return errors.New("-rate must be positive, and -faults not negative")
	case strings.Contains(*brokers, memory) && flag.Arg(0) != "bindings":
		return errors.New("processes cannot share the memory binder, so it suits only the mode bindings")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.bin == "" {
		if o.bin, err = os.MkdirTemp("", "chaos-bin"); err != nil {
			return err
		}
		defer os.RemoveAll(o.bin)
	}
	if o.bin, err = filepath.Abs(o.bin); err != nil {
		return err
	}
	if _, missing := os.Stat(filepath.Join(o.bin, "app")); missing != nil {
		if err := build(ctx, o.bin); err != nil {
			return err
		}
	}
	for o.kind = range strings.SplitSeq(*brokers, ",") {
		err = errors.Join(err, runOn(ctx, o, *limit, mode))
	}
	return err
}

func runOn(ctx context.Context, o options, limit time.Duration, mode func(*rig, context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	keep := o.dir != ""
	if o.dir, err = os.MkdirTemp(o.dir, "chaos-"+filepath.Base(o.kind)); err != nil {
		return err
	}
	fmt.Fprintf(o.out, "%s, %d nodes, seed %d, in %s\n", o.kind, o.nodes, o.seed, o.dir)
	if err := withRig(ctx, o, mode); err != nil {
		return fmt.Errorf("%s: %w\nThe journals and logs are in %s", o.kind, err, o.dir)
	}
	if keep {
		return nil
	}
	return os.RemoveAll(o.dir)
}
