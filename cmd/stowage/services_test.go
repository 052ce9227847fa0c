package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/internal/spec/nfsspec"
)

func TestAnNFSTaskWithoutGaneshaEndsWithItsOwnStatus(t *testing.T) {
	sandbox := filepath.Join(t.TempDir(), "slaves/agent/run")
	if err := os.MkdirAll(sandbox, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(sandbox)
	t.Setenv("PATH", sandbox)
	t.Setenv(nfsspec.SettingsVariable,
		`{"format":1,"name":"s","logLevel":"event","graceSeconds":90,"exports":[{"id":1,"volume":"v","path":"/v"}]}`)
	var output bytes.Buffer
	if status := execute(t.Context(), []string{"nfs-server"}, nil, &output, &output); status != nfs.ExitNotInstalled ||
		!strings.Contains(output.String(), "nfs-ganesha-vfs") {
		t.Errorf("got the status %d and %q", status, &output)
	}
}

func TestApplyNamesABadKindBeforeItCallsAnything(t *testing.T) {
	for input, want := range map[string]string{
		"name: db\n":                      "stdin:1:1: kind: is required",
		"name: db\nkind: StatefullSet\n":  `stdin:2:1: kind: unknown kind "StatefullSet"; did you mean "StatefulSet"?`,
		"kind: A\n---\nkind: B\n":         `* stdin:3:1: kind: unknown kind "B"`,
		"kind: NFS\nname: s\nexports: []": "stdin:3:1: exports: must list",
	} {
		var output bytes.Buffer
		if status := execute(t.Context(), []string{"apply", "-f", "-", "--master", "127.0.0.1:0"},
			strings.NewReader(input), &output, &output); status != 1 ||
			!strings.Contains(output.String(), want) {
			t.Errorf("got the status %d and %q, want %q", status, &output, want)
		}
	}
}

func TestRunsOfPortsAreShortened(t *testing.T) {
	if got := portsText([]uint16{80, 31000, 31001, 31002, 65535}); got != "80,31000-31002,65535" {
		t.Error(got)
	}
}
