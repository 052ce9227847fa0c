package plugin

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const servedDir = "STOWAGE_TEST_SERVE"

// victim is a plugin process that is killed in the middle of most calls.
type victim struct {
	t       *testing.T
	dir     string
	process *exec.Cmd
	conn    *grpc.ClientConn
	random  *rand.Rand
	cut     int
}

func (v *victim) start() {
	v.process = exec.Command("/proc/self/exe", "-test.run=^TestSIGKILLInMidCall$")
	v.process.Env = append(os.Environ(), servedDir+"="+v.dir)
	must(v.t, v.process.Start())
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return unixsock.Dial(ctx, v.dir+"/csi.sock") }
	testenv.Eventually(v.t, "the plugin to listen", func() bool {
		conn, err := dial(v.t.Context(), "")
		return err == nil && conn.Close() == nil
	})
	var err error
	v.conn, err = grpc.NewClient("passthrough:plugin",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(v.t, err)
}

func (v *victim) stop() {
	_ = v.process.Process.Kill()
	_ = v.process.Wait()
	v.conn.Close()
}

// call makes a call with a kill on its way, and then makes it again.
func (v *victim) call(rpc func() error) {
	var killed atomic.Bool
	process := v.process.Process
	timer := time.AfterFunc(time.Duration(v.random.IntN(25_000))*time.Microsecond, func() {
		killed.Store(true)
		_ = process.Kill()
	})
	if err := rpc(); status.Code(err) == codes.Unavailable && killed.Load() {
		v.cut++
	} else {
		must(v.t, err)
	}
	timer.Stop()
	v.stop()
	v.start()
	must(v.t, rpc())
}

func TestSIGKILLInMidCall(t *testing.T) {
	if dir := os.Getenv(servedDir); dir != "" {
		r := startRig(t, dir, Config{Pool: dir + "/pool"})
		listener, err := unixsock.Listen(dir + "/csi.sock")
		must(t, err)
		must(t, r.Serve(t.Context(), listener))
		return
	}
	r := newRig(t, false)
	r.Close()
	v := &victim{t: t, dir: r.dir, random: rand.New(rand.NewPCG(1, 2))}
	v.start()
	t.Cleanup(v.stop)
	for round := 0; round < 4 || v.cut == 0; round++ {
		name, access := fmt.Sprint(round), []string{"ext4", blockAccess}[round%2]
		id := r.idOf(name)
		v.call(func() error {
			_, err := csi.NewControllerClient(v.conn).CreateVolume(t.Context(), createRequest(name, access, 16*mib))
			return err
		})
		for pass := range 2 {
			v.call(func() error {
				_, err := csi.NewNodeClient(v.conn).
					NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{VolumeId: id, TargetPath: r.target(id), VolumeCapability: capability(access)})
				return err
			})
			if pass == 0 {
				writeSynced(t, dataPath(r.target(id), access), "kept")
			}
			wantText(t, dataPath(r.target(id), access), "kept")
			if loops := blockdev.LoopsBelow(r.volumeDir()); len(loops) != 1 {
				t.Fatalf("loop devices: %v", loops)
			}
			v.call(func() error {
				_, err := csi.NewNodeClient(v.conn).
					NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: r.target(id)})
				return err
			})
		}
		v.call(func() error {
			_, err := csi.NewControllerClient(v.conn).DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
			return err
		})
	}
	t.Logf("%d calls were cut short", v.cut)
	v.stop()
	r.restart()
	r.wantNothingLeft()
}
