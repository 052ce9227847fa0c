package vm

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

const driveGroups = `kind: DriveGroup
name: bulk
devices: {size: "200MiB:300MiB"}
use: pool
---
kind: DriveGroup
name: whole
devices: {size: "100MiB:150MiB"}
use: raw
`

func TestDriveGroupsOnHotPluggedDisksThatAreRenamed(t *testing.T) {
	h := startHost(t)
	classic := vm.Disk{Serial: "classic", Size: 256 << 20}
	native := vm.Disk{Serial: "native", Size: 256 << 20, SectorSize: 4096}
	raw := vm.Disk{Serial: "raw", Size: 128 << 20, SectorSize: 4096}
	disks := []vm.Disk{classic, native, raw}

	// One disk is there before the groups. Only the kernel's events tell of the others.
	h.Plug(classic)
	h.WriteFile("/root/groups.yaml", driveGroups)
	h.Run("stowage apply -f /root/groups.yaml")
	h.Plug(native)
	h.Plug(raw)
	h.Await(`test $(stowage device ls -o json | grep -c '"claimedBy": "[bw]') = 3`)

	// No disk has room for both of these.
	h.Await("stowage volume create one --size 140MiB --profile bulk")
	h.Await("stowage volume create two --size 140MiB --profile bulk")
	var rawID string
	h.Eventually("the raw disk to be offered", func() bool {
		for _, v := range h.volumes() {
			if v.State == "importable" {
				rawID = v.ID
			}
		}
		return rawID != ""
	})
	h.Run("stowage volume import three " + vm.Quote(rawID) + " --profile default")
	const onAll = "stowage run --timeout 4m -v one -v two -v three -- sh -ec "
	h.Run(onAll + `'for v in one two three; do echo $v > $v/f; done'`)
	const readAll, all = onAll + "'cat one/f two/f three/f'", "one\ntwo\nthree"
	// An image on either kind of disk is read and written past the page cache.
	h.Expect("losetup --list --noheadings --raw --output DIO", "1\n1")

	names := map[vm.Disk]string{}
	for _, d := range disks {
		names[d] = h.KernelName(d)
	}
	h.Shutdown()
	// The newcomer meets no group, and takes the first name.
	newcomer := vm.Disk{Serial: "newcomer", Size: 32 << 20}
	for _, d := range disks {
		h.Unplug(d)
	}
	for _, d := range []vm.Disk{newcomer, classic, native, raw} {
		h.Plug(d)
	}
	h.PowerOn()
	for _, d := range disks {
		if h.KernelName(d) == names[d] {
			t.Fatalf("%s is still %s", d.Serial, names[d])
		}
	}
	h.awaitReady()
	h.Expect(readAll, all)
	h.Run("cmp -n 32M /dev/zero " + newcomer.Path())

	// Disks that are pulled while mounted are missed, and serve again when they are back.
	// With nothing left to write, their filesystems do not notice.
	h.Run("sync")
	h.Unplug(native)
	h.Unplug(raw)
	h.Await("test $(stowage device ls | grep -c Missing) = 2")
	h.Run("! stowage status")
	h.Plug(raw)
	h.Plug(native)
	h.awaitReady()
	h.Expect(readAll, all)
	h.expectHealthy()
}
