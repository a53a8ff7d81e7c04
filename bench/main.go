// Command bench times streamhost against its peers on real brokers. README.md has the method.
package main

import (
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
)

const outDir = "out"

type options struct {
	scenario, contestant regexp.Regexp
	rounds               int
	scale                float64
	list, profile, keep  bool
	set                  []string
}

// experiment is true if the flags change the field or shorten the runs, so that the figures are not kept.
func (o *options) experiment() bool { return !o.keep && (o.profile || len(o.set) > 0 || o.scale < 1) }

func main() {
	var o options
	everything := regexp.MustCompile("")
	flag.TextVar(&o.scenario, "scenario", everything, "run the scenarios that match this `regexp`")
	flag.TextVar(&o.contestant, "contestant", everything, "run the contestants that match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 1, "how often each contestant runs")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the length of each run, and its backlog")
	flag.BoolVar(&o.list, "list", false, "list the scenarios and contestants, and run nothing")
	flag.BoolVar(&o.profile, "profile", false, "write a CPU profile of each Go worker to out/profiles")
	flag.BoolVar(&o.keep, "keep", false, "keep the figures in spite of -profile, -set or a -scale below 1")
	flag.Func("set", "a further `key=value` under spring.cloud.stream, for streamhost and Spring; repeatable", func(pair string) error {
		o.set = append(o.set, pair)
		return nil
	})
	flag.Parse()
	if err := o.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o *options) run() error {
	if flag.NArg() > 0 || o.scale <= 0 || o.rounds < 1 {
		return errors.New("takes only flags, with a positive -scale and -rounds; see -help")
	}
	chosen := o.choose()
	if len(chosen) == 0 {
		return errors.New("nothing matches; -list shows the names")
	}
	if o.list {
		for _, s := range chosen {
			var names []string
			for _, c := range s.contestants {
				names = append(names, c.name)
			}
			fmt.Printf("%-44s %s\n", s.name, strings.Join(names, " | "))
		}
	}
	fmt.Printf("%d scenarios, about %s on two idle cores.\n", len(chosen), estimate(chosen, o.rounds).Round(10*time.Second))
	if o.list {
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return o.runAll(ctx, chosen)
}

var notInFileNames = regexp.MustCompile(`[^a-z0-9]+`)

// choose applies the flags to the scenarios.
func (o *options) choose() (chosen []scenario) {
	for _, s := range scenarios() {
		s.contestants = slices.DeleteFunc(s.contestants, func(c contestant) bool { return !o.contestant.MatchString(c.name) })
		for i := range s.contestants {
			c := &s.contestants[i]
			c.scale(o.scale)
			c.set(o.set...)
			if o.profile {
				name := notInFileNames.ReplaceAllString(strings.ToLower(s.name+" "+c.name), "-")
				c.Profile = filepath.Join("..", "profiles", name+".pprof")
			}
		}
		if o.scenario.MatchString(s.name) && len(s.contestants) > 0 {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

func (o *options) runAll(ctx context.Context, chosen []scenario) (failures error) {
	began := time.Now()
	kept, err := loadRecord()
	if err != nil {
		return err
	}
	r, err := newRig(ctx)
	if err != nil {
		return err
	}
	defer func() { failures = errors.Join(failures, r.close()) }()
	now := newRecord()
	for i, s := range chosen {
		fmt.Printf("\n[%d/%d, %s] %s\n", i+1, len(chosen), time.Since(began).Round(time.Second), s.name)
		measured, err := o.runScenario(ctx, r, s)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		failures = errors.Join(failures, err)
		if !o.experiment() {
			kept.merge(s.name, measured)
			measured = kept.Runs[s.name]
			if err := kept.save(); err != nil {
				return err
			}
		}
		now.merge(s.name, measured)
		for _, c := range compare(s, measured) {
			fmt.Printf("  => %s: %.2fx %s (target %g)\n", c.Scenario, c.Ratio, c.Baseline, c.Target)
		}
	}
	fmt.Printf("\n%s\nTook %s.\n", targetTable(now.comparisons()).text(), time.Since(began).Round(time.Second))
	return failures
}

// runScenario interleaves the contestants, and starts each round with another. One that fails is left with no runs.
func (o *options) runScenario(ctx context.Context, r *rig, s scenario) (all runs, failures error) {
	all = runs{}
	for round := range o.rounds {
		for turn := range s.contestants {
			c := s.contestants[(turn+round)%len(s.contestants)]
			if ctx.Err() != nil || all.failed(c.name) {
				continue
			}
			fmt.Printf("  %-32s", c.name)
			began := time.Now()
			f, err := r.measure(ctx, c)
			if err != nil {
				fmt.Println("FAILED:", err)
				failures = errors.Join(failures, fmt.Errorf("%s: %s failed", s.name, c.name))
				all[c.name] = nil
				continue
			}
			all[c.name] = append(all[c.name], f)
			for _, col := range columns {
				if value := col.of(f); value > 0 {
					fmt.Printf("  %s %s", short(value), col.title)
				}
			}
			fmt.Printf("  (%.1f of %.1f s timed)\n", f.Seconds, time.Since(began).Seconds())
		}
	}
	return all, failures
}
