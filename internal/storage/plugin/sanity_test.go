package plugin

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/testkit/looptest"
)

const (
	sanityMode = "STOWAGE_TEST_SANITY"
	nobody     = 65534
)

// TestSanity runs csi-sanity in a process for each mode, since its framework runs once in a process.
func TestSanity(t *testing.T) {
	t.Parallel()
	if mode := os.Getenv(sanityMode); mode != "" {
		runSanity(t, mode)
		return
	}
	for _, mode := range []string{"mount", "block", "rootless"} {
		t.Run(mode, func(t *testing.T) {
			cmd := exec.Command("/proc/self/exe", "-test.run=^TestSanity$", "-ginkgo.no-color")
			cmd.Env = append(os.Environ(), sanityMode+"="+mode)
			if mode == "rootless" {
				dropRoot(t, cmd)
			} else {
				looptest.Need(t)
			}
			out, err := cmd.CombinedOutput()
			_, summary, _ := strings.Cut(string(out), "SUCCESS! -- ")
			if err != nil || summary == "" || strings.HasPrefix(summary, "0 Passed") {
				t.Fatalf("%v\n%s", err, out)
			}
			t.Log(strings.SplitN(summary, "\n", 2)[0])
		})
	}
}

// dropRoot makes a command run as an ordinary user, if the test does not already.
func dropRoot(t *testing.T, cmd *exec.Cmd) {
	if os.Geteuid() != 0 {
		return
	}
	home, err := os.MkdirTemp("/tmp", "rootless")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	must(t, os.Chown(home, nobody, nobody))
	cmd.Dir = home
	cmd.Env = append(cmd.Env, "TMPDIR="+home, "GOTMPDIR="+home, "GOCOVERDIR="+home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

func runSanity(t *testing.T, mode string) {
	r := newRig(t, mode == "rootless")
	r.config.Capacity = 4096 * mib
	r.restart()
	socket := filepath.Join(r.dir, "csi.sock")
	listener, err := unixsock.Listen(socket)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- r.Serve(ctx, listener) }()

	config := sanity.NewTestConfig()
	config.Address = "unix://" + socket
	config.TargetPath, config.StagingPath = r.dir+"/target", r.dir+"/staging"
	config.TestVolumeSize = 16 * mib
	if mode == "block" {
		config.TestVolumeAccessType = mode
	}
	sanity.Test(t, config)
	stop()
	must(t, <-served)
	r.wantNothingLeft()
}
