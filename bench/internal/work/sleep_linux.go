package work

import (
	"syscall"
	"time"
)

// SleepUntil sleeps in the kernel, since Go's timers wake an idle process up to a millisecond late.
func SleepUntil(at time.Time) {
	for wait := time.Until(at); wait > 0; wait = time.Until(at) {
		span := syscall.NsecToTimespec(wait.Nanoseconds())
		_ = syscall.Nanosleep(&span, nil) // a signal only makes it go round again
	}
}
