package standalone

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
)

func TestListensOnLoopbackOnly(t *testing.T) {
	for listen, allowed := range map[string]bool{
		"127.0.0.1:5050": true, "127.0.0.2:0": true, "[::1]:5050": true, "localhost:5050": true,
		":5050": false, "0.0.0.0:5050": false, "[::]:5050": false, "192.0.2.1:5050": false, "host.example:5050": false, "127.0.0.1": false, "": false,
	} {
		if _, err := listenAddress(listen); (err == nil) != allowed {
			t.Errorf("%q: %v", listen, err)
		}
	}
}

func TestSecondRunOnOneDirectoryIsRefused(t *testing.T) {
	log := logrus.New()
	log.SetOutput(io.Discard)
	options := Options{Listen: "127.0.0.1:0", WorkDir: t.TempDir(), NoProvider: true, Log: log}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	first := make(chan error)
	go func() { first <- Run(ctx, options) }()
	for up := false; !up; {
		select {
		case err := <-first:
			t.Fatal("the first run ended: ", err)
		case <-time.After(5 * time.Millisecond):
			_, err := os.Stat(URLFile(options.WorkDir))
			up = err == nil
		}
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Run(impatient, options); err == nil || !strings.Contains(err.Error(), "another stowage standalone") {
		t.Errorf("the second run: %v", err)
	}
	stop()
	if err := <-first; err != nil {
		t.Error(err)
	}
}

func TestDefaultsLeaveTheUsersChanges(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(providersDir(dir), "local.json")
	for _, step := range []func() error{
		func() error { return writeDefaults(dir) },
		func() error { return os.Remove(config) },
		func() error { return os.WriteFile(profilesFile(dir), []byte("edited"), 0o644) },
		func() error { return writeDefaults(dir) },
	} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	profiles, _ := os.ReadFile(profilesFile(dir))
	if _, err := os.Stat(config); err == nil || string(profiles) != "edited" {
		t.Errorf("the removed config: %v; the edited profiles: %q", err, profiles)
	}
}
