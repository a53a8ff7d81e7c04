//go:build unix

package launcher

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// freeze returns once the process has stopped answering.
func freeze(t *testing.T, pid int, binder sdk.Binder) {
	check(t, syscall.Kill(pid, syscall.SIGSTOP))
	testkit.Eventually(t, "the plugin to stop", func() bool {
		return !errors.Is(binder.(sdk.Pinger).Ping(within(t, 2*moment)), errors.ErrUnsupported)
	})
}

func TestPluginIgnoresSignalsWhileItsHostLives(t *testing.T) {
	f := scriptedPlugin(t)
	if group := must(syscall.Getpgid(f.PID()))(t); group != f.PID() {
		t.Fatalf("the plugin is in process group %d", group)
	}
	check(t, syscall.Kill(f.PID(), syscall.SIGINT))
	check(t, syscall.Kill(f.PID(), syscall.SIGTERM))
	f.roundTrip()
	check(t, f.Stop(f.ctx))
	wantError(t, f.Err(), "exit status 0")
}

func TestFrozenPluginIsKilledAtTheDeadline(t *testing.T) {
	f := scriptedPlugin(t)
	freeze(t, f.PID(), f.binder)
	if err := f.Stop(within(t, moment)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a timeout", err)
	}
	wantError(t, f.Err(), "killed")
	if !isGone(f.socketFolder()) {
		t.Error("the socket's folder is left")
	}
}

func TestSupervisorReplacesAFrozenPlugin(t *testing.T) {
	set(t, &probeInterval, 4*moment)
	s, f := supervise(t, manifest("plugin"))
	consumer := f.consumer("")
	freeze(t, s.State().PID, f.binder)
	_, err := consumer.Receive(f.ctx, wide)
	wantError(t, err, "answering no health probe")
	f.roundTrip()
}

func TestPluginThatFailsAfterItsHandshake(t *testing.T) {
	for range 10 {
		_, err := Start(testContext(t), manifest("vanish"), nil)
		wantError(t, err, "exit status 4")
	}
	set(t, &startTimeout, 4*moment)
	_, err := Start(testContext(t), manifest("mute"), nil)
	wantError(t, err, "did not complete the handshake")
}

func TestLongTemporaryFolder(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 120))
	check(t, os.Mkdir(long, 0o700))
	t.Setenv("TMPDIR", long)
	scriptedPlugin(t).roundTrip()
}

func TestSocketFolderIsPrivate(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	if mode := must(os.Stat(scriptedPlugin(t).socketFolder()))(t).Mode().Perm(); mode != 0o700 {
		t.Errorf("got mode %o", mode)
	}
}

// script writes a shell script that runs some commands, and then becomes the test program.
func script(t *testing.T, commands string) string {
	path := filepath.Join(t.TempDir(), "binder")
	check(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\n%s\nexec '%s'\n", commands, self()), 0o700))
	return path
}

func TestProgramIsCheckedAtEveryLaunch(t *testing.T) {
	m := manifest("plugin")
	m.Command = script(t, "")
	m.SHA256 = checksumOf(t, m.Command)
	s, f := supervise(t, m)
	killPlugin(t, s)

	check(t, os.Chmod(m.Command, 0o707))
	_, err := f.binder.BindProducer(f.ctx, sdk.ProducerSpec{})
	wantError(t, err, "world-writable")

	check(t, os.Chmod(m.Command, 0o700))
	original := must(os.ReadFile(m.Command))(t)
	check(t, os.WriteFile(m.Command, []byte(string(original)+"\n"), 0o700))
	_, err = f.binder.BindProducer(f.ctx, sdk.ProducerSpec{})
	wantError(t, err, "checksum")
	wantError(t, s.State().Err, "checksum")

	check(t, os.WriteFile(m.Command, original, 0o700))
	f.roundTrip()
}

func TestAttachToADebugSession(t *testing.T) {
	set(t, &probeInterval, moment/10)
	cmd := command(t, "plugin", "--debug")
	stdout, book := must(cmd.StdoutPipe())(t), &logBook{}
	cmd.Stderr = book
	check(t, cmd.Start())
	name, value, _ := strings.Cut(strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n'))(t)), "=")
	t.Setenv(name, "other=nowhere,"+value)

	// Neither host could launch this manifest.
	first := open(t, manifest("crash"), nil)
	s, second := supervise(t, manifest("crash"))
	first.roundTrip()
	check(t, first.Stop(first.ctx))
	book.await(t, "binder closed")

	freeze(t, cmd.Process.Pid, second.binder)
	<-within(t, 5*frozenTicks*probeInterval).Done()
	check(t, cmd.Process.Signal(syscall.SIGCONT))
	second.roundTrip()
	if state := s.State(); state.Restarts != 0 || state.PID != cmd.Process.Pid {
		t.Errorf("got %+v after a pause", state)
	}

	check(t, cmd.Process.Signal(syscall.SIGINT))
	check(t, cmd.Wait())
	if !isGone(filepath.Dir(strings.TrimPrefix(value, "scripted="))) {
		t.Error("the socket's folder is left")
	}
	_, err := Start(first.ctx, manifest("plugin"), nil)
	wantError(t, err, wire.AttachVariable+" names no running plugin")
}
