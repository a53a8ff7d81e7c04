//go:build unix && !linux

package testbroker

import "syscall"

func processAttributes(detached bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: detached}
}
