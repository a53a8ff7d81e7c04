package testbroker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// process is a server that can be started again and again with the same arguments.
type process struct {
	args     []string
	env      []string
	log      string // receives the output of every run
	ready    string // the output that says it serves
	detached bool
	// unprivileged keeps it from running as root, and killSignal replaces SIGKILL.
	unprivileged bool
	killSignal   os.Signal

	cmd    *exec.Cmd
	offset int64 // where the latest run's output begins
	exited chan struct{}
}

func (p *process) start() error {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if p.offset, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	cmd := exec.Command(p.args[0], p.args[1:]...)
	cmd.Dir, cmd.Env = filepath.Dir(p.log), p.env
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = processAttributes(p.detached)
	if p.unprivileged {
		cmd.SysProcAttr = withoutRoot(cmd.SysProcAttr)
	}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The parent-death signal follows the spawning thread, so hold it for the child's life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // awaitReady reports an early exit; any later one is a test's doing
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	return nil
}

func (p *process) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !bytes.Contains(p.output(), []byte(p.ready)) {
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended while starting (%s):\n%s", p.args[0], p.cmd.ProcessState, tail(p.output()))
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s to start: %w\n%s", p.args[0], ctx.Err(), tail(p.output()))
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// output returns what the latest run has printed.
func (p *process) output() []byte {
	all, _ := os.ReadFile(p.log)
	return all[min(p.offset, int64(len(all))):]
}

func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(cmp.Or(p.killSignal, os.Kill)) // fails only if it is gone already
		<-p.exited
	}
}

func (p *process) terminate(ctx context.Context) error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runTool runs a program to its end and returns its standard output.
func runTool(ctx context.Context, env []string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", filepath.Base(args[0]), err, tail(stdout.Bytes()), tail(stderr.Bytes()))
	}
	return stdout.String(), nil
}

func tail(output []byte) []byte { return output[max(0, len(output)-4000):] }
