//go:build unix && !linux

package launcher

import "syscall"

// processAttributes keeps a terminal's signals from the plugin.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
