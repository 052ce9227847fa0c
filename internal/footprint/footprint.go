// Package footprint keeps a daemon small between bursts of work.
package footprint

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/backoff"
)

const (
	checkEvery = 500 * time.Millisecond
	// Memory is handed back once burstBytes have been allocated, at the first check that finds less than calmBytes more.
	burstBytes = 8 << 20
	calmBytes  = 1 << 20
)

// Keep hands memory back to the kernel after start-up and after each burst, until ctx ends.
// Left alone, Go keeps the heap of the last burst for minutes.
func Keep(ctx context.Context) {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var previous, trimmed uint64
	for backoff.Sleep(ctx, checkEvery) == nil {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-previous < calmBytes && (trimmed == 0 || now-trimmed > burstBytes) {
			debug.FreeOSMemory()
			unmapProgram()
			trimmed = now
		}
		previous = now
	}
}

// unmapProgram lets go of the program's read-only pages. Start-up touches those of every package in the
// binary, and a burst many that an idle process does not need. The others come back from the page cache.
func unmapProgram() {
	program, _ := os.Executable()
	self, err := procfs.Self()
	if err != nil || !runsAsLinked() {
		return
	}
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		if m.Pathname == program && !m.Perms.Write {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
}

// runsAsLinked rules out a loader that has patched read-only pages, which would then differ from the file.
func runsAsLinked() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"}) &&
		slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
}
