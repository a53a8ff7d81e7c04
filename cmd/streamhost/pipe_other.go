//go:build !linux

package main

import "os"

// pipeGauge returns nil, since only Linux tells a writer what is left in a pipe.
func pipeGauge(*os.File) gauge { return nil }
