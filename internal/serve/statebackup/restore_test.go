package statebackup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/scheduler/state"
	"github.com/stowage/stowage/internal/storage/pooldir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a host in a directory that also has room for what lies outside its work directory.
type rig struct {
	Host
	t    *testing.T
	root string
}

func newRig(t *testing.T) rig {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	work := filepath.Join(root, "work")
	return rig{
		Host{
			Dir:        workdir.At(work),
			Standalone: Store{Name: "standalone/state.db", Path: filepath.Join(work, "standalone/state.db")},
		},
		t,
		root,
	}
}

// note makes a store that holds one text.
func (r rig) note(path, text string) {
	store, err := checkpoint.Open(path)
	must(r.t, err)
	must(r.t, errors.Join(store.Commit(checkpoint.Write{Bucket: "notes", Key: "note", Value: []byte(text)}), store.Close()))
}

func (r rig) noteIn(path string) (text string) {
	r.t.Helper()
	store, err := checkpoint.OpenReadOnly(path)
	must(r.t, err)
	defer store.Close()
	must(r.t, store.Scan("notes", func(_ string, value []byte) error { text = string(value); return nil }))
	return text
}

func (r rig) pool(path, id string) pooldir.Dir {
	dir := pooldir.Dir(filepath.Join(r.root, path))
	must(r.t, os.MkdirAll(dir.Volumes(), 0o755))
	must(r.t, dir.WriteMark(pooldir.Mark{Format: pooldir.Format, ID: id, Capacity: 1}))
	must(r.t, r.registry().Put(pooldir.Known{Dir: dir, ID: id, Used: true}))
	r.note(dir.Store(), dir.Store())
	return dir
}

// furnish makes a store of each kind, whose note is its path.
func (r rig) furnish() (paths []string) {
	for _, path := range []string{
		"stowage/profiles.db", "stowage/devices/state.db", "stowage/providers/a.b/state.db", "stowage/scheduler.db", "scheduler/stowage/scheduler.db", "standalone/state.db",
	} {
		path = filepath.Join(r.Dir.Work(), path)
		r.note(path, path)
		paths = append(paths, path)
	}
	return append(paths, r.pool("work/pool", "one").Store(), r.pool("disk/pool", "two").Store())
}

func (r rig) backUp() []byte {
	r.t.Helper()
	archive, _, err := r.Archive(r.t.Context())
	must(r.t, err)
	return archive
}

func (r rig) restore(archive []byte, all bool) []Restored {
	r.t.Helper()
	results, err := r.Restore(r.t.Context(), bytes.NewReader(archive), all)
	must(r.t, err)
	return results
}

func (r rig) problems() (problems []error) {
	stores, err := r.Stores()
	must(r.t, err)
	for _, store := range stores {
		if err := store.Walk(r.t.Context(), ignore); err != nil {
			problems = append(problems, err)
		}
	}
	return problems
}

func (r rig) files() (paths []string) {
	must(
		r.t,
		filepath.WalkDir(r.root, func(path string, _ fs.DirEntry, err error) error {
			paths = append(paths, path)
			return err
		}),
	)
	return paths
}

func TestEachKindOfStoreIsCheckedAndRestored(t *testing.T) {
	r := newRig(t)
	paths := r.furnish()
	archive := r.backUp()
	for _, path := range paths {
		must(t, os.Truncate(path, 100))
	}
	if problems := r.problems(); len(problems) != len(paths) {
		t.Errorf("of %d damaged stores, it found %v", len(paths), problems)
	}
	for _, result := range r.restore(archive, false) {
		if info, err := os.Stat(result.Replaced); err != nil || info.Size() != 100 {
			t.Errorf("the damaged store was not kept: %+v", result)
		}
	}
	for _, path := range paths {
		if note := r.noteIn(path); note != path {
			t.Errorf("%s holds %q", path, note)
		}
		r.note(path, "newer")
	}
	for _, all := range []bool{false, true} {
		r.restore(archive, all)
		for _, path := range paths {
			if note := r.noteIn(path); (note == "newer") == all {
				t.Errorf("with all=%t, %s holds %q", all, path, note)
			}
		}
	}
}

func TestAStoreThatIsLostIsReportedAndNotLeftOutOfABackup(t *testing.T) {
	r := newRig(t)
	r.furnish()
	scheduler := state.Dir(filepath.Join(r.Dir.Work(), "scheduler"))
	lock, err := scheduler.Lock()
	must(t, err)
	must(t, errors.Join(lock.Close(), os.WriteFile(r.Dir.ProviderConfig("a.b"), nil, 0o600)))
	archive := r.backUp()
	for _, path := range []string{scheduler.Store(), r.Dir.ProviderStore("a.b"), r.workPool().Store()} {
		must(t, os.Remove(path))
		_, _, err := r.Archive(t.Context())
		if problems := r.problems(); len(problems) != 1 || !errors.Is(problems[0], ErrMissing) ||
			!errors.Is(err, ErrMissing) {
			t.Errorf("without %s, verify finds %v and backup %v", path, problems, err)
		}
		r.restore(archive, false)
	}
}

func TestASchedulersDirectoryAloneIsBackedUpAndMarked(t *testing.T) {
	r := newRig(t)
	dir := state.Dir(r.Dir.Work())
	identity := func() state.Identity {
		store, err := checkpoint.Open(dir.Store())
		must(t, err)
		defer store.Close()
		self, err := state.LoadIdentity(store, "storage")
		must(t, err)
		return self
	}
	before := identity()
	archive := r.backUp()
	seed, err := json.Marshal(before.Seed)
	must(t, err)
	must(t, r.schedulerStore().Walk(t.Context(), func(record Record) {
		if bytes.Contains(record.Value, seed) || !bytes.Contains(record.Value, []byte("storage")) {
			t.Errorf("a dump shows %s", record.Value)
		}
	}))

	running, err := dir.Lock()
	must(t, err)
	if _, err := r.Restore(t.Context(), bytes.NewReader(archive), true); !errors.Is(err, state.ErrInUse) {
		t.Errorf("beside a running scheduler, got %v", err)
	}
	must(t, errors.Join(running.Close(), os.RemoveAll(r.Dir.Work())))
	r.restore(archive, false)
	if after := identity(); !after.Restored || !bytes.Equal(after.Seed, before.Seed) {
		t.Errorf("the identity is %+v", after)
	}
}

func TestOnlyAPoolsStoreIsReplacedWhileItIsOpen(t *testing.T) {
	r := newRig(t)
	pool := r.pool("disk/pool", "id")
	plugin, err := checkpoint.Open(pool.Store())
	must(t, err)
	defer plugin.Close()
	archive := r.backUp()
	must(t, plugin.Commit(checkpoint.Write{Bucket: "notes", Key: "note", Value: []byte("newer")}))
	if r.restore(archive, true); r.noteIn(pool.Store()) != pool.Store() {
		t.Error("the pool's store was not replaced")
	}

	r.note(r.Dir.ProfileStore(), "sound")
	standalone, err := checkpoint.Open(r.Standalone.Path)
	must(t, err)
	defer standalone.Close()
	archive = r.backUp()
	must(t, os.Remove(r.Dir.ProfileStore()))
	if _, err := r.Restore(t.Context(), bytes.NewReader(archive), true); !errors.Is(err, checkpoint.ErrLocked) ||
		exists(r.Dir.ProfileStore()) {
		t.Errorf("got %v, or a store was replaced all the same", err)
	}
}

func TestAPoolThatIsAwayIsRememberedAndNotMadeAnew(t *testing.T) {
	r := newRig(t)
	pool := r.pool("disk/pool", "id")
	archive := r.backUp()
	must(t, errors.Join(os.RemoveAll(string(pool)), os.RemoveAll(r.Dir.Work())))
	if results := r.restore(archive, true); results[0].Skipped == "" || exists(string(pool)) {
		t.Errorf("got %+v", results)
	}
	if problems := r.problems(); len(problems) != 1 || !errors.Is(problems[0], pooldir.ErrMissing) {
		t.Errorf("verify finds %v", problems)
	}
	r.pool("disk/pool", "another")
	r.note(pool.Store(), "another's")
	if results := r.restore(archive, true); results[0].Skipped == "" || r.noteIn(pool.Store()) != "another's" {
		t.Errorf("got %+v", results)
	}
}

func TestThePoolInAWorkDirMovesWithIt(t *testing.T) {
	old, moved := newRig(t), newRig(t)
	original, copied := old.pool("work/pool", "id"), moved.pool("work/pool", "id")
	archive := old.backUp()
	old.note(original.Store(), "newer")
	moved.restore(archive, true)
	if old.noteIn(original.Store()) != "newer" || moved.noteIn(copied.Store()) != original.Store() {
		t.Error("the store went to the pool of the other work directory")
	}
}

type entry struct {
	tar.Header
	content []byte
}

func tarOf(t *testing.T, entries ...entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		must(t, w.WriteHeader(&e.Header))
		_, err := w.Write(e.content)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func file(name string, content []byte) entry { return entry{tar.Header{Name: name}, content} }

func soundStore(t *testing.T) []byte {
	r := newRig(t)
	r.note(r.Dir.ProfileStore(), "sound")
	content, err := os.ReadFile(r.Dir.ProfileStore())
	must(t, err)
	return content
}

func TestABadArchiveChangesNothing(t *testing.T) {
	r, sound := newRig(t), soundStore(t)
	good := file("profiles.db", sound)
	whole := tarOf(t, good, file("devices/state.db", sound))
	for what, archive := range map[string][]byte{
		"nothing":               nil,
		"no entries":            tarOf(t),
		"no tar":                []byte(strings.Repeat("text", 1000)),
		"cut in a store":        whole[:len(whole)-5000],
		"cut between stores":    whole[:512+len(sound)],
		"a damaged store":       tarOf(t, good, file("devices/state.db", bytes.ReplaceAll(sound, []byte("sound"), []byte("sOund")))),
		"an empty store":        tarOf(t, good, file("devices/state.db", nil)),
		"a store twice":         tarOf(t, good, good),
		"a parent":              tarOf(t, good, file("../state.db", sound)),
		"a parent as provider":  tarOf(t, good, file("providers/../state.db", sound)),
		"an absolute path":      tarOf(t, good, file(filepath.Join(r.root, "state.db"), sound)),
		"an identity":           tarOf(t, good, file("../csi/a/b/identities/v", sound)),
		"a link":                tarOf(t, good, entry{Header: tar.Header{Name: "devices/state.db", Typeflag: tar.TypeSymlink, Linkname: r.root}}),
		"a pool without a note": tarOf(t, good, file("pools/p/state.db", sound)),
		"a relative pool":       tarOf(t, good, file("pools/p/known.json", []byte(`{"dir": "..", "id": "x"}`)), file("pools/p/state.db", sound)),
		"a damaged note":        tarOf(t, good, file("pools/p/known.json", []byte(`{`)), file("pools/p/state.db", sound)),
	} {
		if _, err := r.Restore(t.Context(), bytes.NewReader(archive), true); err == nil || len(r.files()) > 1 {
			t.Fatalf("%s: got %v, and the files %q", what, err, r.files())
		}
	}
}

func TestAnArchiveCannotCallAnyDirectoryAPool(t *testing.T) {
	r := newRig(t)
	other := pooldir.Dir(filepath.Join(r.root, "other"))
	must(t, os.MkdirAll(other.Volumes(), 0o755))
	note, err := json.Marshal(pooldir.Known{Dir: other, ID: "x"})
	must(t, err)
	for _, name := range []string{"pools/p", "pools/p", "pool"} {
		results := r.restore(tarOf(t, file(name+"/known.json", note), file(name+"/state.db", soundStore(t))), true)
		if entries, _ := os.ReadDir(string(other)); results[0].Skipped == "" || len(entries) != 1 {
			t.Errorf("as %s: got %+v and the files %v", name, results, entries)
		}
	}
}

// The fixture is what "stowage state backup" of the first release wrote for a standalone with the used volume "notes".
func TestABackupOfTheFirstReleaseIsRestoredAndDistrusted(t *testing.T) {
	fixture, err := os.Open("testdata/release1.tar.gz")
	must(t, err)
	defer fixture.Close()
	archive, err := gzip.NewReader(fixture)
	must(t, err)
	r := newRig(t)
	results, err := r.Restore(t.Context(), archive, false)
	if must(t, err); len(results) != 3 || slices.ContainsFunc(results, func(r Restored) bool { return !r.Restored }) {
		t.Fatalf("got %+v", results)
	}
	stores, err := r.Stores()
	must(t, err)
	values := map[checkpoint.Bucket]string{}
	for _, store := range stores {
		must(t, store.Walk(t.Context(), func(r Record) { values[checkpoint.Bucket(r.Bucket)] += string(r.Value) }))
	}
	for bucket, want := range map[checkpoint.Bucket]string{
		"profiles": "profile_matrix", record.Resources: `"notes"`, record.Heads: `"restored":true`, record.Volumes: `"CONTROLLER_PUBLISH"`,
	} {
		if !strings.Contains(values[bucket], want) {
			t.Errorf("%s holds %s, want %s", bucket, values[bucket], want)
		}
	}
}

func TestARestoredProviderHasNoOperations(t *testing.T) {
	r := newRig(t)
	store, err := checkpoint.Open(r.Dir.ProviderStore("a.b"))
	must(t, err)
	must(
		t,
		errors.Join(
			store.Commit(checkpoint.Write{Bucket: record.Operations, Key: record.SequenceKey(1), Value: []byte{}}),
			store.Close()),
	)
	r.restore(r.backUp(), true)
	must(t,
		r.providerStore("providers/a.b/state.db").Walk(t.Context(), func(r Record) { t.Errorf("it still holds %+v", r) }))
}
