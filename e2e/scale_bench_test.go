package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	defaultInterval = 10 * time.Second
)

// trial is one provider on a bare host. Its steps each report their figures.
type trial struct {
	host
	b        *testing.B
	bare     testcluster.Bare
	provider testcluster.Provider
	maker    *maker
}

// runTrial takes one sample, whatever -benchtime says: use -count for more.
func runTrial(outer *testing.B, provider testcluster.Provider, volumes int, interval time.Duration, steps func(trial)) {
	outer.Run(fmt.Sprint(provider, "/", volumes), func(b *testing.B) {
		bare := testcluster.StartBare(b, provider, interval)
		t := trial{host: hostOf(b, bare.Cluster), b: b, bare: bare, provider: provider}
		t.maker = t.newMaker()
		b.ReportMetric(0, "ns/op")
		t.burst(volumes)
		steps(t)
	})
}

// BenchmarkBesideMesos counts the agent's CPU and writes together with those of stowage serve.
func BenchmarkBesideMesos(b *testing.B) {
	testcluster.NeedMesos(b)
	for _, volumes := range []int{100, 1000} {
		for _, provider := range []testcluster.Provider{testcluster.Floor, testcluster.Stowage, testcluster.Builtin} {
			// The timer is off, since the built-in provider drops operations while it reconciles.
			runTrial(b, provider, volumes, 0, func(t trial) {
				if t.oneMore(); provider != testcluster.Floor {
					t.restart()
				}
			})
		}
	}
}

// BenchmarkServeByVolumeCount counts the keeper and the worker alone.
func BenchmarkServeByVolumeCount(b *testing.B) {
	testcluster.NeedStandalone(b)
	for _, volumes := range []int{100, 1000, 10000} {
		runTrial(b, testcluster.Stowage, volumes, defaultInterval, func(t trial) {
			t.idle()
			t.oneMore()
			t.restart()
			t.reconcile()
		})
	}
}

func (t trial) pids() (pids []int) {
	if t.Real {
		pids = append(pids, t.bare.AgentPID())
	}
	if t.provider == testcluster.Stowage {
		pids = append(pids, t.servePIDs()...)
	}
	return pids
}

func (t trial) reportEach(total time.Duration, unit string) {
	t.b.ReportMetric(float64(total.Microseconds())/float64(len(t.maker.finished)), unit)
}

func (t trial) burst(volumes int) {
	pids := t.pids()
	before := t.usageAtRest(pids)
	peak := t.watchAnonymous(pids)
	took := t.maker.create(volumes)
	after := t.usageAtRest(pids)
	t.b.ReportMetric(peak()/mib, "peak-anonymous-MiB")
	t.reportEach(took, "burst-µs/disk")
	t.reportEach(after.cpu-before.cpu, "burst-cpu-µs/disk")
	t.b.ReportMetric((after.written-before.written)/kib/float64(volumes), "written-KiB/disk")
}

// idle spans three reconciliations.
func (t trial) idle() {
	const window = 30 * time.Second
	pids := t.pids()
	before := t.usageAtRest(pids)
	time.Sleep(window)
	after := t.usageOf(pids)
	t.b.ReportMetric(100*(after.cpu-before.cpu).Seconds()/window.Seconds(), "idle-%-of-a-core")
	t.b.ReportMetric(after.written-before.written, "idle-bytes-written")
	t.b.ReportMetric(after.anonymous/mib, "idle-anonymous-MiB")
	t.b.ReportMetric(after.pss/mib, "idle-pss-MiB")
}

func (t trial) listings() float64 {
	count, _ := t.metric(`stowage_csi_rpc_duration_seconds_count{call="ListVolumes"`)
	return count
}

func (t trial) oneMore() {
	const singles, pause = 9, 300 * time.Millisecond
	var times []time.Duration
	for range singles {
		t.maker.awaitEverything()
		time.Sleep(pause)
		times = append(times, t.maker.create(1))
	}
	t.b.ReportMetric(median(times).Seconds()*1000, "one-more-ms")
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

func (t trial) restart() {
	const restarts = 3
	var times []time.Duration
	t.maker.awaitEverything()
	for range restarts {
		t.usageAtRest(t.pids())
		launch := t.bare.KillProvider()
		t.maker.awaitNothing()
		// The master works off the provider's exit first.
		time.Sleep(2 * time.Second)
		began := time.Now()
		launch()
		t.maker.awaitEverything()
		times = append(times, time.Since(began))
	}
	t.b.ReportMetric(median(times).Seconds(), "restart-to-offer-s")
	if !t.Real {
		t.reportEach(t.usageAtRest(t.pids()).cpu, "restart-cpu-µs/volume")
	}
}

// reconcile includes the gRPC call. It shortens the interval, so that little of the CPU goes to anything else.
func (t trial) reconcile() {
	const warmUp, measured = 10, 50
	t.bare.SetInterval(50 * time.Millisecond)
	awaitListings := func(wanted float64) (count float64) {
		for count = t.listings(); count < wanted; count = t.listings() {
			time.Sleep(2 * time.Second)
		}
		return count
	}
	pids, first := t.pids(), awaitListings(t.listings()+warmUp)
	before := t.usageOf(pids)
	last := awaitListings(first + measured)
	t.reportEach((t.usageOf(pids).cpu-before.cpu)/time.Duration(last-first), "reconcile-cpu-µs/volume")
}
