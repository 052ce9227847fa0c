package framework

import (
	"strings"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

const (
	// DefaultRole holds volumes unless the user names another.
	DefaultRole = "storage"
	// ServiceLabel is the label of a task that says in words what it is part of, such as "NFS server shared".
	ServiceLabel = "stowage.service"
)

// CheckRole refuses a role to which Mesos would reserve nothing.
func CheckRole(role string) error { return naming.CheckRole(role) }

// Owner is who holds volumes: a role, and the authenticated principal, if there is one.
type Owner struct{ Role, Principal string }

// ChildRole is where a name goes when Role cannot take it: a resource is reserved to a role only once.
// A framework in this role is offered everything that one in Role is, and so sees all of the owner's volumes.
func (o Owner) ChildRole() string { return o.Role + "/volumes" }

// Info describes a framework in the given roles that is offered disks even without CPUs or memory.
func (o Owner) Info(name, user string, roles ...string) *mesos.FrameworkInfo {
	info := &mesos.FrameworkInfo{
		Name: &name, User: &user, Roles: roles, Principal: o.principal(), Checkpoint: new(true),
		OfferFilters: map[string]*mesos.OfferFilters{},
	}
	for _, role := range roles {
		info.OfferFilters[role] = &mesos.OfferFilters{
			MinAllocatableResources: &mesos.OfferFilters_MinAllocatableResources{},
		}
	}
	for _, capability := range []mesos.FrameworkInfo_Capability_Type{
		mesos.FrameworkInfo_Capability_MULTI_ROLE,
		mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT,
		mesos.FrameworkInfo_Capability_PARTITION_AWARE,
		mesos.FrameworkInfo_Capability_REGION_AWARE,
		// Without this, nothing at all is offered from an agent that has a GPU.
		mesos.FrameworkInfo_Capability_GPU_RESOURCES,
	} {
		info.Capabilities = append(info.Capabilities, &mesos.FrameworkInfo_Capability{Type: capability.Enum()})
	}
	return info
}

func (o Owner) principal() *string {
	if o.Principal == "" {
		return nil
	}
	return &o.Principal
}

// NameOf is the name of the volume that a provider's disk is or is becoming, or "".
// A volume gives up its name when it is deleted or set aside; naming.Of still has it.
func NameOf(r *mesos.Resource) string {
	if r.GetProviderId() == nil {
		return ""
	}
	switch hold := naming.HoldOf(r); hold.Reason {
	case "", naming.Withheld, naming.Resize, naming.Revert, naming.Move:
		return naming.Of(r)
	case naming.Undelete, naming.Rename, naming.Filling:
		return hold.Name
	default:
		return ""
	}
}

// Labelled reports whether Stowage gave a provider's disk a name, which it may since have given up.
func Labelled(r *mesos.Resource) bool { return r.GetProviderId() != nil && naming.Labelled(r) }

// Owns reports whether r is one of the owner's named volumes, finished or not.
func (o Owner) Owns(r *mesos.Resource) bool { return NameOf(r) != "" && o.Keeps(r) }

// Keeps reports whether r is reserved for the owner, be it in the trash or under any other hold.
func (o Owner) Keeps(r *mesos.Resource) bool {
	role := naming.Reservation(r).GetRole()
	return role == o.Role || role == o.ChildRole() && Labelled(r)
}

// CanUse reports whether r is unreserved, or reserved to the owner's role or one above it.
func (o Owner) CanUse(r *mesos.Resource) bool {
	last := r.LastReservation()
	return last == nil || strings.HasPrefix(o.Role+"/", last.GetRole()+"/")
}

// CanName reports whether r is a pool, or a pre-existing volume, that the owner could give a name.
func (o Owner) CanName(r *mesos.Resource) bool {
	return r.GetProviderId() != nil && r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW && !Labelled(r) &&
		o.CanUse(r)
}

// NamingRole is the highest of the owner's two roles to which r can still be reserved.
func (o Owner) NamingRole(r *mesos.Resource) string {
	if r.LastReservation().GetRole() == o.Role {
		return o.ChildRole()
	}
	return o.Role
}
