package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// sample is how many messages of an output are read back and checked, besides counting them all.
const sample = 20_000

// rig is what the runs share.
type rig struct {
	dir      string
	buildJar func() error
	// jvm stays from run to run, since it takes so long to warm up.
	jvm    *worker
	warmed map[string]bool
	// backlog is the topic that every Kafka consumer reads, under a group of its own.
	backlog     string
	backlogSize int
	kafkaWarm   bool
	closers
}

func newRig(ctx context.Context) (*rig, error) {
	dir, err := filepath.Abs(filepath.Join(outDir, "bin"))
	if err != nil {
		return nil, err
	}
	build := func(name string, args ...string) error {
		if output, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s %v: %w\n%s", name, args, err, output)
		}
		return nil
	}
	r := &rig{dir: dir, buildJar: sync.OnceValue(func() error {
		// A copy, since a JVM does not survive its jar being built again.
		return errors.Join(build("make", "-C", "..", "interop-jar"), build("cp", "../interop/target/interop.jar", dir))
	})}
	r.add(r.endJVM)
	// The workers lie beside the plugins, where a host looks first.
	return r, errors.Join(os.MkdirAll(filepath.Join(outDir, "profiles"), 0o750),
		testbuild.Build(ctx, dir, testbuild.Command, testbuild.Plugins), build("go", "build", "-o", dir+"/", "./cmd/..."))
}

func (r *rig) endJVM() error {
	if r.jvm != nil {
		r.jvm.end()
	}
	r.jvm, r.warmed = nil, nil
	return nil
}

// measure makes one run, after any that warm Kafka's JVM, or Spring's for work that is new to it.
func (r *rig) measure(ctx context.Context, c contestant) (figures, error) {
	if c.Broker == work.Kafka && !r.kafkaWarm {
		r.kafkaWarm = true
		warming := base(work.Kafka, work.EndToEnd)
		warming.span = c.warm + c.span
		for _, client := range []contestant{warming, warming.raw()} {
			_, _ = r.run(ctx, client) // a timed run reports what is wrong
		}
	}
	if kind, _ := c.once(); c.Client == spring && !c.whole && !r.warmed[kind] {
		warming := c
		warming.span = c.jvmWarmUp
		if _, err := r.run(ctx, warming); err != nil {
			return figures{}, err
		}
		r.warmed[kind] = true
	}
	return r.run(ctx, c)
}

// run provides destinations, times a contestant on them, and checks what it has stored.
func (r *rig) run(ctx context.Context, c contestant) (f figures, err error) {
	p := &place{}
	defer func() { err = errors.Join(err, p.close()) }()
	if err := p.provide(ctx, &c); err != nil {
		return f, err
	}
	if c.hasBacklog() {
		if err := r.fill(ctx, &c); err != nil {
			return f, fmt.Errorf("filling the input: %w", err)
		}
	}
	timed := c
	if c.RoundTrip > 0 {
		if timed.Address, err = p.connect(c); err != nil {
			return f, err
		}
	}
	if f, err = r.time(ctx, timed, p); err != nil || c.Mode != work.Publish && c.Mode != work.Process {
		return f, err
	}
	count := f.finished
	if p.stored != nil {
		stored, err := p.stored()
		if err != nil || stored < count || stored > count && c.Mode == work.Publish {
			return f, errors.Join(err, fmt.Errorf("%d messages were sent, and %d are stored", count, stored))
		}
		count = min(count, sample)
	}
	if _, err := r.time(ctx, c.helper(work.Consume, c.Out, count), &place{}); err != nil {
		return f, fmt.Errorf("reading the output back: %w", err)
	}
	return f, nil
}

// helper fills or reads one of a contestant's destinations. Where a
// binder has a format of its own, only the same client can do that.
func (c contestant) helper(mode work.Mode, destination string, count int) contestant {
	h := base(c.Broker, mode).raw()
	if c.hasOwnServer() {
		h.Client = c.Client
	}
	h.whole, h.Count, h.Address, h.Unordered = true, count, c.Address, c.Unordered
	h.In, h.Out, h.Group = destination, destination, c.Group
	if c.Broker == work.Kafka {
		h.Group += "-reader" // or it would wait for a member that has not left
	}
	return h
}

// fill gives a contestant's input its backlog.
func (r *rig) fill(ctx context.Context, c *contestant) error {
	if c.Broker != work.Kafka {
		_, err := r.time(ctx, c.helper(work.Publish, c.In, c.Count), &place{})
		return err
	}
	if r.backlogSize < c.Count {
		filler, p := c.helper(work.Publish, "", c.Count), &place{}
		r.add(p.close)
		if err := p.provide(ctx, &filler); err != nil {
			return err
		}
		if _, err := r.time(ctx, filler, p); err != nil {
			return err
		}
		r.backlog, r.backlogSize = filler.Out, c.Count
	}
	c.In = r.backlog
	return nil
}

// time has a worker do a job.
func (r *rig) time(ctx context.Context, c contestant, p *place) (f figures, err error) {
	launched, shared := time.Now(), c.Client == spring && !c.whole
	w := r.jvm
	if w == nil || !shared {
		program := []string{filepath.Join(r.dir, "full")}
		switch {
		case c.Client == spring:
			if err := r.buildJar(); err != nil {
				return f, err
			}
			program, launched = []string{"java", "-jar", "interop.jar", "bench"}, time.Now()
		case c.Client == streamhost && c.Mode != work.Relay && c.Feature != work.Tracing && c.Feature != work.Avro:
			program = []string{filepath.Join(r.dir, "plain")}
		}
		if w, err = launch(ctx, r.dir, program); err != nil {
			return f, err
		}
	}
	if shared && r.jvm == nil {
		r.jvm, r.warmed = w, map[string]bool{}
	}
	c.Set = c.settings()
	f, err = w.time(c, p, launched)
	switch {
	case !shared:
		w.end()
	case err != nil:
		_ = r.endJVM()
	default:
		f.Memory = 0 // its peak is that of all runs so far
	}
	if err != nil {
		err = errors.Join(err, w.logged())
	}
	return f, err
}
