package vm

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/load"
	"github.com/stowage/stowage/mesos"
)

var restarts = flag.Int("restarts", 8, "how often to restart or kill the keeper")

const (
	// disconnects prints how often the agent has lost a provider.
	disconnects = `curl -s 127.0.0.1:5051/metrics/snapshot |
		grep -oP 'resource_provider_manager.?/events.?/disconnect":\K\d+'`
	storedDescriptors = "systemctl show --value --property NFileDescriptorStore stowage"
)

// awaitKeeperAfter waits until a keeper other than the given one has a provider that is ready.
func (h host) awaitKeeperAfter(pid string) {
	h.t.Helper()
	h.Await("systemctl is-active stowage && test $(systemctl show --value --property MainPID stowage) != " + pid)
	h.Await("stowage status")
}

func TestRestartsAndKillsUnderLoadCloseNoSubscription(t *testing.T) {
	h := startHost(t)
	h.Expect(storedDescriptors, "3")
	h.InstallProgram("./e2e/vm/churn")
	h.Run("systemd-run --unit churn --property StandardOutput=file:/run/report --property TimeoutStopSec=5m churn")
	h.Await("ls /var/lib/stowage/pool/volumes | grep .")

	for n := range *restarts {
		time.Sleep(rand.N(4 * time.Second))
		pid := h.pid("stowage")
		h.Run([]string{"systemctl restart stowage", "kill -KILL " + pid}[n%2])
		h.awaitKeeperAfter(pid)
	}
	var report load.Report
	h.decode(&report, "systemctl stop churn; journalctl --unit churn >&2; grep . /run/report")
	t.Logf("%d restarts and kills at %.1f operations a second: %v", *restarts, report.PerSecond, report.States)
	if report.States[mesos.OperationState_OPERATION_FINISHED] < *restarts || len(report.States) != 1 {
		t.Error("every operation should have finished")
	}
	h.Expect(disconnects, "0")
	h.Expect(storedDescriptors, "3")

	// A stop does disconnect, and leaves nothing running.
	h.Run("systemctl stop stowage")
	h.Await("test $(" + disconnects + ") = 1")
	h.Await("test -z \"$(cat /sys/fs/cgroup/systemd/system.slice/stowage.service/cgroup.procs)\"")
	h.Expect("systemctl is-active mesos-master mesos-agent", "active\nactive")
}

func TestTheWatchdogRestartsOnlyAServiceThatHangs(t *testing.T) {
	h := startHost(t)
	const lastSign = "systemctl show --value --property WatchdogTimestampMonotonic stowage"
	h.Await("test $(" + lastSign + ") -gt " + h.Run(lastSign))
	h.Expect("systemctl show --value --property NRestarts stowage", "0")

	// The create reaches the agent while no keeper reads.
	pid := h.pid("stowage")
	h.Run("kill -STOP " + pid + "; stowage volume create meanwhile --size 16MiB --timeout 4m")
	h.awaitKeeperAfter(pid)
	h.Run("journalctl --unit stowage --grep 'Watchdog timeout'")
	h.Expect(disconnects, "0")
	h.Expect("pgrep --count --full '^[^ ]* serve '", "2")
	h.expectHealthy()
}
