package sdk

import "runtime/debug"

// version is set by the linker in release archives.
var version string

// Version returns the version of the running program's module, for [Spec.Version].
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
