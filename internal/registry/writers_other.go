//go:build !unix

package registry

// checkWriters checks nothing where access lists take the place of mode bits.
func checkWriters(string) error { return nil }
