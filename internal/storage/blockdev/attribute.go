package blockdev

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// MountedType returns the type of the filesystem that the kernel has on a device, in any namespace, or nothing.
// Stowage never writes to such a device itself: hardened kernels refuse that.
func MountedType(name string) string {
	for _, fsType := range []string{Ext4, XFS} {
		if _, err := os.Stat(filepath.Join("/sys/fs", fsType, name)); name != "" && err == nil {
			return fsType
		}
	}
	return ""
}

// RootAttribute names an extended attribute on the root of a device's filesystem. It is in the trusted namespace, so
// only a process with CAP_SYS_ADMIN can see or change it.
type RootAttribute string

// AttributePrefix begins the name of each. They describe the device, so no copy of a volume's files may carry or drop one.
const AttributePrefix = "trusted.stowage."

const maxAttributeBytes = 4096

func (a RootAttribute) key() string { return AttributePrefix + string(a) }

// Read returns nil if there is no such attribute. The filesystem need not be mounted.
func (a RootAttribute) Read(device *os.File, fsType string) ([]byte, error) {
	root, err := openRoot(device, fsType, true)
	if errors.Is(err, unix.EBUSY) {
		// A second mount must be as writable as the first.
		root, err = openRoot(device, fsType, false)
	}
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return a.read(root)
}

func (a RootAttribute) read(root *os.File) ([]byte, error) {
	value := make([]byte, maxAttributeBytes)
	length, err := unix.Fgetxattr(int(root.Fd()), a.key(), value)
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s on %s: %w", a.key(), root.Name(), err)
	}
	return value[:length], nil
}

// Write sets the attribute durably, in one step of the filesystem's journal.
func (a RootAttribute) Write(device *os.File, fsType string, value []byte) error {
	root, err := openRoot(device, fsType, false)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("write %s on %s: %w", a.key(), device.Name(), unix.EROFS)
	} else if err != nil {
		return err
	}
	defer root.Close()
	if old, _ := a.read(root); !bytes.Equal(old, value) {
		if err := unix.Fsetxattr(int(root.Fd()), a.key(), value, 0); err != nil {
			return fmt.Errorf("write %s on %s: %w", a.key(), device.Name(), err)
		}
	}
	return root.Sync()
}

// openRoot opens a filesystem's root through a mount that has no path, and that goes when the file is closed.
func openRoot(device *os.File, fsType string, readOnly bool, flags ...string) (root *os.File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("mount %s as %s: %w", device.Name(), fsType, err)
		}
	}()
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetString(config, "source", device.Name()); err != nil {
		return nil, err
	}
	if readOnly {
		flags = append(flags, "ro")
	}
	for _, flag := range flags {
		if err := unix.FsconfigSetFlag(config, flag); err != nil {
			return nil, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(mount)
	fd, err := unix.Openat(mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), device.Name()), nil
}
