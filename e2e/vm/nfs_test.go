package vm

import (
	"fmt"
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

const nfsServer = `kind: NFS
name: shared
port: 31049
gracePeriod: 60s
minReadySeconds: 0
exports:
  - volume: media
    size: 64MiB
    clients:
      - {addresses: [10.9.0.0/16], access: rw, squash: none}
`

// nfsClient makes a network namespace, which has a kernel NFS client of its own. It returns the command that mounts
// the export there, out of the host's sight, and runs a script in it.
func (h host) nfsClient(number int, script string) string {
	h.t.Helper()
	h.Run(fmt.Sprintf(`ip netns add client%[1]d
		ip link add client%[1]d type veth peer eth0 netns client%[1]d
		ip address add 10.9.%[1]d.1/24 dev client%[1]d; ip link set client%[1]d up
		ip -n client%[1]d address add 10.9.%[1]d.2/24 dev eth0; ip -n client%[1]d link set eth0 up`, number))
	return fmt.Sprintf("ip netns exec client%d unshare --uts bash -ec %s", number, vm.Quote(fmt.Sprintf(
		"hostname client%[1]d; mount -t nfs4 -o vers=4.1,port=31049 10.9.%[1]d.1:/media /mnt; cd /mnt; %s", number, script)))
}

func TestAKernelNFSClientKeepsItsLockThroughKillsOfTheServer(t *testing.T) {
	h := startHost(t)
	h.apply(nfsServer)
	log := h.path("media") + "/log"

	// The kernel fails a write through a descriptor whose lock it could not reclaim.
	holder := h.nfsClient(1, `exec 9>>log; flock 9
		for ((n = 1; ; n++)); do echo $n >&9; sync log; [ ! -e /run/enough ] || break; sleep 0.5; done; echo $n >/run/written`)
	rival := h.nfsClient(2, `flock --nonblock --conflict-exit-code 0 log echo got it; cd /; umount /mnt`)
	h.WriteFile("/root/holder", holder)
	h.Run("systemd-run --unit holder bash /root/holder")
	expectLockedAndWriting := func() {
		t.Helper()
		lines := h.Await("wc -l < " + log)
		h.Await(fmt.Sprintf("! systemctl is-active holder || test $(wc -l < %s) -gt $((%s + 2))", log, lines))
		h.Run("systemctl status holder")
		h.Expect(rival, "")
	}
	expectLockedAndWriting()

	// First Ganesha alone, then its whole task.
	for _, victim := range []string{"$ganesha", "$(ps -o ppid= $ganesha)"} {
		old := h.Run("ganesha=$(pgrep -x ganesha.nfsd); kill -KILL " + victim + "; echo $ganesha")
		h.Await("test ! -e /proc/" + old)
		expectLockedAndWriting()
	}

	h.Run("touch /run/enough")
	written := h.Await("! systemctl -q is-active holder && cat /run/written")
	h.Run("seq " + written + " | cmp - " + log)
	h.Expect(rival, "got it")
	h.expectHealthy()
}
