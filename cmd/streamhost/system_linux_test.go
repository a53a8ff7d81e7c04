package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

var plugins = map[string]sdk.Plugin{"rabbit": rabbit.Plugin, "kafka": kafka.Plugin}

// system is a folder with an application.yml for the shared brokers.
type system struct {
	*testing.T
	dir string
	// name is a fresh destination. Its groups are a and b, and name.next is fresh too.
	name string
}

// newSystem writes the YAML with NAME replaced. The first binder is the default.
func newSystem(t *testing.T, yaml string, binders ...string) *system {
	s := &system{t, t.TempDir(), testbroker.FreshName("cmd.")}
	yaml = strings.ReplaceAll(yaml, "NAME", s.name) + "\nstreamhost.default-binder: " + binders[0]
	for _, binder := range binders {
		yaml += "\n" + strings.Replace(testbroker.Setting(binder, testbroker.Address(t, binder)), "=", ": ", 1)
		for _, destination := range []string{s.name, s.name + ".next"} {
			testbroker.DeleteAfter(t, plugins[binder], destination, 3, "a", "b")
		}
	}
	testkit.Must(t, os.WriteFile(filepath.Join(s.dir, "application.yml"), []byte(yaml), 0o600))
	return s
}

func onBothBrokers(t *testing.T, yaml string, test func(s *system, binder string)) {
	t.Parallel()
	for _, binder := range testbroker.Binders {
		t.Run(binder, func(t *testing.T) {
			t.Parallel()
			test(newSystem(t, yaml, binder), binder)
		})
	}
}

type process struct {
	*exec.Cmd
	t        *testing.T
	out, log testkit.Transcript
}

// command prepares streamhost with arguments that spaces separate.
func (s *system) command(args string) *process {
	ctx, cancel := context.WithTimeout(s.Context(), testkit.Patience)
	s.Cleanup(cancel)
	p := &process{t: s.T, Cmd: exec.CommandContext(ctx, filepath.Join(programs, "streamhost"), strings.Fields(strings.ReplaceAll(args, "NAME", s.name))...)}
	p.Dir, p.Env, p.Stdout, p.Stderr = s.dir, []string{"HOME=" + s.dir}, &p.out, &p.log
	return p
}

func (p *process) start() *process {
	testkit.Must(p.t, p.Start())
	return p
}

// startIntoPipe returns the reading end of standard output.
func (p *process) startIntoPipe() *os.File {
	r, w, err := os.Pipe()
	testkit.Must(p.t, err)
	p.t.Cleanup(func() { _ = r.Close() })
	p.Stdout = w
	p.start()
	testkit.Must(p.t, w.Close())
	return r
}

// startOnTerminal returns the keyboard, and puts the screen in log.
func (p *process) startOnTerminal() io.Writer {
	p.Stdout, p.Stderr = nil, nil
	terminal, err := pty.Start(p.Cmd)
	testkit.Must(p.t, err)
	p.t.Cleanup(func() { _ = terminal.Close() })
	go func() { _, _ = io.Copy(&p.log, terminal) }()
	return terminal
}

// says waits for text on standard error.
func (p *process) says(text string) *process {
	p.t.Helper()
	testkit.Await(p.t, func() error {
		if !strings.Contains(p.log.String(), text) {
			return fmt.Errorf("%v has not said %q:\n%s", p.Args[1:], text, &p.log)
		}
		return nil
	})
	return p
}

// exits waits for the exit code, and returns standard output.
func (p *process) exits(code int) string {
	p.t.Helper()
	err := p.Wait()
	if p.ProcessState.ExitCode() != code {
		p.t.Fatalf("%v: %v, want exit code %d:\n%s", p.Args[1:], err, code, &p.log)
	}
	return p.out.String()
}

func (p *process) signal(signal os.Signal) *process {
	testkit.Must(p.t, p.Process.Signal(signal))
	return p
}

func (s *system) send(args, input string) {
	s.Helper()
	p := s.command("send " + args)
	p.Stdin = strings.NewReader(input)
	p.start().exits(0)
}

func (s *system) output(args string) string {
	s.Helper()
	return s.command(args).start().exits(0)
}

func (s *system) expect(args, want string) {
	s.Helper()
	s.equal(s.output(args), want)
}

func (s *system) equal(got, want string) {
	s.Helper()
	if got != want {
		same := 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		same = strings.LastIndexByte(got[:same], '\n') + 1
		s.Fatalf("from byte %d on, got %.300q\nwant %.300q", same, got[same:], want[same:])
	}
}

// numbers returns the lines from first to last.
func numbers(first, last int) string {
	var text strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintln(&text, n)
	}
	return text.String()
}
