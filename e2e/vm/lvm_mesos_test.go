package vm

import (
	"os/exec"
	"testing"
)

const (
	writerOnLVM = `kind: StatefulSet
name: writer
user: nobody
command: echo start >> data/starts; sync data/starts data; while echo line >> data/log; do sleep 1; done
volumeClaimTemplates:
  - {name: data, size: 32MiB, profile: fast}
`
	backupPolicy = `kind: BackupPolicy
name: all
volumes: ["*"]
repository: /srv/backups
passwordFile: /root/password
`
	logicalVolumes = "lvs --noheadings -o lv_name | grep -v stowage_records | wc -l"
)

// installRestic copies the host's, since Debian's is too old.
func (h host) installRestic() {
	h.t.Helper()
	restic, err := exec.LookPath("restic")
	if err != nil {
		h.t.Fatal("this test needs restic 0.18 or later on the PATH: ", err)
	}
	h.CopyIn(restic, "/usr/local/bin/restic")
}

// The plugin is in a container of Mesos' here, and each task has a copy of the host's mounts.
func TestLVMVolumesDoWhatImagesDoUnderMesos(t *testing.T) {
	h := startHost(t)
	h.installRestic()
	h.Plug(firstDisk)
	h.WriteFile("/root/group.yaml", lvmGroup)
	h.Run("stowage apply -f /root/group.yaml")
	h.Await("stowage pool ls | grep fast")
	h.Run("stowage volume create v --size 16MiB --profile fast; " + onVolume("v", "echo before > data/f"))
	file := func(volume string) string { return h.path(volume) + "/f" }
	h.apply(writerOnLVM)
	w := writer{h, h.path("data-writer-0")}
	w.expectWriting(1)

	t.Log("growth, a clone and a backup under a task")
	h.Run("stowage volume resize data-writer-0 48MiB; test $(df --output=size -m " + w.dir + " | tail -n 1) -gt 32")
	h.WriteFile("/root/password", "secret")
	h.WriteFile("/root/policy.yaml", backupPolicy)
	h.Run("stowage apply -f /root/policy.yaml --timeout 4m")
	h.Run("stowage backup create data-writer-0 --timeout 4m")
	h.Run("stowage volume create restored --from-backup data-writer-0 --timeout 4m")
	h.Run("stowage volume clone data-writer-0 cloned")
	h.Expect("stowage run --timeout 4m -v restored -v cloned -- cat restored/starts cloned/starts", "start\nstart")
	// Four volumes and their pool. The backup's copy is gone.
	h.Expect(logicalVolumes, "5")
	h.Run("stowage volume rm --purge restored cloned")

	t.Log("a revert, the trash and a repair")
	h.Run("stowage snapshot create v s; echo after > " + file("v"))
	h.Run("stowage volume revert v@s")
	h.Run("stowage volume rm v; stowage volume undelete v back; stowage volume repair back")
	h.Expect(onVolume("back", "cat data/f"), "before")

	t.Log("the plugin's death")
	h.Run("kill -KILL $(pgrep -f '^stowage plugin')")
	h.Run("stowage volume rm --purge back")
	h.Run(`stowage volume ls --trash -o json | grep -o 'vol-[0-9a-f]*' | sort -u | xargs -r stowage volume rm --purge`)
	// The member's volume and its pool are left.
	h.Await("test $(" + logicalVolumes + ") = 2")
	w.expectWriting(1)

	t.Log("a reboot")
	h.Reboot()
	w.awaitStart(2)
	h.expectHealthy()
}
