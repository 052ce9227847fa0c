package workdir

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const target = "csi/t/n/mounts/v/target"

func (s site) mount(source, name, fsType string, flags uintptr) {
	s.Helper()
	s.must(os.MkdirAll(s.path(name), 0o755))
	s.must(unix.Mount(source, s.path(name), fsType, flags, ""))
}

func (s site) mountsIn(name string) []string {
	s.Helper()
	mounted, err := mountsBelow(s.path(name))
	s.must(err)
	delete(mounted, s.path(name))
	return mounted.points()
}

func newMountingSite(t *testing.T) site {
	testenv.NeedRoot(t)
	s := newSite(t)
	s.mount("tmpfs", ".", "tmpfs", 0)
	t.Cleanup(func() { s.must(detach(s.dir)) })
	return s
}

// arrangements are the ways in which a work directory may be mounted.
var arrangements = map[string]func(site){
	"one filesystem":        func(site) {},
	"one shared filesystem": func(s site) { s.mount("", ".", "", unix.MS_SHARED) },
	"a disk of its own":     func(s site) { s.mount("tmpfs", "work", "tmpfs", 0) },
	"a shared disk of its own": func(s site) {
		s.mount("", ".", "", unix.MS_SHARED)
		s.mount("tmpfs", "work", "tmpfs", 0)
	},
	"shared by the agent": func(s site) {
		s.mount(s.work, "work", "", unix.MS_BIND)
		s.mount("", "work", "", unix.MS_SHARED)
	},
	"a disk for the stores": func(s site) { s.mount("tmpfs", "work/stowage", "tmpfs", 0) },
}

// fill makes the work directory as the first release left it, with that release's keeper still running.
func (s site) fill() (stopKeeper func()) {
	s.write("work/stowage/profiles.db", "profiles")
	s.write("work/stowage/providers/p/state.db", "store")
	s.write("work/csi/t/n/volumes/v/volume.state", "guard")
	s.mount("tmpfs", "work/stowage/devices/claims/p/c/pool", "tmpfs", 0)
	s.write("work/stowage/devices/claims/p/c/pool/image", "image")
	s.mount("tmpfs", "work/"+target, "tmpfs", 0)
	s.write("work/"+target+"/f", "data")
	s.mount("tmpfs", "work/"+target+"/inner", "tmpfs", 0)
	s.write("work/"+target+"/inner/f", "inner")
	s.write("device", "block")
	s.write("work/csi/t/n/mounts/b/target", "")
	s.must(unix.Mount(s.path("device"), s.path("work/csi/t/n/mounts/b/target"), "", unix.MS_BIND, ""))
	unlock, err := At(s.work).Lock()
	s.must(err)
	listener, err := unixsock.Listen(At(s.work).AdminSocket())
	s.must(err)
	return sync.OnceFunc(func() { unlock(); _ = listener.Close() })
}

func (s site) expectWhole() {
	s.Helper()
	s.expect("work/stowage/profiles.db", "profiles")
	s.expect("work/stowage/providers/p/state.db", "store")
	s.expect("work/stowage/devices/claims/p/c/pool/image", "image")
	s.expect("work/csi/t/n/volumes/v/volume.state", "guard")
	s.expect("work/"+target+"/f", "data")
	s.expect("work/"+target+"/inner/f", "inner")
	s.expect("work/csi/t/n/mounts/b/target", "block")
}

func (s site) expectMovedOut(d Dir) {
	s.Helper()
	if left := s.mountsIn("work"); len(left) > 0 {
		s.Fatalf("%q are still in the work directory", left)
	}
	if err := os.RemoveAll(s.work); err != nil && !errors.Is(err, unix.EBUSY) {
		s.Fatal(err)
	}
	s.must(d.RestoreLinks())
	s.expectWhole()
}

func (s site) expectKeeperReached(d Dir) {
	s.Helper()
	conn, err := unixsock.Dial(s.Context(), d.AdminSocket())
	s.must(err)
	s.must(conn.Close())
	if _, _, err := s.locate(s.work, "").Occupy(); err == nil || !strings.Contains(err.Error(), "already running") {
		s.Fatalf("a second serve: %v", err)
	}
}

func TestAMoveUnderARunningKeeperKeepsEveryPathWorking(t *testing.T) {
	for name, arrange := range arrangements {
		t.Run(name, func(t *testing.T) {
			s := newMountingSite(t)
			arrange(s)
			stopKeeper := s.fill()
			defer stopKeeper()
			open, err := os.Create(s.path("work/" + target + "/open"))
			s.must(err)
			defer open.Close()

			reached = s.expectWhole
			defer func() { reached = func() {} }()
			d, err := s.locate(s.work, "").MoveOut()
			s.must(err)
			reached = func() {}
			s.expectMovedOut(d)
			s.expectKeeperReached(d)
			_, err = open.WriteString("later")
			s.must(err)
			s.expect("work/"+target+"/open", "later")

			stopKeeper()
			d, unlock, err := s.locate(s.work, "").Occupy()
			s.must(err)
			defer unlock()
			listener, err := unixsock.Listen(d.AdminSocket())
			s.must(err)
			defer listener.Close()
			s.expectKeeperReached(d)
		})
	}
}

// cutAfter ends a move at its nth step, as a kill would, and reports whether it had that many.
func cutAfter(steps int, move func()) (cut bool) {
	defer func() {
		if reached = func() {}; cut {
			_ = recover()
		}
	}()
	reached = func() {
		if steps--; steps == 0 {
			cut = true
			panic("cut")
		}
	}
	move()
	return false
}

func TestAMoveThatIsCutAtAnyStepIsFinishedByTheNext(t *testing.T) {
	for name, arrange := range arrangements {
		for step, cut := 1, true; cut; step++ {
			cut = false
			t.Run(fmt.Sprint(name, " ", step), func(t *testing.T) {
				s := newMountingSite(t)
				arrange(s)
				stopKeeper := s.fill()
				defer stopKeeper()
				s.write("work/stowage/devices/claims/p/released", "")
				cut = cutAfter(step, func() {
					_, err := s.locate(s.work, "").MoveOut()
					s.must(err)
				})
				// The keeper falls back to the old worker, which goes on changing the state.
				s.expectWhole()
				s.expectKeeperReached(At(s.work))
				s.must(os.Remove(s.path("work/stowage/devices/claims/p/released")))
				s.write("work/stowage/devices/state.db", "later")

				stopKeeper()
				s.expectMovedOut(s.serve(s.work, ""))
				s.expect("work/stowage/devices/state.db", "later")
				if exists(s.path("work/stowage/devices/claims/p/released")) {
					t.Error("a deleted file is back")
				}
				for _, point := range s.mountsIn("work.stowage") {
					if strings.Contains(point, "abandoned") {
						t.Errorf("%s is left mounted", point)
					}
				}
			})
		}
	}
}

func TestACopyThatCannotBeMadeLeavesTheStateInUse(t *testing.T) {
	s := newMountingSite(t)
	s.mount("tmpfs", "work", "tmpfs", 0)
	defer s.fill()()
	store := flock.New(s.path("work/stowage/providers/p/state.db"))
	s.must(store.Lock())
	if _, err := s.locate(s.work, "").
		MoveOut(); err == nil ||
		!strings.Contains(err.Error(), "another process is using "+store.Path()) {
		t.Fatal("a store that is open was copied: ", err)
	}
	s.expectWhole()
	if exists(s.path("work.stowage/stowage")) || s.locate(s.work, "").State() != s.path("work/stowage") {
		t.Error("half a copy is left")
	}
	s.must(store.Unlock())
	d, err := s.locate(s.work, "").MoveOut()
	s.must(err)
	s.expectMovedOut(d)
}

func TestOnlyACopyHasAPluginLaunchedAgain(t *testing.T) {
	for name, kept := range map[string]bool{"one filesystem": true, "a disk of its own": false} {
		s := newMountingSite(t)
		arrangements[name](s)
		const record = "work/csi/t/n/containers/c/container.info"
		s.write(record, "info")
		if s.serve(s.work, ""); exists(s.path(record)) != kept {
			t.Errorf("%s: the container's record is kept: %t", name, !kept)
		}
	}
}

func TestTheStateDirIsSharedOnceTheAgentSharesItsWorkDir(t *testing.T) {
	s := newMountingSite(t)
	d := s.serve(s.work, "")
	s.mount("tmpfs", "work/"+target, "tmpfs", 0)
	s.write("work/"+target+"/f", "data")
	arrangements["shared by the agent"](s)
	s.must(d.ShareMounts())
	table, err := mountinfo.GetMounts(nil)
	s.must(err)
	if m := mounttable.Holder(table, d.Plugin(plugin)); !isShared(m) {
		t.Errorf("the plugin's directory is on %+v", m)
	}
	s.expect("work/"+target+"/f", "data")
	s.must(unix.Unmount(s.path("work/"+target), 0))
	if left := s.mountsIn("work.stowage"); len(left) > 0 {
		t.Errorf("hidden mounts are left at %q", left)
	}
}

func TestADefaultStateDirThatWouldNotLastIsRefused(t *testing.T) {
	disk := t.TempDir()
	if isVolatile(disk) {
		testenv.Lacking(t, "it needs TMPDIR on a disk")
	}
	s := newMountingSite(t)
	s.mount(disk, "work", "", unix.MS_BIND)
	if _, _, err := s.locate(s.work, "").Occupy(); err == nil || !strings.Contains(err.Error(), "--state-dir") {
		t.Error("the state may go to a tmpfs: ", err)
	}
	s.serve(s.work, s.path("work.stowage"))
}
