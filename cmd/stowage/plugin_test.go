package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestPluginRefusesBadFlagsAndMakesNothing(t *testing.T) {
	t.Setenv("CSI_ENDPOINT", "")
	dir := t.TempDir()
	for args, want := range map[string]string{
		"--endpoint unix://DIR/s":                             "--pool is missing",
		"--pool DIR/p":                                        "CSI_ENDPOINT",
		"--pool DIR/p --endpoint tcp://127.0.0.1:1":           "use unix://PATH",
		"--pool DIR/p --endpoint unix://DIR/s --capacity 100": "--capacity",
		"--pool DIR/p --endpoint unix://DIR/s --capacity 1kB": "less than 1MiB",
	} {
		var stderr strings.Builder
		code := execute(t.Context(), strings.Fields("plugin "+strings.ReplaceAll(args, "DIR", dir)), nil, &stderr, &stderr)
		if made, _ := os.ReadDir(dir); code != 1 || !strings.Contains(stderr.String(), want) || len(made) > 0 {
			t.Errorf("%s: status %d, %q, made %v", args, code, &stderr, made)
		}
	}
}

func TestPluginHonoursCSIEndpointAndWarnsOfDirectories(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("CSI_ENDPOINT", "unix://"+dir+"/csi.sock")
	ctx, stop := context.WithCancel(t.Context())
	var log strings.Builder
	code := make(chan int)
	go func() {
		code <- execute(ctx, []string{"plugin", "--pool", dir + "/pool", "--directories"}, nil, &log, &log)
	}()
	testenv.Eventually(t, "the socket", func() bool {
		_, err := os.Stat(dir + "/csi.sock")
		return err == nil
	})
	stop()
	if got := <-code; got != 0 || !strings.Contains(log.String(), "sizes are not enforced") {
		t.Errorf("status %d, %q", got, &log)
	}
}
