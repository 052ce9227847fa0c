package plugin

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/stowage/stowage/internal/base/unixsock"
	"google.golang.org/grpc"
)

const (
	sanityMode = "STOWAGE_TEST_SANITY"
	nobody     = 65534
)

// TestSanity runs csi-sanity in a process for each back end, since its framework runs once in a process.
func TestSanity(t *testing.T) {
	t.Parallel()
	for _, s := range allBackendCases() {
		if s.name == os.Getenv(sanityMode) {
			runSanity(t, trial{s.start(t), s})
			return
		}
	}
	for _, s := range slices.DeleteFunc(allBackendCases(), func(s backendCase) bool { return !s.sanity }) {
		t.Run(s.name, func(t *testing.T) {
			cmd := exec.Command("/proc/self/exe", "-test.run=^TestSanity$", "-ginkgo.no-color", fmt.Sprint("-lvm=", *withLVM))
			cmd.Env = append(os.Environ(), sanityMode+"="+s.name)
			if s.enforced {
				s.start(t) // It skips the test where the back end cannot run.
			} else {
				dropRoot(t, cmd)
			}
			if s.enforced && !growsMounted(s.access) {
				cmd.Args = append(cmd.Args, "-ginkgo.skip=node-expand is called after node-publish")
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

func runSanity(t *testing.T, r trial) {
	capacity := r.capacity()
	socket := filepath.Join(r.dir, "csi.sock")
	listener, err := unixsock.Listen(socket)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- r.Serve(ctx, listener) }()

	config := sanity.NewTestConfig()
	config.Address = "unix://" + socket
	config.TargetPath, config.StagingPath = r.dir+"/target", r.dir+"/staging"
	config.TestVolumeSize, config.TestVolumeExpandSize = r.bytes, 2*r.bytes
	config.TestVolumeParameters = r.parameters()
	if r.access == blockAccess {
		config.TestVolumeAccessType = r.access
	}
	// csi-sanity has no setting for the filesystem's type.
	withType := func(
		ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
		options ...grpc.CallOption,
	) error {
		if create, ok := request.(*csi.CreateVolumeRequest); ok {
			for _, c := range create.GetVolumeCapabilities() {
				if mount := c.GetMount(); mount != nil {
					mount.FsType = r.access
				}
			}
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
	config.DialOptions = append(config.DialOptions, grpc.WithUnaryInterceptor(withType))
	sanity.Test(t, config)
	stop()
	must(t, <-served)
	if left := r.traces(); len(left) > 0 || r.capacity() != capacity {
		t.Fatalf("left behind: %v, with a capacity of %d out of %d", left, r.capacity(), capacity)
	}
	if r.vg == "" {
		r.group = ""
		r.wantNothingLeft()
	}
}
