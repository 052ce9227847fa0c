package blockdev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	loopControl = "/dev/loop-control"
	// Queue settings outlive an attachment, so Stowage keeps clear of the low numbers that other programs get.
	firstLoop = 2048
	lastLoop  = 1<<15 - 1
	// deletedSuffix ends the kernel's name for a file that has been removed.
	deletedSuffix = " (deleted)"
)

// Loop is an open loop device.
type Loop struct {
	*os.File
	index int
}

// LoopOptions say how to attach a file.
type LoopOptions struct {
	// SectorSize is 0 to leave it to the kernel, whose choice differs between versions.
	SectorSize uint32
	// Bytes is 0 for the whole file.
	Bytes int64
	// Name is what the device's status reports. It is empty for the file's own name.
	Name string
	// KeepBlocks does for Linux 5.15 and older what RefuseDiscards does for 5.19 and newer.
	KeepBlocks bool
}

func (o LoopOptions) config(backing *os.File) unix.LoopConfig {
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: o.SectorSize}
	config.Info.Sizelimit = uint64(o.Bytes)
	config.Info.Flags = unix.LO_FLAGS_DIRECT_IO | unix.LO_FLAGS_AUTOCLEAR
	copy(config.Info.File_name[:unix.LO_NAME_SIZE-1], cmp.Or(o.Name, backing.Name()))
	if o.KeepBlocks {
		// Those kernels offer no discards on a device that has a key. With no cipher, the key has no other effect.
		config.Info.Encrypt_key_size = 1
	}
	return config
}

// CheckLoops says why this process cannot use loop devices, if it cannot.
func CheckLoops() error {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	// In a container's copy of /dev, no new device ever appears.
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("devtmpfs"))
	if err == nil && !slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == "/dev" }) {
		err = errors.New("/dev is not the host's devtmpfs")
	}
	return err
}

// Attach puts a loop device on an open file. The device keeps the file's locks, and detaches itself once nothing
// has it open or mounted.
func Attach(backing *os.File, options LoopOptions) (*Loop, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	// While mkfs or a probe has left any page of the file in the cache, each direct write pays to invalidate it.
	_ = unix.Fadvise(int(backing.Fd()), 0, 0, unix.FADV_DONTNEED)
	config := options.config(backing)
	for index := firstLoop; index <= lastLoop; index++ {
		if unix.Access(fmt.Sprintf("/sys/block/loop%d/loop", index), unix.F_OK) == nil {
			continue
		}
		err := unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_ADD, index)
		existed := errors.Is(err, unix.EEXIST)
		if err != nil && !existed {
			return nil, fmt.Errorf("add loop device %d: %w", index, err)
		}
		loop, err := openLoop(index)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
				return loop, nil
			}
			loop.Close()
		}
		// Another process may be taking or releasing the device, or be half-way through adding it.
		stillAdding := existed && errors.Is(err, fs.ErrNotExist)
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !stillAdding {
			return nil, fmt.Errorf("attach %s to a loop device: %w", backing.Name(), err)
		}
	}
	return nil, errors.New("no loop device is free")
}

func openLoop(index int) (*Loop, error) {
	f, err := os.OpenFile("/dev/loop"+strconv.Itoa(index), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return &Loop{f, index}, nil
}

// FindLoop opens the loop device that an image is attached to. It returns nil if there is none.
func FindLoop(image string) (*Loop, error) {
	var want unix.Stat_t
	if err := unix.Stat(image, &want); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: image, Err: err}
	}
	devices, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		index, err := strconv.Atoi(strings.TrimPrefix(device.Name(), "loop"))
		// The directory may have another name in the mount namespace that attached the image.
		if err != nil || filepath.Base(BackingFile("/sys/block/"+device.Name())) != filepath.Base(image) {
			continue
		}
		loop, err := openLoop(index)
		if err == nil {
			var info *unix.LoopInfo64
			if info, err = unix.IoctlLoopGetStatus64(int(loop.Fd())); err == nil && info.Device == want.Dev &&
				info.Inode == want.Ino {
				return loop, nil
			}
			loop.Close()
		}
		if err != nil && !errors.Is(err, unix.ENXIO) && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("inspect %s: %w", device.Name(), err)
		}
	}
	return nil, nil
}

// BackingFile returns the file behind the loop device with this sysfs directory, or nothing.
func BackingFile(sysDir string) string {
	return strings.TrimSuffix(Attribute(sysDir, "loop/backing_file"), deletedSuffix)
}

// RefuseDiscards keeps a trim from punching holes in the image.
func (l *Loop) RefuseDiscards() error {
	dir := fmt.Sprintf("/sys/block/loop%d/queue", l.index)
	// Write the setting only if it must change, since a write freezes the queue and is slow.
	if Attribute(dir, "discard_max_bytes") == "0" {
		return nil
	}
	if err := os.WriteFile(dir+"/discard_max_bytes", []byte("0"), 0); err != nil {
		return fmt.Errorf("turn off discards, which would punch holes in the image: %w", err)
	}
	return nil
}

// Refit makes the device as large as its file has become.
func (l *Loop) Refit() error {
	return os.NewSyscallError("resize "+l.Name(), unix.IoctlSetInt(int(l.Fd()), unix.LOOP_SET_CAPACITY, 0))
}

// Persist keeps the device when nothing has it open, and takes back a Detach that is waiting for that.
func (l *Loop) Persist() error {
	info, err := unix.IoctlLoopGetStatus64(int(l.Fd()))
	if err != nil || info.Flags&unix.LO_FLAGS_AUTOCLEAR == 0 {
		return os.NewSyscallError("read the status of "+l.Name(), err)
	}
	info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
	return os.NewSyscallError("set the status of "+l.Name(), unix.IoctlLoopSetStatus64(int(l.Fd()), info))
}

// Detach closes the device, which lets go of its file as soon as nothing else has it open or mounted.
func (l *Loop) Detach() error {
	err := unix.IoctlSetInt(int(l.Fd()), unix.LOOP_CLR_FD, 0)
	if errors.Is(err, unix.ENXIO) {
		err = nil
	}
	return errors.Join(os.NewSyscallError("detach "+l.Name(), err), l.Close())
}
