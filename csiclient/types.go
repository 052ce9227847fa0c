package csiclient

import (
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// Capabilities says which optional calls a plugin has.
type Capabilities struct {
	CreateDelete      bool
	ControllerPublish bool
	ListVolumes       bool
	GetCapacity       bool
	Stage             bool
	VolumeStats       bool
	Expand            bool
	Clone             bool
	Snapshot          bool
	ListSnapshots     bool
	// GroupSnapshot means that it takes snapshots of several volumes at one instant.
	GroupSnapshot bool
	// TargetMustExist means that the caller makes the target directory, as in CSI v0, and the plugin does not remove
	// it.
	TargetMustExist bool
	// KeepsIdentity means that SetIdentity and Identity work.
	KeepsIdentity bool
	// DeleteErases means that DeleteVolume leaves no byte that a later owner could read, so no wipe is needed first.
	DeleteErases bool
	// Maintains means that Repair and Erase work.
	Maintains bool
}

// Class is what a volume is made with.
type Class struct {
	Capability *csi.VolumeCapability
	Parameters map[string]string
}

// Volume is a volume as its plugin describes it.
type Volume struct {
	ID string
	// Bytes is 0 when the plugin does not know the size.
	Bytes   int64
	Context map[string]string
	// Problem is set when the plugin calls the volume abnormal.
	Problem string
	// Origin is empty unless the volume began as a copy, and the plugin says so.
	Origin Origin
}

// Origin is what a new volume is a copy of: the snapshot, or without one the volume.
type Origin struct {
	VolumeID, SnapshotID string
	// MaxFreeze is how long the volume's writers may be kept waiting. Zero leaves that to the plugin.
	MaxFreeze time.Duration
}

// Attachment names a volume on this node, with all that the publish and stage calls may need.
type Attachment struct {
	VolumeID       string
	Capability     *csi.VolumeCapability
	Context        map[string]string
	PublishContext map[string]string
	// StagingPath is empty for a plugin that does not stage.
	StagingPath string
	TargetPath  string
}

// Capacity is the free space for one class of volume.
type Capacity struct {
	Bytes int64
	// MaxVolumeBytes is 0 when the plugin states no limit.
	MaxVolumeBytes int64
}

// Stats describes a published volume.
type Stats struct {
	// Bytes and Inodes are zero when the plugin does not say.
	Bytes, Inodes Usage
	// Problem is set when the plugin calls the volume abnormal.
	Problem string
}

// Usage counts bytes or inodes as df does: what a filesystem reserves for itself is in neither figure.
type Usage struct {
	Used, Available int64
}

// Known reports whether the plugin gave the figures.
func (u Usage) Known() bool { return u != Usage{} }
