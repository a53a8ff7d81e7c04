//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/streamhost/streamhost/chaos/check"
	"github.com/streamhost/streamhost/chaos/journal"
)

const mebibyte = 1 << 20

// usage is what a process holds. Memory is resident, in MiB.
type usage struct {
	memory, peak float64
	descriptors  int
}

func usageOf(pid int) (usage, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return usage{}, err
	}
	status, statusErr := proc.NewStatus()
	descriptors, err := proc.FileDescriptorsLen()
	return usage{float64(status.VmRSS) / mebibyte, float64(status.VmHWM) / mebibyte, descriptors}, errors.Join(statusErr, err)
}

// sample is an application at one moment.
type sample struct {
	journal.Vitals
	host, plugin usage
}

func (p *process) sample(ctx context.Context) (s sample, err error) {
	if s.Vitals, err = p.ask(ctx, "collect"); err != nil {
		return s, err
	}
	if s.host, err = usageOf(p.cmd.Process.Pid); err == nil {
		s.plugin, err = usageOf(s.Plugin)
	}
	return s, err
}

// memory reports peak memory under back-pressure, with default windows and messages of 1 KiB.
func (r *rig) memory(ctx context.Context) error {
	r.printf("| Case | Messages | Host peak, MiB | Plugin peak, MiB | In flight |\n|---|---|---|---|---|")
	return errors.Join(r.backPressure(ctx, r.messages/10), r.backPressure(ctx, r.messages))
}

func (r *rig) backPressure(ctx context.Context, backlog int) error {
	// measure lets an application press against what holds it up, and then run to the end.
	measure := func(p *process, stalled, released string, release func() error, done func(journal.Vitals) int64) error {
		row := func(name string) error {
			s, err := p.sample(ctx)
			r.printf("| %s | %d | %.0f | %.0f | %d |", name, backlog, s.host.peak, s.plugin.peak, s.InFlight)
			return err
		}
		if err := errors.Join(sleep(ctx, 8*time.Second), row(stalled), release()); err != nil {
			return err
		}
		err := p.awaitVitals(ctx, "the whole backlog", func(v journal.Vitals) bool { return done(v) >= int64(backlog) })
		return errors.Join(err, row(released), p.stop(ctx))
	}
	destination, node := "backlog"+strconv.Itoa(backlog), r.broker.cluster.Nodes[0].PID()
	// Offered over four seconds, all of it is due while the broker is stopped.
	sender, err := r.start(ctx, spec{role: "sender", settings: output("source", destination),
		args: []string{"-size", "1024", "-rate", strconv.Itoa(backlog / 4), "-count", strconv.Itoa(backlog)}})
	if err != nil {
		return err
	}
	if err := errors.Join(syscall.Kill(node, syscall.SIGSTOP), measure(sender, "Sender, broker stalled", "Sender, all sent",
		func() error { return syscall.Kill(node, syscall.SIGCONT) }, func(v journal.Vitals) int64 { return v.Confirmed })); err != nil {
		return err
	}
	consumer, err := r.start(ctx, spec{role: "stalled", settings: r.input("take", destination, allPartitions)})
	if err != nil {
		return err
	}
	return measure(consumer, "Consumer, handler stalled", "Consumer, all handled",
		func() error { return consumer.tell(ctx, "resume") }, func(v journal.Vitals) int64 { return v.Acked })
}

// bindings reports the cost of starting with many bindings, half of them inputs.
func (r *rig) bindings(ctx context.Context) error {
	r.printf("| Bindings | Topology | Start-up | Stop | Host, MiB | Plugin, MiB | Plugin's descriptors |\n|---|---|---|---|---|---|---|")
	for _, n := range []int{100, 1000} {
		many := spec{role: "many", args: []string{"-count", strconv.Itoa(n)}}
		for i := range n / 2 {
			destination := fmt.Sprintf("destination=many%d-%d", n, i)
			many.settings = slices.Concat(many.settings, binding("in"+strconv.Itoa(i), destination, "group="+group+strconv.Itoa(i)),
				binding("out"+strconv.Itoa(i), destination))
		}
		for _, topology := range []string{"new", "exists"} {
			p, err := r.start(ctx, many)
			if err != nil {
				return err
			}
			if err := sleep(ctx, 2*time.Second); err != nil {
				return err
			}
			s, err := p.sample(ctx)
			stopping := time.Now()
			if err := errors.Join(err, p.stop(ctx)); err != nil {
				return err
			}
			r.printf("| %d | %s | %.2f s | %.2f s | %.0f | %.0f | %d |", n, topology, s.StartUp.Seconds(),
				time.Since(stopping).Seconds(), s.host.memory, s.plugin.memory, s.plugin.descriptors)
		}
	}
	return nil
}

// soak runs the pipeline in the same processes throughout. It cuts all connections every few
// seconds, since binding again is where leaks are likeliest.
func (r *rig) soak(ctx context.Context) error {
	const rounds = 10
	if err := r.startPipeline(ctx); err != nil {
		return err
	}
	if err := r.countPluginGoroutines(ctx); err != nil {
		return err
	}
	r.printf("| Minute | Application | Goroutines | Heap, MiB | Host, MiB | Descriptors | Plugin, MiB | Descriptors |\n|---|---|---|---|---|---|---|---|")
	var faults []check.Fault
	random, began := rand.New(rand.NewPCG(r.seed, 0)), time.Now()
	for round := range time.Duration(rounds) {
		for time.Since(began) < (round+1)*r.duration/rounds {
			f := &fault{rig: r, random: random}
			if err := errors.Join(f.run(ctx, "cut"), sleep(ctx, 5*time.Second)); err != nil {
				return err
			}
			faults = append(faults, f.Fault)
		}
		for _, p := range r.pipeline {
			s, err := p.sample(ctx)
			if err != nil {
				return err
			}
			r.printf("| %.0f | %s | %d | %.1f | %.0f | %d | %.0f | %d |", time.Since(began).Minutes(), p.role, s.Goroutines,
				float64(s.Heap)/mebibyte, s.host.memory, s.host.descriptors, s.plugin.memory, s.plugin.descriptors)
		}
	}
	return errors.Join(r.countPluginGoroutines(ctx), r.conclude(ctx, faults))
}

// countPluginGoroutines makes each idle plugin quit with a dump, which reaches its host's log.
func (r *rig) countPluginGoroutines(ctx context.Context) error {
	if err := r.drain(ctx); err != nil {
		return err
	}
	for _, p := range r.pipeline {
		before, err := os.ReadFile(p.files + ".log")
		if err != nil {
			return err
		}
		if _, err := p.signalPlugin(ctx, syscall.SIGQUIT); err != nil {
			return err
		}
		var after []byte
		if err := await(ctx, "the plugin's dump", func() (_ bool, err error) {
			after, err = os.ReadFile(p.files + ".log")
			return err == nil && bytes.Contains(after[len(before):], []byte("will be started again")), err
		}); err != nil {
			return err
		}
		r.printf("The %s's plugin has %d goroutines.", p.role, bytes.Count(after[len(before):], []byte(" gp=0x")))
	}
	return errors.Join(r.pipeline[0].tell(ctx, "resume"), r.awaitFlow(ctx, journal.Now()))
}
