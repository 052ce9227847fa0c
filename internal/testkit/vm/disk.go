package vm

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// Disk is a SCSI disk. Its data lasts as long as the test, also while it is unplugged.
type Disk struct {
	// Serial has up to 20 letters and digits, and starts with a letter.
	Serial string
	Size   int64
	// SectorSize is 512 by default.
	SectorSize int
}

// Path is the link that udev makes for the disk, whatever its kernel name is.
func (d Disk) Path() string { return "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_" + d.Serial }

type blockBackend struct {
	Driver   string        `json:"driver"`
	NodeName string        `json:"node-name,omitempty"`
	Filename string        `json:"filename,omitempty"`
	Discard  string        `json:"discard"`
	File     *blockBackend `json:"file,omitempty"`
	Cache    struct {
		// NoFlush spares the host's disk. qemu still writes out what it holds at a flush, which is enough to outlast it.
		NoFlush bool `json:"no-flush"`
	} `json:"cache"`
}

func (m *Machine) backend(d Disk) blockBackend {
	file := blockBackend{Driver: "file", Filename: m.path("disk-" + d.Serial + ".qcow2"), Discard: "unmap"}
	file.Cache.NoFlush = true
	return blockBackend{Driver: "qcow2", NodeName: d.Serial, Discard: "unmap", File: &file}
}

type scsiDevice struct {
	Driver   string `json:"driver"`
	ID       string `json:"id"`
	Drive    string `json:"drive"`
	Serial   string `json:"serial"`
	Logical  int    `json:"logical_block_size"`
	Physical int    `json:"physical_block_size"`
}

func (d Disk) device() scsiDevice {
	sector := cmp.Or(d.SectorSize, 512)
	return scsiDevice{Driver: "scsi-hd", ID: d.Serial, Drive: d.Serial, Serial: d.Serial, Logical: sector, Physical: sector}
}

// Plug attaches a disk, which is blank the first time. If the machine is on, it waits for udev's link.
// At a boot, disks get their SCSI addresses in the order in which they were plugged in.
func (m *Machine) Plug(d Disk) {
	m.t.Helper()
	backend := m.backend(d)
	if _, err := os.Stat(backend.File.Filename); err != nil {
		onHost(m.t, exec.Command("qemu-img", "create", "-q", "-f", "qcow2", backend.File.Filename, fmt.Sprint(d.Size)))
	}
	m.disks = append(m.disks, d)
	if m.running() {
		m.tell("blockdev-add", m.json(backend))
		m.tell("device_add", m.json(d.device()))
		m.Await("test -b " + d.Path())
	}
}

// Unplug pulls a disk out without warning. If the machine is on, it waits until udev has noticed.
func (m *Machine) Unplug(d Disk) {
	m.t.Helper()
	m.disks = slices.DeleteFunc(m.disks, func(other Disk) bool { return other.Serial == d.Serial })
	if m.running() {
		m.tell("device_del", `{"id": `+m.json(d.Serial)+`}`)
		m.Await("test ! -L " + d.Path())
		m.Eventually("qemu to let go of "+d.Serial, func() bool {
			_, err := m.monitor.execute("blockdev-del", `{"node-name": `+m.json(d.Serial)+`}`)
			return err == nil
		})
	}
}

// KernelName returns the name that a plugged disk has now, such as sdb.
func (m *Machine) KernelName(d Disk) string {
	m.t.Helper()
	return m.Await("basename $(readlink -e " + d.Path() + ")")
}
