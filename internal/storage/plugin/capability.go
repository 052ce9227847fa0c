package plugin

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A volume's access is one of these or a filesystem's type.
const (
	blockAccess   = "block"
	anyFilesystem = "mount"
)

// accessOf returns the one access that meets every capability.
func accessOf(capabilities ...*csi.VolumeCapability) (string, error) {
	var access string
	for _, capability := range capabilities {
		next := blockAccess
		switch mode := capability.GetAccessMode().GetMode(); mode {
		case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		default:
			return "", fmt.Errorf("access mode %s is not supported: use SINGLE_NODE_WRITER or SINGLE_NODE_READER_ONLY",
				mode)
		}
		switch mount := capability.GetMount(); {
		case mount != nil:
			next = cmp.Or(mount.GetFsType(), anyFilesystem)
			if fsType := mount.GetFsType(); fsType != "" && fsType != blockdev.Ext4 && fsType != blockdev.XFS {
				return "", fmt.Errorf("fs_type %q is not supported: use ext4 or xfs", fsType)
			}
		case capability.GetBlock() == nil:
			return "", errors.New("the capability has neither mount nor block")
		case readerOnly(capability):
			return "", errReadOnlyBlock
		}
		switch {
		case access == "" || satisfies(next, access):
			access = next
		case !satisfies(access, next):
			return "", fmt.Errorf("one volume cannot be both %s and %s", access, next)
		}
	}
	return access, nil
}

// A read-only mount of a device node does not stop writes to the device.
var errReadOnlyBlock = errors.New("a block volume cannot be read-only")

func readerOnly(capability *csi.VolumeCapability) bool {
	return capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
}

func satisfies(has, wanted string) bool {
	return has == wanted || (wanted == anyFilesystem && has != blockAccess)
}

// settle turns a wanted access into the one that a new volume gets.
func settle(access string) string {
	if access == anyFilesystem || access == "" {
		return blockdev.Ext4
	}
	return access
}

func minBytes(access string) int64 {
	if access == blockAccess {
		return blockdev.MiB
	}
	return blockdev.MinBytes(access)
}

// allows says why a volume cannot be used in a way, if it cannot.
func (v volume) allows(access string) error {
	switch {
	case v.Kind == diskKind && v.Access == "" && v.Bytes <= minBytes(settle(access)):
		return fmt.Errorf("volume %s is too small for %s", v.ID, settle(access))
	case v.Access == "", satisfies(v.Access, access), v.Kind == directoryKind && access != blockAccess:
		return nil
	}
	return fmt.Errorf("volume %s is %s, not %s", v.ID, v.Access, access)
}

func invalid(err error) error { return status.Error(codes.InvalidArgument, err.Error()) }

func missing(field string) error { return status.Errorf(codes.InvalidArgument, "%s is missing", field) }

func notFound(id string) error {
	if isSnapshotID(id) {
		return status.Errorf(codes.NotFound, "there is no snapshot %q", id)
	}
	return status.Errorf(codes.NotFound, "there is no volume %q", id)
}

func refused(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}
