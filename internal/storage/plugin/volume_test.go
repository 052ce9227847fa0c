package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func allocated(t *testing.T, path string) int64 {
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stat.Blocks * 512
}

func TestSizeIsEnforcedAndTheImageKeepsItsBlocks(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	testenv.NeedProgram(t, "fstrim", "util-linux")
	for _, c := range []struct {
		access string
		bytes  int64
	}{{"ext4", 2 * mib}, {"ext4", 32 * mib}, {"xfs", 300 * mib}, {blockAccess, 4 * mib}} {
		t.Run(fmt.Sprint(c.access, "-", c.bytes/mib), func(t *testing.T) {
			r := newRig(t, false)
			id, target := r.newPublished("v", c.access, c.bytes)
			wantWhole := func(when string) {
				t.Helper()
				if got := allocated(t, r.imagePath(id)); got < c.bytes {
					t.Fatalf("%s, the image has %d of its %d bytes", when, got, c.bytes)
				}
			}
			wantWhole("once formatted")
			f, err := os.OpenFile(dataPath(target, c.access), os.O_WRONLY|os.O_CREATE, 0o600)
			must(t, err)
			_ = unix.Fallocate(int(f.Fd()), 0, 0, c.bytes/4*3) // Spares writing most of it.
			for offset := c.bytes / 4 * 3; err == nil && offset <= 2*c.bytes; offset += mib {
				_, err = f.WriteAt(make([]byte, mib), offset)
			}
			if f.Close(); !errors.Is(err, unix.ENOSPC) {
				t.Fatalf("writing past the size: %v", err)
			}
			if c.access == blockAccess {
				_ = exec.Command("blkdiscard", "--force", target).Run()
			} else {
				must(t, os.Remove(f.Name()))
				looptest.Run(t, "sync", "--file-system", target)
				_ = exec.Command("fstrim", target).Run()
			}
			wantWhole("after a trim")
			r.tearDown(id)
			r.wantNothingLeft()
		})
	}
}

// The plugin's usual loop devices still have discards off from earlier runs, and publishing fills any holes.
func TestNeitherMkfsNorATrimOnANewLoopDevicePunchesHoles(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	for _, access := range []string{"ext4", "xfs"} {
		r := newRig(t, false)
		v, _ := r.lookup(r.newVolume("v", access, 300*mib))
		path := r.imagePath(v.ID)
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		must(t, errors.Join(r.format(t.Context(), &v, file), file.Close()))
		formatted := allocated(t, path)
		slot := looptest.NewSlot(t).Attach(path)
		must(t, r.publish(v.ID, access))
		_ = exec.Command("fstrim", r.target(v.ID)).Run()
		if trimmed := allocated(t, path); min(formatted, trimmed) < v.Bytes {
			t.Errorf("%s: of %d bytes, the image has %d after mkfs and %d after a trim",
				access, v.Bytes, formatted, trimmed)
		}
		must(t, r.unpublish(v.ID))
		slot.Detach()
	}
}

func TestNewFilesystemIsEmptyAndSound(t *testing.T) {
	for name, script := range map[string]string{
		"current e2fsprogs": `exec GENUINE "$@"`,
		"old e2fsprogs":     `case "$*" in *prezeroed*) echo "Bad option(s) specified" >&2; exit 1; esac; exec GENUINE "$@"`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false)
			fakeTool(t, "mkfs.ext4", script)
			id, target := r.newPublished("v", "", 32*mib)
			if entries, err := os.ReadDir(target); err != nil || len(entries) > 0 {
				t.Errorf("a new volume holds %v (%v)", entries, err)
			}
			must(t, r.unpublish(id))
			// A table that is not marked as zeroed would be zeroed later, by punching holes.
			layout := looptest.Run(t, "dumpe2fs", r.imagePath(id))
			if !strings.Contains(layout, "has_journal") ||
				strings.Count(layout, "ITABLE_ZEROED") != strings.Count(layout, "\nGroup 0:") {
				t.Errorf("unexpected layout:\n%s", layout)
			}
		})
	}
}

func TestCapacityMovesOnlyWithVolumes(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		r.config = Config{Pool: r.dir + "/default", Directories: r.config.Directories, Log: r.config.Log}
		r.restart()
		whole := r.capacity()
		if whole <= 0 || whole%mib != 0 {
			t.Fatalf("the default capacity is %d", whole)
		}
		id, target := r.newPublished("v", "", 7*mib)
		must(t, os.WriteFile(target+"/f", make([]byte, 2*mib), 0o600))
		must(t, os.WriteFile(r.dir+"/neighbour", make([]byte, 3*mib), 0o600))
		if r.restart(); r.capacity() != whole-7*mib {
			t.Errorf("with a volume of 7 MiB, the capacity fell by %d", whole-r.capacity())
		}
		if r.tearDown(id); r.capacity() != whole {
			t.Errorf("the capacity is %d, and was %d", r.capacity(), whole)
		}

		r.config.Capacity = 10*mib + 1
		r.restart()
		r.config.Capacity = 0
		r.restart()
		r.newVolume("a", "", 6*mib)
		_, err := r.tryCreate("b", "", 5*mib)
		wantCode(t, err, codes.ResourceExhausted)
		response, err := r.GetCapacity(t.Context(), &csi.GetCapacityRequest{})
		if err != nil || response.GetAvailableCapacity() != 4*mib || response.GetMaximumVolumeSize().GetValue() != 4*mib {
			t.Errorf("got %v (%v), want 4 MiB", response, err)
		}
		r.config.Capacity = mib
		if r.restart(); r.capacity() != 0 {
			t.Errorf("a pool shrunk below its volumes has %d free", r.capacity())
		}
	})
}

// smallRig has its pool on a filesystem of its own.
func smallRig(t *testing.T, bytes, capacity int64) (*rig, *looptest.Slot) {
	looptest.Need(t)
	dir := looptest.Dir(t)
	slot := looptest.Filesystem(t, dir+"/disk", bytes)
	return startRig(t, dir, Config{Pool: dir + "/disk/pool", Capacity: capacity}), slot
}

func TestCapacityNeverExceedsTheFilesystem(t *testing.T) {
	r, _ := smallRig(t, 48*mib, 1024*mib)
	offered := r.capacity()
	if offered < 32*mib || offered > 48*mib {
		t.Fatalf("48 MiB of disk offers %d", offered)
	}
	_, err := r.tryCreate("too big", "", 64*mib)
	wantCode(t, err, codes.ResourceExhausted)
	id, target := r.newPublished("all", blockAccess, offered)
	// With the pool's filesystem full to the last block, the volume can still be written from end to end.
	if err := os.WriteFile(r.dir+"/disk/hog", make([]byte, 48*mib), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	looptest.Patch(t, target, 0, bytes.Repeat([]byte{1}, int(offered)))
	if r.capacity() != 0 {
		t.Errorf("a full disk offers %d", r.capacity())
	}
	must(t, os.Remove(r.dir+"/disk/hog"))
	r.tearDown(id)
}

func TestNoTenantSeesAnEarlierOnesBytes(t *testing.T) {
	// The disk is so small that the second volume must take the first one's blocks.
	r, _ := smallRig(t, 32*mib, 20*mib)
	first, target := r.newPublished("first", blockAccess, 20*mib)
	looptest.Patch(t, target, 0, bytes.Repeat([]byte("secret!!"), 20*mib/8))
	r.tearDown(first)
	_, target = r.newPublished("first", blockAccess, 20*mib)
	if data, err := os.ReadFile(target); err != nil || !bytes.Equal(data, make([]byte, 20*mib)) {
		t.Fatalf("the new volume does not read as zeros (%v)", err)
	}
}

func TestRequestsThatCannotBeMet(t *testing.T) {
	r := newRig(t, false)
	shared := createRequest("v", "", 8*mib)
	shared.VolumeCapabilities[0].AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	both := createRequest("v", "ext4", 8*mib)
	both.VolumeCapabilities = append(both.VolumeCapabilities, capability(blockAccess))
	for name, c := range map[string]struct {
		request *csi.CreateVolumeRequest
		want    codes.Code
	}{
		"small xfs":       {createRequest("v", "xfs", 64*mib), codes.OutOfRange},
		"small ext4":      {createRequest("v", "", mib), codes.OutOfRange},
		"uneven":          {createRequest("v", "", 8*mib+1), codes.OutOfRange},
		"negative":        {createRequest("v", "", -mib), codes.InvalidArgument},
		"huge":            {createRequest("v", "", math.MaxInt64), codes.ResourceExhausted},
		"other fs":        {createRequest("v", "../btrfs", 8*mib), codes.InvalidArgument},
		"shared":          {shared, codes.InvalidArgument},
		"mount and block": {both, codes.InvalidArgument},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := r.CreateVolume(t.Context(), c.request)
			wantCode(t, err, c.want)
		})
	}
	r.wantNothingLeft()
	id := r.newVolume("v", "ext4", 8*mib)
	wantCode(t, r.publish(id, blockAccess), codes.FailedPrecondition)
	wantCode(t, r.publishAt(id, "", "relative"), codes.InvalidArgument)
}

func TestListingPagesThroughChanges(t *testing.T) {
	r := newRig(t, true)
	for i := range 7 {
		r.newVolume(fmt.Sprint("../odd\x00/", i), "", mib)
	}
	want := r.listed()
	var got []string
	for token := ""; ; {
		page, err := r.ListVolumes(t.Context(), &csi.ListVolumesRequest{MaxEntries: 2, StartingToken: token})
		must(t, err)
		for _, entry := range page.GetEntries() {
			got = append(got, entry.GetVolume().GetVolumeId())
		}
		must(t, r.remove(got[len(got)-1]))
		if token = page.GetNextToken(); token == "" {
			break
		}
	}
	if len(want) != 7 || !slices.Equal(got, want) {
		t.Errorf("paged through %v, want %v", got, want)
	}
}

func TestStatsAndHealth(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		id, target := r.newPublished("v", "", 32*mib)
		writeSynced(t, target+"/f", strings.Repeat("x", 4*mib))
		stats, err := r.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: target})
		must(t, err)
		if usage := stats.GetUsage()[0]; usage.GetUsed() < 4*mib || usage.GetUsed() > 5*mib || usage.GetTotal() > 32*mib {
			t.Errorf("with 4 MiB written: %v", usage)
		}
		if got := r.problem(id, target); got != "" {
			t.Errorf("a sound volume has the problem %s", got)
		}
		must(t, r.unpublish(id))
		if got := r.problem(id, target); got != "NotMounted" {
			t.Errorf("an unmounted volume has the problem %q", got)
		}
		must(t, errors.Join(os.RemoveAll(r.imagePath(id)), os.RemoveAll(r.volumeDir()+"/"+id)))
		unhealthy, err := r.ControllerListVolumeHealth(t.Context(), &csi.ControllerListVolumeHealthRequest{})
		if err != nil || len(unhealthy.GetEntries()) != 1 {
			t.Errorf("a volume whose storage is lost: %v (%v)", unhealthy, err)
		}
		wantCode(t, r.publish(id, ""), codes.DataLoss)
		info, err := r.GetPluginInfo(t.Context(), nil)
		if warned := strings.Contains(info.GetManifest()["warning"], "not enforced"); err != nil ||
			warned != r.config.Directories {
			t.Errorf("the plugin says %v (%v)", info, err)
		}
		r.tearDown(id)
		r.wantNothingLeft()
	})
}

func TestMountFlagsAndReadOnly(t *testing.T) {
	r := newRig(t, false)
	id := r.newVolume("v", "", 8*mib)
	target := r.target(id)
	if err := r.publishAt(id, "", target, "nonsense"); err == nil {
		t.Fatal("an unknown mount flag was taken")
	} else if _, err := os.Lstat(target); err == nil {
		t.Error("a failed publish left a bare mount point")
	}
	must(t, r.publishAt(id, "", target, "ro,noexec", "commit=7"))
	options := looptest.Run(t, "findmnt", "--noheadings", "--output", "OPTIONS", target)
	if err := os.WriteFile(target+"/f", nil,
		0o600); !errors.Is(err, unix.EROFS) || !strings.Contains(options, "noexec") ||
		!strings.Contains(options, "commit=7") {
		t.Errorf("mounted with %s; a write got %v", options, err)
	}
	wantCode(t, r.publish(id, ""), codes.AlreadyExists)
}

func TestOneLoopDeviceThatGoesByItself(t *testing.T) {
	t.Parallel()
	r := newRig(t, false)
	for _, access := range []string{"ext4", blockAccess} {
		id, target := r.newPublished(access, access, 16*mib)
		writeSynced(t, dataPath(target, access), "kept")
		r.restart()
		must(t, r.publish(id, access))
		must(t, r.publishAt(id, access, target+"2"))
		loops := blockdev.LoopsBelow(r.volumeDir())
		if len(loops) != 1 {
			t.Fatalf("%s: loop devices %v", access, loops)
		}
		must(t, r.unpublish(id))
		wantCode(t, r.remove(id), codes.FailedPrecondition)
		wantText(t, dataPath(target+"2", access), "kept")
		if looptest.UnmountUnder(r.dir); access != blockAccess {
			r.waitForNoLoops()
		}
		must(t, r.publishAt(id, access, target+"2"))
		wantText(t, dataPath(target+"2", access), "kept")
		must(t, r.unpublishAt(id, target+"2"))
		r.waitForNoLoops()

		// A device that an operator attached by hand is used, not doubled.
		byHand := looptest.NewSlot(t).Attach(r.imagePath(id))
		must(t, r.publish(id, access))
		if loops := blockdev.LoopsBelow(r.volumeDir()); !slices.Equal(loops, []string{byHand.Name}) {
			t.Errorf("%s: loop devices %v", access, loops)
		}
		must(t, r.unpublish(id))
		byHand.Detach()
		must(t, r.remove(id))
	}
	r.wantNothingLeft()
}

func TestLoopDeviceIsTuned(t *testing.T) {
	r, _ := smallRig(t, 48*mib, 32*mib)
	id, _ := r.newPublished("v", "", 16*mib)
	name := blockdev.LoopsBelow(r.volumeDir())[0]
	for path, want := range map[string]string{"block/" + name + "/loop/dio": "1", "fs/ext4/" + name + "/extent_max_zeroout_kb": "0"} {
		if got := blockdev.Attribute("/sys", path); got != want {
			t.Errorf("%s is %q", path, got)
		}
	}
	if cached := cachedPages(t, r.imagePath(id), 16*mib); cached > 0 {
		t.Errorf("%d pages of the image are in the page cache", cached)
	}
}

func cachedPages(t *testing.T, path string, size int) int {
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	mapped, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(mapped)) }()
	pages := make([]byte, size/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(size),
		uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		t.Fatal(errno)
	}
	return bytes.Count(pages, []byte{1})
}

func FuzzParseVolume(f *testing.F) {
	f.Add("vol-1", []byte(`{"kind":"image","state":"ready","bytes":1048576,"access":"xfs"}`))
	f.Add("../x", []byte(`{"kind":"directory","state":"deleting","bytes":1}`))
	f.Fuzz(func(t *testing.T, id string, data []byte) {
		if v, err := parseVolume(id, data); err == nil && (strings.Contains(id, "/") || id == ".." || v.Bytes <= 0) {
			t.Errorf("accepted %+v", v)
		}
	})
}
