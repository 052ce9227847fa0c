package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

var cuts = flag.Int("cuts", 4, "how many power cuts to make")

const bootIDPath = "/proc/sys/kernel/random/boot_id"

// tenant makes volumes, writes to them and removes them, and remembers what it was told had finished.
type tenant struct {
	name   string
	serial int
	// data maps each volume that was made to what was last written to it, if anything.
	data map[string]string
	// interrupted is the command that the cut may have stopped halfway.
	interrupted []string
	reported    int
}

func (n *tenant) work(ctx context.Context, h host) {
	run := func(args ...string) bool {
		n.interrupted = args
		cmd := h.Command(args...)
		if cmd.Start() != nil {
			return false
		}
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		if cmd.Wait() != nil {
			return false
		}
		n.interrupted = nil
		n.reported++
		return true
	}
	for ctx.Err() == nil {
		// Removing comes first, or cuts that end each round early would fill the pool.
		for old := range n.data {
			if len(n.data) > 2 {
				delete(n.data, old)
				if !run("volume", "rm", "--purge", old, "--yes") {
					return
				}
			}
		}
		n.serial++
		name := fmt.Sprint(n.name, n.serial)
		if !run("volume", "create", name, "--size", "8MiB") {
			return
		}
		n.data[name] = ""
		if !run("run", "--volume", name+":data", "--", "sh", "-c", "echo "+name+" > data/f && sync data/f data/") {
			return
		}
		n.data[name] = name
	}
}

// recover runs the interrupted command again, as its user would.
func (n *tenant) recover(h host) {
	switch args := n.interrupted; {
	case args == nil || args[0] == "run":
	case args[1] == "create":
		h.Stowage(args...)
		n.data[args[2]] = ""
	default:
		h.Try(args...) // It may have been complete.
	}
}

// State and pool are on one filesystem, which is shut down without a flush while commands run.
func TestPowerCutsLoseNothingThatWasReported(t *testing.T) {
	testcluster.NeedStandalone(t)
	looptest.Need(t)
	if os.Getppid() != 1 {
		testenv.Lacking(t, "it needs a mount namespace of its own")
	}
	const capacity = 256 << 20
	h := startHost(t, "256MiB")
	h.StopStandalone(syscall.SIGTERM)
	remount := h.moveToDisk(h.dir.Work(), 2<<30)
	h.StartStandalone()
	bootID := h.WriteFile("boot_id", "")
	tenants := []*tenant{{name: "a", data: map[string]string{}}, {name: "b", data: map[string]string{}}}

	for cut := range *cuts {
		ctx, stop := context.WithCancel(t.Context())
		var working sync.WaitGroup
		for _, n := range tenants {
			working.Go(func() { n.work(ctx, h) })
		}
		time.Sleep(100*time.Millisecond + rand.N(900*time.Millisecond))
		looptest.CutPower(t, h.dir.Work())
		h.StopStandalone(syscall.SIGKILL)
		stop()
		working.Wait()
		h.Eventually("all processes and mounts to end", func() bool {
			for _, pid := range h.Processes() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			for _, point := range h.Mounts() {
				if point != h.dir.Work() {
					_ = unix.Unmount(point, unix.MNT_DETACH)
				}
			}
			return len(h.Processes()) == 0 && len(h.Mounts()) == 1
		})
		remount()
		h.WriteFile("boot_id", mesos.NewUUID().Text()+"\n")
		if cut == 0 {
			h.check(unix.Mount(bootID, bootIDPath, "", unix.MS_BIND, ""))
			defer func() { h.check(unix.Unmount(bootIDPath, 0)) }()
		}
		h.StartStandalone()

		var want []string
		for _, n := range tenants {
			n.recover(h)
			for name, text := range n.data {
				if want = append(want, name); text != "" {
					h.expectData(name, text)
				}
			}
		}
		h.awaitCapacity(capacity)
		var got []string
		for _, v := range h.listVolumes() {
			got = append(got, v.Name)
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Fatalf("after cut %d the volumes are %q, want %q", cut+1, got, want)
		}
	}
	t.Logf("%d cuts, %d commands reported as finished", *cuts, tenants[0].reported+tenants[1].reported)
}
