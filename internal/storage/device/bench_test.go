package device

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// BenchmarkScan takes turns with lsblk and blkid over the same 100 loop devices, of which every other one has ext4.
// blkid runs once for each device, since it stops at the first on which it finds nothing.
func BenchmarkScan(b *testing.B) {
	looptest.Need(b)
	dir := looptest.Dir(b)
	var slots []*looptest.Slot
	var paths []string
	for i := range 100 {
		file := looptest.File(b, fmt.Sprint(dir, "/", i), 64*mib)
		if i%2 == 1 {
			looptest.Run(b, "mkfs.ext4", "-q", file)
		}
		slots = append(slots, looptest.NewSlot(b).Attach(file))
		paths = append(paths, slots[i].Path)
	}
	s := scanner{
		system:   system{scope: regexp.MustCompile(looptest.Scope(slots...))},
		probe:    probeDevice,
		patience: time.Minute,
		late:     func() {},
	}
	var ours, theirs time.Duration
	for b.Loop() {
		began := time.Now()
		devices, err := s.scan(b.Context(), nil, func(string) bool { return true })
		must(b, err)
		available, r := 0, relate(devices, nil)
		for _, d := range devices {
			if r.judge(d).Available {
				available++
			}
		}
		if ours += time.Since(began); available != 50 || len(devices) != 100 {
			b.Fatalf("%d of %d devices are available", available, len(devices))
		}

		began = time.Now()
		looptest.Run(b, "lsblk", append([]string{"-O", "-J"}, paths...)...)
		for _, path := range paths {
			_ = exec.Command("blkid", "-p", path).Run() // Its status is 2 for a blank device.
		}
		theirs += time.Since(began)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "scan-ms")
	b.ReportMetric(theirs.Seconds()*1000/float64(b.N), "tools-ms")
	b.ReportMetric(ours.Seconds()/theirs.Seconds(), "ratio")
}

// BenchmarkAttachToClaimed plugs each disk in just after the last was claimed, which is the worst moment.
func BenchmarkAttachToClaimed(b *testing.B) {
	r := newRig(b, 1)
	r.apply("bulk", allRaw)
	r.runInBackground()
	var worst time.Duration
	for i := 0; b.Loop(); i++ {
		began := time.Now()
		r.plug(0, fmt.Sprint(i))
		testenv.Eventually(b, "the claim", func() bool {
			return slices.ContainsFunc(r.held(), func(c claim.Claim) bool {
				return c.State == deviceapi.Ready && strings.HasPrefix(c.DeviceID, fmt.Sprint("loop-", i, "-"))
			})
		})
		worst = max(worst, time.Since(began))
		r.slots[0].Detach()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
