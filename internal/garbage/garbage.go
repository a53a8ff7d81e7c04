// Package garbage tunes the collector of our own programs. The host never does
// that to an application.
package garbage

import "os"

// ballast is never touched, so it takes no memory, but it counts as live.
var ballast []byte //nolint:unused // holding it is its use

// CollectLess lets 16 MiB more garbage gather between collections, unless the
// user has tuned them. A program that passes bytes on has so small a heap that it
// would otherwise collect every few thousand messages.
func CollectLess() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, 16<<20)
	}
}
