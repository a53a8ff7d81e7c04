//go:build !linux

package work

import "time"

// SleepUntil returns at a time.
func SleepUntil(at time.Time) { time.Sleep(time.Until(at)) }
