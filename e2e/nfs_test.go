package e2e

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const sharedServer = `kind: NFS
name: shared
bind: 127.0.0.1
gracePeriod: 2s
minReadySeconds: 0
exports:
  - volume: media
    size: 256MiB
    path: /media
    clients:
      - {addresses: [127.0.0.1], access: rw, squash: none}
`

func needGanesha(t testing.TB) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "ganesha.nfsd", "nfs-ganesha and nfs-ganesha-vfs")
	testenv.NeedProgram(t, "dbus-daemon", "dbus")
	testenv.NeedProgram(t, "nfs-cp", "libnfs-utils")
}

// nfsClient is libnfs, pointed at one port on loopback.
type nfsClient uint16

func (port nfsClient) url(path string) string {
	return fmt.Sprintf("nfs://127.0.0.1%s?version=4&nfsport=%d", path, port)
}

func (port nfsClient) put(file, path string) error {
	if output, err := exec.Command("nfs-cp", file, port.url(path)).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func (port nfsClient) has(path string, want []byte) bool {
	got, err := exec.Command("nfs-cat", port.url(path)).Output()
	return err == nil && bytes.Equal(got, want)
}

func firstExport(t testing.TB, c *testcluster.Cluster) status.Export {
	t.Helper()
	var exports []status.Export
	if c.JSON(&exports, "export", "ls"); len(exports) == 0 {
		t.Fatal("there is no export")
	}
	return exports[0]
}

// ganeshaOf waits until the server's task has started its nth Ganesha, and returns the IDs of that process and of the task's.
func ganeshaOf(c *testcluster.Cluster, server string, nth int) (ganesha, task int) {
	c.Eventually("Ganesha to serve", func() bool {
		starts := regexp.MustCompile(`Ganesha serves.* pid=(\d+)`).FindAllStringSubmatch(c.Try("logs", server).Stdout, -1)
		if len(starts) == nth {
			ganesha, _ = strconv.Atoi(starts[nth-1][1])
		}
		return ganesha != 0
	})
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", ganesha))
	_, parent, _ := strings.Cut(string(status), "PPid:")
	_, _ = fmt.Sscan(parent, &task)
	return ganesha, task
}

func killProcess(t *testing.T, pid int) {
	t.Helper()
	if pid <= 1 {
		t.Fatalf("%d is not the process to kill", pid)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

func TestAVolumeIsSharedOverNFS(t *testing.T) {
	needGanesha(t)
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	apply := func(pairs ...string) {
		c.Stowage("apply", "--wait", "-f", c.WriteFile("nfs.yaml", strings.NewReplacer(pairs...).Replace(sharedServer)))
	}
	apply()
	export := firstExport(t, c)
	if want := fmt.Sprintf("mount -t nfs4 -o port=%d 127.0.0.1:/media /mnt/media", export.Port); export.Mount != want ||
		export.Status != "running" {
		t.Errorf("export ls shows %+v", export)
	}
	client := nfsClient(export.Port)
	big, bigData := largeSource(t, c)
	smallData := bigData[:1000]
	small := c.WriteFile("small", string(smallData))
	if err := client.put(big, "/media/big"); err != nil {
		t.Fatal(err)
	}

	ganesha, _ := ganeshaOf(c, "shared", 1)
	killProcess(t, ganesha)
	ganeshaOf(c, "shared", 2)
	c.Nodes[0].KillProvider()
	c.Eventually("the same bytes to be read back", func() bool { return client.has("/media/big", bigData) })

	task := taskIDsOf(c, "shared")
	if err := client.put(small, "/media/small"); err != nil {
		t.Fatal(err)
	}
	apply("access: rw", "access: ro")
	if err := client.put(small, "/media/refused"); err == nil || !strings.Contains(err.Error(), "ROFS") ||
		!client.has("/media/small", smallData) {
		t.Errorf("under a read-only rule a write gives %v, or a read fails", err)
	}
	apply("[127.0.0.1]", "[10.1.2.0/24]")
	if client.has("/media/small", smallData) {
		t.Error("a client outside the rules reads")
	}
	c.KillScheduler()
	apply()
	if err := client.put(small, "/media/allowed"); err != nil {
		t.Errorf("after the rule was changed back: %v", err)
	}
	if now := taskIDsOf(c, "shared"); !slices.Equal(now, task) {
		t.Errorf("changing rules restarted the server: %v became %v", task, now)
	}

	_, supervisor := ganeshaOf(c, "shared", 2)
	killProcess(t, supervisor)
	wantRefusal(t, c.Try("volume", "rm", "--yes", "media"), "NFS server shared")
	c.Eventually("a new task", func() bool { return !slices.Equal(taskIDsOf(c, "shared"), task) })
	c.Eventually("the new task to serve on the same port", func() bool { return client.has("/media/allowed", smallData) })

	c.Stowage("rm", "shared")
	if conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", export.Port)); err == nil {
		t.Errorf("after rm, %s still listens", conn.RemoteAddr())
	}
	if listed := c.Stowage("run",
		"--volume", "media:v", "--", "ls", "v"); !strings.Contains(listed, "big") ||
		strings.Contains(listed, "refused") {
		t.Errorf("after rm, the volume holds:\n%s", listed)
	}
	c.Stowage("volume", "rm", "--yes", "media")
}

// libnfs 4.0 cannot encode an NFS 4 write of more than about 3.8 kB, and nfs-cp writes as much as one read
// gives it. So a large file has to come from a server that gives little at a time.
const tricklingServer = `NFS_CORE_PARAM { NFS_Port = %d; Bind_Addr = 127.0.0.1; Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false;
  Allow_Set_Io_Flusher_Fail = true; }
NFSV4 { Graceless = true; RecoveryRoot = "%s"; }
EXPORT { Export_Id = 1; Path = "%s"; Pseudo = "/source"; Access_Type = RO; MaxRead = 3584; PrefRead = 3584; Protocols = 4; FSAL { Name = VFS; } }
`

// largeSource returns the URL of a file of 64 MiB, and its bytes.
func largeSource(t *testing.T, c *testcluster.Cluster) (string, []byte) {
	c.Stowage("volume", "create", "source", "--size", "128MiB")
	c.Stowage("run",
		"--volume", "source:v", "--", "dd", "if=/dev/urandom", "of=v/big", "bs=1M", "count=64", "iflag=fullblock")
	var volumes []cluster.Volume
	c.JSON(&volumes, "volume", "ls")
	// Ganesha exports no path that leads through a link.
	path, err := filepath.EvalSymlinks(
		volumes[slices.IndexFunc(volumes, func(v cluster.Volume) bool { return v.Name == "source" })].Path)
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(path, "big"))
	if err != nil || len(data) != 64<<20 {
		t.Fatalf("read %d bytes: %v", len(data), err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	source, dir := nfsClient(listener.Addr().(*net.TCPAddr).Port), t.TempDir()
	_ = listener.Close()
	config := c.WriteFile("source.conf", fmt.Sprintf(tricklingServer, source, dir, path))
	ganesha := exec.CommandContext(t.Context(), "ganesha.nfsd", "-F", "-L", dir+"/log", "-p", dir+"/pid", "-f", config)
	ganesha.Env = append(os.Environ(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+dir+"/no-bus")
	if err := ganesha.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ganesha.Wait() })
	c.Eventually("the source's server", func() bool { return exec.Command("nfs-ls", source.url("/source")).Run() == nil })
	return source.url("/source/big"), data
}
