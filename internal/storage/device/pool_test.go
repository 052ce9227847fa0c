package device

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestPoolIsXFSWhereThatFits(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	for bytes, want := range map[int64]string{300 * mib: blockdev.Ext4, 301 * mib: blockdev.XFS} {
		r := newRig(t, 1)
		r.slots[0].Attach(looptest.File(t, r.dir+"/a", bytes))
		r.apply("bulk", allPool)
		c := r.held()[0]
		if got := blockdev.MountedType(r.slots[0].Name); got != want {
			t.Fatalf("a disk of %d bytes got %q, want %s: %q", bytes, got, want, r.Problems())
		}
		full, err := os.Create(filepath.Join(c.ImageDir(), imageName))
		must(t, err)
		must(t, errors.Join(blockdev.Preallocate(full, 0, c.Capacity), full.Close(), os.Remove(full.Name())))
		must(t, r.release(r.slots[0].Path, false))
	}
}

func TestAdoptedPoolCountsSharedBlocksOnce(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	first := newRig(t, 1)
	first.slots[0].Attach(looptest.File(t, first.dir+"/a", 320*mib))
	old := first.claimWithAVolume(allPool)
	image := filepath.Join(old.ImageDir(), imageName)
	looptest.Run(t, "cp", "--reflink=always", image, filepath.Join(old.ImageDir(), "snap-1"+claim.ImageSuffix))
	first.stop()
	first.move("a", "b")
	r := first.daemon("second")
	must(t, r.adoptAt(0))
	r.refresh()
	c := r.held()[0]
	if held, err := c.Volumes(); err != nil || len(held) != 2 || c.Capacity != old.Capacity || c.Use != old.Use {
		t.Errorf("%+v, with %v (%v), is not %+v", c, held, err, old)
	}
}
