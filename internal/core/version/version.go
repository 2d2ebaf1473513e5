// Package version tells which release of Copse a program was built from.
package version

import "runtime/debug"

// stamped is the release's version. The Makefile sets it through the linker.
var stamped string

// String returns the version that the Makefile stamped, or else the one that Go recorded for the module.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(devel)"
}
