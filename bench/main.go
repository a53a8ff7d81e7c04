// Command bench times streamhost against its peers on real brokers. docs/benchmarks.md has the method.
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
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
)

const (
	outDir         = "out"
	workerArgument = "worker"
	runSeconds     = 0.8
)

type options struct {
	scenario, contestant               regexp.Regexp
	rounds, callers                    int
	scale                              float64
	wide, list, write, profile, linked bool
	set                                []string
}

// experiment is true if the flags change the field or make runs too short, so that the figures must not be kept.
func (o *options) experiment() bool {
	return o.contestant.String() != "" || o.profile || o.linked || o.callers > 0 || len(o.set) > 0 || o.scale < 0.5
}

func main() {
	run := harness
	if slices.Equal(os.Args[1:], []string{workerArgument}) {
		run = work
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func harness() error {
	var o options
	everything := regexp.MustCompile("")
	flag.TextVar(&o.scenario, "scenario", everything, "run the scenarios that match this `regexp`")
	flag.TextVar(&o.contestant, "contestant", everything, "run the contestants, or wide cases, that match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 0, "how often each contestant runs (default 5, or 1 with -wide)")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the length of each run and warm-up")
	flag.BoolVar(&o.wide, "wide", false, "time streamhost's features, sizes and commands instead")
	flag.BoolVar(&o.list, "list", false, "list the scenarios and contestants, and run nothing")
	flag.BoolVar(&o.write, "write", false, "afterwards, write all kept figures into docs/benchmarks.md and its chart")
	flag.BoolVar(&o.profile, "profile", false, "write a CPU profile of each Go application's timed part to out/profiles")
	flag.BoolVar(&o.linked, "linked", false, "link streamhost's binder, so that a profile covers it")
	flag.IntVar(&o.callers, "callers", 0, "how many callers the peers pipeline with, instead of their own number")
	flag.Func("set", "a `key=value` under spring.cloud.stream, for streamhost and Spring; repeatable", func(pair string) error {
		o.set = append(o.set, pair)
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 || o.scale <= 0 || o.rounds < 0 {
		return errors.New("takes only flags, with a positive -scale and -rounds; see -help")
	}
	chosen, err := o.choose()
	if err != nil {
		return err
	}
	if o.list {
		for _, s := range chosen {
			fmt.Println(s.name)
			for _, c := range s.contestants {
				fmt.Println("   ", c.name)
			}
		}
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	kept, err := loadRecord()
	if err != nil {
		return err
	}
	if len(chosen) > 0 {
		err = o.runAll(ctx, chosen, kept)
	}
	if o.write && err == nil {
		return kept.writePage()
	}
	return err
}

func (o *options) choose() ([]scenario, error) {
	all := scenarios()
	if o.wide {
		all = wideScenarios()
	}
	var chosen []scenario
	for _, s := range all {
		first := s.contestants[0]
		s.contestants = slices.DeleteFunc(s.contestants, func(c contestant) bool { return !o.contestant.MatchString(c.name) })
		if !o.scenario.MatchString(s.name) || len(s.contestants) == 0 {
			continue
		}
		if o.wide && s.contestants[0].name != first.name {
			s.contestants = slices.Insert(s.contestants, 0, first) // the plain case, to compare with
		}
		// Without its variable, a client would try a broker's default address.
		variable := testbroker.Variable(first.job.Broker)
		if variable != "" && os.Getenv(variable) == "" && !o.list {
			return nil, fmt.Errorf("%s is not set: use make bench, or make brokers-up and source .brokers/env", variable)
		}
		chosen = append(chosen, s)
	}
	if len(chosen) == 0 && !o.write {
		return nil, errors.New("nothing matches; -list shows the names")
	}
	return chosen, nil
}

func (o *options) runAll(ctx context.Context, chosen []scenario, kept *record) error {
	began := time.Now()
	fmt.Println("Building...")
	r, err := newRig(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(outDir, "profiles"), 0o750); err != nil {
		return err
	}
	var failures error
	now := newRecord()
	for i, s := range chosen {
		fmt.Printf("\n[%d/%d, %s] %s\n", i+1, len(chosen), time.Since(began).Round(time.Second), s.name)
		runs, err := withRegistry(ctx, s, func() (runs, error) { return o.runScenario(ctx, r, s) })
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		now.Runs[s.name] = runs
		for _, c := range compare(s, runs) {
			fmt.Printf("  => %s: %.2fx %s (target %g)\n", c.Scenario, c.Ratio, c.Baseline, c.Target)
		}
		failures = errors.Join(failures, err)
		if o.experiment() {
			continue
		}
		// A failed contestant would flatter the rest, so such a scenario has no figures.
		kept.Runs[s.name] = runs
		if err != nil {
			delete(kept.Runs, s.name)
		}
		if err := kept.save(); err != nil {
			return err
		}
	}
	if o.wide {
		fmt.Print("\n", now.gapTable(15).text())
	} else {
		fmt.Print("\n", targetTable(now.comparisons()).text())
	}
	fmt.Printf("\nTook %s.\n", time.Since(began).Round(time.Second))
	return failures
}

var notInFileNames = regexp.MustCompile(`[^a-z0-9]+`)

func (o *options) runner(r *rig, s scenario, c contestant) *runner {
	j, span := c.job, runSeconds*o.scale
	if o.wide && !j.exits() { // where a start counts, a longer run dilutes it
		span /= 2
	}
	if s.paced {
		j.Paced = max(1, int(pacedRate*span))
	}
	j.Set = slices.Concat(j.Set, o.set)
	j.Linked = j.Linked || o.linked
	if o.callers > 0 && c.emulates {
		j.Callers = o.callers
	}
	if o.profile {
		name := notInFileNames.ReplaceAllString(strings.ToLower(s.name+" "+c.name), "-")
		j.Profile = filepath.Join(r.dir, "..", "profiles", name+".pprof")
	}
	return &runner{rig: r, job: j, span: span}
}

// runScenario interleaves the contestants, and starts each round with another.
func (o *options) runScenario(ctx context.Context, r *rig, s scenario) (all runs, failures error) {
	rounds := cmp.Or(o.rounds, s.mostRounds, map[bool]int{false: 5, true: 1}[o.wide])
	runners := make([]*runner, len(s.contestants))
	for i, c := range s.contestants {
		runners[i] = o.runner(r, s, c)
	}
	all = runs{}
	for round := range rounds {
		for turn := range runners {
			i := (turn + round) % len(runners)
			c := s.contestants[i]
			if ctx.Err() != nil || runners[i] == nil || round > 0 && !s.everyRound(c) && o.contestant.String() == "" {
				continue
			}
			fmt.Printf("  %d %-36s", round+1, c.name)
			f, err := runners[i].measure(ctx)
			if err != nil {
				fmt.Println("FAILED:", err)
				failures = errors.Join(failures, fmt.Errorf("%s: %s failed", s.name, c.name))
				runners[i] = nil
				continue
			}
			all[c.name] = append(all[c.name], f)
			fmt.Print(progress(c.job, f))
			if share, ok := shareOfPlain(s, c, all); ok && o.wide {
				fmt.Printf("  %5.2f of plain", share)
			}
			fmt.Println()
		}
	}
	for _, runner := range runners {
		if runner != nil {
			failures = errors.Join(failures, runner.release())
		}
	}
	return all, failures
}

func progress(j job, f figures) string {
	if j.Cold {
		return fmt.Sprintf("%9.0f ms", f.Seconds*1e3)
	}
	text := fmt.Sprintf("%9s/s %7s µs CPU %5.0f MiB %6.1f allocs", thousands(f.rate()), short(f.CPU), f.Memory, f.Allocations)
	if f.P99 > 0 {
		text += fmt.Sprintf("  p50 %s p99 %s ms", short(f.P50), short(f.P99))
	}
	return text
}
