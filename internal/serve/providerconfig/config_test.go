package providerconfig

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
)

const valid = `type: org.apache.mesos.rp.local.storage
name: NAME
default_reservations:
  - {type: STATIC, role: team}
  - {type: DYNAMIC, role: team/db}
storage:
  plugin:
    type: com.example
    name: NAME_plugin
    containers:
      - services: [CONTROLLER_SERVICE, NODE_SERVICE]
        command: {value: run}
        resources: [{name: cpus, type: SCALAR, scalar: {value: 0.1}}]
`

// edited is the valid config with pairs of old and new text replaced.
func edited(replacements ...string) string {
	return strings.NewReplacer(replacements...).Replace(valid)
}

func cutAt(text string) string {
	before, _, _ := strings.Cut(valid, text)
	return before
}

func parsed(t *testing.T, text string) Config {
	t.Helper()
	c, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRefusals(t *testing.T) {
	const container = "    containers:\n"
	for _, c := range [][2]string{
		{edited("rp.local.storage", "other"), `f:1:1: type: the type of a storage provider is`},
		{edited("name: NAME\n", "name: my-disks\n"), `f:2:1: name: "my-disks" is not a name`},
		{edited("name: NAME\n", "name: ../x\n"), `is not a name`},
		{valid + "id: {value: x}", "f:14:1: id: the agent assigns the ID"},
		{cutAt("storage:\n"), "f:1:1: storage: this key is missing"},
		{edited("com.example", "com..example"), `f:8:5: storage.plugin.type: "com..example" is not a plugin type`},
		{edited("NAME_plugin", "a.b"), `f:9:5: storage.plugin.name: "a.b" is not a name`},
		{edited("NAME", strings.Repeat("n", 100)), "Mesos' limit is 242"},
		{edited(", NODE_SERVICE", ""), "f:7:3: storage.plugin: no entry of containers or endpoints offers NODE_SERVICE"},
		{edited("CONTROLLER_SERVICE", "UNKNOWN"), "a service is CONTROLLER_SERVICE or NODE_SERVICE"},
		{edited("{value: run}", "{}"), "f:12:9: storage.plugin.containers[0].command: a container needs a command"},
		{edited("value: 0.1", "value: -1"), "the amount is negative"},
		{edited(", scalar: {value: 0.1}", ""), `the type SCALAR needs the key "scalar"`},
		{edited("name: cpus", "role: team, name: cpus"), "may not be reserved"},
		{edited("type: STATIC, ", ""), "f:4:5: default_reservations[0].type: a reservation needs a type"},
		{edited("role: team}", "role: '*'}"), `"*" is not a role`},
		{edited("team/db", "team//db"), "is not a role"},
		{edited("team/db", "team/a b"), "is not a role"},
		{edited("team/db", "teamdb"), `f:5:21: default_reservations[1].role: "teamdb" must be a child`},
		{edited("DYNAMIC", "STATIC"), "only the first reservation may be STATIC"},
		{valid + "attributes: [{name: rack, type: TEXT}]", `attributes[0].type: the type TEXT needs the key "text"`},
		{valid + "  reconciliation_interval_seconds: 1e-9", "too short"},
		{edited(", NODE_SERVICE", "", container, "    endpoints: [{csi_service: NODE_SERVICE, endpoint: 'unix://csi.sock'}]\n"+container), "is not a CSI endpoint"},
		{valid + "secret_files: {default: hunter2}", "f:14:16: secret_files.default: expected the absolute path"},
		{valid + "secret_files: hunter2", "secret_files: expected a mapping such as"},
		{valid + "secret_files: {node_publsh: /hunter2}", `did you mean "node_publish"`},
	} {
		if _, err := Parse("f", []byte(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v\nwant %s", err, c[1])
		}
	}
}

func TestWarnings(t *testing.T) {
	if c := parsed(t, valid); c.Warnings != nil {
		t.Errorf("a clean config has %q", c.Warnings)
	}
	for want, text := range map[string]string{
		"f:14:5: storage.plugin.target_path_root: this is ignored": valid + "    target_path_root: /mnt",
		"nothing offers CONTROLLER_SERVICE":                        edited("CONTROLLER_SERVICE, ", ""),
		"without resources":                                        cutAt("        resources"),
		"containers[1]: this is not used":                          valid + "      - services: [NODE_SERVICE]",
		"endpoints[0]: this is not used":                           valid + "    endpoints: [{csi_service: NODE_SERVICE, endpoint: x}]",
		"API_KEY looks like a secret":                              edited("value: run", "value: run, environment: {variables: [{name: API_KEY, value: hunter2}]}"),
		`did you mean "secret_files"`:                              valid + "secrets: {password: hunter2}",
	} {
		if got := parsed(t, text).Warnings; len(got) != 1 || !strings.Contains(got[0], want) ||
			strings.Contains(got[0], "hunter2") {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestSecretFilesStayOutOfTheInfo(t *testing.T) {
	plain, secured := parsed(t, valid), parsed(t, valid+"secretFiles: {nodeStage: /etc/s}")
	if !proto.Equal(plain.Info, secured.Info) || secured.Secrets.NodeStage != "/etc/s" || plain.Equal(secured) {
		t.Errorf("got %+v", secured)
	}
}

func TestDefaults(t *testing.T) {
	c := parsed(t, edited("    name: NAME_plugin\n", ""))
	if !c.Equal(parsed(t, edited("NAME_plugin", "default", "name: cpus", "name: cpus, role: '*'"))) ||
		c.Vendor() != "com.example.default" {
		t.Errorf("got %+v", c)
	}
}

// FuzzParse checks that the normal form means the same, to Stowage and to a reader of Mesos' JSON.
func FuzzParse(f *testing.F) {
	f.Add(valid)
	f.Add(valid + "secret_files: {default: /s}\nattributes: [{name: a, type: TEXT, text: {value: <é>}}]")
	f.Add(
		`{"type": "org.apache.mesos.rp.local.storage", "name": "n", "storage": {"plugin": {"type": "p", "endpoints": [{"csiService": "NODE_SERVICE", "endpoint": "/s"}]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("f", []byte(text))
		if err != nil {
			return
		}
		normal, err := c.JSON()
		if err != nil {
			t.Fatal(err)
		}
		info := &mesos.ResourceProviderInfo{}
		if err := mesos.UnmarshalJSON(normal, info); err != nil || !proto.Equal(info, c.Info) ||
			!parsed(t, string(normal)).Equal(c) {
			t.Errorf("%s reads differently: %v", normal, err)
		}
	})
}
