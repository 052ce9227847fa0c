package vm

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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
	// booted is the directory with the memory and the root disk of a VM that has just booted.
	booted string
}

func prepareImage(t testing.TB) image {
	t.Helper()
	root := cached(t, "root", []string{rootScript}, func(dir string) {
		onHost(t, exec.Command("sh", "-c", rootScript, "root.sh", dir))
	})

	agent := filepath.Join(t.TempDir(), "agent")
	onHost(t, goCommand(t, "build", "-trimpath", "-buildvcs=false", "-o", agent, "./internal/testkit/vm/guest"))
	program, err := os.ReadFile(agent)
	testenv.Must(t, err)
	var i image
	i.disk = cached(t, "disk", []string{root, diskScript, string(program), listing(t, MesosPrefix())}, func(dir string) {
		onHost(t, exec.Command("sh", "-c", diskScript, "disk.sh", root, agent, dir, MesosPrefix()))
	})

	// Saved memory fits only the same virtual hardware.
	hardware := append(i.qemuArgs(""), onHost(t, exec.Command(qemu, "--version")))
	i.booted = cached(t, "booted", hardware, func(dir string) {
		m := newMachine(t, i, filepath.Join(i.disk, "disk.raw"), "raw")
		defer m.CutPower()
		m.PowerOn()
		m.saveMemory(filepath.Join(dir, "memory"))
		onHost(t, exec.Command("mv", m.path(rootDisk), dir))
	})
	return i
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
		return dir
	}
	t.Log("making", dir)
	unfinished := dir + ".new"
	// An interrupted debootstrap can leave /proc mounted in there.
	onHost(t, exec.Command("rm", "-rf", "--one-file-system", unfinished))
	testenv.Must(t, os.Mkdir(unfinished, 0o755))
	build(unfinished)
	testenv.Must(t, os.Rename(unfinished, dir))
	return dir
}

// listing describes the files of a directory, so that it changes when one does.
func listing(t testing.TB, dir string) string {
	t.Helper()
	if dir == "" {
		return ""
	}
	var list strings.Builder
	testenv.Must(t, filepath.Walk(dir+"/", func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&list, path, info.Size(), info.ModTime().UnixNano())
		}
		return err
	}))
	return list.String()
}
