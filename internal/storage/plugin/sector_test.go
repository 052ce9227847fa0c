package plugin

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"golang.org/x/sys/unix"
)

// wantLoop checks the sector size of the one attached volume, and whether it has direct I/O.
func (r *rig) wantLoop(sector, direct string) {
	r.t.Helper()
	loops := blockdev.LoopsBelow(r.volumeDir())
	if len(loops) != 1 {
		r.t.Fatalf("loop devices: %v", loops)
	}
	dir := filepath.Join("/sys/block", loops[0])
	gotSector, gotDirect := blockdev.Attribute(dir, "queue/logical_block_size"), blockdev.Attribute(dir, "loop/dio")
	if gotSector != sector || gotDirect != direct {
		r.t.Errorf("the sector size is %s and direct I/O is %s, want %s and %s", gotSector, gotDirect, sector, direct)
	}
}

func TestSectorSizesOnA4KDisk(t *testing.T) {
	looptest.Need(t)
	t.Parallel()
	dir := looptest.Dir(t)
	slot := looptest.NewSlot(t).Attach(looptest.File(t, dir+"/disk.img", 256*mib), "--sector-size=4096")
	looptest.Run(t, "mkfs.ext4", "-q", "-b", "4096", slot.Path)
	must(t, errors.Join(os.Mkdir(dir+"/disk", 0o755), unix.Mount(slot.Path, dir+"/disk", "ext4", 0, "")))
	r := startRig(t, dir, Config{Pool: dir + "/disk/pool"})
	for _, c := range []struct {
		access         string
		bytes          int64
		format1        bool
		sector, direct string
	}{
		{"ext4", 16 * mib, false, "4096", "1"},
		{blockAccess, 8 * mib, false, "4096", "1"},
		// A small ext4 has blocks of 1 KiB for good.
		{"ext4", 8 * mib, true, "512", "0"},
		{blockAccess, 8 * mib, true, "512", "0"},
	} {
		on := trial{r, backendCase{access: c.access}}
		id := r.newVolume("v", c.access, c.bytes)
		if v, _ := r.lookup(id); c.format1 {
			v.Sector = 0
			must(t, r.save(v))
		}
		must(t, r.expandStorage(id, c.bytes+mib))
		must(t, r.publish(id, c.access))
		on.write(id, "kept")
		r.wantLoop(c.sector, c.direct)
		must(t, errors.Join(r.unpublish(id), r.expandStorage(id, 32*mib)))
		for _, id := range []string{id, on.newClone("c", id, 0)} {
			r.waitForNoLoops()
			on.wantHolds(id, "kept")
			r.wantLoop(c.sector, c.direct)
			r.tearDown(id)
		}
		r.waitForNoLoops()
	}
}
