// Package garbage tunes the collector of our own programs. The host never does
// that to an application.
package garbage

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// ballast is never touched, so it takes no memory, but it counts as live.
var ballast []byte //nolint:unused // holding it is its use

// CollectLess lets 8 MiB more garbage gather between collections, unless the
// user has tuned them. A program that passes bytes on has so small a heap that it
// would otherwise collect every few thousand messages. When the program
// falls quiet, what has gathered goes back to the system.
func CollectLess() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, 8<<20)
		go releaseWhenQuiet()
	}
}

// releaseWhenQuiet makes up for the runtime, which keeps a busy spell's heap for minutes, and never goes below the ballast.
func releaseWhenQuiet() {
	const interval, quietBytes, worthBytes = 5 * time.Second, 1 << 20, 4 << 20
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, released uint64
	for range time.Tick(interval) {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-before < quietBytes && now-released > worthBytes {
			debug.FreeOSMemory()
			debug.FreeOSMemory() // pools take two collections to empty
			released = now
		}
		before = now
	}
}
