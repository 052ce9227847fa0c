package e2e

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// uncache makes the next reader of the files go to the disk, as the reader of a snapshot has to.
func uncache(b *testing.B, dirs ...string) {
	unix.Sync()
	for _, dir := range dirs {
		testenv.Must(b, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		}))
	}
}

// BenchmarkBackups has restic by hand read the same volume, and restore into one like it.
func BenchmarkBackups(b *testing.B) {
	for _, shape := range []struct{ files, bytes int }{{8, 16 << 20}, {128, 16 << 20}, {100_000, 21 << 10}} {
		b.Run(fmt.Sprintf("%d files of %d KiB", shape.files, shape.bytes>>10), func(b *testing.B) {
			c, ours, theirs, watch := startReflinkPool(b, 16<<30), newVault(b), newVault(b), stopwatch{}
			h := hostOf(b, c.Cluster)
			c.Stowage("volume", "create", "v", "--size", "3GiB", "--profile", "bulk")
			source, data := c.mounted("v"), make([]byte, shape.bytes)
			for n := range shape.files {
				_, _ = rand.Read(data)
				c.must(os.MkdirAll(fmt.Sprint(source, n/1000), 0o755))
				c.must(os.WriteFile(fmt.Sprint(source, n/1000, "/", n), data, 0o644))
			}
			uncache(b, source)
			byHand := func(args ...string) {
				cmd := exec.Command("restic", append([]string{"-q", "-r", theirs.repository, "-p", theirs.passwordFile, "--cache-dir", theirs.repository + ".cache"}, args...)...)
				c.must(cmd.Run())
			}
			byHand("init")
			c.Stowage("apply", "-f", ours.policy(c, "v", ""))
			peak := h.watchAnonymous(h.servePIDs())
			for _, pass := range []string{"first", "second"} {
				watch.time(pass+"-by-hand", func() { byHand("backup", source) })
				watch.time(pass, func() { c.Stowage("backup", "create", "v") })
			}
			c.Stowage("volume", "create", "empty", "--size", "3GiB", "--profile", "bulk")
			target := c.mounted("empty")
			uncache(b, ours.repository, theirs.repository)
			watch.time("restore-by-hand", func() {
				byHand("restore", "--sparse", "latest", "--target", target)
				looptest.Run(b, "sync", "-f", target)
			})
			watch.time("restore", func() { c.Stowage("volume", "create", "back", "--from-backup", "v") })
			watch.report(b)
			b.ReportMetric(peak()/mib, "serve-MiB")
		})
	}
}
