package spec

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
)

const plainSet = "kind: StatefulSet\nname: db\nenv: {A: b}\nvolumeClaimTemplates: [{name: data, size: 1GiB}]\ncommand: serve\n"

func TestBadSecretsAndFilesAreRefused(t *testing.T) {
	for more, want := range map[string]string{
		"secrets: [{name: pw}]":                                  "needs env or path",
		"secrets: [{name: pw, env: A}]":                          "A is set twice",
		"secrets: [{name: pw, env: 'B;x'}]":                      "not the name of a variable",
		"secrets: [{name: pw, env: STOWAGE_NAME}]":               "is set by Stowage",
		"secrets: [{name: pw, env: B, value: x}]":                "value",
		"secrets: [{name: pw, path: data/pw}]":                   "would replace data in the volume",
		"secrets: [{name: pw, path: ../pw}]":                     "not the path of a file",
		"secrets: [{name: pw, path: /etc/pw}]":                   "needs an image",
		"secrets: [{name: pw, path: a}, {name: pw, path: a/b}]":  "clashes with secrets[0].path",
		`files: [{path: "a\nb", content: x}]`:                    "not the path of a file",
		"files: [{path: conf/, content: x}]":                     "not the path of a file",
		"files: [{path: ./stdout, content: x}]":                  "is taken",
		"files: [{path: .stowage/ready, content: x}]":            "is taken",
		"files: [{path: a}]":                                     "needs exactly one of",
		"files: [{path: a, content: x, from: y}]":                "needs exactly one of",
		"files: [{path: a, from: ../../.ssh/id_rsa}]":            "must be in the spec's directory",
		"files: [{path: a, base64: '!'}]":                        "is not base64",
		"files: [{path: a, content: '" + hiddenValue + "'}]":     "read-only token",
		"image: i\nfiles: [{path: /dev/shm/a, content: x}]":      "Mesos mounts that itself",
		"files: [{path: a, content: x}, {path: a, empty: true}]": "clashes",
	} {
		if _, err := decode(plainSet + more); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", more, err, want)
		}
	}
	if _, err := decode("kind: StatefulSet\nname: db\nimage: i\nsecrets: [{name: pw, env: B}]"); err == nil ||
		!strings.Contains(err.Error(), "name the entry point") {
		t.Errorf("an entry point gave %v", err)
	}
}

func TestAFileComesBackUnchangedFromAnExport(t *testing.T) {
	load := func(data string) (Service, error) {
		service := mustDecode(t, plainSet+"files: [{from: f}]")
		return service, service.LoadFiles(func(string) ([]byte, bool, error) { return []byte(data), false, nil })
	}
	for _, data := range []string{
		"", "\n", " ", "null", "0123", "yes", "\ufeffa\r\n", "\xff\x00", "\n\n  a\n\n", "\ta\n b \n", "---\n# x", "é\u2028", hiddenValue,
	} {
		service, err := load(data)
		if err != nil {
			t.Fatal(err)
		}
		exported, err := document.YAML(service.Document())
		if err != nil {
			t.Fatal(err)
		}
		if back, err := decode(string(exported)); err != nil || string(back.Provisions(nil)[0].Data) != data {
			t.Errorf("%q was exported as\n%s%v", data, exported, err)
		}
	}
	if _, err := load(strings.Repeat("x", MaxFileBytes+1)); err == nil || !strings.Contains(err.Error(), "limit of 1MiB") {
		t.Errorf("a large file gave %v", err)
	}
}
