package workdir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/mesos"
)

func TestMain(m *testing.M) { looptest.Main(m) }

var plugin = &mesos.CSIPluginInfo{Type: new("t"), Name: new("n")}

// site is a directory in which a test has its work directory and its state directories.
type site struct {
	*testing.T
	dir, work string
}

func newSite(t *testing.T) site {
	s := site{T: t, dir: resolve(t.TempDir())}
	s.work = s.path("work")
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) write(name, text string) {
	s.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	s.must(os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s site) expect(name, text string) {
	s.Helper()
	if got, err := os.ReadFile(s.path(name)); err != nil || string(got) != text {
		s.Fatalf("%s holds %q (%v), want %q", name, got, err, text)
	}
}

func (s site) locate(work, state string) Dir {
	s.Helper()
	d, err := New(work, state)
	s.must(err)
	return d
}

// serve does what stowage serve does at its start, and ends.
func (s site) serve(work, state string) Dir {
	s.Helper()
	d, unlock, err := s.locate(work, state).Occupy()
	s.must(err)
	unlock()
	return d
}

func (s site) refuses(work, state, reason string) {
	s.Helper()
	if _, err := New(work, state); err == nil || !strings.Contains(err.Error(), reason) {
		s.Errorf("--work-dir %q --state-dir %q: %v, want %q", work, state, err, reason)
	}
}

func TestEverySpellingOfAWorkDirFindsOneState(t *testing.T) {
	s := newSite(t)
	s.must(os.Mkdir(s.work, 0o755))
	s.must(os.Symlink("work", s.path("link")))
	s.serve(s.path("link")+"/", "")
	s.write("work/stowage/profiles.db", "kept")
	s.expect("work.stowage/stowage/profiles.db", "kept")

	s.must(os.RemoveAll(s.work))
	s.must(os.Remove(s.path("link")))
	t.Chdir(s.dir)
	for _, work := range []string{s.work, s.work + "/", "work/.", "link"} {
		if got := s.locate(work, "").ProfileStore(); got != s.path("work.stowage/stowage/profiles.db") {
			t.Errorf("%s leads to %s", work, got)
		}
	}
	if got := s.locate("", "work.stowage").ProfileStore(); got != s.path("work.stowage/stowage/profiles.db") {
		t.Errorf("the state directory alone leads to %s", got)
	}
}

func TestAStateDirInsideTheWorkDirIsRefused(t *testing.T) {
	s := newSite(t)
	s.write("work/sub/f", "")
	s.must(os.Symlink("work/sub", s.path("link")))
	for _, state := range []string{s.work, s.path("work/new/state"), s.path("link/state"), s.dir} {
		s.refuses(s.work, state, "inside each other")
	}
	s.refuses("/", "", "inside each other")
	s.must(os.Symlink("work/sub", s.path("work.stowage")))
	s.refuses(s.work, "", "inside each other")
}

func TestAChangedOrForgottenStateDirNeverStartsBlank(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		s := newSite(t)
		first, second := s.path("first"), s.path("second")
		s.serve(s.work, first)
		s.write("work/stowage/profiles.db", "kept")
		if deleted {
			s.must(os.RemoveAll(s.work))
		}
		if got := s.locate(s.work, "").Root(); got != first {
			t.Errorf("without the flag, the state is sought in %s", got)
		}
		s.refuses(s.work, second, "is in "+first)

		// The state is moved, and its old place looks like the mount point of an absent disk.
		s.must(os.Rename(first, second))
		s.must(os.Mkdir(first, 0o755))
		s.refuses(s.work, "", "is not there now")
		s.refuses(s.work, first, "is not there now")
		s.serve(s.work, second)
		s.expect("work/stowage/profiles.db", "kept")
		s.must(os.RemoveAll(s.work))
		s.serve(s.work, "")
		s.expect("work/stowage/profiles.db", "kept")
	}
}

func TestTwoStatesAndANewerLayoutAreRefused(t *testing.T) {
	s := newSite(t)
	s.serve(s.work, "")
	s.write("work/stowage/profiles.db", "first")
	s.must(os.RemoveAll(s.work))
	s.write("work/stowage/profiles.db", "second")
	s.refuses(s.work, "", "hold state")
	s.write("work.stowage/"+layoutName, "2\n")
	s.refuses(s.work, "", `has layout "2"`)
}

func TestLinksThatAPersonMadeAreFollowed(t *testing.T) {
	s := newSite(t)
	s.write("disk/stowage/profiles.db", "kept")
	s.must(os.Mkdir(s.work, 0o755))
	s.must(os.Mkdir(s.path("chosen"), 0o755))
	s.must(os.Symlink(s.path("disk/stowage"), s.path("work/stowage")))
	s.must(os.Symlink("chosen", s.path("work.stowage")))
	s.serve(s.work, "")
	s.must(os.RemoveAll(s.work))
	if d := s.serve(s.work, ""); d.Root() != s.path("chosen") {
		t.Errorf("the state directory is %s", d.Root())
	}
	s.expect("work/stowage/profiles.db", "kept")
}

func TestLinksComeBack(t *testing.T) {
	s := newSite(t)
	d := s.serve(s.work, "")
	s.write("work/csi/t/n/old", "old")
	s.must(os.RemoveAll(s.work))
	if !d.LinksMissing() {
		t.Fatal("the loss of the links went unnoticed")
	}
	s.write("work/csi/t/n/new", "made in the link's place")
	s.must(d.LinkMounts(plugin))
	s.expect("work/csi/t/n/old", "old")
	s.expect("work.stowage/csi/t/n/new", "made in the link's place")
	if s.must(d.RestoreLinks()); d.LinksMissing() {
		t.Fatal("links are still missing")
	}

	s.must(os.RemoveAll(d.Root()))
	if err := d.RestoreLinks(); err == nil || exists(d.Root()) {
		t.Errorf("a deleted state directory was made anew: %v", err)
	}
}

func TestStandaloneKeepsOnlyMountsOutside(t *testing.T) {
	s := newSite(t)
	s.write("work/stowage/profiles.db", "kept")
	s.write("work/csi/t/n/mounts/v/target/stray", "kept")
	d, unlock, err := s.locate(s.work, "").Standalone().Occupy()
	s.must(err)
	unlock()
	if !isRealDir(s.path("work/stowage")) || !isRealDir(s.path("work/csi/t/n")) {
		t.Error("state has left the work directory")
	}
	s.must(d.Vacate())
	s.expect("work.stowage/csi/t/n/mounts/v/target/stray", "kept")
	s.must(os.Remove(s.path("work/csi/t/n/mounts/v/target/stray")))
	s.must(d.Vacate())
	if exists(d.Root()) {
		t.Errorf("%s is left", d.Root())
	}

	// A serve of one's own takes the directory over after a kill, and standalone then finds the state.
	s.must(d.LinkMounts(plugin))
	s.write("work/csi/t/n/mounts/v/f", "kept")
	s.serve(s.work, "")
	s.expect("work/csi/t/n/mounts/v/f", "kept")
	if got := s.locate(s.work, "").Standalone().State(); got != s.path("work.stowage/stowage") {
		t.Errorf("standalone seeks the state in %s", got)
	}
}
