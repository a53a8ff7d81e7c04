package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
)

const (
	// patience is how long a worker may go without progress, and startPatience how long it may take to start, or for a whole count.
	patience, startPatience = 30 * time.Second, 2 * time.Minute
)

// worker is a contestant's process. See [work.Report] for what it says.
type worker struct {
	cmd     *exec.Cmd
	kill    context.CancelFunc
	stdin   io.WriteCloser
	reports chan work.Report
	log     bytes.Buffer
}

func launch(ctx context.Context, dir string, program []string) (_ *worker, err error) {
	w := &worker{reports: make(chan work.Report)}
	ctx, w.kill = context.WithCancel(ctx)
	w.cmd = exec.CommandContext(ctx, program[0], program[1:]...)
	w.cmd.Dir, w.cmd.Stderr, w.cmd.WaitDelay = dir, &w.log, time.Second
	if w.stdin, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := w.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(w.reports)
		for lines := json.NewDecoder(stdout); ; {
			var report work.Report
			if lines.Decode(&report) != nil {
				return
			}
			w.reports <- report
		}
	}()
	return w, w.cmd.Start()
}

// end gives the process a moment to finish its profile.
func (w *worker) end() {
	defer time.AfterFunc(3*time.Second, w.kill).Stop()
	_ = w.stdin.Close()
	for range w.reports { //nolint:revive // they no longer matter
	}
	_ = w.cmd.Wait() // its reports have told what went wrong
	w.kill()
}

var javaFrames = regexp.MustCompile(`(?m)^\tat .*\n`)

// logged is the end of what an ended worker wrote to standard error.
func (w *worker) logged() error {
	text := bytes.TrimSpace(javaFrames.ReplaceAll(w.log.Bytes(), nil))
	if len(text) == 0 {
		return nil
	}
	return errors.New(string(text[max(0, len(text)-2000):]))
}

func (w *worker) next(within time.Duration) (work.Report, error) {
	select {
	case report, ok := <-w.reports:
		switch {
		case !ok:
			return report, errors.New("the worker ended")
		case report.Event == work.Failed:
			return report, errors.New(report.Error)
		}
		return report, nil
	case <-time.After(within):
		return work.Report{}, fmt.Errorf("no progress for %s", within)
	}
}

// until reads on from a report, to the first that is a span later or has reached a count, unless that is zero.
func (w *worker) until(from work.Report, span time.Duration, count int) (at work.Report, err error) {
	for at = from; err == nil && at.Clock-from.Clock < span && (count == 0 || at.Count < count); {
		at, err = w.next(patience)
	}
	return at, err
}

// time gives the worker a job, and measures the part between two of its reports.
func (w *worker) time(c contestant, p *place, launched time.Time) (f figures, err error) {
	if err := json.NewEncoder(w.stdin).Encode(c.Job); err != nil {
		return f, err
	}
	from, err := w.next(startPatience)
	if err != nil {
		return f, err
	}
	to, before := from, usage{}
	if c.whole {
		f.Start = time.Since(launched).Seconds()
	}
	switch {
	case c.Mode == work.Idle:
		time.Sleep(c.span)
	case c.whole:
		if to, err = w.until(from, startPatience, c.Count); err == nil && to.Count < c.Count {
			err = fmt.Errorf("%d of %d messages took %s", to.Count, c.Count, startPatience)
		}
	default:
		if from, err = w.warmUp(c, p); err != nil {
			return f, err
		}
		before = usageOf(w.cmd.Process.Pid, p.server)
		// The last tenth of a backlog is left out, where reading ahead would gain and partitions run dry.
		to, err = w.until(from, c.span, c.Count*9/10)
	}
	if err != nil {
		return f, err
	}
	after := usageOf(w.cmd.Process.Pid, p.server)
	f.Messages, f.Seconds, f.Memory = to.Count-from.Count, (to.Clock - from.Clock).Seconds(), after.memory
	if f.Messages > 0 {
		f.CPU, f.ServerCPU = micros(after.cpu-before.cpu, f.Messages), micros(after.server-before.server, f.Messages)
	} else if c.Mode != work.Idle {
		return f, errors.New("the backlog was too short to time")
	}

	p.delay.Store(0) // closing hundreds of channels would take long
	done := to
	for _, err = io.WriteString(w.stdin, "stop\n"); err == nil && done.Event != work.Done; {
		done, err = w.next(patience)
	}
	f.Latency, f.finished = done.Latency.Seconds()*1e3, to.Count
	if c.Mode == work.Publish {
		f.finished = done.Count
	}
	return f, err
}

func (w *worker) warmUp(c contestant, p *place) (at work.Report, err error) {
	if at, err = w.next(patience); err == nil {
		at, err = w.until(at, c.warm/2, c.Count/4)
	}
	p.delay.Store(int64(c.RoundTrip / 2))
	if err != nil {
		return at, err
	}
	return w.until(at, c.warm/2, c.Count/4)
}
