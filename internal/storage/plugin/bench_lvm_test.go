package plugin

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

var benchDisks = flag.String("blank-disks", "", "two disks of 2 GiB, with a comma between, which the benchmarks of LVM overwrite")

// newBenchRig serves a volume group on the first disk, and returns the second.
func newBenchRig(b *testing.B) (r *rig, bare string) {
	needLVM(b)
	first, bare, found := strings.Cut(*benchDisks, ",")
	if !found {
		b.Fatal("give -blank-disks")
	}
	b.Cleanup(func() {
		looptest.Run(b, "sh", "-c", `vgremove --yes --force $(pvs --noheadings -o vg_name "$0") && wipefs --all "$0" "$1"`, first, bare)
	})
	return newExistingLVMRig(b, looptest.Dir(b), nil, 1536*mib, first), bare
}

// logRatios gives the median and the range of the ratios of two series that were measured in turns.
func logRatios(b *testing.B, what string, these, those []float64) {
	var ratios []float64
	for i := range these {
		ratios = append(ratios, these[i]/those[i])
	}
	median := func(series []float64) float64 { return slices.Sorted(slices.Values(series))[len(series)/2] }
	fmt.Printf("%s: %s: %.2f (%.2f to %.2f), from %.4g and %.4g\n", b.Name(), what, median(ratios), slices.Min(ratios), slices.Max(ratios),
		median(these), median(those))
}

// BenchmarkLVMCalls takes turns with the same commands by hand, in the same thin pool.
func BenchmarkLVMCalls(b *testing.B) {
	r, _ := newBenchRig(b)
	target := r.dir + "/by-hand"
	must(b, os.Mkdir(target, 0o755))
	r.newVolume("0", blockAccess, 4*mib)
	// The pool gets its room first, as the one by hand needs it to.
	r.tearDown(r.newVolume("room", blockAccess, 1200*mib))
	pool, hand := r.vg+"/"+r.lvs("lv_name", "segtype = thin-pool")[0], r.vg+"/hand"
	for _, count := range []int{10, 200} {
		b.Run(fmt.Sprint(count, "-volumes"), func(b *testing.B) {
			for i := len(r.listed()); i < count; i++ {
				r.newVolume(fmt.Sprint(i), blockAccess, 4*mib)
			}
			seconds := map[string][]float64{}
			timed := func(what string, work func()) {
				looptest.Run(b, "udevadm", "settle")
				began := time.Now()
				work()
				seconds[what] = append(seconds[what], time.Since(began).Seconds())
			}
			for b.Loop() {
				var id, snapshot string
				timed("create", func() { id, _ = r.newPublished("v", "ext4", 64*mib) })
				timed("create by hand", func() {
					looptest.Run(b, "lvcreate", "--virtualsize", "64m", "--name", "hand", "--thinpool", pool)
					looptest.Run(b, "mkfs.ext4", "-q", "/dev/"+hand)
					looptest.Run(b, "mount", "/dev/"+hand, target)
				})
				timed("snapshot", func() { snapshot = r.newSnapshot("s", id) })
				timed("snapshot by hand", func() { looptest.Run(b, "lvcreate", "--snapshot", "--name", "hand-s", hand) })
				looptest.Run(b, "umount", target)
				looptest.Run(b, "lvremove", "--yes", hand, hand+"-s")
				must(b, r.removeSnapshot(snapshot))
				r.tearDown(id)
			}
			for _, what := range []string{"create", "snapshot"} {
				logRatios(b, what+", of the time by hand", seconds[what], seconds[what+" by hand"])
			}
		})
	}
}

// BenchmarkLVMIO runs the same load in turns on an ext4 in each kind of storage.
func BenchmarkLVMIO(b *testing.B) {
	r, bare := newBenchRig(b)
	dirs := map[string]string{}
	byHand := func(kind, device string) {
		dirs[kind] = r.dir + "/" + kind
		must(b, os.Mkdir(dirs[kind], 0o755))
		looptest.Run(b, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", device)
		looptest.Run(b, "mount", device, dirs[kind])
	}
	_, dirs["thin"] = r.newPublished("thin", "ext4", 256*mib)
	r.layout = thick
	_, dirs["thick"] = r.newPublished("thick", "ext4", 256*mib)
	looptest.Run(b, "lvcreate", "--yes", "--size", "256m", "--name", "thick", r.vg)
	looptest.Run(b, "lvcreate", "--yes", "--size", "256m", "--virtualsize", "256m", "--name", "thin", "--thinpool", r.vg+"/pool")
	byHand("thick-by-hand", "/dev/"+r.vg+"/thick")
	byHand("thin-by-hand", "/dev/"+r.vg+"/thin")
	byHand("disk", bare)
	images := startRig(b, r.dir, Config{Pool: dirs["disk"] + "/pool"})
	image, target := images.newPublished("image", "ext4", 256*mib)
	defer images.Close()
	defer images.tearDown(image)
	dirs["image"] = target
	kinds := []string{"thin", "thin-by-hand", "image", "disk", "thick", "thick-by-hand"}
	compare := func(b *testing.B, load string, rates map[string][]float64) {
		for _, pair := range [][2]string{{"thin", "thin-by-hand"}, {"thick", "thick-by-hand"}, {"thick", "disk"}, {"thin", "disk"}, {"thin", "image"}} {
			logRatios(b, load+", "+pair[0]+" of "+pair[1], rates[pair[0]], rates[pair[1]])
		}
	}

	b.Run("fio", func(b *testing.B) {
		// One run of fio has all the jobs, since it is slow to start.
		each := func(options ...string) map[string]float64 {
			args := []string{"--size=32M", "--direct=1", "--ioengine=libaio", "--thread", "--stonewall", "--output-format=json"}
			args = append(args, options...)
			for _, kind := range kinds {
				args = append(args, "--name="+kind, "--filename="+dirs[kind]+"/fio")
			}
			var report struct {
				Jobs []struct {
					Name        string `json:"jobname"`
					Read, Write struct{ IOPS float64 }
				}
			}
			must(b, json.Unmarshal([]byte(looptest.Run(b, "fio", args...)), &report))
			rates := map[string]float64{}
			for _, job := range report.Jobs {
				rates[job.Name] = job.Read.IOPS + job.Write.IOPS
			}
			return rates
		}
		each("--rw=write", "--bs=1M", "--end_fsync=1")
		loads := []string{"randread --iodepth=1", "randwrite --iodepth=1", "randread --iodepth=32", "randwrite --iodepth=32"}
		rates := map[string]map[string][]float64{}
		for b.Loop() {
			for _, load := range loads {
				if rates[load] == nil {
					rates[load] = map[string][]float64{}
				}
				for kind, rate := range each(strings.Fields("--bs=4k --time_based --runtime=1 --rw=" + load)...) {
					rates[load][kind] = append(rates[load][kind], rate)
				}
			}
		}
		for _, load := range loads {
			compare(b, load, rates[load])
		}
	})
	b.Run("pgbench", func(b *testing.B) { compare(b, "transactions", pgbenchIn(b, kinds, dirs)) })
}

// pgbenchIn starts a copy of one database in each directory, and returns their transactions a second in each round.
func pgbenchIn(b *testing.B, kinds []string, dirs map[string]string) map[string][]float64 {
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(programs) == 0 {
		b.Fatal("install the package postgresql")
	}
	run := func(program string, args ...string) string {
		return looptest.Run(b, "setpriv", append([]string{"--reuid=postgres", "--regid=postgres", "--clear-groups", programs[0] + "/" + program}, args...)...)
	}
	for _, dir := range dirs {
		for ; dir != os.TempDir(); dir = filepath.Dir(dir) {
			must(b, os.Chmod(dir, 0o777))
		}
	}
	ports := map[string]string{}
	start := func(kind string) {
		ports[kind] = strconv.Itoa(6000 + len(ports))
		run("pg_ctl", "start", "-D", dirs[kind]+"/db", "-l", dirs[kind]+"/log", "-o", "-c listen_addresses= -c max_wal_size=48MB -c min_wal_size=32MB -k /tmp -p "+ports[kind])
	}
	stop := func(kind string) { run("pg_ctl", "stop", "-D", dirs[kind]+"/db") }
	first := dirs[kinds[0]] + "/db"
	run("initdb", "--no-sync", first)
	start(kinds[0])
	run("pgbench", "-h", "/tmp", "-p", ports[kinds[0]], "--initialize", "postgres")
	stop(kinds[0])
	clear(ports)
	for _, kind := range kinds[1:] {
		looptest.Run(b, "cp", "-a", first, dirs[kind]+"/db")
	}
	looptest.Run(b, "sync")
	for _, kind := range kinds {
		start(kind)
		defer stop(kind)
	}
	rates := map[string][]float64{}
	for b.Loop() {
		for _, kind := range kinds {
			output := run("pgbench", "-h", "/tmp", "-p", ports[kind], "--no-vacuum", "--client=2", "--time=2", "postgres")
			rate, err := strconv.ParseFloat(regexp.MustCompile(`tps = ([0-9.]+)`).FindStringSubmatch(output)[1], 64)
			must(b, err)
			rates[kind] = append(rates[kind], rate)
		}
	}
	return rates
}
