// Package footprint keeps a daemon small between bursts of work.
package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/backoff"
)

const (
	// Each check wakes the process, so they are rare unless there is something to hand back.
	checkSoon, checkAtRest = 500 * time.Millisecond, 2 * time.Second
	// Memory is handed back once burstBytes have been allocated, at the first check that finds less than calmBytes more.
	burstBytes = 4 << 20
	calmBytes  = 1 << 20
)

// LimitThreads caps the threads that run Go code at once, unless GOMAXPROCS is set.
// Each has caches of its own, and spins when it runs out of work.
func LimitThreads(most int) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > most {
		runtime.GOMAXPROCS(most)
	}
}

// LimitHeapGrowth sets how far the heap may grow between collections, unless GOGC is set.
func LimitHeapGrowth(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// Keep hands memory back to the kernel after start-up and after each burst, until ctx ends.
// Left alone, Go keeps the heap of the last burst for minutes.
func Keep(ctx context.Context) {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var previous, trimmed uint64
	for pause := checkSoon; backoff.Sleep(ctx, pause) == nil; {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		switch pause = checkAtRest; {
		case trimmed > 0 && now-trimmed <= burstBytes:
		case now-previous >= calmBytes:
			pause = checkSoon
		default:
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
