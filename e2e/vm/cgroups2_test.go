package vm

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// Mesos 1.12 looks for systemd's hierarchy of cgroups v1, and does not hand the controllers down from its root cgroup.
const agentOnCgroupsV2 = `[Service]
Environment=MESOS_SYSTEMD_ENABLE_SUPPORT=false MESOS_AGENT_SUBSYSTEMS=cpu,memory
ExecStartPre=sh -ec 'mkdir -p /sys/fs/cgroup/mesos; \
  for dir in /sys/fs/cgroup /sys/fs/cgroup/mesos; do echo +cpu +cpuset +io +memory +hugetlb +pids >$$dir/cgroup.subtree_control; done'
`

func TestThePluginUnderCgroupsV2(t *testing.T) {
	mesos := mesosStage(t)
	mesos.Name, mesos.Files["/etc/systemd/system/mesos-agent.service.d/v2.conf"] = "mesos2", agentOnCgroupsV2
	h := asHost(t, vm.CgroupsV2.Start(t, mesos))
	h.Install(vm.Package(t, version))
	h.Run(setUpByHand)
	h.awaitReady()
	const plugin = "pgrep -f '^stowage plugin'"
	h.Expect("cat /proc/$("+plugin+")/cgroup", "0::/stowage-plugins")

	w := h.startWriter("nobody")
	h.Run("kill -KILL $(" + plugin + "); stowage volume create v --size 32MiB")

	// With the memory controller, this Mesos launches no nested container, which run needs.
	h.WriteFile(agentSettings, "MESOS_ISOLATION=filesystem/linux,docker/runtime,cgroups/cpu,cgroups/devices\n")
	h.Run("systemctl restart mesos-agent")
	h.awaitReady()
	h.Expect(onVolume("v", "findmnt -no FSTYPE -M data; cat /dev/loop-control 2>&1 || true"),
		"ext4\ncat: /dev/loop-control: Operation not permitted")
	h.Expect(plugin+" | wc -l", "1")
	w.expectWriting(1)
	h.expectHealthy()

	// The plugin is no longer in the cgroup that the agent empties, and must end all the same.
	h.Run("stowage rm --yes writer; stowage volume rm --purge v data-writer-0; stowage provider rm local")
	h.Await("! " + plugin)
}
