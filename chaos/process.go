//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/streamhost/streamhost/chaos/journal"
)

// patience bounds every wait for something that should take a few seconds at most.
const patience = 2 * time.Minute

// spec says how to start an application.
type spec struct {
	// program is app unless it is set.
	program string
	role    string
	version version
	// input and output name its bindings.
	input, output string
	settings      []string
	args          []string
	// windows is how many its input can have unacked at the broker.
	windows int
}

// process is one life of an application.
type process struct {
	spec
	incarnation int
	// files is the path of its journal, log and configuration, less the extension.
	files   string
	sockets string
	cmd     *exec.Cmd
	in      io.Writer
	answers chan journal.Vitals
	exited  chan struct{}
	err     error
	read    int // entries of its journal
}

// launch starts an application and does not wait for it.
func (r *rig) launch(s spec) (*process, error) {
	incarnation := len(r.processes) + 1
	n := strconv.Itoa(incarnation)
	s.version = cmp.Or(s.version, r.version)
	p := &process{
		spec: s, incarnation: incarnation, files: filepath.Join(r.dir, n+"-"+s.role), sockets: filepath.Join(r.sockets, n),
		answers: make(chan journal.Vitals, 1), exited: make(chan struct{}),
	}
	settings := strings.Join(append(r.broker.settings(s.role), s.settings...), "\n")
	log, err := os.Create(p.files + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := errors.Join(os.Mkdir(p.sockets, 0o700), os.WriteFile(p.files+".journal", nil, 0o600),
		os.WriteFile(p.files+".properties", []byte(settings), 0o600)); err != nil {
		return nil, err
	}
	p.cmd = exec.Command(filepath.Join(r.bin, string(s.version), cmp.Or(s.program, "app")), append([]string{
		"-role", s.role, "-incarnation", n, "-config", p.files + ".properties", "-journal", p.files + ".journal",
	}, s.args...)...)
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), "TMPDIR="+p.sockets), log
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	r.processes = append(r.processes, p)
	go func() {
		defer close(p.exited)
		answers := json.NewDecoder(out)
		for v := (journal.Vitals{}); answers.Decode(&v) == nil; {
			p.answers <- v
		}
		p.err = p.cmd.Wait()
	}()
	return p, nil
}

// start returns once the application's host has started.
func (r *rig) start(ctx context.Context, s spec) (*process, error) {
	p, err := r.launch(s)
	if err == nil {
		_, err = p.answer(ctx)
	}
	return p, err
}

func (p *process) ask(ctx context.Context, command string) (journal.Vitals, error) {
	_, _ = fmt.Fprintln(p.in, command) // if it has exited, answer says how
	return p.answer(ctx)
}

func (p *process) tell(ctx context.Context, command string) error {
	_, err := p.ask(ctx, command)
	return err
}

func (p *process) awaitVitals(ctx context.Context, what string, holds func(journal.Vitals) bool) error {
	return await(ctx, what, func() (bool, error) {
		v, err := p.ask(ctx, "")
		return holds(v), err
	})
}

func (p *process) answer(ctx context.Context) (v journal.Vitals, err error) {
	select {
	case v = <-p.answers:
		return v, nil
	case <-p.exited:
		return v, p.failure(fmt.Errorf("it exited unasked (%v)", p.cmd.ProcessState))
	case <-ctx.Done():
		return v, p.failure(context.Cause(ctx))
	}
}

// plugin waits until the application has a plugin, and returns its process id.
func (p *process) plugin(ctx context.Context) (pid int, err error) {
	err = p.awaitVitals(ctx, "a plugin", func(v journal.Vitals) bool {
		pid = v.Plugin
		return pid > 0
	})
	return pid, err
}

// stop sends SIGTERM, and expects a clean exit.
func (p *process) stop(ctx context.Context) error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // if it has exited, wait says how
	return p.wait(ctx)
}

func (p *process) wait(ctx context.Context) error {
	select {
	case <-p.exited:
		return p.failure(p.err)
	case <-ctx.Done():
		return p.failure(context.Cause(ctx))
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

func (p *process) failure(err error) error {
	if err == nil {
		return nil
	}
	log, _ := os.ReadFile(p.files + ".log")
	return fmt.Errorf("%s: %w; its log ends:\n%s", filepath.Base(p.files), err, log[max(0, len(log)-1500):])
}

// gone reports whether a process has ended, even if nobody has collected it yet.
func gone(pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return true
	}
	stat, err := proc.Stat()
	return err != nil || stat.State == "Z"
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	return awaitFor(ctx, patience, what, done)
}

func awaitFor(ctx context.Context, limit time.Duration, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
