package vm

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/vm"
)

// The release kept its state and mounts in the work directory, so this upgrade moves them under a running task.
func TestUpgradeFromTheReleaseWithATaskRunning(t *testing.T) {
	// The release's plugin cannot run under cgroups/all.
	h := startWith(t, mesosStage(t), vm.Stage{
		Name: "release",
		Files: map[string]string{
			"/tmp/stowage.deb": testcluster.ReleasePackage(t),
			agentSettings:      "MESOS_ISOLATION=filesystem/linux,docker/runtime,cgroups/cpu,cgroups/mem\n",
		},
		Script: "systemctl restart mesos-agent; dpkg --install /tmp/stowage.deb; " + setUpByHand,
		Ready:  ready,
	})
	w := h.startWriter("nobody")
	keeper, scheduler := h.pid("stowage"), h.pid("stowage-scheduler")

	h.Install(vm.Package(t, version))
	h.Await("stowage ps | grep '^provider.* " + version + "'")
	if h.pid("stowage") != keeper || h.pid("stowage-scheduler") == scheduler {
		t.Fatal("the upgrade should keep the keeper, and restart the scheduler")
	}
	h.Expect("readlink "+workDir+"/csi", stateDir+"/csi")
	w.expectWriting(1)
	h.Run("stowage volume create after --size 16MiB")
	h.Expect(onVolume("after", "echo new > data/f; cat data/f", "--user=daemon"), "new")
	h.Run("stowage volume rm --purge after")
	w.expectWriting(1)

	h.Run("stowage restart writer-0")
	w.awaitStart(2)
	h.expectHealthy()

	// Removing the package stops the services, and nothing else.
	h.Run("dpkg --purge stowage; ! systemctl is-active stowage stowage-scheduler")
	w.expectWriting(2)
}

func TestRebootStopsStowageBeforeTheAgentAndBringsEverythingBack(t *testing.T) {
	h := startInitialised(t)
	w := h.startWriter("nobody")
	h.Run("sysctl vm.dirty_writeback_centisecs=0; echo unflushed > " + w.dir + "/last")
	h.Reboot()

	journal := h.Run("journalctl --boot -1 --output cat _PID=1")
	stopped := strings.Index(journal, "Stopped stowage.service")
	if stopped < 0 || stopped > strings.LastIndex(journal, "Stopping mesos-agent.service") {
		t.Errorf("stowage.service should have stopped before the agent:\n%s", journal)
	}
	if bad := regexp.MustCompile(`(stowage|mesos)\S*\.service: (Failed|State .* timed out).*`).FindString(journal); bad != "" {
		t.Error("the shutdown logged:", bad)
	}

	w.awaitStart(2)
	h.Expect("cat "+w.dir+"/last", "unflushed")
	// A filesystem that was not unmounted would have its journal replayed.
	h.Expect("dmesg | grep 'recovery complete' || true", "")
	h.Expect("systemctl show --value --property NRestarts stowage", "0")
	h.expectHealthy()
}
