package device

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

// found is a device and all that is known of it.
type found struct {
	deviceapi.Device
	sysDir string
	// number is major:minor, and sequence the kernel's count of media, which no two attachments share.
	number, sequence string
	removable, zoned bool
	// backing is a loop device's file.
	backing string
	// mapped is the device-mapper's name for it.
	mapped string
	// below are the devices that this one is made of, and holders those made of it.
	below, holders []string
	// uses are the ways in which the device or one of its partitions is in use.
	uses []string
	// mayBeLeftOver means that a use looks like one of Stowage's, as a daemon that was killed leaves them.
	mayBeLeftOver bool
	label         string
	probe         result
}

// system is where the kernel and udev describe devices. Tests put it under another root.
type system struct {
	root string
	// scope is nil for every device but loop devices.
	scope *regexp.Regexp
}

func (s system) inScope(name string) bool {
	if s.scope == nil {
		return !strings.HasPrefix(name, "loop")
	}
	return s.scope.MatchString(name)
}

func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	list, _ := f.Readdirnames(0)
	slices.Sort(list)
	return list
}

// list describes the devices in scope, and all of their partitions. It opens none of them.
func (s system) list() ([]*found, error) {
	entries, err := os.ReadDir(s.root + "/sys/block")
	if err != nil {
		return nil, err
	}
	tables, err := s.readTables()
	if err != nil {
		return nil, err
	}
	var devices []*found
	for _, entry := range entries {
		if !s.inScope(entry.Name()) {
			continue
		}
		disk := s.read(s.root+"/sys/block/"+entry.Name(), nil, tables)
		// An empty slot is no device, and a hidden one is a path of an NVMe namespace.
		if disk.Size == 0 || blockdev.Attribute(disk.sysDir, "hidden") == "1" {
			continue
		}
		devices = append(devices, disk)
		for _, name := range names(disk.sysDir) {
			if strings.HasPrefix(name, disk.Name) && blockdev.Attribute(disk.sysDir, name+"/partition") != "" {
				part := s.read(disk.sysDir+"/"+name, disk, tables)
				disk.HasChildren = true
				for _, use := range part.uses {
					disk.uses = append(disk.uses, name+": "+use)
				}
				devices = append(devices, part)
			}
		}
	}
	return devices, nil
}

// read describes a whole device, or a partition of the given one.
func (s system) read(dir string, disk *found, tables tables) *found {
	attribute := func(name string) string { return blockdev.Attribute(dir, name) }
	d := &found{sysDir: dir, number: attribute("dev"), holders: names(dir + "/holders")}
	d.Name = filepath.Base(dir)
	d.Path = blockdev.Node(d.Name)
	sectors, _ := strconv.ParseInt(attribute("size"), 10, 64)
	d.Size, d.ReadOnly, d.HasChildren = sectors*512, attribute("ro") == "1", len(d.holders) > 0
	record := readUdev(s.root + "/run/udev/data/b" + d.number)
	if disk == nil {
		d.readDisk(record)
	} else {
		d.Type, d.Parent, d.below, d.sequence = "part", disk.Name, []string{disk.Name}, disk.sequence
		d.Rotational, d.Transport = disk.Rotational, disk.Transport
		if disk.ID != "" {
			d.ID = disk.ID + "-part" + attribute("partition")
		}
	}
	d.DevLinks = strings.Join(record.links, " ")
	d.Filesystem, d.UUID, d.label = record.fsType, record.fsUUID, record.fsLabel
	tables.describe(d)
	return d
}

func (d *found) readDisk(record udevRecord) {
	attribute := func(name string) string { return blockdev.Attribute(d.sysDir, name) }
	d.ID, d.sequence = blockdev.Identity(d.sysDir), attribute("diskseq")
	d.Rotational = attribute("queue/rotational") == "1"
	if d.backing = blockdev.BackingFile(d.sysDir); d.backing != "" {
		d.Type = "loop"
		if name, ok := strings.CutPrefix(d.backing, "/dev/"); ok && !strings.HasPrefix(name, "shm/") {
			d.below = []string{name}
		}
		return
	}
	d.removable, d.zoned = attribute("removable") == "1", attribute("queue/zoned") == "host-managed"
	if d.below = names(d.sysDir + "/slaves"); len(d.below) > 0 {
		d.Parent = d.below[0]
	}
	if d.Type = d.kind(); d.Type == "lvm" {
		d.mapped = attribute("dm/name")
	}
	described := d.sysDir
	if d.Type == "mpath" && d.Parent != "" {
		described = filepath.Join(filepath.Dir(d.sysDir), d.Parent)
	}
	hardware := blockdev.ReadHardware(described)
	// sysfs cuts a SATA disk's model short.
	d.Vendor, d.Model, d.Serial = cmp.Or(hardware.Vendor,
		record.vendor), hardware.Model, cmp.Or(hardware.Serial, record.serial)
	if strings.HasPrefix(record.model, d.Model) {
		d.Model = record.model
	}
	d.WWN, d.WWNVendorExtension = record.wwn, record.wwnWithExtension
	if naa, ok := strings.CutPrefix(hardware.WWID, "naa."); ok && d.WWN == "" {
		d.WWN, d.WWNVendorExtension = "0x"+naa[:min(16, len(naa))], "0x"+naa
	} else if d.WWN == "" && !strings.HasPrefix(hardware.WWID, "t10.") {
		d.WWN = hardware.WWID
	}
	d.Health, d.Transport = attribute("device/state"), transport(described)
	// SCSI's page of block device characteristics has the rate at byte 4, where small values mean other things.
	if page, _ := os.ReadFile(described + "/device/vpd_pgb1"); len(page) >= 6 && binary.BigEndian.Uint16(page[4:]) > 0x400 {
		d.RPM = int(binary.BigEndian.Uint16(page[4:]))
	}
}

var notDisks = regexp.MustCompile(`^(zram|ram|nbd|rbd|drbd|bcache|fd|zd)\d`)

// kind returns a whole device's type, in lsblk's words.
func (d *found) kind() string {
	if strings.HasPrefix(d.Name, "dm-") {
		owner, _, _ := strings.Cut(strings.ToLower(blockdev.Attribute(d.sysDir, "dm/uuid")), "-")
		switch {
		case owner == "mpath", owner == "lvm", owner == "crypt":
			return owner
		case strings.HasPrefix(owner, "part"):
			return "part"
		}
		return "dm"
	}
	if level := blockdev.Attribute(d.sysDir, "md/level"); level != "" {
		return level
	}
	if match := notDisks.FindStringSubmatch(d.Name); match != nil {
		return match[1]
	}
	if strings.HasPrefix(d.Name, "sr") {
		return "rom"
	}
	return "disk"
}

func transport(sysDir string) string {
	path, _ := os.Readlink(sysDir)
	for _, sign := range []struct{ inPath, transport string }{
		{"/usb", "usb"}, {"/nvme", "nvme"}, {"/end_device-", "sas"}, {"/rport-", "fc"}, {"/session", "iscsi"},
		{"/ata", "sata"}, {"/virtio", "virtio"}, {"/mmc", "mmc"},
	} {
		if strings.Contains(path, sign.inPath) {
			return sign.transport
		}
	}
	return ""
}

// key changes whenever a name passes to another device.
func (d *found) key() string { return fmt.Sprint(d.number, " ", d.sequence, " ", d.Size, " ", d.ID) }
