package spec

import (
	"cmp"
	"errors"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec/placement"
)

// KindDiskPool is the kind of a DiskPool.
const KindDiskPool = "DiskPool"

const maxSpare = 1000

// DiskPool keeps empty MOUNT disks on offer, for frameworks that never send CREATE_DISK.
type DiskPool struct {
	Kind    string     `json:"kind"`
	Name    string     `json:"name"`
	Profile string     `json:"profile"`
	Size    size.Bytes `json:"size"`
	// Spare is the number of empty disks on each host.
	Spare     int            `json:"spare"`
	Placement placement.Rule `json:"placement,omitzero"`
	// Role, if it is set, is the role to which the disks are reserved.
	Role string `json:"role,omitempty"`
}

// DecodeDiskPool reads and checks a document of that kind.
func DecodeDiskPool(doc *document.Document) (DiskPool, error) {
	pool := DiskPool{Profile: "default", Spare: 1}
	err := cmp.Or(doc.RefuseEmpty(), doc.DecodeStrict(&pool))
	if pool.Kind = KindDiskPool; err == nil {
		err = pool.Validate()
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		err = doc.Errorf(fault.Field, "%s", fault.Cause)
	}
	return pool, err
}

// Validate returns a *Fault for the first thing that is wrong with the spec.
func (p DiskPool) Validate() error {
	switch {
	case p.Name == "":
		return Faultf("name", "is required")
	case !dnsLabel.MatchString(p.Name):
		return Faultf("name", "%.80q %s", p.Name, notALabel)
	case p.Profile == "":
		return Faultf("profile", "is empty: leave it out to mean default")
	case p.Size == 0:
		return Faultf("size", "is required, such as 10GiB")
	case p.Size < 1<<20 || p.Size > maxBytes:
		return Faultf("size", "must be from 1MiB to %s", maxBytes)
	case p.Spare < 0 || p.Spare > maxSpare:
		return Faultf("spare", "must be from 0 to %d", maxSpare)
	case p.Role != "" && framework.CheckRole(p.Role) != nil:
		return Faultf("role", "%.80q is not a role to which Mesos reserves: leave it out for disks that any role may take",
			p.Role)
	}
	if err := p.Placement.Vet(); err != nil {
		return Faultf("placement", "%v", err)
	}
	return nil
}
