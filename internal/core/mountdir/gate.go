package mountdir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/mesos"
)

// A volume's gate is the directory above its target and its staging path. Only the gate's owner, root, and the
// users in its POSIX ACL can pass it, whatever the modes inside the volume are.
const (
	closedMode = 0o700
	openMode   = 0o755

	aclAttribute = "system.posix_acl_access"
	aclVersion   = uint32(2)
)

// aclEntry is the kernel's posix_acl_xattr_entry.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

// The tags of entries, in the order that the kernel demands.
const (
	aclOwner = 1 << iota
	aclUser
	aclOwningGroup
	_
	aclMask
	aclOthers
)

// Admit lets the users through a volume's gate, and nobody else.
func (d Dir) Admit(id string, uids []uint32) error {
	uids = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(uids))), func(uid uint32) bool {
		return uid == 0 || int(uid) == os.Geteuid()
	})
	gate := d.under("mounts", id)
	if len(uids) == 0 {
		// This also clears the ACL's mask, so its entries grant nothing.
		return os.Chmod(gate, closedMode)
	}
	const all, pass = 0o7, 0o1
	entries := []aclEntry{{Tag: aclOwner, Permissions: all}}
	for _, uid := range uids {
		entries = append(entries, aclEntry{Tag: aclUser, Permissions: pass, ID: uid})
	}
	entries = append(entries, aclEntry{Tag: aclOwningGroup}, aclEntry{Tag: aclMask, Permissions: pass},
		aclEntry{Tag: aclOthers})
	acl, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err == nil {
		err = unix.Setxattr(gate, aclAttribute, acl, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot set a POSIX ACL on %s: %w", gate, err)
	}
	return nil
}

// Owner returns the owner of a mounted volume's top directory.
func (d Dir) Owner(id string) (uint32, error) {
	_, target := d.Paths(id)
	// DONT_SYNC keeps a dead network filesystem from blocking the caller.
	var found unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, target, unix.AT_STATX_DONT_SYNC, unix.STATX_UID, &found); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: target, Err: err}
	}
	return found.Uid, nil
}

// Ungated lists the volumes whose gates anyone can pass, as older versions and the built-in provider leave them.
func (d Dir) Ungated() (ids []string, err error) {
	entries, err := os.ReadDir(filepath.Join(string(d), "mounts"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		id, _ := url.PathUnescape(entry.Name())
		if name, _ := mesos.VolumeDirName(id); name != entry.Name() {
			continue // No volume has such a directory.
		}
		if info, err := entry.Info(); err == nil && info.IsDir() && info.Mode().Perm()&0o007 != 0 {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Ungate opens a volume to everyone, for Mesos' built-in provider, which admits nobody to a closed one.
func (d Dir) Ungate(id string) error {
	gate := d.under("mounts", id)
	_ = unix.Removexattr(gate, aclAttribute) // There may be none, and one that stays lets everyone pass too.
	if err := os.Chmod(gate, openMode); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
