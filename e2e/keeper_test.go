package e2e

import (
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
)

var kills = flag.Int("kills", 6, "how often to kill the providers' process under load")

// host is a cluster of one node, with a way to that node's admin API.
type host struct {
	*testcluster.Cluster
	t     testing.TB
	dir   workdir.Dir
	admin *node.Client
}

func startHost(t testing.TB, capacity string) host {
	return hostOf(t, testcluster.Start(t, testcluster.Options{Capacity: capacity}))
}

func hostOf(t testing.TB, c *testcluster.Cluster) host {
	h := host{Cluster: c, t: t, dir: workdir.At(c.Nodes[0].WorkDir)}
	var err error
	h.admin, err = node.NewClient("unix://"+h.dir.AdminSocket(), nil)
	h.check(err)
	return h
}

func (h host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// awaitStatus returns the first status that is as wanted.
func (h host) awaitStatus(what string, wanted func(node.Status) bool) (status node.Status) {
	h.t.Helper()
	h.Eventually(what, func() bool {
		var err error
		status, err = h.admin.Status(h.t.Context())
		return err == nil && wanted(status)
	})
	return status
}

// workerAfter waits for a worker other than the one given.
func (h host) workerAfter(pid int) int {
	h.t.Helper()
	return h.awaitStatus("a new worker", func(s node.Status) bool {
		return s.Worker.PID != 0 && s.Worker.PID != pid
	}).Worker.PID
}

// subscribedAgain reports whether the present worker had to open a subscription of its own.
func (h host) subscribedAgain() bool {
	h.t.Helper()
	h.awaitStatus("a ready provider", func(s node.Status) bool { return len(s.Providers) == 1 && s.Providers[0].Ready })
	subscriptions, counted := h.metric("stowage_provider_subscriptions_total")
	if !counted {
		h.t.Fatal("the metrics do not count subscriptions")
	}
	return subscriptions > 0
}

// metric returns the first sample whose name and labels begin as given.
func (h host) metric(prefix string) (value float64, found bool) {
	h.t.Helper()
	body, err := h.admin.Open(h.t.Context(), http.MethodGet, "/metrics", nil)
	h.check(err)
	defer body.Close()
	text, err := io.ReadAll(body)
	h.check(err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err = strconv.ParseFloat(fields[len(fields)-1], 64)
			h.check(err)
			return value, true
		}
	}
	return 0, false
}

func (h host) listVolumes() (volumes []cluster.Volume) {
	h.JSON(&volumes, "volume", "ls")
	return volumes
}

// awaitCapacity waits until the pools and the volumes add up to the plugin's capacity.
func (h host) awaitCapacity(want int64) {
	h.t.Helper()
	h.Eventually("pools and volumes to add up to the capacity", func() bool {
		var sum int64
		for _, p := range h.Nodes[0].Providers() {
			for _, r := range p.GetTotalResources() {
				sum += r.Bytes()
			}
		}
		return sum == want
	})
}

func (h host) write(volume, text string) testcluster.Result {
	return h.Try("run", "--volume", volume+":data", "--", "sh", "-c", "echo "+text+" > data/f && sync data/f data/")
}

func (h host) expectData(volume, want string) {
	h.t.Helper()
	if got := h.Stowage("run", "--volume", volume+":data", "--", "cat", "data/f"); got != want+"\n" {
		h.t.Fatalf("volume %s holds %q, want %q", volume, got, want)
	}
}

// The cluster fails the test if a master or an agent aborts.
func TestKillsAndReloadsUnderLoadLoseNoOperation(t *testing.T) {
	t.Parallel()
	h := startHost(t, "1GiB")
	finish := startLoad(t, h.Cluster)
	pid := 0
	for n := range *kills {
		pid = h.workerAfter(pid)
		time.Sleep(rand.N(2 * time.Second))
		if n%20 == 2 {
			h.Stowage("reload")
			pid = h.workerAfter(pid)
		}
		h.check(syscall.Kill(pid, syscall.SIGKILL))
	}
	h.workerAfter(pid)
	states, rate := finish()
	t.Logf("%d kills at %.0f operations a second: %v", *kills, rate, states)
	if finished := states[mesos.OperationState_OPERATION_FINISHED]; finished < *kills || len(states) != 1 {
		t.Errorf("every operation should have finished: %v", states)
	}
	if h.subscribedAgain() {
		t.Error("the subscription was closed")
	}
	h.awaitCapacity(1 << 30)
	for _, v := range h.listVolumes() {
		if v.Profile == "" {
			t.Errorf("volume %s was leaked, and came back as a pre-existing one", v.ID)
		}
	}
}

func TestACrashLoopShowsInStatus(t *testing.T) {
	t.Parallel()
	h := startHost(t, "256MiB")
	h.Stowage("volume", "create", "v", "--size", "32MiB")
	h.write("v", "kept")
	// A worker that cannot read the profiles' store ends at once.
	sound := h.dir.ProfileStore() + ".sound"
	h.check(os.Rename(h.dir.ProfileStore(), sound))
	h.check(os.WriteFile(h.dir.ProfileStore(), nil, 0o600))
	h.check(syscall.Kill(h.workerAfter(0), syscall.SIGKILL))
	h.awaitStatus("a crash loop", func(s node.Status) bool { return s.Worker.CrashLoop })
	result := h.Try("status")
	if text := result.Stdout + result.Stderr; result.Code == 0 || !strings.Contains(text, "crash") ||
		!strings.Contains(text, "/stowage/profiles.db: damaged") {
		t.Errorf("status gave %+v", result)
	}
	if len(h.Nodes[0].Providers()) != 1 {
		t.Error("the master lost the provider")
	}
	h.check(os.Rename(sound, h.dir.ProfileStore()))
	h.expectData("v", "kept")
	if h.subscribedAgain() {
		t.Error("the subscription was closed")
	}
}

func TestASecondServeIsRefused(t *testing.T) {
	t.Parallel()
	h := startHost(t, "256MiB")
	node := h.Nodes[0]
	result := h.Try("serve", "--agent", node.URL, "--work-dir", node.WorkDir, "--config-dir", node.ConfigDir)
	if result.Code == 0 || !strings.Contains(result.Stderr, "already running") {
		t.Errorf("got %+v", result)
	}
	h.Stowage("status")
}

func TestStatusSaysWhyTheWorkerDied(t *testing.T) {
	t.Parallel()
	h := startHost(t, "256MiB")
	pid := h.workerAfter(0)
	h.check(syscall.Kill(pid, syscall.SIGABRT))
	h.workerAfter(pid)
	if result := h.Try("status"); !strings.Contains(result.Stdout+result.Stderr, "SIGABRT: abort") {
		t.Errorf("status gave %+v", result)
	}
}

func TestServesArgumentsMayEndInTwoDashes(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{Capacity: "256MiB", OwnServe: true}))
	h.Nodes[0].RestartProviderWith("--")
	if status := h.awaitStatus("a status", func(node.Status) bool { return true }); status.Worker.Crashes > 0 {
		t.Errorf("the worker is %+v", status.Worker)
	}
}
