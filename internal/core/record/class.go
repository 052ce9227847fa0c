package record

import (
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/mesos"
)

// IsBlock reports whether volumes of the class are devices rather than filesystems.
func (c *Class) IsBlock() bool { return c.GetCapability().GetBlock() != nil }

// Equal reports whether two classes make the same volumes.
func (c *Class) Equal(other *Class) bool {
	return proto.Equal(c.CSI().Capability, other.CSI().Capability) && maps.Equal(c.GetParameters(), other.GetParameters())
}

// CSI is the class in the plugin's terms. Mesos and CSI number their access modes alike.
func (c *Class) CSI() csiclient.Class {
	mode := csi.VolumeCapability_AccessMode_Mode(c.GetCapability().GetAccessMode().GetMode())
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
	if mount := c.GetCapability().GetMount(); mount != nil {
		capability.AccessType = &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: mount.GetFsType(), MountFlags: mount.GetMountFlags()},
		}
	} else if c.IsBlock() {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return csiclient.Class{Capability: capability, Parameters: c.GetParameters()}
}

// IsReadOnly reports whether volumes of the class are meant to be only read.
func (c *Class) IsReadOnly() bool {
	mode := c.GetCapability().GetAccessMode().GetMode()
	options := strings.Split(strings.Join(c.GetCapability().GetMount().GetMountFlags(), ","), ",")
	// As for mount, the last of ro and rw counts.
	options = slices.DeleteFunc(options, func(option string) bool { return option != "ro" && option != "rw" })
	return len(options) > 0 && options[len(options)-1] == "ro" ||
		mode == mesos.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == mesos.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}
