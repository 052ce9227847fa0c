package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/check"
)

const packagedExamples = "../../packaging/examples/"

func runCheck(t *testing.T, stdin string, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = execute(t.Context(), append([]string{"check"}, args...), strings.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

func TestCheckPrintsANormalFormThatIsItsOwn(t *testing.T) {
	for _, name := range []string{"local.json", "external.yaml", "profiles.json"} {
		code, normal, stderr := runCheck(t, "", "--strict", packagedExamples+name)
		if _, again, _ := runCheck(t, normal, "-"); code != 0 || stderr != "" || !json.Valid([]byte(normal)) ||
			again != normal {
			t.Errorf("%s: status %d, %s\n%s\n%s", name, code, stderr, normal, again)
		}
	}
	const command = `a && b > '\u0026'`
	config, _ := os.ReadFile(packagedExamples + "local.json")
	quoted := `"` + strings.ReplaceAll(command, `\`, `\\`) + `"`
	if _, normal, _ := runCheck(t, strings.Replace(string(config), `"/usr/bin/stowage"`, quoted, 1),
		"-"); !strings.Contains(normal, quoted) {
		t.Errorf("the command is garbled in %s", normal)
	}
}

func TestCheckVerdicts(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "bad.json"), []byte(`{"type": 1`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		stdin  string
		args   []string
		code   int
		stderr string
	}{
		{"naem: a\ntype: t", []string{"-"}, 1, `stdin:1:1: the key "name" is missing; is "naem" a slip for it?`},
		{"profile_matrix: {a: {}}", []string{"-"}, 1, "stdin:1:18: profile_matrix.a: a profile needs"},
		{"service_type: osd\nservice_id: fast\nplacement: {host_pattern: '*'}\nspec: {data_devices: {rotational: 0}}", []string{"-"}, 0, ""},
		{"service_type: osd\nservice_id: fast\nspec: {data_devices: {rotatoinal: 0}}", []string{"-"}, 1, `did you mean "rotational"`},
		{"name: db\ncommand: x", []string{"-"}, 1, "stdin:1:1: this needs a value for kind"},
		{"kind: Deployment", []string{"-"}, 1, `stdin:1:1: kind: unknown kind "Deployment"`},
		{"profile_matrix: {}\nname: x", []string{"-"}, 0, `warning: stdin:2:1: unknown key "name"`},
		{"profile_matrix: {}\nname: x", []string{"--strict", "-"}, 1, "warning: "},
		{"", []string{dir}, 1, "bad.json:1:11: bad JSON"},
		{"", []string{t.TempDir()}, 0, "holds no provider config"},
		{"", []string{dir + "/absent", packagedExamples + "local.json"}, 1, "no such file"},
		{"", []string{packagedExamples + "local.json", packagedExamples + "local.json"}, 0, "already defined"},
		{"", []string{packagedExamples + "external.yaml", packagedExamples + "profiles.json"}, 0, "none of these profiles selects"},
	} {
		if code, _, stderr := runCheck(t, c.stdin, c.args...); code != c.code || !strings.Contains(stderr, c.stderr) {
			t.Errorf("%q %q: status %d, %s", c.stdin, c.args, code, stderr)
		}
	}

	var verdicts []check.Verdict
	code, stdout, _ := runCheck(t, "", "-o", "json", dir, packagedExamples+"profiles.json")
	if err := json.Unmarshal([]byte(stdout),
		&verdicts); err != nil || code != 1 || len(verdicts) != 2 || verdicts[0].Error == "" ||
		verdicts[1].Kind != "Profiles" {
		t.Errorf("status %d, %v: %s", code, err, stdout)
	}
}

func TestAnEmptyValueIsAnErrorInEveryKindOfSpec(t *testing.T) {
	const set, server = "kind: StatefulSet\nname: db\ncommand: x\n", "kind: NFS\nname: n\nexports:\n"
	const group, ceph = "kind: DriveGroup\nname: g\ndevices: {all: true}\n", "service_type: osd\nservice_id: g\ndata_devices: {all: true}\n"
	for form, path := range map[string]string{
		set + "replicas: %\n":                    "replicas",
		set + "user: %\n":                        "user",
		set + "volumeClaimTemplates: %\n":        "volumeClaimTemplates",
		set + "ports: [{name: sql, port: % }]\n": "ports[0].port",
		set + "placement: {label: % }\n":         "placement.label",
		set + "env: %\n":                         "env",
		server + "- {volume: v, size: % }\n":     "exports[0].size",
		server + "- {volume: v, clients: % }\n":  "exports[0].clients",
		group + "use: %\n":                       "use",
		ceph + "unmanaged: %\n":                  "unmanaged",
	} {
		for _, empty := range []string{"", "null", "~", "NULL", `""`, `' '`} {
			text := strings.Replace(form, "%", empty, 1)
			if code, _, stderr := runCheck(t, text, "-"); code == 0 || !strings.Contains(stderr, "stdin:4:") ||
				!strings.Contains(stderr, path+": is empty") {
				t.Errorf("%q gave status %d and %s", text, code, stderr)
			}
		}
	}
	for text, good := range map[string]bool{
		set + `env: {A: ""}`: true,
		set + "env: {A: }":   false,
		`{"kind": "StatefulSet", "name": "db", "command": "x", "replicas": null}`: false,
	} {
		if code, _, stderr := runCheck(t, text, "-"); (code == 0) != good {
			t.Errorf("%q gave status %d and %s", text, code, stderr)
		}
	}
}
