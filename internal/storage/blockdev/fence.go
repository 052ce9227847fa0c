package blockdev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A fence is a loop device that shows a claimed device up to its label, so that a block volume's tenant can neither
// read nor write that. It carries the claim's token as its name, which outlasts a renumbering or an unplugging.
const fencePrefix = "stowage-fence "

// Fence attaches a fence to a device. The fence keeps the file's exclusive hold.
func Fence(device *os.File, token string) (*Loop, error) {
	return attachBeforeLabel(device, fencePrefix+token)
}

// AttachBeforeLabel gives a tool that wants an exclusive hold a loop device on a device that the caller holds.
func AttachBeforeLabel(device *os.File) (*Loop, error) { return attachBeforeLabel(device, "") }

func attachBeforeLabel(device *os.File, name string) (*Loop, error) {
	size, err := Size(device)
	if err != nil {
		return nil, err
	}
	sector, err := SectorSize(device)
	if err != nil {
		return nil, err
	}
	return Attach(device, LoopOptions{SectorSize: sector, Bytes: LabelOffset(size), Name: name})
}

// OpenFence opens the device with a kernel name if it is a claim's fence, and otherwise returns nil.
func OpenFence(name, token string) (*Loop, error) {
	index, err := strconv.Atoi(strings.TrimPrefix(name, "loop"))
	if limit := Attribute("/sys/block/"+name, "loop/sizelimit"); err != nil || index < firstLoop || limit == "" ||
		limit == "0" {
		return nil, nil //nolint:nilerr // Such a name is no fence's.
	}
	// Open it read-only, since udev probes a device whenever a writer closes it.
	f, err := os.Open(Node(name))
	if err == nil {
		var info *unix.LoopInfo64
		if info, err = unix.IoctlLoopGetStatus64(int(f.Fd())); err == nil &&
			unix.ByteSliceToString(info.File_name[:]) == fencePrefix+token {
			return &Loop{f, index}, nil
		}
		f.Close()
	}
	if err != nil && !errors.Is(err, unix.ENXIO) && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("inspect %s: %w", name, err)
	}
	return nil, nil
}

// IsFence reports whether the device with a kernel name is a claim's fence.
func IsFence(name, token string) bool {
	fence, _ := OpenFence(name, token)
	return fence != nil && fence.Close() == nil
}

// FindFence opens a claim's fence. It returns nil if there is none.
func FindFence(token string) (*Loop, error) {
	devices, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		if fence, err := OpenFence(device.Name(), token); fence != nil || err != nil {
			return fence, err
		}
	}
	return nil, nil
}

// IsOn reports whether the loop device's file is this very device, and not one that was unplugged.
func (l *Loop) IsOn(device *os.File) (bool, error) {
	number, err := Number(device)
	if err != nil {
		return false, err
	}
	info, err := unix.IoctlLoopGetStatus64(int(l.Fd()))
	if err != nil {
		return false, os.NewSyscallError("read the status of "+l.Name(), err)
	}
	unplugged := strings.HasSuffix(Attribute(fmt.Sprintf("/sys/block/loop%d", l.index), "loop/backing_file"), deletedSuffix)
	return info.Rdevice == number && !unplugged, nil
}
