// Package drivegroup reads the specs that say which blank disks a host should claim, in Stowage's form or Ceph's.
package drivegroup

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/spec/placement"
)

const Kind = "DriveGroup"

// Use is what a device is claimed for.
type Use string

const (
	Raw  Use = "raw"
	Pool Use = "pool"
	LVM  Use = "lvm"
)

// IsKnown reports whether this version has the use.
func (u Use) IsKnown() bool { return u == Raw || u.HasProfile() }

// HasProfile reports whether the devices are offered as capacity of a profile with their group's name.
func (u Use) HasProfile() bool { return u == Pool || u == LVM }

// Spec is a drive group in its normal form.
type Spec struct {
	Kind      string         `json:"kind"`
	Name      string         `json:"name"`
	Placement placement.Rule `json:"placement,omitzero"`
	Devices   Selector       `json:"devices"`
	Use       Use            `json:"use"`
	// Provider is the name of the provider that offers the devices. It is empty for the first with the built-in plugin.
	Provider string `json:"provider,omitempty"`
	// Unmanaged groups make no new claims.
	Unmanaged bool `json:"unmanaged,omitempty"`
}

// fieldError is a fault at a path in a spec's normal form.
type fieldError struct{ path, cause string }

func (e *fieldError) Error() string { return e.path + ": " + e.cause }

func fault(path, format string, args ...any) *fieldError {
	return &fieldError{path, fmt.Sprintf(format, args...)}
}

// NameRule says what IsName accepts.
const NameRule = "must be 1 to 63 letters, digits, dots, dashes and underscores, and start with a letter or a digit"

// IsName reports whether a group may have a name.
var IsName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`).MatchString

// Validate checks a spec that came from elsewhere than Decode.
func (s Spec) Validate() error {
	if err := s.check(); err != nil {
		return err
	}
	return nil
}

// Outdated says why a stored spec must be applied again before it claims anything, if it must.
func (s Spec) Outdated() error {
	if pattern := s.Placement.HostPattern; pattern != pattern.Explicit() {
		return fmt.Errorf("its host_pattern %q now excludes the hosts that it used to select", pattern)
	}
	return s.Validate()
}

func (s Spec) check() *fieldError {
	switch {
	case s.Name == "":
		return fault("name", "is missing")
	case !IsName(s.Name):
		return fault("name", "%.70q %s", s.Name, NameRule)
	case !s.Use.IsKnown():
		return fault("use", "%.20q is not raw, pool or lvm", s.Use)
	}
	if err := s.Placement.Vet(); err != nil {
		return fault("placement", "%v", err)
	}
	return s.Devices.check()
}

// Is reports whether a document is meant as a drive group.
func Is(doc *document.Document) bool {
	return strings.EqualFold(doc.Kind(), Kind) ||
		doc.Kind() == "" &&
			slices.ContainsFunc([]string{"service_type", "service_id", "data_devices", "spec.data_devices"}, doc.Has)
}

// Decode reads a drive group. It refuses any key that would have no effect.
func Decode(doc *document.Document) (Spec, error) {
	if err := doc.RefuseEmpty(); err != nil {
		return Spec{}, err
	}
	if doc.Kind() == "" {
		return decodeCeph(doc)
	}
	var written struct {
		Spec
		FilterLogic string `json:"filter_logic"`
	}
	if err := doc.Without("placement").DecodeStrict(&written); err != nil {
		return Spec{}, err
	}
	return finish(doc, written.Spec, written.FilterLogic, strings.NewReplacer())
}

// finish reads the placement, and normalises and checks the whole. It needs to know where the document has each field.
func finish(doc *document.Document, s Spec, outerLogic string, where *strings.Replacer) (_ Spec, err error) {
	devices := where.Replace("devices")
	if s.Placement, err = decodePlacement(doc); err != nil {
		return Spec{}, err
	}
	s.Placement.HostPattern = s.Placement.HostPattern.Explicit()
	s.Kind, s.Use = Kind, Use(strings.ToLower(string(cmp.Or(s.Use, Raw))))
	s.Devices.FilterLogic = cmp.Or(s.Devices.FilterLogic, outerLogic)
	if outerLogic != "" && !strings.EqualFold(outerLogic, s.Devices.FilterLogic) {
		return Spec{}, doc.Errorf(devices+".filter_logic", "contradicts the other filter_logic: give one")
	}
	s.Devices.normalise()
	if err := s.check(); err != nil {
		return Spec{}, doc.Errorf(where.Replace(err.path), "%s", err.cause)
	}
	return s, nil
}

func decodePlacement(doc *document.Document) (rule placement.Rule, err error) {
	written := doc.At("placement")
	if written == nil {
		return rule, nil
	}
	var text string
	if written.DecodeStrict(&text) == nil {
		if rule, err = placement.Parse(text); err != nil {
			err = doc.Errorf("placement", "%v", err)
		}
		return rule, err
	}
	if written, err = withoutCephOnly(written, cephOnlyPlacement); err == nil {
		err = written.DecodeStrict(&rule)
	}
	return rule, err
}
