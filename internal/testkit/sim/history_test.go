package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	histories = flag.Uint64("histories", 300, "how many seeds to play")
)

func TestHistories(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	var (
		played  atomic.Uint64
		workers sync.WaitGroup
		mu      sync.Mutex
		seen    = map[string]int{}
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := played.Add(1); n <= *histories && !t.Failed(); n = played.Add(1) {
				w, report := check(*firstSeed + n - 1)
				mu.Lock()
				if report != "" && !t.Failed() {
					t.Errorf("%s\nreplay: go test ./internal/testkit/sim -run Histories -seed %d -histories 1",
						report, *firstSeed+n-1)
				}
				for _, op := range w.mesos.operations {
					seen[fmt.Sprint(op.info.GetType(), " ", op.state())]++
				}
				for what, times := range w.seen {
					seen[what] += times
				}
				for method, calls := range w.plugin.calls {
					seen[method] += calls
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d %s", seen[what], what)
	}
	if *histories < 100 || t.Failed() {
		return
	}
	// Histories in which nothing happens would pass too.
	for _, what := range []string{
		"named data under a new provider ID", "named data after a lost store", "hold trash", "hold withheld", "hold purge",
		"undeleted data", "job GROW", "job SNAPSHOT", "job REMOVE_SNAPSHOT", "cancelled job", "copied data", "revert undone",
		"job READ", "job FILL", "read in place", "hold filling", "job MOVE", "lost answer to a switch",
	} {
		if seen[what] == 0 {
			t.Errorf("no history had %s", what)
		}
	}
	for _, kind := range []string{"CREATE_DISK", "DESTROY_DISK", "CREATE", "DESTROY"} {
		for _, state := range []string{"FINISHED", "FAILED", "DROPPED"} {
			if what := kind + " OPERATION_" + state; seen[what] == 0 {
				t.Errorf("no history had a %s", what)
			}
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		first, second := newHistory(seed).play(true).trace, newHistory(seed).play(true).trace
		if len(first) < movesInHistory || !slices.Equal(first, second) {
			t.Errorf("seed %d gave traces of %d and %d lines that are too short, or differ", seed, len(first), len(second))
		}
	}
}
