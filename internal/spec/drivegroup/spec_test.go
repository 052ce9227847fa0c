package drivegroup

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
)

func decode(text string) (Spec, []string, error) {
	doc, err := document.ParseOne("f", []byte(text))
	if err != nil {
		return Spec{}, nil, err
	}
	return Decode(doc)
}

func withDevices(devices string) string { return "kind: DriveGroup\nname: g\ndevices: " + devices }

func sample(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestNormalForms(t *testing.T) {
	const g = `{"kind":"DriveGroup","name":"g",`
	for _, c := range []struct {
		text, want string
		warnings   []string
	}{
		{sample(t, "bulk.yaml"), `{"kind":"DriveGroup","name":"bulk","placement":{"label":"storage"},"devices":{"rotational":true,"size":"100M:","limit":4},"use":"pool"}`, nil},
		{
			sample(t, "ceph.yaml"),
			`{"kind":"DriveGroup","name":"big_disks","placement":{"host_pattern":"node-*"},"devices":{"rotational":true,"size":"2TB:","filter_logic":"OR"},"use":"raw"}`,
			[]string{"f:10:3: spec.db_devices", "f:13:3: spec.encrypted", "f:5:3: placement.count"},
		},
		{
			"service_type: OSD\nservice_name: osd.g\nplacement: a;b\nunmanaged: true\ndata_devices: {paths: [/dev/sdb, {path: /dev/sdc, crush_device_class: ssd}]}",
			g + `"placement":{"hosts":["a","b"]},"devices":{"paths":["/dev/sdb","/dev/sdc"]},"use":"raw","unmanaged":true}`, nil,
		},
		{withDevices("{useAllDevices: true, deviceFilter: ''}") + "\nplacement: 'label:x'", g + `"placement":{"label":"x"},"devices":{"all":true},"use":"raw"}`, nil},
		{withDevices("{useAllDevices: true, deviceFilter: ^sd, devicePathFilter: x}"), g + `"devices":{"deviceFilter":"^sd"},"use":"raw"}`, []string{"devicePathFilter", "useAllDevices"}},
		{withDevices("{rotational: 0, model: 870}") + "\nfilterLogic: or", g + `"devices":{"model":"870","rotational":false,"filter_logic":"OR"},"use":"raw"}`, nil},
	} {
		spec, warnings, err := decode(c.text)
		got, _ := json.Marshal(spec)
		if err != nil || string(got) != c.want || len(warnings) != len(c.warnings) {
			t.Errorf("%s\ngot %s, %q, %v", c.text, got, warnings, err)
			continue
		}
		for i, want := range c.warnings {
			if !strings.Contains(warnings[i], want) {
				t.Errorf("warning %q, want %q", warnings[i], want)
			}
		}
	}
}

func TestRefusalsNameThePlace(t *testing.T) {
	for text, want := range map[string]string{
		"kind: DriveGroup\nname: g":                              "selects nothing",
		withDevices("{}"):                                        "f:3:1: devices: selects nothing",
		withDevices("{limit: 2}"):                                "selects nothing",
		withDevices("{all: false, useAllDevices: false}"):        "selects nothing",
		withDevices("{deviceFilter: ''}"):                        "devices.deviceFilter: is empty",
		withDevices("{model: , rotational: true}"):               "devices.model: is empty",
		withDevices("{useAllDevices: true, limit: }"):            "devices.limit: is empty",
		withDevices("{paths: []}"):                               "devices.paths",
		withDevices("{all: true, model: x}"):                     "cannot go together",
		withDevices("{paths: [/dev/sdb], size: 1T}"):             "cannot go together",
		withDevices("{all: true, limit: 0}"):                     "at least 1",
		withDevices("{size: 100}"):                               "devices.size",
		withDevices("{size: ':'}"):                               "is not LOW:HIGH",
		withDevices("{size: '2T:1T'}"):                           "ends before",
		withDevices("{deviceFilter: '('}"):                       "devices.deviceFilter",
		withDevices("{rotational: 2}"):                           "devices.rotational",
		withDevices("{rotatonal: 1, size: 1T}"):                  "rotational",
		withDevices("{all: true, filter_logic: xor}"):            "neither AND nor OR",
		withDevices("{all: true}\nuse: lvm"):                     "f:4:1: use",
		withDevices("{all: true}\nplacement: {lable: x}"):        "label",
		withDevices("{all: true}\nplacement: {label: ''}"):       "placement.label: is empty",
		withDevices("{all: true}\nplacement: {hosts: []}"):       "hosts is empty",
		withDevices("{all: true}\nplacement:"):                   "placement: is empty",
		"kind: DriveGroup\nname: a/b\ndevices: {all: true}":      "f:2:1: name",
		"service_type: mon":                                      "must be osd",
		"service_type: osd\nservice_id: g\nspec: {}":             "selects nothing",
		"service_type: osd\ndata_devices: {all: 1}":              "service_id",
		"service_type: osd\nplacment: {label: x}":                "did you mean",
		"service_type: osd\ndata_devices: {actuators: 2}":        "actuators",
		"service_type: osd\nspec: {placement: {label: storage}}": "at the top",
	} {
		if _, _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func TestSelection(t *testing.T) {
	// A disk that is sold as 4 TB, and shown as 3.64 TiB.
	disk := Facts{Name: "sdb", ID: "naa.5", Paths: []string{"/dev/sdb", "/dev/disk/by-path/pci-1"}, Model: "Heavy HD4000", Vendor: "ATA", Rotational: true, Bytes: 4000787030016}
	for devices, want := range map[string]bool{
		"{all: true}": true, "{size: '4T:'}": true, "{size: ':4TB'}": true, "{size: 4T}": true, "{size: 3.64T}": true, "{size: '1 t : 8 tb'}": true,
		"{size: '4TiB:'}": false, "{size: '4.1T:'}": false, "{size: ':3T'}": false, "{size: 2T}": false, "{size: ':4000787030016B'}": true,
		"{model: HD4}": true, "{model: hd4}": false, "{vendor: ATA, rotational: 0}": false, "{vendor: ATA, rotational: 0, filter_logic: OR}": true,
		"{vendor: X, model: Y, filter_logic: OR}": false, "{deviceFilter: db}": true, "{deviceFilter: ^db}": false, "{devicePathFilter: pci-1}": true,
		"{paths: [sdb]}": true, "{paths: [naa.5]}": true, "{paths: [/dev/disk/by-path/pci-1]}": true, "{paths: [/dev/sd]}": false,
	} {
		spec, _, err := decode(withDevices(devices))
		if _, got := spec.Devices.Selects(disk); err != nil || got != want {
			t.Errorf("%s: got %t (%v)", devices, got, err)
		}
	}
	if _, got := (Selector{}).Selects(disk); got {
		t.Error("an empty selector selects")
	}
}

// FuzzDecode checks that whatever is accepted can be exported and applied again unchanged.
func FuzzDecode(f *testing.F) {
	f.Add(sample(f, "bulk.yaml"))
	f.Add(sample(f, "ceph.yaml"))
	f.Add(withDevices("{paths: [a, {path: b}], limit: 1}\nplacement: 'x*'"))
	f.Fuzz(func(t *testing.T, text string) {
		spec, _, err := decode(text)
		if err != nil {
			return
		}
		exported, _ := json.Marshal(spec)
		if again, _, err := decode(string(exported)); err != nil || spec.Validate() != nil || !reflect.DeepEqual(again, spec) {
			t.Errorf("%s reads back as %+v (%v)", exported, again, err)
		}
	})
}
