package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

//go:embed application.yml
var configText []byte

const (
	// A JVM is warmed until it gains no more speed, with between so many runs' worth of traffic.
	leastWarmUp, mostWarmUp = 10, 20
	// maxBytes bounds what one run stores in a broker.
	maxBytes = 512 << 20
)

// rig is the folder of programs that the runs share.
type rig struct {
	dir string
	jar func() (string, error)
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
	r := &rig{dir: dir, jar: sync.OnceValues(func() (string, error) {
		if err := build("make", "-C", "..", "interop-jar"); err != nil {
			return "", err
		}
		// A copy, since a JVM does not survive its jar being built again.
		return "interop.jar", build("cp", "../interop/target/interop.jar", dir)
	})}
	// The workers lie beside the plugins, where a host looks first.
	if err := errors.Join(testbuild.Build(ctx, dir, testbuild.Command, testbuild.Plugins), build("go", "build", "-o", dir+"/", ".")); err != nil {
		return nil, err
	}
	return r, os.WriteFile(filepath.Join(dir, configFile), configText, 0o600)
}

func (r *rig) command(ctx context.Context, log io.Writer, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = r.dir, log, 5*time.Second
	return cmd
}

// runner makes the runs of one contestant in one scenario.
type runner struct {
	rig  *rig
	job  job
	span float64 // how many seconds a run should take
	log  bytes.Buffer

	// A JVM stays from round to round, with its destinations, since it takes so long to warm up.
	jvm  *spring
	made *closers
	warm bool
}

// measure makes runs until one is long enough to count, and sizes each by the speed of the last.
func (r *runner) measure(ctx context.Context) (figures, error) {
	j := &r.job
	if j.Mode == relaying {
		return r.measureRelay(ctx)
	}
	most := min(maxMessages/2, maxBytes/j.Size)
	if j.Count == 0 {
		j.Count = max(1, min(int(2000*r.span), 8<<20/j.Size))
		if j.Cold || j.Mode == load {
			j.Count = 1
		}
	}
	for spent, best := 0.0, 0.0; ; {
		j.Enough = r.span / 2
		if j.Client == "spring" && !r.warm {
			j.Enough = time.Hour.Seconds()
		} else if j.Count == most {
			j.Enough = 0
		}
		f, err := r.run(ctx)
		if err != nil {
			return f, errors.Join(err, r.release(), r.logged())
		}
		if j.Cold {
			return f, nil
		}
		spent += f.Seconds / r.span
		r.warm = r.warm || spent >= mostWarmUp || spent >= leastWarmUp && f.rate() < 1.02*best
		best = max(best, f.rate())
		j.Count = max(1, int(min(f.rate()*r.span+1, float64(50*j.Count), float64(most))))
		if f.Seconds >= j.Enough {
			return f, nil
		}
	}
}

func (r *runner) run(ctx context.Context) (f figures, err error) {
	if r.made == nil {
		if r.made, err = provide(&r.job); err != nil {
			return f, err
		}
	}
	j := r.job
	if j.Client != "spring" && !j.Cold && !j.exits() {
		j.Warm = max(j.Count/4, j.Pairs, j.Partitions) // each binding and partition has had its first message
		if j.Mode == load {
			j.Warm = 1
		}
	}
	if !j.sends() {
		j.Tail = j.Warm / 2
		if err := fill(j); err != nil {
			return f, err
		}
	}
	started := time.Now()
	if j.Client == "spring" {
		if r.jvm == nil {
			if r.jvm, err = startSpring(ctx, r.rig, j, &r.log); err != nil {
				return f, err
			}
		}
		started = r.jvm.started
		f, err = r.jvm.run(j)
		if j.Mode == process {
			j.Headers = 0 // it forwards the bare payload
		}
	} else {
		f, err = r.inWorker(ctx, j)
	}
	if j.Cold {
		f.Seconds = f.Finished.Sub(started).Seconds()
	}
	if err == nil && (j.Mode == publish || j.Mode == process && !j.Observed) {
		err = readBack(j)
	}
	if err == nil && (r.jvm == nil || j.Cold) {
		err = r.release()
	}
	return f, err
}

func (r *runner) inWorker(ctx context.Context, j job) (f figures, err error) {
	text, err := json.Marshal(j)
	if err != nil {
		return f, err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*patience)
	defer cancel()
	r.log.Reset()
	cmd := r.rig.command(ctx, &r.log, filepath.Join(r.rig.dir, "bench"), workerArgument)
	cmd.Stdin = bytes.NewReader(text)
	if text, err = cmd.Output(); err != nil {
		return f, err
	}
	return f, json.Unmarshal(text, &f)
}

// release ends the JVM and deletes the destinations.
func (r *runner) release() (err error) {
	if r.jvm != nil {
		err = r.jvm.close()
	}
	if r.made != nil {
		err = errors.Join(err, r.made.close())
	}
	r.jvm, r.made = nil, nil
	return err
}

// logged is the end of what the contestant wrote to standard error.
func (r *runner) logged() error {
	text := bytes.TrimSpace(r.log.Bytes())
	if len(text) == 0 {
		return nil
	}
	return errors.New(string(text[max(0, len(text)-2000):]))
}
