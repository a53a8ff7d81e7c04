package sdk

import "runtime/debug"

// Version returns the version that the Go toolchain recorded for the running
// program's module, for [Spec.Version].
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
