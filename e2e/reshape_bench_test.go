package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// startReflinkPool gives a host one claimed disk, whose pool has the profile "bulk".
func startReflinkPool(b *testing.B, bytes int64) cli {
	looptest.Need(b)
	slot := looptest.NewSlot(b).Attach(looptest.File(b, looptest.Dir(b)+"/disk", bytes), "--direct-io=on")
	c := cli{testcluster.Start(b, testcluster.Options{Capacity: "2GiB", ServeArgs: []string{"--device-scope", looptest.Scope(slot)}}), b}
	c.Stowage("apply", "-f", c.WriteFile("bulk.yaml", "kind: DriveGroup\nname: bulk\nuse: pool\ndevices: {all: true}\n"))
	c.Eventually("the pool", func() bool { return strings.Contains(c.Stowage("pool", "ls"), "bulk") })
	return c
}

// stopwatch reports the median time of each kind of step.
type stopwatch map[string][]time.Duration

func (s stopwatch) time(what string, step func()) {
	began := time.Now()
	step()
	s[what] = append(s[what], time.Since(began))
}

func (s stopwatch) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for what, times := range s {
		b.ReportMetric(median(times).Seconds()*1000, what+"-ms")
	}
}

// imageOf returns the loop device and the file that hold a mounted volume.
func (c cli) imageOf(name string) (mount, device, file string) {
	mount = c.inspect(name).Path
	device = strings.TrimSpace(looptest.Run(c.t, "findmnt", "-nvo", "SOURCE", "--first-only", mount))
	return mount, device, strings.TrimSpace(looptest.Run(c.t, "losetup", "-nO", "BACK-FILE", device))
}

func BenchmarkCopiesByReflink(b *testing.B) {
	c, watch := startReflinkPool(b, 8<<30), stopwatch{}
	c.Stowage("volume", "create", "v", "--size", "1GiB", "--profile", "bulk")
	c.Stowage("run", "-v", "v:d", "sh", "-c", "head -c 800M /dev/urandom >d/f && sync d/f")
	mount, _, image := c.imageOf("v")
	copied := filepath.Join(filepath.Dir(image), "..", "by-hand")
	for b.Loop() {
		watch.time("by-hand", func() {
			looptest.Run(b, "sh", "-c", `fsfreeze -f "$0" && cp --reflink=always "$1" "$2"; fsfreeze -u "$0" && sync "$2"`, mount, image, copied)
		})
		looptest.Run(b, "rm", copied)
		watch.time("create", func() { c.Stowage("volume", "create", "empty", "--size", "1GiB", "--profile", "bulk") })
		watch.time("snapshot", func() { c.Stowage("snapshot", "create", "v", "s") })
		watch.time("clone", func() { c.Stowage("volume", "clone", "v", "copy") })
		c.Stowage("snapshot", "rm", "v@s")
		c.Stowage("volume", "rm", "--purge", "empty", "copy")
	}
	watch.report(b)
}

func BenchmarkResizeInUse(b *testing.B) {
	c, watch := startCLIWith(b, testcluster.Options{Capacity: "20GiB"}), stopwatch{}
	c.addXFSProfile()
	const writer = "kind: StatefulSet\nname: w\nminReadySeconds: 0\n" +
		"command: while dd if=/dev/zero of=a/f bs=4k count=64 oflag=dsync status=none; do sleep 0.01; done\n" +
		"volumeClaimTemplates: [{name: a, size: 1GiB, profile: xfs}, {name: b, size: 1GiB, profile: xfs}]\n"
	c.Stowage("apply", "--wait", "-f", c.WriteFile("w.yaml", writer))
	task := taskIDsOf(c.Cluster, "w")[0]
	mount, device, image := c.imageOf("b-w-0")
	for size := 1280; b.Loop(); size += 256 {
		watch.time("by-hand", func() {
			looptest.Run(b, "sh", "-c", `fallocate -l "$0" "$1" && sync "$1" && losetup -c "$2" && xfs_growfs "$3"/`,
				fmt.Sprint(size, "MiB"), image, device, mount)
		})
		watch.time("ls", func() { c.Stowage("volume", "ls") })
		watch.time("resize", func() { c.Stowage("volume", "resize", "a-w-0", fmt.Sprint(size, "MiB")) })
	}
	if taskIDsOf(c.Cluster, "w")[0] != task {
		b.Error("a write failed, which ended the writer")
	}
	watch.report(b)
}

func BenchmarkPgbenchWithSnapshots(b *testing.B) {
	db, c := newPostgres(b), startReflinkPool(b, 8<<30)
	set := strings.Replace(postgresSet("db", db.bin, db.socketDir), "320MiB, path: data, profile: xfs", "1GiB, profile: bulk", 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", set))
	db.run("pgbench", "-i", "-q", "-s", "10")
	measure := func() float64 {
		tps, err := strconv.ParseFloat(regexp.MustCompile(`tps = ([\d.]+)`).FindStringSubmatch(db.run("pgbench", "-c", "4", "-T", "8"))[1], 64)
		testenv.Must(b, err)
		return tps
	}
	var without, with float64
	for b.Loop() {
		without += measure()
		for n := range 5 {
			c.Stowage("snapshot", "create", "data-db-0", fmt.Sprint(n))
		}
		with += measure()
		c.Stowage("snapshot", "rm", "data-db-0@0", "data-db-0@1", "data-db-0@2", "data-db-0@3", "data-db-0@4")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(without/float64(b.N), "tps-without")
	b.ReportMetric(with/float64(b.N), "tps-with-five")
}
