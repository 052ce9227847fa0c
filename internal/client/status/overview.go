package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

// Kinds of service besides those of package spec.
const (
	KindProvider   = "Provider"
	KindPlugin     = "Plugin"
	KindScheduler  = "Scheduler"
	KindDriveGroup = "DriveGroup"
)

// Kinds lists every kind.
var Kinds = []string{
	KindProvider, KindPlugin, KindScheduler, KindDriveGroup, spec.KindDiskPool, spec.KindStatefulSet, spec.KindNFS,
	spec.KindBackupPolicy,
}

// Statuses besides those of package api.
const (
	Down = "down"
	// Unknown is the status of a daemon that cannot be asked from here.
	Unknown = "unknown"
)

// Service is one row of stowage ls.
type Service struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Running counts the daemons that run now, and Size those that should.
	Running   int       `json:"running"`
	Size      int       `json:"size"`
	Ports     []uint16  `json:"ports"`
	Created   time.Time `json:"created,omitzero"`
	Placement string    `json:"placement"`
	Removing  bool      `json:"removing,omitempty"`

	Daemons []Daemon `json:"-"`
	// Spec is what stowage apply would take, or nil for a service that is set up in another way.
	Spec any `json:"-"`
}

// Daemon is one row of stowage ps.
type Daemon struct {
	Name    string    `json:"name"`
	Service string    `json:"service"`
	Kind    string    `json:"kind"`
	Host    string    `json:"host"`
	Status  string    `json:"status"`
	Reason  string    `json:"reason,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ports   []uint16  `json:"ports"`
	Version string    `json:"version,omitempty"`
	TaskID  string    `json:"taskId,omitempty"`
	Volumes []string  `json:"volumes,omitempty"`
}

// add counts a daemon for this service and no other.
func (s *Service) add(daemon Daemon) {
	daemon.Service, daemon.Kind, daemon.Ports = s.Name, s.Kind, append([]uint16{}, daemon.Ports...)
	s.Daemons = append(s.Daemons, daemon)
	if daemon.Status == schedulerapi.Running {
		s.Running++
	}
	for _, port := range daemon.Ports {
		if i, found := slices.BinarySearch(s.Ports, port); !found {
			s.Ports = slices.Insert(s.Ports, i, port)
		}
	}
}

// Sorted returns the services by kind, and then by name.
func Sorted(lists ...[]Service) []Service {
	services := slices.Concat(lists...)
	for i := range services {
		services[i].Ports = append([]uint16{}, services[i].Ports...)
	}
	slices.SortStableFunc(services, func(a, b Service) int {
		return cmp.Or(cmp.Compare(slices.Index(Kinds, a.Kind), slices.Index(Kinds, b.Kind)), cmp.Compare(a.Name, b.Name))
	})
	return services
}
