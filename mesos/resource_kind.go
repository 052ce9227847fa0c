package mesos

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Kind is everything about a resource that Mesos compares, except its size and
// its allocation. Resources of one kind are interchangeable.
type Kind string

// Kind returns the kind of a resource that is in the current reservation format.
func (r *Resource) Kind() Kind {
	k := make(kindBuilder, 0, 256)
	k = k.text(r.Name).number(int(r.GetType())).flag(r.Shared != nil).flag(r.Revocable != nil)
	k = k.text(new(r.GetProviderId().GetValue())).number(len(r.Reservations))
	for _, reservation := range r.Reservations {
		k = k.number(int(reservation.GetType())).
			text(reservation.Role).
			text(reservation.Principal).
			labels(reservation.Labels)
	}
	if k = k.flag(r.IsPersistent()); r.IsPersistent() {
		k = k.text(r.Disk.Persistence.Id)
	}
	if s := r.Source(); s != nil {
		k = k.number(int(s.GetType())).text(s.Id).text(s.Profile).text(s.Vendor).labels(s.Metadata)
		k = k.flag(s.Path != nil).text(new(s.GetPath().GetRoot())).flag(s.Mount != nil).text(new(s.GetMount().GetRoot()))
	}
	return Kind(k)
}

// Same reports whether two scalar resources are of one kind and one size.
func (r *Resource) Same(other *Resource) bool {
	return r != nil && other != nil && r.Quantity() == other.Quantity() && r.Kind() == other.Kind()
}

// kindBuilder prefixes each part with its length, so that no two resources run together.
type kindBuilder []byte

func (k kindBuilder) number(n int) kindBuilder { return binary.AppendVarint(k, int64(n)) }

func (k kindBuilder) flag(set bool) kindBuilder {
	if set {
		return append(k, 1)
	}
	return append(k, 0)
}

func (k kindBuilder) text(s *string) kindBuilder {
	if s == nil {
		return k.number(-1)
	}
	return append(k.number(len(*s)), *s...)
}

func (k kindBuilder) labels(labels *Labels) kindBuilder {
	if labels == nil {
		return k.number(-1)
	}
	sorted := labels.Labels
	if !slices.IsSortedFunc(sorted, compareLabels) {
		sorted = slices.SortedFunc(slices.Values(sorted), compareLabels)
	}
	k = k.number(len(sorted))
	for _, label := range sorted {
		k = k.text(label.Key).text(label.Value)
	}
	return k
}

func compareLabels(a, b *Label) int {
	return cmp.Or(cmp.Compare(a.GetKey(), b.GetKey()), cmp.Compare(a.GetValue(), b.GetValue()))
}
