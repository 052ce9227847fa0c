package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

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
			unix.Sync()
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
			watch.time("restore-by-hand", func() {
				byHand("restore", "--sparse", "latest", "--target", target)
				looptest.Run(b, "sync", "-f", target)
			})
			watch.time("restore", func() { c.Stowage("volume", "create", "back", "--from-backup", "v") })
			watch.report(b)
			b.ReportMetric(peak(), "serve-MiB")
		})
	}
}
