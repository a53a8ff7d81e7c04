//go:build !unix

package testbroker

import "syscall"

func processAttributes(bool) *syscall.SysProcAttr { return nil }

func withoutRoot(attributes *syscall.SysProcAttr) *syscall.SysProcAttr { return attributes }
