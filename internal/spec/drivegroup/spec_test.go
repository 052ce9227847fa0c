package drivegroup

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
)

func decode(text string) (Spec, error) {
	doc, err := document.ParseOne("f", []byte(text))
	if err != nil {
		return Spec{}, err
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
	}{
		{sample(t, "bulk.yaml"), `{"kind":"DriveGroup","name":"bulk","placement":{"label":"storage"},"devices":{"rotational":true,"size":"100M:","limit":4},"use":"pool"}`},
		{
			sample(t, "ceph.yaml"),
			`{"kind":"DriveGroup","name":"big_disks","placement":{"host_pattern":"node-*"},"devices":{"rotational":true,"size":"2TB:","filter_logic":"OR"},"use":"raw"}`,
		},
		{
			"service_type: OSD\nservice_name: osd.g\nplacement: a;b\nunmanaged: true\ndata_devices: {paths: [/dev/sdb, {path: /dev/sdc}]}",
			g + `"placement":{"hosts":["a","b"]},"devices":{"paths":["/dev/sdb","/dev/sdc"]},"use":"raw","unmanaged":true}`,
		},
		{withDevices("{useAllDevices: true}") + "\nplacement: 'label:x'", g + `"placement":{"label":"x"},"devices":{"all":true},"use":"raw"}`},
		{
			withDevices("{all: 1}\nplacement: {host_pattern: {pattern: 'a|b', pattern_type: regex}}"),
			g + `"placement":{"host_pattern":{"pattern":"a|b","pattern_type":"regex"}},"devices":{"all":true},"use":"raw"}`,
		},
		{
			withDevices("{all: 1}\nplacement: '[!x]*'"),
			g + `"placement":{"host_pattern":{"pattern":"[!x]*","pattern_type":"fnmatch"}},"devices":{"all":true},"use":"raw"}`,
		},
		{withDevices("{rotational: 0, model: 870}") + "\nfilterLogic: or", g + `"devices":{"model":"870","rotational":false,"filter_logic":"OR"},"use":"raw"}`},
	} {
		spec, err := decode(c.text)
		if got, _ := json.Marshal(spec); err != nil || string(got) != c.want {
			t.Errorf("%s\ngot %s, %v", c.text, got, err)
		}
	}
}

func TestWhatWouldHaveNoEffectIsRefused(t *testing.T) {
	const ceph, all = "service_type: osd\nservice_id: g\ndata_devices: {all: 1}\n", "{all: true}\n"
	for _, c := range [][2]string{
		{ceph + "spec: {encrypted: true}", "f:4:8: spec.encrypted: would have no effect"},
		{ceph + "encrypted: yes", "in the clear"},
		{ceph + "encrypted:", "encrypted"},
		{ceph + "preview_only: true", "--dry-run"},
		{ceph + "spec: {db_devices: {rotational: 0}}", "no OSDs"},
		{ceph + "spec: {tpm2: true}", "tpm2"},
		{ceph + "spec: {data_devices: {model: x}}", "give it once"},
		{ceph + "service_name: osd.h", "contradicts"},
		{ceph + "unmanaged:", "unmanaged: is empty"},
		{ceph + "placement: {count: 2}", "every host"},
		{ceph + "placement: '2 label:x'", "has the count"},
		{ceph + "placement: 'label:x;count:2'", "has the count"},
		{ceph + "placement: 'a* b*'", "one pattern"},
		{ceph + "placement: {host_pattern: {pattern: a, type: regex}}", "pattern_type"},
		{ceph + "placement: {host_pattern: {pattern_type: regex}}", "pattern_type"},
		{withDevices(all + "encrypted: true"), "encrypted"},
		{withDevices(all + "provider: ''"), "provider: is empty"},
		{withDevices("{paths: [{path: /dev/sdb, crush_device_class: ssd}]}"), "no other key"},
		{withDevices("{paths: ['/dev/sd*']}"), "no wildcard"},
		{withDevices("{model: 'ST4*'}"), "no wildcard"},
		{withDevices("{deviceFilter: ^sd, useAllDevices: true}"), "cannot go together"},
		{withDevices("{deviceFilter: ^sd, devicePathFilter: pci}"), "cannot go together"},
		{withDevices("{deviceFilter: /dev/sdb}"), "without /dev/"},
		{withDevices("{deviceFilter: 'sdb,sdc'}"), "^(sdb|sdc)$"},
		{withDevices("{deviceFilter: 'sdb|'}"), "every device"},
		{withDevices("{devicePathFilter: 'by-id/ata-*'}"), "write `by-id/ata-`"},
		{withDevices("{model: a, filter_logic: or}\nfilter_logic: and"), "contradicts"},
	} {
		if _, err := decode(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s\ngot %v, want %q", c[0], err, c[1])
		}
	}
}

func TestAGlobIsRefusedWithItsRightSpelling(t *testing.T) {
	for glob, want := range map[string]string{
		"sdb*": "^sdb", "^sdb*$": "^sdb", "sd?": "^sd.$", "nvme*n1": "^nvme.*n1$", "sd[b-d]*": "^sd[b-d]", "^sd[^a]*": "^sd[^a]",
		"sd[!a]": "^sd[^a]$", "sd{b,c}": "^sd(b|c)$", "*n1": "^.*n1$", "sdb*|sdc*": "^(sdb.*|sdc.*)$",
	} {
		if err := VetNameFilter(glob); err == nil || !strings.HasSuffix(err.Error(), "write `"+want+"`") ||
			VetNameFilter(want) != nil {
			t.Errorf("%s: got %v, want the spelling %s", glob, err, want)
		}
	}
	for _, filter := range []string{"sdb", "^sd.", "^sd[a-d]", "^sd[a-z]*", `^nvme\d*n1`, "^sdaa?$", "^sd[b-d]{1,2}$", "sda|sdaa", ".*", "^$"} {
		if err := VetNameFilter(filter); err != nil {
			t.Errorf("%s: %v", filter, err)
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
		withDevices("{all: true}\nuse: zfs"):                     "f:4:1: use",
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
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func TestSelection(t *testing.T) {
	// A disk that is sold as 4 TB, and shown as 3.64 TiB.
	disk := Facts{
		Name:       "sdb",
		ID:         "naa.5",
		Paths:      []string{"/dev/sdb", "/dev/disk/by-path/pci-1"},
		Model:      "Heavy HD4000",
		Vendor:     "ATA",
		Rotational: true,
		Bytes:      4000787030016,
	}
	for devices, want := range map[string]bool{
		"{all: true}": true, "{size: '4T:'}": true, "{size: ':4TB'}": true, "{size: 4T}": true, "{size: 3.64T}": true, "{size: '1 t : 8 tb'}": true,
		"{size: '4TiB:'}": false, "{size: '4.1T:'}": false, "{size: ':3T'}": false, "{size: 2T}": false, "{size: ':4000787030016B'}": true,
		"{model: HD4}": true, "{model: hd4}": false, "{vendor: ATA, rotational: 0}": false, "{vendor: ATA, rotational: 0, filter_logic: OR}": true,
		"{vendor: X, model: Y, filter_logic: OR}": false, "{deviceFilter: db}": true, "{deviceFilter: ^db}": false, "{devicePathFilter: pci-1}": true,
		"{paths: [sdb]}": true, "{paths: [naa.5]}": true, "{paths: [/dev/disk/by-path/pci-1]}": true, "{paths: [/dev/sd]}": false,
	} {
		spec, err := decode(withDevices(devices))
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
		spec, err := decode(text)
		if err != nil {
			return
		}
		exported, _ := json.Marshal(spec)
		if again, err := decode(string(exported)); err != nil || spec.Validate() != nil || !reflect.DeepEqual(again, spec) {
			t.Errorf("%s reads back as %+v (%v)", exported, again, err)
		}
	})
}
