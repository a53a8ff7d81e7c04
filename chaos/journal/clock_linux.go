package journal

import "golang.org/x/sys/unix"

// Now reads the machine's monotonic clock, which unlike Go's is the same in every process.
func Now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // every Linux has this clock
	return t.Nano()
}
