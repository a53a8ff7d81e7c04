//go:build linux

// Command chaos runs real applications on private brokers, breaks things, and checks that nothing
// was lost. See README.md. It runs on Linux, in its own folder.
package main

import (
	"cmp"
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
  upgrade   upgrade the applications from the release one by one, with faults in between
  check     check the journals in -dir again
  memory    peak memory with a stalled broker or handler, at a backlog of -messages and a tenth of it
  waiting   peak memory with -messages waiting for a retry (80,000 or more), and a tenth of them (40,000 or more)
  bindings  start-up and memory at 100 and 1,000 bindings
  soak      goroutines, descriptors and memory over -duration

Flags:`

var modes = map[string]func(*rig, context.Context) error{
	"faults": (*rig).chaos, "memory": (*rig).memory, "bindings": (*rig).bindings, "soak": (*rig).soak,
	"upgrade": (*rig).rollingUpgrade, "waiting": (*rig).waitingMemory,
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	o := options{out: os.Stdout, version: current}
	brokers := flag.String("broker", "", "the set-ups to use, one after another: "+setupNames()+"\n(default: all that have faults; in other modes rabbit,kafka)")
	flag.IntVar(&o.messages, "messages", 0, "the least messages to confirm (default: 10000, or the set-up's own number)")
	flag.IntVar(&o.faults, "faults", 0, "how many faults to inject in each set-up (default: its own number)")
	flag.IntVar(&o.rate, "rate", 0, "messages a second (default: the set-up's own)")
	flag.BoolFunc("released", "run the released host and plugins", func(string) error {
		o.version = released
		return nil
	})
	flag.Uint64Var(&o.seed, "seed", 1, "decides the faults' order, victims and lengths")
	flag.Func("only", "inject only these kinds of fault, separated by commas", func(list string) error {
		o.only = strings.Split(list, ",")
		for _, kind := range o.only {
			if injectors[kind] == nil && transactionFaults[kind] == nil {
				return fmt.Errorf("there is no fault %q", kind)
			}
		}
		return nil
	})
	flag.DurationVar(&o.gap, "gap", 200*time.Millisecond, "the calm before each fault")
	flag.DurationVar(&o.duration, "duration", 20*time.Minute, "the length of a soak")
	limit := flag.Duration("limit", 30*time.Minute, "give up on a set-up after this long")
	flag.StringVar(&o.bin, "bin", "", "use the programs in this folder, or build them there if it has none")
	flag.StringVar(&o.dir, "dir", "", "keep journals and logs here; by default only those of a failed run are kept")
	flag.Usage = func() {
		fmt.Fprintln(flag.CommandLine.Output(), help)
		flag.PrintDefaults()
	}
	flag.Parse()
	name := cmp.Or(flag.Arg(0), "faults")
	mode := modes[name]
	switch {
	case name == "check":
		return judge(o)
	case mode == nil || flag.NArg() > 1:
		return fmt.Errorf("unknown mode %q: flags come first, and -h lists the modes", strings.Join(flag.Args(), " "))
	case o.faults < 0 || o.rate < 0:
		return errors.New("-faults and -rate must not be negative")
	}
	chosen, err := o.choose(*brokers, name)
	if err != nil {
		return err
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
	if err := o.version.build(ctx, o.bin); err != nil {
		return err
	}
	for _, o.setup = range chosen {
		err = errors.Join(err, runOn(ctx, o, *limit, mode))
	}
	return err
}

func setupNames() string {
	var names []string
	for _, s := range setups {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

// choose returns the set-ups in a list of names that have something to do in a mode.
func (o options) choose(list, mode string) (chosen []setup, _ error) {
	if list == "" && mode == "faults" {
		list = setupNames()
	}
	for name := range strings.SplitSeq(cmp.Or(list, "rabbit,kafka"), ",") {
		s, found := setupNamed(strings.TrimSpace(name))
		o.setup = s
		switch {
		case !found:
			return nil, fmt.Errorf("there is no set-up %q: use %s", name, setupNames())
		case mode == "faults" && len(o.kinds()) == 0 && (!s.scales || len(o.only) > 0):
			continue
		case s.run != nil && mode != "faults":
			return nil, fmt.Errorf("the set-up %s suits only the mode faults", s.name)
		case s.binder == memory && mode != "bindings":
			return nil, errors.New("processes cannot share the memory binder, so it suits only the mode bindings")
		case s.nodes > 1 && (mode == "soak" || mode == "upgrade"):
			return nil, fmt.Errorf("the mode %s cuts connections, which needs a set-up with one node", mode)
		}
		chosen = append(chosen, s)
	}
	if len(chosen) == 0 {
		return nil, errors.New("those set-ups have none of those faults")
	}
	return chosen, nil
}

func runOn(ctx context.Context, o options, limit time.Duration, mode func(*rig, context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	keep := o.dir != ""
	if o.dir, err = os.MkdirTemp(o.dir, "chaos-"+o.setup.name); err != nil {
		return err
	}
	fmt.Fprintf(o.out, "%s, seed %d, in %s\n", o.setup.name, o.seed, o.dir)
	began := time.Now()
	err = withRig(ctx, o, mode)
	fmt.Fprintf(o.out, "%s took %v\n\n", o.setup.name, time.Since(began).Round(time.Second))
	if err != nil {
		return fmt.Errorf("%s: %w\nThe journals and logs are in %s", o.setup.name, err, o.dir)
	}
	if keep {
		return nil
	}
	return os.RemoveAll(o.dir)
}
