//go:build unix

package testbroker

import (
	"os"
	"syscall"
)

func withoutRoot(attributes *syscall.SysProcAttr) *syscall.SysProcAttr {
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}
