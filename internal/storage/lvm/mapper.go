package lvm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

const mapperControl = "/dev/mapper/control"

// mapped is the device-mapper's name for a device. Questions about one go straight to the kernel, so that they cost
// no command and touch no disk.
type mapped string

type mapperReply struct {
	unix.DmIoctl
	data [16 << 10]byte
}

// ask fails with ENXIO if there is no such device.
func (m mapped) ask(request uintptr, flags uint32) (*mapperReply, error) {
	control, err := os.OpenFile(mapperControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	reply := &mapperReply{DmIoctl: unix.DmIoctl{Version: [3]uint32{4, 0, 0}, Data_start: unix.SizeofDmIoctl, Flags: flags}}
	reply.Data_size = uint32(unsafe.Sizeof(*reply))
	copy(reply.Name[:len(reply.Name)-1], m)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(reply))); errno != 0 {
		return nil, fmt.Errorf("ask the device-mapper about %s: %w", m, errno)
	}
	return reply, nil
}

// status is nil if there is no such device.
func (m mapped) status() (*mapperReply, error) {
	reply, err := m.ask(unix.DM_DEV_STATUS, 0)
	if errors.Is(err, unix.ENXIO) {
		return nil, nil
	}
	return reply, err
}

// words returns the status of a device's first target or, with DM_STATUS_TABLE_FLAG, its parameters.
func (m mapped) words(flags uint32) ([]string, error) {
	reply, err := m.ask(unix.DM_TABLE_STATUS, flags|unix.DM_NOFLUSH_FLAG)
	if err != nil {
		return nil, err
	}
	text, _, _ := bytes.Cut(reply.data[unix.SizeofDmTargetSpec:], []byte{0})
	return strings.Fields(string(text)), nil
}

func nameOf(device uint64) mapped {
	return mapped(blockdev.Attribute(blockdev.SysDir(device), "dm/name"))
}

// isDead reports whether a device exists and will never work again as it is: it leads to a disk that was unplugged, or
// to a pool that has failed, or it has been cut off. Where the kernel does not say so, it is not.
func (m mapped) isDead() bool {
	reply, err := m.ask(unix.DM_TABLE_DEPS, 0)
	if err != nil || reply.Flags&unix.DM_BUFFER_FULL_FLAG != 0 || reply.Flags&unix.DM_ACTIVE_PRESENT_FLAG == 0 {
		return false
	}
	count := int(binary.NativeEndian.Uint32(reply.data[:]))
	for i := range count {
		below := binary.NativeEndian.Uint64(reply.data[8+8*i:])
		if _, err := os.Stat(blockdev.SysDir(below)); errors.Is(err, os.ErrNotExist) {
			return true
		}
		// Go no deeper than Stowage's own layers: a multipath device outlives the loss of a path.
		if name := nameOf(below); IsOurDevice(string(name)) && name.isDead() {
			return true
		}
	}
	if strings.HasSuffix(string(m), poolLayer) {
		words, _ := m.words(0)
		return len(words) > 0 && words[0] == "Fail"
	}
	return count == 0
}

// isUp reports whether a device exists, has a table and is not dead.
func (m mapped) isUp() bool {
	status, _ := m.status()
	return status != nil && status.Flags&unix.DM_ACTIVE_PRESENT_FLAG != 0 && !m.isDead()
}

// open uses the kernel's own node, which is there with and without udev. It returns nil if there is no such device.
func (m mapped) open(flags int) (*os.File, error) {
	status, err := m.status()
	if status == nil {
		return nil, err
	}
	f, err := os.OpenFile(fmt.Sprint("/dev/dm-", unix.Minor(status.Dev)), flags, 0)
	if err != nil {
		return nil, err
	}
	// Now that it is open, its number cannot pass to another device.
	if number, err := blockdev.Number(f); err != nil || nameOf(number) != m {
		return nil, errors.Join(fmt.Errorf("%s was deactivated just now: %w", m, blockdev.ErrMissing), err, f.Close())
	}
	return f, nil
}

// holders returns the devices that are made of this one.
func (m mapped) holders() (names []mapped) {
	if status, _ := m.status(); status != nil {
		dirs, _ := filepath.Glob(blockdev.SysDir(status.Dev) + "/holders/*")
		for _, dir := range dirs {
			names = append(names, mapped(blockdev.Attribute(dir, "dm/name")))
		}
	}
	return names
}

// poolLayer ends the name of the device that really is a thin pool.
const poolLayer = "-tpool"

// poolStatus is what the kernel says of an active thin pool.
type poolStatus struct {
	usedMetadata, allMetadata int64
	// trouble is empty for a pool that takes writes.
	trouble string
}

func parsePoolStatus(words []string) (s poolStatus) {
	const metadata, mode = 1, 4
	if len(words) <= mode {
		return poolStatus{trouble: "has failed"}
	}
	_, _ = fmt.Sscanf(words[metadata], "%d/%d", &s.usedMetadata, &s.allMetadata)
	switch words[mode] {
	case "ro":
		s.trouble = "has turned read-only after an error in its metadata"
	case "out_of_data_space":
		s.trouble = "is full, so someone has put volumes of their own in it"
	}
	return s
}
