package launcher

import (
	"os"
	"os/exec"
	"syscall"
)

// processAttributes keeps the console's Ctrl-C from the plugin.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func killGroup(leader *os.Process) { _ = leader.Kill() }

func startWatchdog(*exec.Cmd, string) (stop func()) { return func() {} }
