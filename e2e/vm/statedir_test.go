package vm

import (
	"testing"
)

func TestVolumesUnderTheLinuxLauncher(t *testing.T) {
	h := startHost(t)
	h.Run("useradd alice; useradd bob; stowage volume create v --size 32MiB")

	// The work directory has only links, and a task gets a bind mount through them, but none of the plugin's devices.
	h.Expect("readlink "+workDir+"/csi "+workDir+"/stowage", stateDir+"/csi\n"+stateDir+"/stowage")
	h.Expect(onVolume("v", `test ! -L data; findmnt -no FSTYPE -M data; echo root > data/root
		setpriv --reuid alice --clear-groups cat data/root; cat /dev/loop-control 2>&1 || true`),
		"ext4\nroot\ncat: /dev/loop-control: Operation not permitted")
	path := h.path("v")
	h.Expect("cat "+path+"/root", "root")
	h.Await("! findmnt -rno TARGET | grep ^" + workDir + "/")

	// Only the user of the last task gets to the volume from the host.
	readers := "for user in alice bob; do " +
		"if setpriv --reuid $user --regid $user --clear-groups cat " + path + "/root >&2; then echo $user; fi; done"
	h.Expect(readers, "")
	for _, user := range []string{"alice", "bob"} {
		h.Expect(onVolume("v", "id -un > data/"+user+"; cat data/root data/"+user, "--user", user), "root\n"+user)
		h.Expect(readers, user)
	}

	// A task's mount namespace starts with a copy of every mount, which must not keep a removed volume's device.
	w := h.startWriter("alice")
	h.Run("stowage volume rm --purge v")
	h.Await("test $(losetup --all | wc -l) = 1")
	h.Expect("ls /var/lib/stowage/pool/volumes | wc -l", "1")
	w.expectWriting(1)
	h.expectHealthy()
}

func TestATaskOutlivesThePluginAndTheAgent(t *testing.T) {
	h := startHost(t)
	w := h.startWriter("nobody")
	h.Run("kill -KILL $(pgrep -f '^stowage plugin')")
	h.Run("stowage volume create v --size 32MiB")
	w.expectWriting(1)

	h.Run("systemctl restart mesos-agent")
	h.awaitReady()
	h.Expect(storedDescriptors, "3")
	h.Expect(onVolume("v", "echo new > data/f; cat data/f"), "new")
	w.expectWriting(1)
	h.expectHealthy()
}

// The steps are those of docs/state-directory.md.
func TestResettingTheAgentKeepsTheVolumes(t *testing.T) {
	h := startHost(t)
	w := h.startWriter("nobody")
	h.Run(`systemctl stop mesos-agent
		cat /sys/fs/cgroup/freezer/mesos/*/cgroup.procs | xargs kill -KILL
		findmnt -rno TARGET | grep '^/var/lib/mesos/' | sort -r | xargs -r umount -l
		rm -rf --one-file-system /var/lib/mesos
		systemctl start mesos-agent`)
	w.awaitStart(2)
}
