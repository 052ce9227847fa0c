package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

// ward is a host whose volumes a test makes sick.
type ward struct{ host }

func startWard(t *testing.T) ward {
	looptest.Need(t)
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	w := ward{startHost(t, "512MiB")}
	mounts := map[string]string{
		"default": `{"fs_type": "ext4"}`,
		"xfs":     `{"fs_type": "xfs"}`,
		"ro":      `{"mount_flags": ["noexec,ro"]}`,
		"bad":     `{"mount_flags": ["nonsense"]}`,
	}
	var profiles []string
	for name, mount := range mounts {
		profiles = append(profiles, fmt.Sprintf(`%q: {"csi_plugin_type_selector": {"plugin_type": "io.stowage.local"},
			"volume_capabilities": {"mount": %s, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}`, name, mount))
	}
	w.check(
		os.Rename(w.WriteFile("profiles.new", `{"profile_matrix": {`+strings.Join(profiles, ",")+"}}"),
			w.Nodes[0].ProfilesFile),
	)
	w.Eventually("the new profiles", func() bool { return strings.Contains(w.Stowage("pool", "ls"), "xfs") })
	return w
}

func (w ward) volume(name string) (v cluster.Volume) {
	w.JSON(&v, "volume", "inspect", name)
	return v
}

func (w ward) create(name, profile string) {
	size := map[bool]string{true: "300MiB", false: "16MiB"}[profile == "xfs"]
	w.Eventually("room for "+name, func() bool {
		return w.Try("volume", "create", name, "--size", size, "--profile", profile).Code == 0
	})
}

func (w ward) image(v cluster.Volume) string {
	return filepath.Join(w.Nodes[0].PoolDir, "volumes", v.ID+claim.ImageSuffix)
}

func (w ward) unmount(v cluster.Volume) {
	w.Eventually("the volume to be let go", func() bool { return unix.Unmount(v.Path, 0) == nil })
	w.Eventually("its loop device to go", func() bool {
		return !strings.Contains(looptest.Run(w.t, "losetup", "-j", w.image(v)), "loop")
	})
}

func (w ward) shutDown(v cluster.Volume) { looptest.CutPower(w.t, v.Path) }

func (w ward) loseSuperblock(v cluster.Volume) {
	w.unmount(v)
	looptest.Patch(w.t, w.image(v), 0, make([]byte, 4096))
}

func (w ward) loseImage(v cluster.Volume) {
	w.check(unix.Unmount(v.Path, unix.MNT_DETACH))
	w.check(os.Remove(w.image(v)))
}

// occupy starts a task that has a file of the volume open. The function ends it, and fails if it had ended by itself.
func (w ward) occupy(name string) (end func()) {
	stop := filepath.Join(w.Dir, "stop-"+name)
	task := w.Command("run",
		"--volume", name+":data", "--", "sh", "-c",
		"exec 3>data/open; echo up; until [ -e "+stop+" ]; do sleep 0.1; done")
	out, err := task.StdoutPipe()
	w.check(err)
	w.check(task.Start())
	_, err = out.Read(make([]byte, 8))
	w.check(err)
	return func() {
		w.t.Helper()
		w.check(os.WriteFile(stop, nil, 0o644))
		w.check(task.Wait())
	}
}

func (w ward) expect(code int, part string, args ...string) {
	w.t.Helper()
	if got := w.Try(args...); got.Code != code || !strings.Contains(got.Stdout+got.Stderr, part) {
		w.t.Fatalf("stowage %s gave %+v, want status %d and %q", strings.Join(args, " "), got, code, part)
	}
}

func (w ward) expectNoLaunch(name string) {
	w.t.Helper()
	if got := w.Try("run",
		"--volume", name+":data", "--", "echo", "launched"); got.Code == 0 || got.Stdout != "" ||
		!strings.Contains(got.Stderr, name) {
		w.t.Fatalf("a launch on %s gave %+v", name, got)
	}
}

// retreat takes the next step of a volume's removal as any framework would, and waits until that has finished.
func (w ward) retreat(id string, want mesos.Offer_Operation_Type) {
	w.t.Helper()
	master, err := mesos.NewClient(w.Master, nil)
	w.check(err)
	owner := framework.Owner{Role: framework.DefaultRole}
	session, err := framework.Subscribe(w.t.Context(), master, owner.Info("remover", "root", owner.ChildRole()))
	w.check(err)
	defer session.Close()
	sent := false
	for event := range session.Events() {
		for _, offer := range event.GetOffers().GetOffers() {
			var ops []*mesos.Offer_Operation
			if i := slices.IndexFunc(offer.GetResources(), func(r *mesos.Resource) bool {
				return r.VolumeID() == id
			}); i >= 0 &&
				!sent {
				if ops, sent = append(ops,
					framework.WithID(framework.Retreat(offer.GetResources()[i]))), true; ops[0].GetType() != want {
					w.t.Fatalf("the next step is %v, want %v", ops[0].GetType(), want)
				}
			}
			w.check(session.Accept(w.t.Context(), []*mesos.OfferID{offer.GetId()}, 0, ops...))
		}
		if status := event.GetUpdateOperationStatus().GetStatus(); status != nil {
			if status.GetState() != mesos.OperationState_OPERATION_FINISHED {
				w.t.Fatal(status)
			}
			w.check(session.AcknowledgeOperation(w.t.Context(), status))
			w.check(session.Teardown(w.t.Context()))
			return
		}
	}
	w.t.Fatal(session.Err())
}

func TestEveryVolumeCanBeRemoved(t *testing.T) {
	t.Parallel()
	lockFiles := func(w ward, v cluster.Volume) {
		looptest.Run(w.t, "sh", "-ec",
			`cd "$0"; mkdir -p a/b; touch a/b/log; chmod 0 a/b; chattr +a a/b/log; chattr +i f a/b a .`, v.Path)
	}
	breakInode := func(w ward, v cluster.Volume) {
		w.unmount(v)
		looptest.Run(w.t, "debugfs", "-w", "-R", "clri f", w.image(v))
	}
	for name, c := range map[string]struct {
		profile string
		harm    func(ward, cluster.Volume)
		// lost means that DESTROY leaves no disk that could be used again.
		lost bool
	}{
		"immutable files": {profile: "default", harm: lockFiles},
		"read-only":       {profile: "ro"},
		"bad mount flag":  {profile: "bad", lost: true},
		"shut-down ext4":  {profile: "default", harm: ward.shutDown},
		"shut-down xfs":   {profile: "xfs", harm: ward.shutDown},
		"corrupt inode":   {profile: "default", harm: breakInode},
		"corrupt ext4":    {profile: "default", harm: ward.loseSuperblock},
		"corrupt xfs":     {profile: "xfs", harm: ward.loseSuperblock},
		"missing image":   {profile: "default", harm: ward.loseImage, lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := startWard(t)
			sicken := func() cluster.Volume {
				w.create("v", c.profile)
				written := w.write("v", "secret")
				v := w.volume("v")
				if c.harm != nil {
					if written.Code != 0 {
						t.Fatal(written)
					}
					c.harm(w, v)
				}
				return v
			}
			gone := func(v cluster.Volume) {
				w.Eventually("the image to go", func() bool { _, err := os.Stat(w.image(v)); return os.IsNotExist(err) })
			}
			v := sicken()
			w.Stowage("volume", "rm", "--purge", "--yes", "v")
			gone(v)

			v = sicken()
			w.Stowage("volume", "rm", "--yes", "v")
			w.Stowage("volume", "rm", "--purge", "--yes", "v")
			gone(v)

			v = sicken()
			w.retreat(v.ID, mesos.Offer_Operation_DESTROY)
			if !c.lost {
				w.create("v", c.profile)
				if left := w.Stowage("run",
					"--volume", "v:data", "--", "ls", "-AIlost+found", "data/"); left != "" ||
					w.volume("v").ID != v.ID {
					t.Fatalf("the disk's next user finds %q, or got another disk", left)
				}
				w.retreat(v.ID, mesos.Offer_Operation_DESTROY)
			}
			if c.harm != nil && !c.lost {
				// DESTROY_DISK must not depend on the health that the DESTROY left.
				w.shutDown(v)
			}
			w.retreat(v.ID, mesos.Offer_Operation_DESTROY_DISK)
			gone(v)
		})
	}
}

func TestAFrozenVolumeCanBePurged(t *testing.T) {
	t.Parallel()
	w := startWard(t)
	w.create("v", "default")
	w.write("v", "secret")
	v := w.volume("v")
	looptest.Run(t, "fsfreeze", "--freeze", v.Path)
	w.Stowage("volume", "ls")
	w.Stowage("volume", "rm", "--purge", "--yes", "v")
	if _, err := os.Stat(w.image(v)); !os.IsNotExist(err) {
		t.Errorf("the image: %v", err)
	}
}

func TestVolumesCanBeRemovedFromAFullDiskThatStatusNames(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	looptest.Need(t)
	w := ward{startHost(t, "64MiB")}
	w.StopStandalone(syscall.SIGTERM)
	w.moveToDisk(w.Nodes[0].PoolDir, 128<<20)
	w.StartStandalone()
	for _, name := range []string{"a", "b"} {
		w.create(name, "default")
		w.write(name, "secret")
	}
	a, b := w.volume("a"), w.volume("b")
	w.fill(filepath.Join(w.Nodes[0].PoolDir, "filler"))
	w.expect(1, w.Nodes[0].PoolDir+" is full", "status")
	w.loseSuperblock(b)
	w.retreat(b.ID, mesos.Offer_Operation_DESTROY)
	w.Stowage("volume", "rm", "--yes", "a")
	w.Stowage("volume", "rm", "--purge", "--yes", "a")
	w.fill(filepath.Join(w.Nodes[0].PoolDir, "more"))
	w.retreat(b.ID, mesos.Offer_Operation_DESTROY_DISK)
	if left, _ := filepath.Glob(filepath.Dir(w.image(a)) + "/*"); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
	w.awaitStatus("no problem", func(s node.Status) bool { return len(s.Problems) == 0 })
}

func TestAFailedFilesystemIsMountedAfreshOnceIdle(t *testing.T) {
	t.Parallel()
	for _, profile := range []string{"default", "xfs"} {
		t.Run(profile, func(t *testing.T) {
			w := startWard(t)
			w.create("patient", profile)
			w.write("patient", "kept")
			v := w.volume("patient")
			open, err := os.Open(v.Path + "/f")
			w.check(err)
			defer open.Close()
			w.shutDown(v)
			w.expectNoLaunch("patient")
			w.check(open.Close())
			w.expectData("patient", "kept")
			if written := w.write("patient", "more"); written.Code != 0 {
				t.Error(written)
			}
		})
	}
}

// On Mesos this also pins the order of PUBLISH_RESOURCES, in which the launching task's volumes come first.
func TestOneBadVolumeFailsOnlyTheLaunchesThatNeedIt(t *testing.T) {
	t.Parallel()
	w := startWard(t)
	for _, name := range []string{"bystander", "broken", "healthy", "corrupt"} {
		w.create(name, "default")
		w.write(name, name)
	}
	endBystander, endBroken := w.occupy("bystander"), w.occupy("broken")
	w.loseImage(w.volume("broken"))
	w.loseSuperblock(w.volume("corrupt"))
	w.expectData("healthy", "healthy")
	w.expectNoLaunch("corrupt")
	both := w.Try("run", "--volume", "healthy:a", "--volume", "corrupt:b", "--", "true")
	if both.Code == 0 || !strings.Contains(both.Stderr, "corrupt") {
		t.Errorf("a launch with both gave %+v", both)
	}
	w.expectData("healthy", "healthy")
	endBroken()
	w.expectNoLaunch("broken")
	endBystander()
}

func TestVolumeRepair(t *testing.T) {
	t.Parallel()
	w := startWard(t)
	w.create("v", "xfs")
	w.expect(0, "no filesystem", "volume", "repair", "v")
	w.write("v", "precious")
	v := w.volume("v")

	end := w.occupy("v")
	w.expect(1, "in use by task", "volume", "repair", "v")
	end()
	open, err := os.Open(v.Path + "/f")
	w.check(err)
	w.expect(1, fmt.Sprint("process ", os.Getpid()), "volume", "repair", "v")
	w.check(open.Close())
	w.expect(0, "xfs_repair found no damage; it was mounted afresh", "volume", "repair", "v")

	w.loseSuperblock(v)
	w.expectNoLaunch("v")
	var repair node.Repair
	if w.JSON(&repair, "volume", "repair", "v"); repair.Outcome != node.Repaired || !repair.Mounted ||
		!strings.Contains(repair.Output, "superblock") {
		t.Errorf("got %+v", repair)
	}
	w.expectData("v", "precious")

	// An ext4 this small has no second superblock.
	w.create("small", "default")
	w.write("small", "lost")
	w.loseSuperblock(w.volume("small"))
	w.expect(1, "e2fsck cannot repair it", "volume", "repair", "small")
	w.expect(1, "no volume", "volume", "repair", "absent")
}

func TestADamagedRawDiskCanBeRemoved(t *testing.T) {
	t.Parallel()
	s := startShelf(t, "disk")
	w := ward{hostOf(t, s.Cluster)}
	s.slots["disk"].Attach(s.blank("disk"))
	s.apply("kind: DriveGroup\nname: whole\ndevices: {all: true}\n")
	id := s.devices()["disk"].ID
	use := func() {
		w.Stowage("volume", "import", "v", id)
		if left := w.Stowage("run", "--volume", "v:data", "--", "ls", "-A", "data/"); left != "" {
			t.Fatalf("the disk's next user finds %q", left)
		}
		w.write("v", "secret")
		path := w.volume("v").Path
		w.Eventually("the volume to be let go", func() bool { return unix.Unmount(path, 0) == nil })
		looptest.Patch(t, "/dev/"+s.slots["disk"].Name, 0, make([]byte, 4096))
	}
	s.awaitImportable(id)
	use()
	w.retreat(id, mesos.Offer_Operation_DESTROY)
	use()
	w.Stowage("volume", "rm", "--purge", "--yes", "v")
	if s.awaitImportable(id); s.fileHolds("disk", "secret") {
		t.Error("the disk was not zeroed")
	}
}
