package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestStandaloneSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	c := testcluster.Start(t, testcluster.Options{})
	c.Stowage("volume", "create", "v", "--size", "64MiB")
	// The task and a daemon that it starts hold a lock on the volume, and ignore SIGTERM.
	started := filepath.Join(c.Dir, "started")
	run := c.Command("run",
		"--volume", "v:data", "--", "sh", "-c",
		`trap '' TERM; exec 9> data/lock; flock 9; echo ran >> data/runs; setsid sleep 600 & touch "$0"; sleep 600`,
		started)
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the task", func() bool { _, err := os.Stat(started); return err == nil })
	before := c.Processes()

	c.RestartStandalone(syscall.SIGKILL)
	if got := c.Stowage("run",
		"--volume", "v:data", "--", "flock", "--nonblock", "data/lock", "cat", "data/runs"); got != "ran\n" {
		t.Errorf("the first task's runs: %q", got)
	}
	if err := run.Wait(); err == nil {
		t.Error("the run whose task was killed reported success")
	}
	for _, pid := range c.Processes() {
		if slices.Contains(before, pid) {
			t.Errorf("process %d is left from before the kill", pid)
		}
	}
}

func TestStandaloneLeavesOnlyDataAfterSIGTERM(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	c := testcluster.Start(t, testcluster.Options{})
	c.Stowage("volume", "create", "v", "--size", "64MiB")
	c.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo kept > data/f")
	if os.Geteuid() == 0 && (len(c.Mounts()) == 0 || len(blockdev.LoopsBelow(c.Dir)) == 0) {
		t.Fatal("a published volume has no mount, or no loop device")
	}
	run := c.Command("run", "--volume", "v:data", "--", "sh", "-c", "cd data && sleep 600")
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the task", func() bool { return len(c.Tasks()) == 1 && len(c.Tasks()[0].GetStatuses()) == 2 })

	c.StopStandalone(syscall.SIGTERM)
	if pids, mounts := c.Processes(), c.Mounts(); len(pids)+len(mounts) > 0 {
		t.Errorf("left the processes %v and the mounts %q", pids, mounts)
	}
	c.Eventually("the loop devices to go", func() bool { return len(blockdev.LoopsBelow(c.Dir)) == 0 })
	if err := run.Wait(); err == nil {
		t.Error("the run whose task was killed reported success")
	}
	c.StartStandalone()
	if got := c.Stowage("run", "--volume", "v:data", "--", "cat", "data/f"); got != "kept\n" {
		t.Errorf("read back %q", got)
	}
}

func TestStandaloneHoldsClientsUntilItIsReady(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	c := testcluster.Start(t, testcluster.Options{})
	// A loaded machine may take longer to listen than a command waits.
	launch := func() {
		c.LaunchStandalone()
		c.Eventually("the port", func() bool {
			conn, err := net.Dial("tcp", strings.TrimPrefix(c.Master, "http://"))
			return err == nil && conn.Close() == nil
		})
	}
	c.StopStandalone(syscall.SIGTERM)
	if err := os.RemoveAll(c.Nodes[0].WorkDir); err != nil {
		t.Fatal(err)
	}
	launch()
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	c.Stowage("export", "ls")
	c.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo kept > data/f")

	c.StopStandalone(syscall.SIGKILL)
	launch()
	if got := c.Stowage("run", "--volume", "v:data", "--", "cat", "data/f"); got != "kept\n" {
		t.Errorf("read back %q", got)
	}
}

func TestWritePastAVolumesSizeFails(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	c := testcluster.Start(t, testcluster.Options{})
	c.Stowage("volume", "create", "v", "--size", "64MiB")
	result := c.Try("run", "--volume", "v:data", "--", "dd", "if=/dev/zero", "of=data/f", "bs=1M", "count=100")
	if result.Code != 1 || !strings.Contains(result.Stderr, "No space left on device") {
		t.Errorf("%+v", result)
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	const nobody = 65534
	users := map[string]*syscall.Credential{"as this user": nil}
	if os.Geteuid() == 0 {
		users["without root"] = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	script, err := os.ReadFile("../scripts/demo.sh")
	if err != nil {
		t.Fatal(err)
	}
	for name, user := range users {
		t.Run(name, func(t *testing.T) {
			dir, err := os.MkdirTemp("", "demo")
			if err != nil || os.Chmod(dir, 0o777) != nil {
				t.Fatal("cannot make a directory: ", err)
			}
			demo := exec.Command("sh", "-c", string(script), "demo.sh", testcluster.Binary(t))
			demo.Dir, demo.Env, demo.SysProcAttr = "/", append(os.Environ(), "TMPDIR="+dir), &syscall.SysProcAttr{
				Credential: user,
			}
			if output, err := demo.CombinedOutput(); err != nil || !strings.Contains(string(output), "\nwritten at ") {
				t.Errorf("%v\n%s", err, output)
			}
			if err := os.Remove(dir); err != nil {
				t.Error("the demo did not clean up: ", err)
			}
		})
	}
}

func TestStandaloneReleasesADriveGroupsDevice(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	s := startShelf(t, "disk")
	s.slots["disk"].Attach(s.blank("disk"))
	s.apply("kind: DriveGroup\nname: bulk\ndevices: {all: true}\nuse: pool\n")
	s.Eventually("the group's pool", func() bool { return strings.Contains(s.Stowage("pool", "ls"), "bulk") })
	s.Stowage("volume", "create", "v", "--size", "16MiB", "--profile", "bulk")
	s.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo kept > data/f")
	s.StopStandalone(syscall.SIGTERM)
	if mounts, loops := s.Mounts(), blockdev.LoopsBelow(s.Dir); len(mounts)+len(loops) > 0 {
		t.Errorf("left the mounts %q and the loop devices %q", mounts, loops)
	}
	s.StartStandalone()
	if got := s.Stowage("run", "--volume", "v:data", "--", "cat", "data/f"); got != "kept\n" {
		t.Errorf("read back %q", got)
	}
}
