package journal

import "time"

// Vitals is an application's answer to each command.
type Vitals struct {
	Plugin     int // its process id, or zero
	Goroutines int
	Heap       uint64 // live bytes at the last collection
	InFlight   int64
	Confirmed  int64
	Failed     int64
	Acked      int64
	Retried    int64
	StartUp    time.Duration
	// Stuck is set while a handler is stuck.
	Stuck bool
	// Problem is what its bindings say is wrong.
	Problem string
}
