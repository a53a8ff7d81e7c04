package testbroker

import "syscall"

// processAttributes makes a server die with a test that crashes or times out, unless it is detached.
func processAttributes(detached bool) *syscall.SysProcAttr {
	if detached {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
