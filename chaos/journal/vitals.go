package journal

import "time"

// Vitals is an application's answer to each command.
type Vitals struct {
	Plugin     int // its process id, or zero
	Goroutines int
	Heap       uint64 // live bytes at the last collection
	InFlight   int64
	Confirmed  int64
	Acked      int64
	StartUp    time.Duration
}
