package drivegroup

import (
	"cmp"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
)

// cephSelection stands under "spec" or, in older files, at the top.
type cephSelection struct {
	Devices     Selector `json:"data_devices"`
	FilterLogic string   `json:"filter_logic"`
	Unmanaged   bool     `json:"unmanaged"`
	Use         Use      `json:"use"`
}

// cephKey is a key of Ceph's that Stowage cannot honour.
type cephKey struct {
	name string
	// harmless is the value, if there is one, that means the same as leaving the key out. Ceph's exports have some.
	harmless string
	reason   string
}

const (
	noOSDs    = "Stowage makes no OSDs"
	everyHost = "the group applies to every host that matches"
)

var (
	cephOnlyPlacement = []cephKey{{"count", "", everyHost}, {"count_per_host", "1", everyHost}}
	cephOnlySelection = []cephKey{
		{"encrypted", "false", "Stowage does not encrypt disks, so the data would be stored in the clear"},
		{"preview_only", "false", "the disks would be claimed (stowage apply --dry-run gives a preview)"},
		{"objectstore", "bluestore", noOSDs},
		{"osds_per_device", "1", noOSDs},
		{"db_devices", "", noOSDs},
		{"wal_devices", "", noOSDs},
		{"crush_device_class", "", noOSDs},
	}
)

// withoutCephOnly drops those of the keys that are harmless, and refuses the others.
func withoutCephOnly(mapping *document.Document, keys []cephKey) (*document.Document, error) {
	for _, key := range keys {
		if !mapping.Has(key.name) {
			continue
		}
		if key.harmless == "" || !strings.EqualFold(mapping.Text(key.name), key.harmless) {
			return nil, mapping.Errorf(key.name, "would have no effect: %s; leave it out", key.reason)
		}
		mapping = mapping.Without(key.name)
	}
	return mapping, nil
}

func decodeCeph(doc *document.Document) (Spec, error) {
	if kind := doc.Text("service_type"); !strings.EqualFold(kind, "osd") {
		return Spec{}, doc.Errorf("service_type",
			"must be osd, not %.30q: of Ceph's specs, only drive groups have a meaning here", kind)
	}
	selection, err := decodeSelection(doc)
	if err != nil {
		return Spec{}, err
	}
	named := strings.TrimPrefix(doc.Text("service_name"), "osd.")
	s := Spec{
		Name:      cmp.Or(doc.Text("service_id"), named),
		Devices:   selection.Devices,
		Use:       selection.Use,
		Unmanaged: selection.Unmanaged,
	}
	if named != "" && named != "osd" && named != s.Name {
		return Spec{}, doc.Errorf("service_name", "contradicts service_id: write osd.%s, or leave it out", s.Name)
	}
	devices := "spec.data_devices"
	if doc.Has("data_devices") {
		devices = "data_devices"
	}
	return finish(doc, s, selection.FilterLogic, strings.NewReplacer("devices", devices, "name", "service_id"))
}

func decodeSelection(doc *document.Document) (selection cephSelection, err error) {
	parts := []*document.Document{doc.Without("service_type", "service_id", "service_name", "placement", "spec")}
	if inner := doc.At("spec"); inner != nil {
		if inner.Has("placement") {
			return selection, inner.Errorf("placement", "belongs at the top of the spec")
		}
		for _, key := range []string{"data_devices", "filter_logic", "unmanaged", "use"} {
			if doc.Has(key) && inner.Has(key) {
				return selection, inner.Errorf(key, "is also given at the top of the spec: give it once")
			}
		}
		parts = append(parts, inner)
	}
	for _, part := range parts {
		if part, err = withoutCephOnly(part, cephOnlySelection); err != nil {
			return selection, err
		}
		if err := part.DecodeStrict(&selection); err != nil {
			return selection, err
		}
	}
	return selection, nil
}
