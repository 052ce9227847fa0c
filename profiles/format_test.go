package profiles

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stowage/stowage/mesos"
)

const (
	byPlugin   = `"csi_plugin_type_selector": {"plugin_type": "p"}`
	blockWrite = `"volume_capabilities": {"block": {}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}`
	blockRead  = `"volume_capabilities": {"block": {}, "access_mode": {"mode": "MULTI_NODE_READER_ONLY"}}`
)

func one(name string, keys ...string) string {
	return fmt.Sprintf(`{"profile_matrix": {%q: {%s}}}`, name, strings.Join(keys, ", "))
}

// B75
func TestParseExample(t *testing.T) {
	for _, text := range []string{
		one("a", byPlugin, blockWrite, `"create_parameters": {"tier": "fast", "iops": "100", "ratio": "1.10", "thin_pool": "no"}`),
		`profileMatrix:
  a:
    csiPluginTypeSelector: {pluginType: p}
    volumeCapabilities:
      block:
      accessMode: {mode: SINGLE_NODE_WRITER}
    createParameters: {tier: fast, iops: 100, ratio: 1.10, thin_pool: no}`,
	} {
		matrix, warnings, err := Parse("f", []byte(text))
		a := matrix["a"]
		if err != nil || warnings != nil || len(matrix) != 1 || a.PluginType != "p" || a.Capability.GetBlock() == nil ||
			a.Capability.GetAccessMode().GetMode() != mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER ||
			!maps.Equal(a.Parameters,
				map[string]string{"tier": "fast", "iops": "100", "ratio": "1.10", "thin_pool": "no"}) {
			t.Errorf("got %+v, %q, %v", matrix, warnings, err)
		}
	}
}

func mounting(mount string) string {
	return `"volume_capabilities": {"mount": ` + mount + `, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}`
}

func selecting(providers string) string {
	return `"resource_provider_selector": {"resource_providers": [` + providers + `]}`
}

var invalid = []struct{ behaviour, text, want string }{
	{"B76", `Not an object`, `expected a JSON object or YAML mapping, found "Not an object"`},
	{"B76", `[{"profile_matrix": {}}]`, "found a list"},
	{"B76", `{"profile_matrix": {"a": "text"}}`, `profile_matrix.a: expected a mapping`},
	{"B77", one("a", blockWrite), "needs a csi_plugin_type_selector or"},
	{"B77", one("a", byPlugin, selecting(""), blockWrite), "not both"},
	{"B78", one("a", `"resource_provider_selector": "x"`, blockWrite), "resource_provider_selector: expected a mapping"},
	{
		"B78",
		one("a", `"resource_provider_selector": {"resource_providers": "x"}`, blockWrite),
		"resource_providers[0]: expected a mapping",
	},
	{"B78", one("a", selecting(`{"name": "n"}`), blockWrite), `resource_providers[0]: the key "type" is missing`},
	{"B78", one("a", selecting(`{"type": "t"}`), blockWrite), `resource_providers[0]: the key "name" is missing`},
	{"B79", one("a", `"csi_plugin_type_selector": "p"`, blockWrite), "csi_plugin_type_selector: expected a mapping"},
	{"B79", one("a", `"csi_plugin_type_selector": {}`, blockWrite), `"plugin_type" is missing`},
	{"B80", one("a", byPlugin), `"volume_capabilities" is missing`},
	{"B80", one("a", byPlugin, `"volume_capabilities": {}`), `"access_mode" is missing`},
	{"B80", one("a", byPlugin, `"volume_capabilities": []`), "volume_capabilities: expected a mapping"},
	{"B81", one("a", byPlugin, mounting(`{"fs_type": ["xfs"]}`)), "fs_type: expected a string"},
	{"B81", one("a", byPlugin, strings.Replace(blockWrite, "WRITER", "WRITTER", 1)), `did you mean "SINGLE_NODE_WRITER"`},
	{"B81", one("a", byPlugin, strings.Replace(blockWrite, "SINGLE_NODE_WRITER", "UNKNOWN", 1)), "name a mode"},
	{"B82", one("a", byPlugin, blockWrite, `"create_parameters": "x"`), "create_parameters: expected a mapping"},
	{"B82", one("a", byPlugin, blockWrite, `"create_parameters": {"k": ["v"]}`), "create_parameters.k: expected a string"},
	{
		"B83",
		`{"profile_matrix": {"good": {` + byPlugin + `,` + blockWrite + "},\n" + `"bad": {` + byPlugin + `}}}`,
		"f:2:1: profile_matrix.bad:",
	},
	{"", one("a", byPlugin, mounting(`{}, "block": {}`)), "give mount or block, not both"},
	{"", one("a", byPlugin, mounting(`{"mount_flags": ["`+strings.Repeat("x", 4096)+`", "y"]}`)), "take 4097 bytes"},
	{"", one("", byPlugin, blockWrite), "an empty name"},
	{"", `{"profile_matrx": {}}`, "profile_matrix: this key is missing"},
	{"", "# cut short\nprofile_matrix:\n", "profile_matrix: this key is missing or empty"},
}

// B76 to B84
func TestParseInvalids(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range invalid {
		matrix, _, err := Parse("f", []byte(c.text))
		if matrix != nil || err == nil || !strings.Contains(err.Error(), c.want) || seen[err.Error()] {
			t.Fatalf("%s %.200s:\n got %v\nwant %s, in a message of its own", c.behaviour, c.text, err, c.want)
		}
		seen[err.Error()] = true
	}
}

func TestParseWarns(t *testing.T) {
	_, warnings, err := Parse(
		"f",
		[]byte(
			one("a",
				byPlugin, `"create_parametres": {}`,
				`"volume_capabilities": {"access_mode": {"mode": "SINGLE_NODE_WRITER"}}`),
		),
	)
	if err != nil || len(warnings) != 2 || !strings.Contains(warnings[0], `did you mean "create_parameters"`) ||
		!strings.Contains(warnings[1], "neither mount nor block") {
		t.Errorf("got %q, %v", warnings, err)
	}
	for fs, want := range map[string]int{"XFS": 1, "xfs.": 1, "ext 4": 1, "fuse.sshfs": 0, "ntfs-3g": 0} {
		if _, warnings, err := Parse("f",
			[]byte(one("a", byPlugin, mounting(`{"fs_type": "`+fs+`"}`)))); len(warnings) != want ||
			err != nil {
			t.Errorf("%q: got %q, %v", fs, warnings, err)
		}
	}
}

// FuzzParse checks that the normal form means the same, to Parse and to the store.
func FuzzParse(f *testing.F) {
	f.Add(
		one("a.b",
			selecting(`{"type": "t", "name": "n"}`), mounting(`{"fs_type": "", "mount_flags": ["ro"]}`),
			`"revision": 2`, `"create_parameters": {"<": ""}`),
	)
	f.Add(one("a", byPlugin, blockWrite))
	for _, c := range invalid {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		matrix, _, err := Parse("f", []byte(text))
		if err != nil {
			return
		}
		normal, err := json.Marshal(matrix)
		if err != nil {
			t.Fatal(err)
		}
		var stored Matrix
		reread, _, err := Parse("normal", normal)
		if err != nil || json.Unmarshal(normal, &stored) != nil {
			t.Fatalf("%s: %v", normal, err)
		}
		same := func(a, b Definition) bool {
			return a.Equal(b.Profile) &&
				fmt.Sprint(a.PluginType, a.Providers, a.Revision) == fmt.Sprint(b.PluginType, b.Providers, b.Revision)
		}
		if !maps.EqualFunc(matrix, reread, same) || !maps.EqualFunc(matrix, stored, same) {
			t.Errorf("%v became %v and %v", matrix, reread, stored)
		}
	})
}
