package vm

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// The other tests prove nothing unless a cut loses data and an unplugged disk is gone.
func TestMachineLosesOnlyUnflushedDataInAPowerCut(t *testing.T) {
	m := vm.Start(t)
	disk := vm.Disk{Serial: "first", Size: 64 << 20, SectorSize: 4096}
	m.Plug(disk)
	m.Expect("blockdev --getss "+disk.Path(), "4096")
	m.Run("echo kept | dd conv=fsync of=" + disk.Path())
	m.Unplug(disk)
	m.Expect("lsblk --scsi --noheadings", "")
	m.Plug(disk)

	m.Run("sysctl vm.dirty_writeback_centisecs=0; echo kept >/flushed; sync; echo lost >/unflushed")
	m.CutPower()
	m.PowerOn()
	m.Expect("cat /flushed; head -n 1 "+disk.Path()+"; test ! -s /unflushed", "kept\nkept")
}

// Loop devices behave differently from one kernel to the next.
func TestBlockDevicesOnDebiansKernel(t *testing.T) {
	vm.Start(t).GoTest("./internal/storage/blockdev")
}
