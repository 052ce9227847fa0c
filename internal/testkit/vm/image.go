package vm

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

var (
	//go:embed root.sh
	rootScript string
	//go:embed disk.sh
	diskScript string
)

// image is what every VM starts from. Each part is made once, and kept in the user's cache directory.
type image struct {
	// disk is the directory with disk.raw, kernel and initrd.
	disk string
	// saved is the directory with the memory and the root disk of a VM that was running.
	saved   string
	cgroups Cgroups
}

func prepareImage(t testing.TB, cgroups Cgroups) image {
	t.Helper()
	root := cached(t, "root", []string{rootScript}, func(dir string) {
		onHost(t, exec.Command("sh", "-c", rootScript, "root.sh", dir))
	})

	agent := filepath.Join(t.TempDir(), "agent")
	onHost(t, goCommand(t, "build", "-trimpath", "-buildvcs=false", "-o", agent, "./internal/testkit/vm/guest"))
	program, err := os.ReadFile(agent)
	testenv.Must(t, err)
	i := image{cgroups: cgroups}
	i.disk = cached(t, "disk", []string{root, diskScript, string(program), listing(t, MesosPrefix())}, func(dir string) {
		onHost(t, exec.Command("sh", "-c", diskScript, "disk.sh", root, agent, dir, MesosPrefix()))
	})

	// Saved memory fits only the same virtual hardware.
	hardware := append(i.qemuArgs(""), onHost(t, exec.Command(qemu, "--version")), listing(t, i.disk))
	i.saved = cached(t, "booted", hardware, func(dir string) {
		m := newMachine(t, i, filepath.Join(i.disk, "disk.raw"), "raw")
		defer m.CutPower()
		m.PowerOn()
		m.save(dir)
	})
	return i
}

// Stage is a step in setting up a machine. The machine is saved after it, so tests that share it pay for it once.
type Stage struct {
	Name string
	// Files are written first.
	Files map[string]string
	// Script runs once.
	Script string
	// Ready, if any, is repeated until it succeeds.
	Ready string
}

// after returns the image of a machine that has been through the stage.
func (i image) after(t testing.TB, stage Stage) image {
	t.Helper()
	next := i
	next.saved = cached(t, stage.Name, []string{listing(t, i.saved), fmt.Sprintf("%q", stage)}, func(dir string) {
		m := i.resume(t)
		for name, content := range stage.Files {
			m.WriteFile(name, content)
		}
		m.Run(stage.Script)
		m.Await(stage.Ready)
		m.save(dir)
	})
	return next
}

// cached returns the directory that belongs to the inputs, and has build fill it if it is not there.
func cached(t testing.TB, kind string, inputs []string, build func(dir string)) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	testenv.Must(t, err)
	cache = filepath.Join(cache, "stowage", "vm")
	testenv.Must(t, os.MkdirAll(cache, 0o700))
	lock, err := os.Open(cache)
	testenv.Must(t, err)
	defer lock.Close()
	testenv.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))

	digest := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", kind, digest[:6]))
	if _, err := os.Stat(dir); err == nil {
		testenv.Must(t, os.Chtimes(dir, time.Now(), time.Now()))
		return dir
	}
	prune(t, filepath.Join(cache, kind+"-*"))
	t.Log("making", dir)
	unfinished := dir + ".new"
	remove(t, unfinished)
	testenv.Must(t, os.Mkdir(unfinished, 0o755))
	build(unfinished)
	testenv.Must(t, os.Rename(unfinished, dir))
	return dir
}

// prune removes all but the two most recently used of the directories. Each new package makes another.
func prune(t testing.TB, pattern string) {
	t.Helper()
	dirs, err := filepath.Glob(pattern)
	testenv.Must(t, err)
	used := func(dir string) time.Time {
		info, err := os.Stat(dir)
		testenv.Must(t, err)
		return info.ModTime()
	}
	slices.SortFunc(dirs, func(a, b string) int { return used(b).Compare(used(a)) })
	for _, dir := range dirs[min(2, len(dirs)):] {
		remove(t, dir)
	}
}

// remove stays on one filesystem, because an interrupted debootstrap can leave /proc mounted.
func remove(t testing.TB, dir string) {
	t.Helper()
	onHost(t, exec.Command("rm", "-rf", "--one-file-system", dir))
}

// listing describes the files of a directory, so that it changes when one does.
func listing(t testing.TB, dir string) string {
	t.Helper()
	if dir == "" {
		return ""
	}
	var list strings.Builder
	testenv.Must(t, filepath.Walk(dir+"/", func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			fmt.Fprintln(&list, path, info.Size(), info.ModTime().UnixNano())
		}
		return err
	}))
	return list.String()
}
