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
	"github.com/stowage/stowage/internal/storage/claim"
)

const Kind = "DriveGroup"

const emptyValue = "is empty: give it a value, or leave it out"

// Spec is a drive group in its normal form.
type Spec struct {
	Kind      string         `json:"kind"`
	Name      string         `json:"name"`
	Placement placement.Rule `json:"placement,omitzero"`
	Devices   Selector       `json:"devices"`
	Use       claim.Use      `json:"use"`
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

func (s Spec) check() *fieldError {
	switch {
	case s.Name == "":
		return fault("name", "is missing")
	case !IsName(s.Name):
		return fault("name", "%.70q %s", s.Name, NameRule)
	case s.Use != claim.Raw && s.Use != claim.Pool:
		return fault("use", "%.20q is neither raw nor pool", s.Use)
	}
	if err := s.Placement.Validate(); err != nil {
		return fault("placement", "%v", err)
	}
	return s.Devices.check()
}

// Is reports whether a document is meant as a drive group.
func Is(doc *document.Document) bool {
	return strings.EqualFold(doc.Kind(), Kind) ||
		doc.Kind() == "" && slices.ContainsFunc([]string{"service_type", "service_id", "data_devices", "spec.data_devices"}, doc.Has)
}

// Decode reads a drive group. The warnings are about keys that have no effect.
func Decode(doc *document.Document) (Spec, []string, error) {
	if doc.Kind() == "" {
		return decodeCeph(doc)
	}
	var written struct {
		Spec
		FilterLogic string `json:"filter_logic"`
	}
	if err := doc.Without("placement").DecodeStrict(&written); err != nil {
		return Spec{}, nil, err
	}
	written.Devices.FilterLogic = cmp.Or(written.Devices.FilterLogic, written.FilterLogic)
	return finish(doc, written.Spec, strings.NewReplacer())
}

// finish reads the placement, and normalises and checks the whole. It needs to know where the document has each field.
func finish(doc *document.Document, s Spec, where *strings.Replacer) (_ Spec, warnings []string, err error) {
	if s.Placement, warnings, err = decodePlacement(doc); err != nil {
		return Spec{}, nil, err
	}
	s.Kind, s.Use = Kind, claim.Use(strings.ToLower(string(cmp.Or(s.Use, claim.Raw))))
	devices := where.Replace("devices")
	var mayBeEmpty []string
	if s.Devices.UseAllDevices {
		mayBeEmpty = []string{"deviceFilter", "devicePathFilter"} // As is the habit in Rook.
	}
	if err := refuseEmptyValues(doc, devices, mayBeEmpty...); err != nil {
		return Spec{}, nil, err
	}
	for _, key := range s.Devices.normalise() {
		warnings = append(warnings, doc.Errorf(devices+"."+key, "is ignored: as in Rook, the first of deviceFilter, devicePathFilter and useAllDevices wins").Error())
	}
	if err := s.check(); err != nil {
		return Spec{}, nil, doc.Errorf(where.Replace(err.path), "%s", err.cause)
	}
	return s, warnings, nil
}

// refuseEmptyValues catches the template variable that was never set, which would otherwise widen a selection.
func refuseEmptyValues(doc *document.Document, path string, except ...string) error {
	mapping := doc.At(path)
	if mapping == nil {
		return nil
	}
	for _, key := range mapping.Without(except...).Keys() {
		var text string
		value := mapping.At(key)
		if value == nil || value.DecodeStrict(&text) == nil && strings.TrimSpace(text) == "" {
			return doc.Errorf(path+"."+key, emptyValue)
		}
	}
	return nil
}

func decodePlacement(doc *document.Document) (rule placement.Rule, warnings []string, err error) {
	written := doc.At("placement")
	if written == nil {
		if len(doc.Without("placement").Keys()) < len(doc.Keys()) {
			err = doc.Errorf("placement", emptyValue)
		}
		return rule, nil, err
	}
	var text string
	if written.DecodeStrict(&text) == nil {
		// Ceph's short form.
		hosts := strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(" ,;", c) })
		switch label, isLabel := strings.CutPrefix(text, "label:"); {
		case len(hosts) == 0 || label == "":
			err = doc.Errorf("placement", emptyValue)
		case isLabel:
			rule.Label = label
		case strings.ContainsAny(text, "*?["):
			rule.HostPattern = text
		default:
			rule.Hosts = hosts
		}
		return rule, nil, err
	}
	if err := refuseEmptyValues(doc, "placement"); err != nil {
		return rule, nil, err
	}
	counts := []string{"count", "count_per_host"}
	for _, key := range counts {
		if written.Has(key) {
			warnings = append(warnings, doc.Errorf("placement."+key, "has no meaning here: the group applies to every host that matches").Error())
		}
	}
	err = written.Without(counts...).DecodeStrict(&rule)
	return rule, warnings, err
}
