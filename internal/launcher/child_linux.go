package launcher

import "syscall"

// processAttributes keeps a terminal's signals from the plugin, and wakes a
// stopped plugin when the host dies, so that it can clean up. The signal also
// comes when only the launching thread ends, and is harmless then.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGCONT}
}
