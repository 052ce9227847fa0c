package nfs

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"
)

func TestAGaneshaThatWouldIgnoreTheServersIdentityIsRefused(t *testing.T) {
	for _, version := range []string{"V3.5", "V4.0.12", "unknown"} {
		dir := t.TempDir()
		script := []byte("#!/bin/sh\necho 'NFS-Ganesha Release = " + version + "'\n")
		if err := errors.Join(os.WriteFile(dir+"/ganesha.nfsd", script, 0o700),
			os.WriteFile(dir+"/dbus-daemon", nil, 0o700)); err != nil {
			t.Fatal(err)
		}
		t.Setenv("PATH", dir)
		server := Server{Settings: sampleSettings(), Sandbox: dir, StateDir: dir}
		if err := server.Run(t.Context()); !errors.Is(err, ErrNotInstalled) || !strings.Contains(err.Error(), version) {
			t.Errorf("%s gives %v", version, err)
		}
	}
}

func TestGaneshaSixIsToldToStartWithoutCapSysResource(t *testing.T) {
	for r, want := range map[release]bool{{4, 3}: false, {5, 9}: false, {6, 5}: true, {7, 0}: true} {
		config, err := configOf(sampleSettings(), uuid.Nil, r)
		core, _, _ := strings.Cut(config, "}")
		if err != nil || strings.Contains(core, "Allow_Set_Io_Flusher_Fail = true;") != want {
			t.Errorf("%v gets %s, %v", r, core, err)
		}
	}
}
