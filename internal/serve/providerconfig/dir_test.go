package providerconfig

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type testDir struct {
	*Dir
	t *testing.T
}

func newTestDir(t *testing.T) testDir { return testDir{NewDir(t.TempDir()), t} }

func named(name string) string { return edited("NAME", name) }

func (d testDir) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d testDir) write(file, text string) {
	d.must(os.WriteFile(filepath.Join(d.path, file), []byte(text), 0o640))
}

// expect checks the configs in force, as NAME@FILE, and a part of each problem.
func (d testDir) expect(want string, problems ...string) {
	d.t.Helper()
	snapshot := d.Read()
	var got []string
	for _, c := range snapshot.Configs {
		got = append(got, c.Info.GetName()+"@"+filepath.Base(c.Path))
	}
	if strings.Join(got, " ") != want || len(snapshot.Problems) != len(problems) {
		d.t.Fatalf("got %q with %q; want %q with %q", got, snapshot.Problems, want, problems)
	}
	for i, problem := range problems {
		if !strings.Contains(snapshot.Problems[i], problem) {
			d.t.Errorf("%q lacks %q", snapshot.Problems[i], problem)
		}
	}
}

func TestOneBadFileStopsNoOther(t *testing.T) {
	d := newTestDir(t)
	d.write("a.json", "{")
	d.write("b", named("b"))
	d.write("c.yaml", named("b"))
	d.write("d.yaml", edited("name: NAME\n", "name: d\n", "NAME", "b"))
	d.write("e.yaml", named("e"))
	for _, leftover := range []string{".b.swp", "b~", "#b#", "b.bak", "b.dpkg-old", "b.rpmnew", "README", "x.json.disabled"} {
		d.write(leftover, "junk")
	}
	d.must(errors.Join(os.Mkdir(d.path+"/sub", 0o755), os.Symlink("absent", d.path+"/broken")))
	d.expect("b@b e@e.yaml",
		"a.json:1:2: bad JSON", "broken: no such file", `c.yaml: the provider "b" is already defined`,
		"d.yaml: the plugin com.example.b_plugin already belongs")
}

func TestASlipNeverStopsARunningProvider(t *testing.T) {
	d := newTestDir(t)
	d.write("m", named("m"))
	d.write("n", named("n"))
	d.expect("m@m n@n")
	d.write("a-copy", named("m"))
	d.expect("m@m n@n", "a-copy: the provider")
	d.must(os.Remove(d.path + "/a-copy"))
	d.write("m", "")
	d.expect("m@m n@n", "its last good version stays in force")
	d.write("m", edited("name: NAME\n", "name: m\n", "NAME", "n"))
	d.expect("m@m n@n", "already belongs")
	d.write("m", named("n"))
	d.expect("m@m n@n", "already defined")
	d.must(os.Rename(d.path, d.path+".away"))
	d.expect("m@m n@n", "cannot read the provider configs")
	d.must(
		errors.Join(os.Rename(d.path+".away", d.path), os.Remove(d.path+"/m"), os.Rename(d.path+"/n", d.path+"/renamed")))
	d.expect("n@renamed")
}

func TestEdits(t *testing.T) {
	d := newTestDir(t)
	const file = ProviderType + ".a.json"
	first, second := parsed(t, named("a")), parsed(t, named("a")+"secret_files: {default: /s}")
	remove := func(c Config) (bool, error) { return d.Remove(c.Key()) }
	for i, step := range []struct {
		edit    func(Config) (bool, error)
		config  Config
		changed bool
		err     error
		after   *Config
	}{
		{d.Update, first, false, ErrConflict, nil},
		{d.Add, first, true, nil, &first},
		{d.Add, first, false, nil, &first},
		{d.Add, second, false, ErrConflict, &first},
		{d.Add, parsed(t, edited("name: NAME\n", "name: other\n", "NAME", "a")), false, ErrConflict, &first},
		{d.Update, second, true, nil, &second},
		{d.Update, second, false, nil, &second},
		{remove, first, true, nil, nil},
		{remove, first, false, nil, nil},
	} {
		if changed, err := step.edit(step.config); changed != step.changed || !errors.Is(err, step.err) {
			t.Fatalf("step %d: got %v, %v", i, changed, err)
		}
		entries, _ := os.ReadDir(d.path)
		onDisk, err := ReadFile(filepath.Join(d.path, file))
		if step.after == nil && len(entries) > 0 ||
			step.after != nil && (len(entries) != 1 || err != nil || !onDisk.Equal(*step.after)) {
			t.Fatalf("step %d: the directory holds %v: %v, %v", i, entries, onDisk, err)
		}
	}
}

func TestEditsRespectTheOperatorsFiles(t *testing.T) {
	d, target := newTestDir(t), filepath.Join(t.TempDir(), "managed.yaml")
	d.write(ProviderType+".b.json", "half a thought")
	d.write("twin", named("a"))
	d.must(errors.Join(os.WriteFile(target, []byte(named("a")), 0o640), os.Symlink(target, d.path+"/link")))

	updated := parsed(t, named("a")+"  reconciliation_interval_seconds: 1")
	_, updateErr := d.Update(updated)
	_, addErr := d.Add(parsed(t, named("b")))
	_, removeErr := d.Remove(updated.Key())
	d.must(errors.Join(updateErr, addErr, removeErr))

	got, err := ReadFile(target)
	if info, _ := os.Stat(target); err != nil || !got.Equal(updated) || info.Mode().Perm() != 0o640 {
		t.Errorf("the link's target is %v, %v, %v", got, info, err)
	}
	if snapshot := d.Read(); len(snapshot.Configs) != 1 || snapshot.Configs[0].Info.GetName() != "b" ||
		!strings.Contains(strings.Join(snapshot.Problems, ""), "half a thought") {
		t.Errorf("got %+v", snapshot)
	}
}

func TestAFileIsParsedAgainOnlyWhenItsContentChanges(t *testing.T) {
	d := newTestDir(t)
	d.write("a.yaml", named("one"))
	first := d.Read().Configs[0].Info
	if d.write("a.yaml", named("one")); d.Read().Configs[0].Info != first {
		t.Error("the same content was parsed again")
	}
	d.write("a.yaml", named("two"))
	d.expect("two@a.yaml")
	d.write("a.yaml", "")
	for range 2 {
		d.expect("two@a.yaml", "last good version")
	}
}
