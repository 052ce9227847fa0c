package diskpool

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const (
	// poolLabel marks the reservation that a pool with a role makes.
	poolLabel = "stowage.pool"
	// stepsAtOnce bounds the operations in one ACCEPT.
	stepsAtOnce = 16
)

// stock is what one host has, sorted by what it means to one pool. Working it out does no I/O.
type stock struct {
	spec   spec.DiskPool
	host   *cluster.Host
	wanted int
	// spares and misfits are the pool's own disks that nobody has taken. A misfit is from an earlier spec.
	spares, misfits []*mesos.Resource
	taken           int
	// strays counts the disks that no pool made, but that are as good as spares. They are never removed.
	strays int
	// pieces are space that the pool has reserved, and space is what it could still cut disks from.
	pieces, space []*mesos.Resource
	hasProfile    bool
	// reservedFor is a role whose reservation keeps space from the pool.
	reservedFor string
}

func takeStock(pool spec.DiskPool, host *cluster.Host, made map[cluster.VolumeKey]diskRecord) *stock {
	s := &stock{spec: pool, host: host}
	for _, d := range cluster.Disks([]*cluster.Host{host}) {
		profiled := d.Source().GetProfile() == pool.Profile
		s.hasProfile = s.hasProfile || profiled
		ours, others := s.reservationsOn(d)
		role := d.LastReservation().GetRole()
		free := !others && d.Source().GetType() == mesos.Resource_DiskInfo_Source_MOUNT && !d.IsPersistent() && !inUse(d)
		fits := profiled && d.Quantity() == s.size() && role == pool.Role
		switch maker := made[cluster.KeyOf(d.Resource)].Pool; {
		case maker == pool.Name && free && fits:
			s.spares = append(s.spares, d.Resource)
		case maker == pool.Name && free && (role == "" || role == pool.Role):
			s.misfits = append(s.misfits, d.Resource)
		case maker == pool.Name:
			s.taken++
		case maker == "" && free && fits:
			s.strays++
		case !d.IsPool() || others:
		case ours:
			s.pieces = append(s.pieces, d.Resource)
		case profiled && (role == "" || strings.HasPrefix(pool.Role+"/", role+"/")):
			s.space = append(s.space, d.Resource)
		case profiled:
			s.reservedFor = role
		}
	}
	return s
}

// reservationsOn reports whether the pool, and whether anyone else, has added to the reservations of the disk's provider.
func (s *stock) reservationsOn(d cluster.Disk) (ours, others bool) {
	defaults := d.Provider.Info.GetDefaultReservations()
	for i, reservation := range d.GetReservations() {
		switch {
		case i < len(defaults) && proto.Equal(reservation, defaults[i]):
		case reservation.GetLabels().Get(poolLabel) == s.spec.Name && reservation.GetRole() == s.spec.Role:
			ours = true
		default:
			others = true
		}
	}
	return ours, others
}

func inUse(d cluster.Disk) bool {
	return slices.ContainsFunc(d.Host.Allocated, func(r *mesos.Resource) bool {
		return cluster.KeyOf(r) == cluster.KeyOf(d.Resource)
	})
}

func (s *stock) size() mesos.Quantity { return framework.SizeOf(int64(s.spec.Size)) }

func (s *stock) lacking() int { return s.wanted - len(s.spares) - s.strays }

// untidy reports whether the pool has something here to give back.
func (s *stock) untidy() bool { return len(s.spares) > s.wanted || len(s.misfits)+len(s.pieces) > 0 }

// all is what steps would be given by an offer of the whole host.
func (s *stock) all() *mesos.ResourceSet {
	all := &mesos.ResourceSet{}
	all.Add(slices.Concat(s.spares, s.misfits, s.pieces, s.space)...)
	return all
}

// steps returns the next operations, all of one type, on what is offered to role. None builds on another's result.
func (s *stock) steps(offered *mesos.ResourceSet, owner framework.Owner, role string) (steps []*mesos.Offer_Operation) {
	absent := func(r *mesos.Resource) bool { return !offered.Contains(r) }
	spares := slices.DeleteFunc(slices.Clone(s.spares), absent)
	surplus := spares[:min(len(spares), max(0, len(s.spares)-s.wanted))]
	for _, disk := range append(slices.DeleteFunc(slices.Clone(s.misfits), absent), surplus...) {
		steps = append(steps, framework.Retreat(disk.AllocatedTo(role)))
	}
	if len(steps) > 0 {
		return steps[:min(len(steps), stepsAtOnce)]
	}
	sources := s.pieces
	if len(sources) == 0 {
		sources = s.space
	}
	for _, source := range sources {
		onOffer := offered.Get(source.Kind())
		count := min(s.lacking(), stepsAtOnce, int(onOffer.Quantity()/s.size()))
		usable := count > 0 && source.Source().GetProfile() == s.spec.Profile
		switch {
		case onOffer == nil:
		case usable && source.LastReservation().GetRole() == s.spec.Role:
			for range count {
				steps = append(steps, owner.Advance(source.WithQuantity(s.size()).AllocatedTo(role), framework.Goal{}))
			}
			return steps
		case usable:
			piece := source.WithQuantity(s.size() * mesos.Quantity(count)).AllocatedTo(role)
			piece.Reservations = append(piece.Reservations,
				owner.Reservation(s.spec.Role, mesos.LabelsOf(map[string]string{poolLabel: s.spec.Name})))
			return []*mesos.Offer_Operation{{
				Type:    mesos.Offer_Operation_RESERVE.Enum(),
				Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{piece}},
			}}
		case len(s.pieces) > 0:
			return []*mesos.Offer_Operation{framework.Retreat(onOffer.AllocatedTo(role))}
		}
	}
	return nil
}

// shortage says why a host that lacks disks has no step to take.
func (s *stock) shortage() string {
	switch {
	case !s.hasProfile:
		return fmt.Sprintf("it has no storage of profile %q", s.spec.Profile)
	case len(s.space) == 0 && s.reservedFor != "":
		return fmt.Sprintf("its storage of profile %q is reserved for role %s", s.spec.Profile, s.reservedFor)
	default:
		return fmt.Sprintf("it has no %s of profile %q free", size.Format(int64(s.spec.Size)), s.spec.Profile)
	}
}
