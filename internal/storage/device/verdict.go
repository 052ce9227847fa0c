package device

import (
	"cmp"
	"errors"
	"slices"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

const minDeviceBytes = 16 * blockdev.MiB

// judge describes a device, with every reason why it may not be claimed. Where Ceph has words for one, they are used.
func (r relations) judge(d *found) deviceapi.Device {
	device := d.Device
	device.Partitions = []deviceapi.Partition{}
	for _, name := range names(d.sysDir) {
		if part := r.byName[name]; part != nil && part.Parent == d.Name && !part.isWhole() {
			device.Partitions = append(device.Partitions,
				deviceapi.Partition{Name: name, Size: part.Size, Label: part.label, Filesystem: part.Filesystem})
		}
	}
	reasons := []string{}
	reject := func(because bool, reason string) {
		if because {
			reasons = append(reasons, reason)
		}
	}
	c, claimed := r.claims[d.ID]
	reject(claimed, "Claimed by "+c.Group)
	if !claimed {
		content := d.probe.content
		whole := slices.Contains([]string{"disk", "mpath", "loop"}, d.Type)
		reject(r.owner(d) != "", "Part of "+r.owner(d))
		reject(d.Type == "part", "Is a partition")
		reject(!whole && d.Type != "part", "Unsupported type: "+d.Type)
		reject(d.Type == "loop" && len(d.below) > 0, "Backed by another device")
		reject(d.zoned, "Zoned")
		reject(d.ReadOnly, "read-only")
		reject(d.removable, "removable")
		reject(d.probe.locked, "locked")
		reject(d.Size < minDeviceBytes, "Too small (<16MiB)")
		reject(d.ID == "" && whole, "No stable identity")
		reject(len(r.byID[d.ID]) > 1 && len(d.holders) == 0, "Shares its identity with another device")
		reasons = append(reasons, d.uses...)
		reject(len(device.Partitions) > 0 || content.PartitionTable != "", "Has partitions")
		reject(content.PartitionTable == "gpt" || content.PartitionTable == "PMBR", "Has GPT headers")
		reject(d.Filesystem != "", signatureReason(d.Filesystem, content.Usage))
		reject(content.Claim != "", "Has a Stowage label")
		device.Adoptable = whole && content.Claim != ""
		examined := d.probe.depth == thorough && d.probe.err == nil
		reject(examined && d.Size >= blockdev.MiB && content.Signature == blockdev.Signature{} && !content.ZeroEnds,
			"Has data in its first or last MiB")
		if errors.Is(d.probe.err, errNoAnswer) {
			reject(true, "Does not answer")
		} else if d.probe.err != nil {
			reject(true, "Cannot be read: "+d.probe.err.Error())
		}
		// Only a probe that succeeded and found nothing makes a device available.
		reject(len(reasons) == 0 && (!examined || !content.Empty()),
			"Not known to be blank ("+cmp.Or(d.Health, "not examined")+")")
		device.Empty = whole && examined && content.Signature == blockdev.Signature{} && len(device.Partitions) == 0
	}
	device.RejectedReasons, device.Available, device.ClaimedBy = reasons, len(reasons) == 0, c.Group
	return device
}

func signatureReason(format, usage string) string {
	switch {
	case format == "LVM2_member":
		return "LVM detected"
	case format == "ceph_bluestore":
		return "Has BlueStore device label"
	case usage == "filesystem" || usage == "" && format != "swap":
		return "Has a FileSystem"
	}
	return "Has a signature: " + format
}

// locate returns the device that a claim is on, or why there is none.
func (r relations) locate(id string) (*found, error) {
	switch candidates := r.byID[id]; len(candidates) {
	case 0:
		return nil, blockdev.ErrMissing
	case 1:
		return candidates[0], nil
	}
	return nil, errors.New("several devices have its identity: set up multipath, or unplug one")
}
