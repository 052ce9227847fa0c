package claim

import (
	"path/filepath"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/lvm"
)

// VolumeGroup returns the tool for a volume group that is made of some of these claims' disks.
func (d Dir) VolumeGroup(name string) lvm.Tool {
	return lvm.Tool{Name: name, Members: func() (members []lvm.Member, err error) {
		claims, unreadable := d.List()
		for _, c := range claims {
			if c.VolumeGroup == name && c.HasJoined() {
				members = append(members, c.Member())
			}
		}
		// The disk of a claim that cannot be read counts as missing, which keeps the group from changing.
		if len(members) == 0 {
			return nil, unreadable
		}
		return members, nil
	}}
}

// HasJoined reports whether the claim's disk is part of a volume group.
func (c Claim) HasJoined() bool {
	return c.VolumeGroup != "" && c.State != deviceapi.Labelling && c.State != deviceapi.Formatting && !c.Unjoined
}

// Tool is Dir.VolumeGroup for the claim's own.
func (c Claim) Tool() lvm.Tool { return Dir(filepath.Dir(c.dir)).VolumeGroup(c.VolumeGroup) }

// Member describes the claim's disk to LVM. A name that has passed to another device is left out.
func (c Claim) Member() lvm.Member {
	m := lvm.Member{UUID: lvm.DiskUUID(c.Token), DeviceID: c.DeviceID, Leaving: c.State == deviceapi.Releasing}
	if c.Name != "" && !c.Abandoned && blockdev.Identity("/sys/class/block/"+c.Name) == c.DeviceID {
		m.Path = blockdev.Node(c.Name)
	}
	return m
}
