package engine

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
)

// largestScalar keeps sums of thousandths far from overflow.
const largestScalar = 1e14

func each(resources []*mesos.Resource, change func(*mesos.Resource) *mesos.Resource) []*mesos.Resource {
	changed := make([]*mesos.Resource, len(resources))
	for i, r := range resources {
		changed[i] = change(r)
	}
	return changed
}

func providerOf(r *mesos.Resource) string { return r.GetProviderId().GetValue() }

// resourcesOf lists every resource that an operation other than a launch names.
func resourcesOf(op *mesos.Offer_Operation) (named []*mesos.Resource) {
	for _, list := range [][]*mesos.Resource{
		op.GetReserve().GetResources(), op.GetReserve().GetSource(), op.GetUnreserve().GetResources(),
		op.GetCreate().GetVolumes(), op.GetDestroy().GetVolumes(), {op.GetCreateDisk().GetSource(), op.GetDestroyDisk().GetSource()},
	} {
		for _, r := range list {
			if r != nil {
				named = append(named, r)
			}
		}
	}
	return named
}

// withBothFormats adds the old reservation fields, as the operator API does.
func withBothFormats(r *mesos.Resource) *mesos.Resource {
	c := r.Clone()
	switch last := c.LastReservation(); len(c.Reservations) {
	case 0:
		c.Role = new("*")
	case 1:
		c.Role = last.Role
		if last.GetType() == mesos.Resource_ReservationInfo_DYNAMIC {
			c.Reservation = &mesos.Resource_ReservationInfo{Principal: last.Principal, Labels: last.Labels}
		}
	}
	return c
}

// withOldFormat is for frameworks that know nothing of refined reservations.
func withOldFormat(r *mesos.Resource) *mesos.Resource {
	c := withBothFormats(r)
	c.Reservations = nil
	return c
}

// upgrade checks resources from a framework or an operator, and leaves them in the current format.
func upgrade(resources []*mesos.Resource) error {
	for _, r := range resources {
		if err := validateResource(r); err != nil {
			return err
		}
		r.Reservations = r.Upgraded().Reservations
		r.Role, r.Reservation = nil, nil
	}
	return nil
}

func validateResource(r *mesos.Resource) error {
	switch value := r.GetScalar().GetValue(); {
	case r.GetName() == "":
		return errors.New("a resource has no name")
	case r.GetType() == mesos.Value_SCALAR && (r.Scalar == nil || r.Ranges != nil || r.Set != nil),
		r.GetType() == mesos.Value_RANGES && (r.Ranges == nil || r.Scalar != nil || r.Set != nil):
		return fmt.Errorf("the value of %s does not fit its type", r.GetName())
	case r.GetType() != mesos.Value_SCALAR && r.GetType() != mesos.Value_RANGES:
		return fmt.Errorf("this agent has no resources of type %s", r.GetType())
	case value < 0 || value > largestScalar || math.IsNaN(value):
		return fmt.Errorf("%v is no quantity of %s", value, r.GetName())
	case r.Disk != nil && r.GetName() != "disk":
		return fmt.Errorf("%s has disk information", r.GetName())
	case r.Shared != nil && !r.IsPersistent():
		return errors.New("only a persistent volume can be shared")
	}
	for _, span := range r.GetRanges().GetRange() {
		if span.GetBegin() > span.GetEnd() || span.GetEnd() > highestPort {
			return fmt.Errorf("%d-%d is no range of ports", span.GetBegin(), span.GetEnd())
		}
	}
	return validateReservations(r)
}

func validateReservations(r *mesos.Resource) error {
	switch last := r.LastReservation(); {
	case last == nil && r.Reservation != nil && r.GetRole() == "*":
		return errors.New(`the role "*" cannot hold a reservation`)
	case last == nil:
		return validateRole(r.GetRole())
	case len(r.Reservations) > 1 && (r.Role != nil || r.Reservation != nil):
		return errors.New("a resource with a refined reservation must not set role or reservation")
	case r.Role != nil && r.GetRole() != last.GetRole(),
		r.Reservation != nil && !proto.Equal(r.Reservation, &mesos.Resource_ReservationInfo{Principal: last.Principal, Labels: last.Labels}):
		return errors.New("a resource's role and reservation differ from its reservations")
	}
	for i, reservation := range r.Reservations {
		role := reservation.GetRole()
		if err := validateRole(role); err != nil {
			return err
		}
		switch {
		case reservation.GetType() == mesos.Resource_ReservationInfo_UNKNOWN || role == "*":
			return errors.New(`a reservation needs a type, and a role other than "*"`)
		case i > 0 && reservation.GetType() == mesos.Resource_ReservationInfo_STATIC:
			return errors.New("a refined reservation cannot be static")
		case i > 0 && !strings.HasPrefix(role, r.Reservations[i-1].GetRole()+"/"):
			return fmt.Errorf("role %q is not a refinement of %q", role, r.Reservations[i-1].GetRole())
		}
	}
	return nil
}

func validateRole(role string) error {
	if role == "*" {
		return nil
	}
	for part := range strings.SplitSeq(role, "/") {
		blank := strings.ContainsFunc(part, func(c rune) bool { return c <= ' ' || c == 0x7f })
		if blank || part == "" || part == "." || part == ".." || part == "*" || part[0] == '-' {
			return fmt.Errorf("%q is not a valid role", role)
		}
	}
	return nil
}

// validateID checks an ID that becomes the name of a directory.
func validateID(id string) error {
	const longest = 255
	switch {
	case id == "" || id == "." || id == "..":
		return fmt.Errorf("%q cannot be an ID", id)
	case len(id) > longest:
		return fmt.Errorf("an ID may have %d bytes, and %.20q... has %d", longest, id, len(id))
	case strings.ContainsAny(id, `/\`) || strings.ContainsFunc(id, unicode.IsControl):
		return fmt.Errorf("the ID %q has a slash or a control character", id)
	}
	return nil
}

// allocatableTo reports whether r is unreserved, or reserved for the role or one of its ancestors.
func allocatableTo(r *mesos.Resource, role string) bool {
	holder := r.LastReservation().GetRole()
	return holder == "" || holder == role || strings.HasPrefix(role, holder) && role[len(holder)] == '/'
}

// amounts sums scalar resources by name.
type amounts map[string]mesos.Quantity

func amountsOf(resources []*mesos.Resource) amounts {
	sums := amounts{}
	for _, r := range resources {
		sums[r.GetName()] += r.Quantity()
	}
	return sums
}

func (a amounts) add(other amounts) {
	for name, q := range other {
		a[name] += q
	}
}
