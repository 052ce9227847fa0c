package plugin

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func TestLayoutParameters(t *testing.T) {
	t.Parallel()
	r := newRig(t, true)
	for _, layout := range []map[string]string{
		thick, {stripesParameter: "2"}, {provisioningParameter: "fat"}, {stripesParameter: "0"}, {stripesParameter: "two"},
	} {
		r.layout = layout
		_, err := r.tryCreate("v", "ext4", 16*mib)
		if wantCode(t, err, codes.InvalidArgument); r.capacity() != 0 {
			t.Errorf("a pool without LVM offers room for %v", layout)
		}
	}
}

func wantZerosFrom(t *testing.T, path string, offset int) {
	t.Helper()
	content, err := os.ReadFile(path)
	if must(t, err); len(content) <= offset || slices.Max(content[offset:]) != 0 {
		t.Fatalf("of the %d bytes of %s, those from %d on are not all zeros", len(content), path, offset)
	}
}

// The group is so small that each volume gets extents that an earlier one has written.
func TestLVMShowsNoEarlierBytes(t *testing.T) {
	for name, layout := range map[string]map[string]string{"thin": nil, "thick": thick} {
		t.Run(name, func(t *testing.T) {
			r := newClaimedLVMRig(t, layout, 48*mib)
			all := r.capacity()
			id, target := r.newPublished("first", blockAccess, all)
			looptest.Patch(t, target, 0, bytes.Repeat([]byte("a"), int(all)))
			r.tearDown(id)

			id, target = r.newPublished("second", blockAccess, 4*mib)
			wantZerosFrom(t, target, 0)
			looptest.Patch(t, target, 0, bytes.Repeat([]byte("b"), 4*mib))
			must(t, r.expandStorage(id, all))
			// A write to a part of a chunk must not bring out the rest.
			looptest.Patch(t, target, 4*mib, []byte("c"))
			wantZerosFrom(t, target, 4*mib+1)
			wantText(t, target, "bbbb")

			must(t, r.unpublish(id))
			_, err := r.Erase(t.Context(), &maintenancepb.EraseRequest{VolumeId: id})
			must(t, errors.Join(err, r.publish(id, blockAccess)))
			wantZerosFrom(t, target, 0)
		})
	}
}

func TestLVMSpansAndStripesDisks(t *testing.T) {
	r := trial{newClaimedLVMRig(t, nil, 256*mib, 256*mib), backendCase{access: "ext4"}}
	capacity := r.capacity()
	wide, _ := r.newPublished("wide", "ext4", 300*mib)
	r.tearDown(wide)
	for _, layout := range []map[string]string{{stripesParameter: "2"}, {stripesParameter: "2", provisioningParameter: "thick"}} {
		r.layout = layout
		id, _ := r.newPublished("striped", "ext4", 33*mib)
		r.write(id, "kept")
		must(t, errors.Join(r.expandStorage(id, 65*mib), r.expandOnNode(id)))
		r.wantHolds(id, "kept")
		stripes := looptest.Run(t, "lvs", "--all", "--segments", "--noheadings", "-o", "stripes", "--select",
			"lv_name =~ 'tdata|stowage_vol' && segtype != thin", r.vg)
		if strings.Trim(stripes, " \n2") != "" || stripes == "" {
			t.Errorf("with %v, the segments have these stripes: %q", layout, stripes)
		}
		r.tearDown(id)
	}
	r.layout = map[string]string{stripesParameter: "3"}
	_, err := r.tryCreate("three", "ext4", 16*mib)
	wantCode(t, err, codes.ResourceExhausted)
	r.layout = nil
	r.wantAllFreed(capacity)
}

func TestLVMComesBackFromItsDisksAlone(t *testing.T) {
	r := trial{existingLVM(nil)(t), backendCase{access: blockAccess, bytes: 17 * mib}}
	id := r.filled("kept")
	identity := map[string]string{csiclient.IdentityKey: base64.StdEncoding.EncodeToString([]byte("mine"))}
	_, err := r.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: identity})
	must(t, err)

	// Its tenant makes a volume group of the same name in it, with a /dev of its own as a guest would have.
	theirs := newLoopDisk(t, r.dir, 16*mib).Path
	looptest.Run(t, "vgcreate", "--config", `devices/dir="`+r.dir+`"`, "--devices", theirs, r.vg, theirs)
	content, err := os.ReadFile(theirs)
	must(t, err)
	looptest.Patch(t, theirs, 0, make([]byte, mib))
	looptest.Patch(t, r.target(id), 512, content[512:2*mib])

	other := r.config
	other.Pool = r.dir + "/other"
	if _, err := Open(other); err == nil {
		t.Fatal("two plugins serve one volume group")
	}
	r.deactivate()
	r.config = other
	r.restart()
	got, err := r.ControllerGetVolume(t.Context(), &csi.ControllerGetVolumeRequest{VolumeId: id})
	if v := got.GetVolume(); err != nil || v.GetCapacityBytes() != r.bytes ||
		v.GetVolumeContext()[csiclient.IdentityKey] != identity[csiclient.IdentityKey] || !slices.Equal(r.listed(), []string{id}) {
		t.Fatalf("got %v (%v) among %v", got, err, r.listed())
	}
	r.wantHolds(id, "kept")

	// The pool remembers its group, and a kill may leave a device suspended.
	looptest.Run(t, "dmsetup", "suspend", "/dev/"+r.vg+"/stowage_"+id)
	r.config.VolumeGroup = ""
	r.restart()
	r.listed()
	if state := r.lvs("lv_attr", "lv_name = stowage_"+id); state[0][4] != 'a' {
		looptest.Run(t, "dmsetup", "resume", "/dev/"+r.vg+"/stowage_"+id)
		t.Errorf("its attributes are %s", state)
	}
	r.wantAllFreed(r.config.Capacity)
}

// tellPool sends a thin pool a message, faster than dmsetup could.
func tellPool(t *testing.T, pool, text string) {
	var message struct {
		unix.DmIoctl
		_    uint64
		text [64]byte
	}
	message.Version, message.Data_start, message.Data_size = [3]uint32{4}, unix.SizeofDmIoctl, uint32(unsafe.Sizeof(message))
	copy(message.Name[:], pool)
	copy(message.text[:], text)
	control, err := os.Open("/dev/mapper/control")
	must(t, err)
	defer control.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), unix.DM_TARGET_MSG, uintptr(unsafe.Pointer(&message))); errno != 0 {
		t.Fatalf("%s: %v", text, errno)
	}
}

func TestLVMIsWatchedCheaply(t *testing.T) {
	r := newClaimedLVMRig(t, nil, 256*mib)
	for _, name := range []string{"a", "b", "c"} {
		r.newVolume(name, blockAccess, mib)
	}
	r.restart()
	log := r.dir + "/commands"
	restore := fakeTool(t, "lvm", `echo "$1" >>`+log+`; exec GENUINE "$@"`)
	_, err := r.ControllerListVolumeHealth(t.Context(), &csi.ControllerListVolumeHealthRequest{})
	r.listed()
	r.capacity()
	r.listedSnapshots()
	must(t, errors.Join(err, r.watch(t.Context())))
	restore()
	commands, err := os.ReadFile(log)
	if t.Logf("a reconciliation ran %q", commands); err != nil || bytes.Count(commands, []byte("\n")) > 2 {
		t.Errorf("that is more than two commands (%v)", err)
	}

	pool := strings.Split(r.lvs("lv_dm_path,lv_metadata_size", "segtype = thin-pool")[0], ",")
	// Each thin device takes a block, of which 8 MiB has 2048.
	for i := range 1400 {
		tellPool(t, strings.TrimPrefix(pool[0], "/dev/mapper/")+"-tpool", fmt.Sprint("create_thin ", 1000+i))
	}
	must(t, r.watch(t.Context()))
	if now := r.lvs("lv_metadata_size", "segtype = thin-pool")[0]; pool[1] != fmt.Sprint(8*mib) || now != fmt.Sprint(16*mib) {
		t.Errorf("the metadata went from %s bytes to %s", pool[1], now)
	}
}
