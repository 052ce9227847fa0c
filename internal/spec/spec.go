// Package spec holds what users write to describe a stateful set or an NFS server,
// and derives each member's name, volumes and task from it. Nothing here does I/O.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/internal/spec/placement"
)

const (
	KindStatefulSet = "StatefulSet"
	KindNFS         = "NFS"
)

// Service is a spec of either kind: exactly one of the first two fields is set.
type Service struct {
	StatefulSet *StatefulSet `json:"statefulSet,omitempty"`
	NFS         *NFS         `json:"nfs,omitempty"`
	// FirstSizes has the size that each template which has grown began with. The revision goes by those.
	FirstSizes map[string]size.Bytes `json:"firstSizes,omitempty"`
	// SecretVersions has the version of each secret that the set names. The scheduler fills it in.
	SecretVersions map[string]string `json:"secretVersions,omitempty"`
}

// Shape is all that scheduling needs to know of a service, whatever its kind.
type Shape struct {
	Kind, Name string
	Replicas   int
	Parallel   bool
	Placement  placement.Rule
	// PerHost is the most members that one host is given, or 0.
	PerHost int
	// Peers says that each member is told where the others are.
	Peers bool
	CPUs  float64
	Mem   size.Bytes
	Ports []Port
	// MinReady is how long an updated member must stay ready. StartGrace is the time that the spec gives it to start.
	MinReady, StartGrace time.Duration
	// KeepsPort says that the first port, once taken from an offer, never changes.
	KeepsPort bool
	// DeleteWhenScaled and DeleteWhenRemoved say when the volumes of a member that has stopped are deleted.
	DeleteWhenScaled, DeleteWhenRemoved bool
}

// Volume is a persistent volume that a member needs.
type Volume struct {
	Name string `json:"name"`
	// Size is zero for a volume that must exist already.
	Size     size.Bytes `json:"size"`
	Profile  string     `json:"profile"`
	Path     string     `json:"path"`
	AutoGrow *AutoGrow  `json:"autoGrow,omitempty"`
	// Field is where in the spec the volume comes from.
	Field string `json:"-"`
}

// Fault is something wrong at one place in a spec, such as volumeClaimTemplates[0].size.
type Fault struct {
	Field string `json:"field"`
	Cause string `json:"cause"`
}

func (f *Fault) Error() string { return strings.TrimPrefix(f.Field+": "+f.Cause, ": ") }

// Faultf returns a *Fault.
func Faultf(field, format string, args ...any) error {
	return &Fault{Field: field, Cause: fmt.Sprintf(format, args...)}
}

// Decode reads and checks a document of either kind.
func Decode(doc *document.Document) (Service, error) {
	var service Service
	var err error
	switch {
	case strings.EqualFold(doc.Kind(), KindStatefulSet):
		if doc.Has("apiVersion") {
			return Service{}, doc.Errorf("apiVersion",
				"this is a Kubernetes manifest: stowage apply --help shows the form that Stowage reads")
		}
		service.StatefulSet = defaultStatefulSet()
		err = cmp.Or(doc.RefuseEmpty("env"), doc.DecodeStrict(service.StatefulSet))
		service.StatefulSet.normalize()
	case strings.EqualFold(doc.Kind(), KindNFS):
		service.NFS = defaultNFS()
		err = cmp.Or(doc.RefuseEmpty("labels"), doc.DecodeStrict(service.NFS))
		service.NFS.normalize()
	default:
		err = doc.Errorf("kind", "%q is not %s or %s", doc.Kind(), KindStatefulSet, KindNFS)
	}
	if err == nil {
		err = service.Validate()
	}
	if err == nil {
		err = service.vet()
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		err = doc.Errorf(fault.Field, "%s", fault.Cause)
	}
	return service, err
}

// vet refuses what can have no effect. It is for new input only, because a stored spec must still open.
func (s Service) vet() error {
	if err := s.Shape().Placement.Vet(); err != nil {
		return Faultf("placement", "%v", err)
	}
	if s.NFS != nil {
		if fault, ok := errors.AsType[*nfsspec.FieldError](s.NFS.Settings().Vet()); ok {
			return Faultf(fault.Field, "%v", fault.Err)
		}
	}
	if s.StatefulSet != nil {
		return s.StatefulSet.vetPaths()
	}
	return nil
}

// Validate returns a *Fault for the first thing that is wrong with the spec on its own.
func (s Service) Validate() error {
	switch {
	case (s.StatefulSet == nil) == (s.NFS == nil):
		return Faultf("kind", "must be %s or %s", KindStatefulSet, KindNFS)
	case s.NFS != nil:
		return s.NFS.validate()
	default:
		return s.StatefulSet.validate()
	}
}

func (s Service) Shape() Shape {
	if s.NFS != nil {
		return s.NFS.shape()
	}
	return s.StatefulSet.shape()
}

// Name is the service's name. Sets and NFS servers share one space of names.
func (s Service) Name() string {
	if s.NFS != nil {
		return s.NFS.Name
	}
	return s.StatefulSet.Name
}

// Document is the spec in the form that Decode reads.
func (s Service) Document() any {
	if s.NFS != nil {
		return s.NFS
	}
	return s.StatefulSet
}

// String names the service in a sentence.
func (s Service) String() string {
	if s.NFS != nil {
		return "NFS server " + s.Name()
	}
	return "stateful set " + s.Name()
}

// Volumes lists the volumes of one member.
func (s Service) Volumes(ordinal int) []Volume {
	if s.NFS != nil {
		return s.NFS.volumes()
	}
	return s.StatefulSet.volumes(ordinal)
}

// Owner returns the ordinal of the member whose volume has this name, however many replicas are wanted now.
func (s Service) Owner(volume string) (ordinal int, ok bool) {
	if s.StatefulSet != nil {
		if _, ordinal, ok = SplitMember(volume); !ok {
			return 0, false
		}
	}
	for _, own := range s.Volumes(ordinal) {
		if own.Name == volume {
			return ordinal, true
		}
	}
	return 0, false
}

// Scaled returns a copy with another number of replicas.
func (s Service) Scaled(replicas int) (Service, error) {
	if s.NFS != nil {
		return Service{}, fmt.Errorf("%s is an NFS server, which always has one member", s.Name())
	}
	set := *s.StatefulSet
	set.Replicas = replicas
	s.StatefulSet = &set
	return s, set.validate()
}
