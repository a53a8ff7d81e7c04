//go:build unix

package launcher

import (
	"os"
	"syscall"
)

// killGroup kills a plugin and the processes that it started.
func killGroup(leader *os.Process) {
	_ = syscall.Kill(-leader.Pid, syscall.SIGKILL)
	_ = leader.Kill() // It may have left its group.
}
