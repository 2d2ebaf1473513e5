// Package version tells which release of Copse a program was built from.
package version

import "runtime/debug"

// stamped is set by the Makefile, through the linker.
var stamped string

// String is the stamped version, or else the one that Go recorded for the module.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(devel)"
}
