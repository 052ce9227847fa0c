package drivegroup

import (
	"cmp"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/storage/claim"
)

// cephSelection stands under "spec" or, in older files, at the top.
type cephSelection struct {
	FilterLogic string    `json:"filter_logic"`
	Unmanaged   bool      `json:"unmanaged"`
	Use         claim.Use `json:"use"`
}

func decodeCeph(doc *document.Document) (Spec, []string, error) {
	if kind := doc.Text("service_type"); !strings.EqualFold(kind, "osd") {
		return Spec{}, nil, doc.Errorf("service_type", "must be osd, not %.30q: of Ceph's specs, only drive groups have a meaning here", kind)
	}
	var selection cephSelection
	var warnings []string
	for _, part := range []*document.Document{doc.Without("service_type", "service_id", "service_name", "placement", "spec"), doc.At("spec")} {
		if part == nil {
			continue
		}
		if _, err := part.Decode(&selection); err != nil {
			return Spec{}, nil, err
		}
		known := []string{"data_devices", "filter_logic", "unmanaged", "use"}
		for _, key := range part.Without(known...).Keys() {
			// Dropping a misspelt placement would spread the group over every host.
			if meant := document.Nearest(key, append(known, "placement")); meant == "placement" || meant == "unmanaged" {
				return Spec{}, nil, part.Errorf(key, "is not known here: did you mean %q, at the top of the spec?", meant)
			}
			warnings = append(warnings, part.Errorf(key, "has no meaning here, and is ignored").Error())
		}
	}
	devices := "spec.data_devices"
	if !doc.Has(devices) && doc.Has("data_devices") {
		devices = "data_devices"
	}
	s := Spec{
		Name:      cmp.Or(doc.Text("service_id"), strings.TrimPrefix(doc.Text("service_name"), "osd.")),
		Use:       selection.Use,
		Unmanaged: selection.Unmanaged,
	}
	if written := doc.At(devices); written != nil {
		// A filter that was ignored would select more disks than its author meant.
		if err := written.DecodeStrict(&s.Devices); err != nil {
			return Spec{}, nil, err
		}
	}
	s.Devices.FilterLogic = cmp.Or(s.Devices.FilterLogic, selection.FilterLogic)
	s, more, err := finish(doc, s, strings.NewReplacer("devices", devices, "name", "service_id"))
	return s, append(warnings, more...), err
}
