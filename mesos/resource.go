package mesos

import (
	"math"

	"google.golang.org/protobuf/proto"
)

const bytesPerMB = 1 << 20

// Quantity is a scalar in thousandths, the precision at which Mesos compares and adds.
// Disk and memory are counted in MB of 2^20 bytes.
type Quantity int64

// QuantityOf rounds a scalar as Mesos does.
func QuantityOf(value float64) Quantity { return Quantity(math.Round(value * 1000)) }

// QuantityOfBytes is the largest quantity that is no more than so many bytes.
func QuantityOfBytes(bytes int64) Quantity {
	return Quantity(bytes/bytesPerMB*1000 + bytes%bytesPerMB*1000/bytesPerMB)
}

// Float is the quantity as a scalar's value.
func (q Quantity) Float() float64 { return float64(q) / 1000 }

// Scalar returns an unreserved scalar resource, such as cpus or mem.
func Scalar(name string, value float64) *Resource {
	return &Resource{Name: &name, Type: Value_SCALAR.Enum(), Scalar: &Value_Scalar{Value: &value}}
}

// Quantity is the size of a scalar resource.
func (r *Resource) Quantity() Quantity { return QuantityOf(r.GetScalar().GetValue()) }

// Bytes is the size of a disk or memory resource.
func (r *Resource) Bytes() int64 { return int64(r.GetScalar().GetValue() * bytesPerMB) }

// Source says where a disk comes from. It is nil for other resources, and for the agent's own disk.
func (r *Resource) Source() *Resource_DiskInfo_Source { return r.GetDisk().GetSource() }

// VolumeID is the CSI volume behind a disk, or "".
func (r *Resource) VolumeID() string { return r.Source().GetId() }

// IsPool reports whether r is capacity from which volumes can be made.
func (r *Resource) IsPool() bool {
	return r.Source().GetType() == Resource_DiskInfo_Source_RAW && r.Source().Id == nil
}

// IsPersistent reports whether r is a persistent volume.
func (r *Resource) IsPersistent() bool { return r.GetDisk().GetPersistence() != nil }

// LastReservation is the reservation that holds r, or nil.
func (r *Resource) LastReservation() *Resource_ReservationInfo {
	if n := len(r.GetReservations()); n > 0 {
		return r.Reservations[n-1]
	}
	return nil
}

// Clone returns a deep copy.
func (r *Resource) Clone() *Resource { return proto.CloneOf(r) }

// WithQuantity returns a copy of a scalar resource with another size.
func (r *Resource) WithQuantity(q Quantity) *Resource {
	c := r.Clone()
	c.Scalar = &Value_Scalar{Value: new(q.Float())}
	return c
}

// AllocatedTo returns a copy that is allocated to role.
func (r *Resource) AllocatedTo(role string) *Resource {
	c := r.Clone()
	c.AllocationInfo = &Resource_AllocationInfo{Role: &role}
	return c
}

// Unallocated returns a copy without an allocation.
func (r *Resource) Unallocated() *Resource {
	c := r.Clone()
	c.AllocationInfo = nil
	return c
}

// Upgraded returns a copy in the current reservation format. Mesos' checkpoints
// use the old one, and its operator API answers in both at once.
func (r *Resource) Upgraded() *Resource {
	c := r.Clone()
	if len(c.Reservations) == 0 && c.GetRole() != "*" {
		reservation := &Resource_ReservationInfo{Type: Resource_ReservationInfo_STATIC.Enum()}
		if c.Reservation != nil {
			reservation = c.Reservation
			reservation.Type = Resource_ReservationInfo_DYNAMIC.Enum()
		}
		reservation.Role = c.Role
		c.Reservations = []*Resource_ReservationInfo{reservation}
	}
	c.Role, c.Reservation = nil, nil
	return c
}

func (r *Resource) withoutLastReservation() *Resource {
	c := r.Clone()
	if n := len(c.Reservations); n > 0 {
		c.Reservations = c.Reservations[:n-1]
	}
	return c
}

func (r *Resource) withoutPersistence() *Resource {
	c := r.Clone()
	c.Shared = nil
	if c.Source() == nil {
		c.Disk = nil
	} else {
		c.Disk.Persistence, c.Disk.Volume = nil, nil
	}
	return c
}
