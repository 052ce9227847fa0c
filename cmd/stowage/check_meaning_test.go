package main

import (
	"strings"
	"testing"
)

func TestCheckRefusesWhatTheBuiltInPluginCannotHonour(t *testing.T) {
	const (
		builtIn = "csi_plugin_type_selector: {plugin_type: io.stowage.local}"
		another = "csi_plugin_type_selector: {plugin_type: com.example}"
		byName  = "resource_provider_selector: {resource_providers: [{type: org.apache.mesos.rp.local.storage, name: local}]}"
	)
	for _, c := range []struct{ keys, mount, complaint string }{
		{builtIn, "fs_type: xfs, mount_flags: [noatime, nofail]", ""},
		{builtIn, "fs_type: btrfs", `stdin:1:18: profile_matrix.p: with the built-in plugin, fs_type "btrfs"`},
		{builtIn, "mount_flags: [bind]", `"bind" is not supported`},
		{builtIn + ", create_parameters: {encrypted: 'true'}", "", `"encrypted" has no effect`},
		{byName, "fs_type: btrfs", `profile "p": with the built-in plugin`},
		{another, "fs_type: btrfs, mount_flags: [bind]", ""},
	} {
		text := "profile_matrix: {p: {" + c.keys + ", volume_capabilities: {mount: {" + c.mount + "}, access_mode: {mode: SINGLE_NODE_WRITER}}}}"
		code, _, stderr := runCheck(t, text, "-", packagedExamples+"local.json")
		if (code == 0) != (c.complaint == "") || !strings.Contains(stderr, c.complaint) {
			t.Errorf("%s: status %d, %s", text, code, stderr)
		}
	}
}

func TestCheckVetsTheHostPatternOfASet(t *testing.T) {
	for pattern, want := range map[string]int{"'[!x]*'": 0, "{pattern: 'a|b', pattern_type: regex}": 0, "'a|b'": 1} {
		text := "{kind: StatefulSet, name: s, command: sleep 1, placement: {host_pattern: " + pattern + "}}"
		if code, _, stderr := runCheck(t, text, "-"); code != want {
			t.Errorf("%s: status %d, %s", pattern, code, stderr)
		}
	}
}
