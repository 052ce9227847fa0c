package plugin

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"github.com/stowage/stowage/internal/testkit/looptest"
)

var withLVM = flag.Bool("lvm", false, "also test LVM, whose commands scan the machine's disks: make test-vm does")

var thick = map[string]string{provisioningParameter: "thick"}

var lvmCases = []backendCase{
	{name: "thin-ext4", access: "ext4", bytes: 16 * mib, start: claimedLVM(nil), enforced: true, busyCopies: true, sanity: true},
	{name: "thin-xfs", access: "xfs", bytes: 300 * mib, start: existingLVM(nil), enforced: true, busyCopies: true},
	{name: "thin-block", access: blockAccess, bytes: 16 * mib, start: existingLVM(nil), enforced: true, busyCopies: true},
	{name: "thick-ext4", access: "ext4", bytes: 16 * mib, start: existingLVM(thick), enforced: true, busyCopies: true},
	{name: "thick-block", access: blockAccess, bytes: 16 * mib, start: claimedLVM(thick), enforced: true, sanity: true},
}

func allBackendCases() []backendCase {
	if *withLVM {
		return slices.Concat(backendCases, lvmCases)
	}
	return slices.Clone(backendCases)
}

func needLVM(t testing.TB) {
	t.Helper()
	if !*withLVM {
		t.Skip("skipped, because it needs a VM: run make test-vm")
	}
}

func claimedLVM(layout map[string]string) func(testing.TB) *rig {
	return func(t testing.TB) *rig { return newClaimedLVMRig(t, layout, 1024*mib) }
}

func existingLVM(layout map[string]string) func(testing.TB) *rig {
	return func(t testing.TB) *rig {
		dir := looptest.Dir(t)
		return newExistingLVMRig(t, dir, layout, 3072*mib, newLoopDisk(t, dir, 4096*mib).Path)
	}
}

func newLoopDisk(t testing.TB, dir string, bytes int64) *looptest.Slot {
	return looptest.NewSlot(t).Attach(looptest.File(t, dir+"/disk-"+rand.Text(), bytes))
}

// newClaimedLVMRig stands in for serve, and gives the plugin a drive group with use: lvm.
func newClaimedLVMRig(t testing.TB, layout map[string]string, disks ...int64) *rig {
	needLVM(t)
	r := newRig(t, false)
	r.config.Claims, r.group, r.layout = claim.Dir(r.dir+"/claims"), "fast", layout
	for _, bytes := range disks {
		c, disk := r.config.Claims.New(), newLoopDisk(t, r.dir, bytes)
		if r.vg == "" {
			r.vg = lvm.GroupName(r.group, c.Token)
		}
		c.Name, c.DeviceID, c.Bytes = disk.Name, blockdev.Identity("/sys/block/"+disk.Name), bytes
		c.Group, c.Use, c.State, c.VolumeGroup = r.group, drivegroup.LVM, deviceapi.Ready, r.vg
		must(t, c.Tool().Join(t.Context(), c.Member(), bytes, func() error { return nil }, c.Save))
	}
	t.Cleanup(r.deactivate)
	r.restart()
	return r
}

// newExistingLVMRig gives the plugin a share of a volume group with LVM's defaults, and checks in the end that the
// logical volume which was there before is as it was.
func newExistingLVMRig(t testing.TB, dir string, layout map[string]string, share int64, disks ...string) *rig {
	needLVM(t)
	name := "their-" + rand.Text()[:6]
	looptest.Run(t, "vgcreate", append([]string{name}, disks...)...)
	looptest.Run(t, "lvcreate", "--yes", "--size", "4m", "--name", "stowage_vol-theirs", name)
	theirs := "/dev/" + name + "/stowage_vol-theirs"
	writeSynced(t, theirs, "theirs")
	before := looptest.Sum(t, theirs)
	r := startRig(t, dir, Config{Pool: dir + "/pool", Capacity: share, VolumeGroup: name})
	r.vg, r.layout = name, layout
	t.Cleanup(func() {
		defer r.deactivate()
		if looptest.Sum(t, theirs) != before {
			t.Error("someone else's logical volume has changed")
		}
	})
	return r
}

// deactivate does to the rig's volumes what a reboot would.
func (r *rig) deactivate() {
	looptest.UnmountUnder(r.dir)
	if out, err := exec.Command("vgchange", "--activate", "n", r.vg).CombinedOutput(); err != nil {
		r.t.Logf("vgchange: %s", out)
	}
}

// lvs returns some fields of each logical volume that has one of Stowage's tags.
func (r *rig) lvs(fields, selection string) []string {
	r.t.Helper()
	out, err := exec.Command("lvs", "--noheadings", "--units=b", "--nosuffix", "--separator=,", "-o", fields,
		"--select", selection, r.vg).Output()
	must(r.t, err)
	return strings.Fields(string(out))
}

// logicalTraces names each volume's data and record, and any other logical volume that should not be there.
func (r *rig) logicalTraces() (names []string) {
	r.t.Helper()
	all := r.lvs("lv_name,pool_lv", "lv_tags != '' && lv_tags != {stowage.records}")
	for _, lv := range all {
		name, _, _ := strings.Cut(lv, ",")
		if !slices.ContainsFunc(all, func(other string) bool { return strings.HasSuffix(other, ","+name) }) {
			names = append(names, name)
		}
	}
	g, err := r.volumeGroup(r.vg)
	must(r.t, err)
	for id := range g.Needs() {
		if g.HomeOf(id) != "" {
			names = append(names, fmt.Sprint("the record of ", id))
		}
	}
	slices.Sort(names)
	return names
}
