package mesos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ResourceSet is a sum of scalar resources. Each change costs the same however
// many it holds. Allocations are ignored, and dropped from what it keeps.
// The zero value is empty. Resources that it returns must not be modified.
type ResourceSet struct {
	byKind map[Kind]*Resource
}

// Len counts the kinds of resource in the set.
func (s *ResourceSet) Len() int { return len(s.byKind) }

// Get returns all that the set has of one kind, or nil.
func (s *ResourceSet) Get(kind Kind) *Resource { return s.byKind[kind] }

// List returns the resources in a stable order.
func (s *ResourceSet) List() []*Resource {
	list := make([]*Resource, 0, len(s.byKind))
	for _, kind := range slices.Sorted(maps.Keys(s.byKind)) {
		list = append(list, s.byKind[kind])
	}
	return list
}

// Add merges resources into the set. As in Mesos, empty ones vanish.
// A volume that is there already is not counted twice.
func (s *ResourceSet) Add(resources ...*Resource) {
	if s.byKind == nil {
		s.byKind = map[Kind]*Resource{}
	}
	for _, r := range resources {
		if r.Quantity() <= 0 {
			continue
		}
		kind := r.Kind()
		if held := s.byKind[kind]; held != nil && !r.indivisible() {
			s.byKind[kind] = held.WithQuantity(held.Quantity() + r.Quantity())
		} else {
			s.byKind[kind] = r.Unallocated()
		}
	}
}

// Contains reports whether the set has all of the resources at once.
func (s *ResourceSet) Contains(resources ...*Resource) bool {
	_, err := s.remainders(resources)
	return err == nil
}

// Subtract removes all of the resources or, if one is lacking, none.
func (s *ResourceSet) Subtract(resources ...*Resource) error {
	remainders, err := s.remainders(resources)
	if err != nil {
		return err
	}
	for kind, left := range remainders {
		if left == 0 {
			delete(s.byKind, kind)
		} else {
			s.byKind[kind] = s.byKind[kind].WithQuantity(left)
		}
	}
	return nil
}

func (s *ResourceSet) remainders(resources []*Resource) (map[Kind]Quantity, error) {
	remainders := make(map[Kind]Quantity, len(resources))
	for _, r := range resources {
		if r.Quantity() <= 0 {
			continue
		}
		kind := r.Kind()
		left, seen := remainders[kind]
		if !seen {
			left = s.byKind[kind].Quantity()
		}
		left -= r.Quantity()
		if left < 0 || left > 0 && r.indivisible() {
			return nil, fmt.Errorf("%s is not available", r.Describe())
		}
		remainders[kind] = left
	}
	return remainders, nil
}

func (r *Resource) indivisible() bool {
	source := r.Source().GetType()
	return r.IsPersistent() || r.VolumeID() != "" || source == Resource_DiskInfo_Source_MOUNT ||
		source == Resource_DiskInfo_Source_BLOCK
}

// Describe names a resource for a message to a person. The wording may change.
func (r *Resource) Describe() string {
	var b strings.Builder
	size := r.Quantity().Float()
	switch source := r.Source(); {
	case source == nil:
		fmt.Fprintf(&b, "%v of %s", size, r.GetName())
	case r.IsPool():
		fmt.Fprintf(&b, "%.f MB of pool %q", size, source.GetProfile())
	default:
		fmt.Fprintf(&b, "%s disk %q of %.f MB", source.GetType(), source.GetId(), size)
	}
	if r.IsPersistent() {
		fmt.Fprintf(&b, " with persistent volume %q", r.Disk.Persistence.GetId())
	}
	if reservation := r.LastReservation(); reservation != nil {
		fmt.Fprintf(&b, " reserved for %q", reservation.GetRole())
	}
	return b.String()
}
