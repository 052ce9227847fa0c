package plugin

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// BenchmarkCreateToPublished takes turns with the same steps by hand, so that both meet the same load.
func BenchmarkCreateToPublished(b *testing.B) {
	r := newRig(b, false)
	file, target := r.dir+"/by-hand.img", r.dir+"/by-hand"
	must(b, os.Mkdir(target, 0o755))
	var plugin, byHand time.Duration
	for b.Loop() {
		began := time.Now()
		id, _ := r.newPublished("v", "ext4", 1024*mib)
		plugin += time.Since(began)
		r.tearDown(id)

		began = time.Now()
		mountByHand(b, file, target)
		byHand += time.Since(began)
		looptest.Run(b, "umount", "--detach-loop", target)
		must(b, os.Remove(file))
		looptest.Run(b, "sync", "--file-system", r.dir)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(plugin.Seconds()*1000/float64(b.N), "plugin-ms")
	b.ReportMetric(byHand.Seconds()*1000/float64(b.N), "by-hand-ms")
	b.ReportMetric(plugin.Seconds()/byHand.Seconds(), "ratio")
}

func mountByHand(b *testing.B, file, target string, losetupFlags ...string) {
	looptest.Run(b, "fallocate", "--length", "1GiB", file)
	device := looptest.Run(b, "losetup", append(losetupFlags, "--find", "--show", file)...)
	looptest.Run(b, "mkfs.ext4", "-q", "-E", "nodiscard", device)
	looptest.Run(b, "mount", device, target)
}

// BenchmarkDirectIO compares a file in a volume with a plain file in the pool's
// directory. An image mounted by hand shows what any loop device costs.
func BenchmarkDirectIO(b *testing.B) {
	testenv.NeedProgram(b, "fio", "fio")
	r := newRig(b, false)
	_, target := r.newPublished("v", "ext4", 1024*mib)
	handTarget := r.dir + "/by-hand"
	must(b, os.Mkdir(handTarget, 0o755))
	mountByHand(b, handTarget+".img", handTarget, "--direct-io=on")
	defer looptest.Run(b, "umount", "--detach-loop", handTarget)
	inVolume, byHand, plain := target+"/fio", handTarget+"/fio", r.config.Pool+"/fio"
	for _, file := range []string{inVolume, byHand, plain} {
		fio(b, file, "--rw=write", "--bs=1M", "--end_fsync=1")
	}
	for _, load := range []struct {
		pattern, block string
		depth          int
	}{{"read", "1M", 8}, {"write", "1M", 8}, {"randread", "4k", 32}, {"randwrite", "4k", 32}, {"randread", "4k", 1}, {"randwrite", "4k", 1}} {
		b.Run(fmt.Sprintf("%s-%s-depth%d", load.pattern, load.block, load.depth), func(b *testing.B) {
			args := []string{
				"--rw=" + load.pattern,
				"--bs=" + load.block,
				fmt.Sprint("--iodepth=", load.depth),
				"--time_based",
				"--runtime=1",
			}
			var volumeRate, handRate, plainRate float64
			for b.Loop() {
				volumeRate += fio(b, inVolume, args...)
				handRate += fio(b, byHand, args...)
				plainRate += fio(b, plain, args...)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(volumeRate/float64(b.N), "volume-MiB/s")
			b.ReportMetric(handRate/float64(b.N), "by-hand-MiB/s")
			b.ReportMetric(plainRate/float64(b.N), "plain-MiB/s")
			b.ReportMetric(volumeRate/plainRate, "ratio")
		})
	}
}

// fio returns a run's rate in MiB/s.
func fio(b *testing.B, file string, args ...string) float64 {
	args = append(args, "--filename="+file, "--size=256M", "--direct=1", "--ioengine=libaio", "--output-format=json",
		"--name=bench")
	type direction struct {
		Rate float64 `json:"bw_bytes"`
	}
	var report struct {
		Jobs []struct{ Read, Write direction }
	}
	must(b, json.Unmarshal([]byte(looptest.Run(b, "fio", args...)), &report))
	return (report.Jobs[0].Read.Rate + report.Jobs[0].Write.Rate) / mib
}
