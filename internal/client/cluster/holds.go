package cluster

import (
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// Hold is the hold that is in force on the disk.
func (d Disk) Hold() naming.Hold { return naming.HoldOf(d.Resource) }

// InTrash reports whether the volume is in the trash, on its way there, or being erased.
func (d Disk) InTrash() bool {
	reason := d.Hold().Reason
	return reason == naming.Delete || reason == naming.Trash || reason == naming.Purge
}

// Outranked reports whether a later volume has this one's name, and no hold records that yet.
func (d Disk) Outranked() bool { return d.Host.outranked[KeyOf(d.Resource)] }

// SetAside reports whether the volume has lost its name and waits to be undeleted or removed.
func (d Disk) SetAside() bool { return d.Hold().Reason.SetAside() || d.Outranked() }

// OwnerRole is the --role with which a command finds the volume.
func (d Disk) OwnerRole() string { return naming.OwnerRole(d.Resource) }

// rankNamesakes needs every host, so that a later look at one host alone gives the same answer.
func rankNamesakes(hosts []*Host) {
	type roleAndName struct{ role, name string }
	disks := Disks(hosts)
	namesakes := map[roleAndName][]*mesos.Resource{}
	for _, d := range disks {
		if key := (roleAndName{d.OwnerRole(), framework.NameOf(d.Resource)}); key.name != "" &&
			!d.Hold().Reason.Names() {
			namesakes[key] = append(namesakes[key], d.Resource)
		}
	}
	for _, d := range disks {
		// Another framework's volume is never set aside, and a bare reservation has no data to keep.
		ours := framework.Labelled(d.Resource) && framework.StageOf(d.Resource) != framework.Reserved &&
			!d.Hold().Reason.Names()
		if ours && framework.Superseded(d.Resource, namesakes[roleAndName{d.OwnerRole(), framework.NameOf(d.Resource)}]) {
			if d.Host.outranked == nil {
				d.Host.outranked = map[VolumeKey]bool{}
			}
			d.Host.outranked[KeyOf(d.Resource)] = true
		}
	}
}
