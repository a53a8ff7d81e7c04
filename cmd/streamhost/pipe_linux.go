package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// pipeGauge returns nil unless the file is a pipe.
func pipeGauge(file *os.File) gauge {
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil
	}
	fd := file.Fd()
	return func() (int, bool) {
		// A call that fails leaves zeros, and so counts what was written as read.
		events := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(events, 0)
		unread, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
		return int(unread), events[0].Revents&unix.POLLERR != 0
	}
}
