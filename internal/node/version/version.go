// Package version says which build of Hearth this is.
package version

import "runtime/debug"

// release is set by scripts/package.
var release string

// Hearth returns the release's name, or else what Go recorded of the source.
func Hearth() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}
