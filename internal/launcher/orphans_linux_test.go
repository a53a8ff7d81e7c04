package launcher

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

// stateOf returns a process's state letter, which is Z once it has exited.
func stateOf(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "Z"
	}
	return strings.Fields(string(stat[strings.LastIndex(string(stat), ")"):]))[1]
}

func TestPluginCleansUpAfterItsHostIsKilled(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		t.Run(fmt.Sprint("stopped=", stopped), func(t *testing.T) {
			journal := filepath.Join(t.TempDir(), "journal")
			host := command(t, "host "+journal)
			stdout := must(host.StdoutPipe())(t)
			check(t, host.Start())
			var pid int
			var folder string
			must(fmt.Fscan(stdout, &pid, &folder))(t)
			if stopped {
				check(t, syscall.Kill(pid, syscall.SIGSTOP))
				testkit.Eventually(t, "the plugin to stop", func() bool { return stateOf(pid) == "T" })
			}
			check(t, host.Process.Kill())
			wantError(t, host.Wait(), "killed")

			testkit.Eventually(t, "the plugin to exit", func() bool { return stateOf(pid) == "Z" })
			steps := string(must(os.ReadFile(journal))(t))
			if strings.Count(steps, "closed") != 3 || !strings.HasSuffix(steps, "binder closed\n") || !isGone(folder) {
				t.Errorf("folder gone: %v; steps:\n%s", isGone(folder), steps)
			}
		})
	}
}

func TestPluginsChildrenEndWithIt(t *testing.T) {
	m, pidFile := manifest("plugin"), filepath.Join(t.TempDir(), "pid")
	m.Command = script(t, "sleep 60 & echo $! > '"+pidFile+"'")
	open(t, m, nil).Kill()
	var pid int
	must(fmt.Sscan(string(must(os.ReadFile(pidFile))(t)), &pid))(t)
	testkit.Eventually(t, "the plugin's child to end", func() bool { return stateOf(pid) == "Z" })
}

func TestAnotherUserCannotReachTheSocket(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	t.Setenv("TMPDIR", "/tmp")
	f := scriptedPlugin(t)
	socket := must(filepath.Glob(filepath.Join(f.socketFolder(), "*")))(t)[0]
	reaches := func() bool {
		cmd := exec.CommandContext(f.ctx, "test", "-S", socket)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return cmd.Run() == nil
	}
	if reaches() {
		t.Fatal("another user reached the socket")
	}
	check(t, os.Chmod(f.socketFolder(), 0o711))
	if !reaches() {
		t.Fatal("the probe fails even on an open folder, and so proves nothing")
	}
}

func TestAWrapperAndItsChildrenEndWithAKilledHost(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	host := command(t, "wrapped-host "+script(t, fmt.Sprintf("sleep 600 & echo $! > '%s'\n'%s'\nwait; exit", pidFile, self())))
	stdout := must(host.StdoutPipe())(t)
	check(t, host.Start())
	var wrapper, helper int
	must(fmt.Fscan(stdout, &wrapper))(t)
	must(fmt.Sscan(string(must(os.ReadFile(pidFile))(t)), &helper))(t)
	t.Cleanup(func() {
		if t.Failed() {
			_ = syscall.Kill(helper, syscall.SIGKILL)
		}
	})
	check(t, host.Process.Kill())
	wantError(t, host.Wait(), "killed")
	testkit.Eventually(t, "the wrapper and its child to end", func() bool { return stateOf(wrapper) == "Z" && stateOf(helper) == "Z" })
}

func TestPluginStartsUnderAnUncleanTemporaryFolder(t *testing.T) {
	t.Setenv("TMPDIR", "/tmp//")
	scriptedPlugin(t).roundTrip()
}

func TestAProgramThatOthersCanReplaceRunsAsItWasChecked(t *testing.T) {
	m := manifest("plugin")
	program := must(os.ReadFile(self()))(t)
	m.Command = filepath.Join(t.TempDir(), "binder")
	check(t, os.WriteFile(m.Command, program, 0o700))
	check(t, os.Chmod(filepath.Dir(m.Command), 0o777))
	_, err := Start(testContext(t), m, nil)
	wantError(t, err, "or give the program's sha256")

	m.SHA256 = fmt.Sprintf("%x", sha256.Sum256(program))
	open(t, m, nil).roundTrip()

	m.Args = []string{"--describe"}
	cmd := must(m.Cmd())(t)
	defer func() { _ = cmd.ExtraFiles[0].Close() }()
	check(t, os.WriteFile(m.Command, []byte("#!/bin/sh\necho replaced\n"), 0o700))
	cmd.Env = m.Env
	if got := string(must(cmd.Output())(t)); !strings.Contains(got, testSpec.Name) {
		t.Errorf("the program printed %q", got)
	}
	_, err = Start(testContext(t), m, nil)
	wantError(t, err, "checksum")
}
