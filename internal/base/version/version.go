// Package version names this build of Stowage.
package version

// Version is set by the linker in a release build.
var Version = "0.1.0"
