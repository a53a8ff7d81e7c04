//go:build unix

package launcher

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// killGroup kills a plugin and the processes that it started.
func killGroup(leader *os.Process) {
	_ = syscall.Kill(-leader.Pid, syscall.SIGKILL)
	_ = leader.Kill() // It may have left its group.
}

// watchdog waits for the host's end, gives the plugin time to close, and kills its process group.
const watchdog = `trap '' HUP INT TERM; read -r _; kill -CONT 0; sleep 2; rm -f "$0"/*; rmdir "$0"; kill -KILL 0`

// startWatchdog sees to it that a wrapper, and all that it starts, ends with a
// host that is killed. Unlike a plugin, a wrapper does not watch the host itself.
func startWatchdog(plugin *exec.Cmd, folder string) (stop func()) {
	if !mayBeWrapper(plugin) {
		return func() {}
	}
	cmd := exec.Command("/bin/sh", "-c", watchdog, folder) //nolint:noctx // It ends with the plugin's group.
	cmd.Env = environment(nil)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: plugin.Process.Pid}
	if _, err := cmd.StdinPipe(); err != nil || cmd.Start() != nil {
		return func() {} // Where there is no shell, there is no wrapper script.
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
}

// mayBeWrapper is true of a script, and of a program with arguments, such as sh -c.
func mayBeWrapper(cmd *exec.Cmd) bool {
	file, err := os.Open(cmd.Args[0])
	if err != nil {
		return true
	}
	defer func() { _ = file.Close() }()
	start, _ := io.ReadAll(io.LimitReader(file, 2))
	return len(cmd.Args) > 1 || string(start) == "#!"
}
