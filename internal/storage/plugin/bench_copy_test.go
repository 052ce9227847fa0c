package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

// newFullVolumes gives an xfs pool two published volumes. The first is four fifths full, and the second is small.
func newFullVolumes(b *testing.B, gib int64) (r trial, large, small string) {
	volumeBytes := gib * 1024 * mib
	r = trial{newPoolDiskRig(b, 3*volumeBytes+1024*mib, 3*volumeBytes), backendCase{access: "xfs", bytes: volumeBytes}}
	large = r.filled("large")
	f, err := os.Create(r.target(large) + "/bulk")
	must(b, err)
	defer f.Close()
	chunk := bytes.Repeat([]byte("x"), mib)
	for range volumeBytes / mib * 4 / 5 {
		_, err := f.Write(chunk)
		must(b, err)
	}
	must(b, f.Sync())
	small, _ = r.newPublished("small", "ext4", 16*mib)
	return r, large, small
}

// scatter rewrites blocks of 8 KiB under a snapshot, as a database would. Each splits an extent of the image.
func (r trial) scatter(id string, count int64) {
	snapshot := r.newSnapshot("earlier", id)
	f, err := os.OpenFile(r.target(id)+"/bulk", os.O_WRONLY, 0)
	must(r.t, err)
	block := bytes.Repeat([]byte("y"), 8192)
	for i := range count {
		_, err := f.WriteAt(block, i*4*int64(len(block)))
		must(r.t, err)
	}
	must(r.t, errors.Join(f.Sync(), f.Close(), r.removeSnapshot(snapshot)))
}

// pauseDuring returns how long work took, and the longest synced write of 4 KiB meanwhile.
func pauseDuring(b *testing.B, path string, work func()) (took, pause time.Duration) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
	must(b, err)
	defer f.Close()
	var done atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for block := make([]byte, 4096); !done.Load(); time.Sleep(time.Millisecond) {
			began := time.Now()
			if _, err := f.WriteAt(block, 0); err != nil {
				b.Error(err)
				return
			}
			pause = max(pause, time.Since(began))
		}
	})
	defer writer.Wait()
	defer done.Store(true)
	began := time.Now()
	work()
	took = time.Since(began)
	done.Store(true)
	writer.Wait()
	return took, pause
}

// BenchmarkSnapshotPause takes turns with fsfreeze and cp --reflink by hand. A group is frozen, and a lone volume is
// not. The pool lies on a loop device.
func BenchmarkSnapshotPause(b *testing.B) {
	for _, c := range []struct{ gib, rewrites int64 }{{1, 0}, {10, 0}, {1, 20_000}} {
		b.Run(fmt.Sprintf("%dGiB-%drewrites", c.gib, c.rewrites), func(b *testing.B) {
			r, large, small := newFullVolumes(b, c.gib)
			r.scatter(large, c.rewrites)
			file, copied := r.shelf.data+"/"+large+".stowage-volume", r.shelf.data+"/../by-hand"
			ways := map[string]func(){
				"snapshot": func() { r.newSnapshot("s", large) },
				"group":    func() { _, err := r.tryGroup("g", large, small); must(b, err) },
				"clone":    func() { r.newClone("c", large, 0) },
				"by-hand": func() {
					looptest.Run(b, "fsfreeze", "--freeze", r.target(large))
					looptest.Run(b, "cp", "--reflink=always", file, copied)
					looptest.Run(b, "fsfreeze", "--unfreeze", r.target(large))
					looptest.Run(b, "sync", copied)
				},
			}
			totals := map[string]time.Duration{}
			for b.Loop() {
				for name, way := range ways {
					took, pause := pauseDuring(b, r.data(large), way)
					totals[name+"-ms"] += took
					totals[name+"-pause-ms"] += pause
					for _, s := range r.listedSnapshots() {
						must(b, r.removeSnapshot(s.GetSnapshotId()))
					}
					must(b, r.remove(r.idOf("c")))
					must(b, os.RemoveAll(copied))
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, total := range totals {
				b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
			}
		})
	}
}
