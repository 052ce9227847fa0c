package schedulerapi

import (
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/spec"
)

// Use says whose a volume is.
type Use struct {
	Kind, Service, Member string
	// Dormant is true if the member has been scaled away, and would take the volume up again on its return.
	Dormant bool
	// Host is where the member is, or "" if it is dormant or has yet to be placed.
	Host string
}

// UseOf finds the member to which a volume's name belongs, however many replicas its set has now.
func UseOf(services []Service, volume string) (Use, bool) {
	for _, service := range services {
		kind, ordinal, owned := service.owner(volume)
		if !owned {
			continue
		}
		use := Use{Kind: kind, Service: service.Name, Member: spec.MemberName(service.Name, ordinal), Dormant: true}
		if i := slices.IndexFunc(service.Members, func(m Member) bool { return m.Name == use.Member }); i >= 0 {
			use.Dormant, use.Host = false, service.Members[i].Host
		}
		return use, true
	}
	return Use{}, false
}

// owner goes by the spec or, where that is lost, by the volumes of the members that still run.
func (s Service) owner(volume string) (kind string, ordinal int, owned bool) {
	if s.Spec != nil {
		ordinal, owned = s.Spec.Owner(volume)
		return s.Spec.Shape().Kind, ordinal, owned
	}
	stem, ordinal, numbered := spec.SplitMember(volume)
	for _, m := range s.Members {
		for _, used := range m.Volumes {
			template, ofSet := strings.CutSuffix(used, "-"+m.Name)
			switch {
			case ofSet && numbered && stem == template+"-"+s.Name:
				return spec.KindStatefulSet, ordinal, true
			case used == volume:
				return spec.KindNFS, 0, true
			}
		}
	}
	return "", 0, false
}
