package vm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// withoutNFSRule saves seconds for each new device, which nfsrahead spends looking for its NFS mount.
const withoutNFSRule = "ln -s /dev/null /etc/udev/rules.d/99-nfs.rules; udevadm control --reload"

func startForLVM(t *testing.T) *vm.Machine {
	m := vm.Start(t)
	m.Run(withoutNFSRule)
	return m
}

func TestLVMBackend(t *testing.T) {
	for name, pattern := range map[string]string{
		"own":    "^TestLVM",
		"thin":   "^TestBackend/^thin-",
		"thick":  "^TestBackend/^thick-",
		"sanity": "^TestSanity/^(thin|thick)-",
	} {
		t.Run(name, func(t *testing.T) {
			t.Log(startForLVM(t).GoTest("./internal/storage/plugin", "-lvm", "-test.run="+pattern))
		})
	}
}

const (
	standaloneDir  = "/var/lib/stowage/standalone"
	standaloneUnit = `[Service]
ExecStart=/usr/local/bin/stowage standalone
Environment=HOME=/root
KillMode=mixed
TimeoutStopSec=4min

[Install]
WantedBy=multi-user.target
`
	// The provider is given a share of the volume group data.
	providerOnLVM = `{"type": "org.apache.mesos.rp.local.storage", "name": "local",
 "default_reservations": [{"type": "DYNAMIC", "role": "storage"}],
 "storage": {"plugin": {"type": "io.stowage.local", "name": "local", "containers": [{
  "services": ["CONTROLLER_SERVICE", "NODE_SERVICE"],
  "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}, {"name": "mem", "type": "SCALAR", "scalar": {"value": 128}}],
  "command": {"shell": false, "value": "/usr/local/bin/stowage",
   "arguments": ["stowage", "plugin", "--pool", "/var/lib/stowage/pool", "--volume-group", "data", "--capacity", "256MiB"]}}]}}}`
	lvmGroup = `kind: DriveGroup
name: fast
devices: {size: "200MiB:300MiB"}
use: lvm
`
	// The member counts on a volume in each volume group, and says outside them how far it has come.
	counterOnLVM = `kind: StatefulSet
name: counter
command: >-
  touch fast/log share/log; sync fast share || exit; n=$(wc -l < fast/log); sed -i "$((n + 1)),\$d" share/log;
  while n=$((n + 1)); echo $n >> share/log && sync share/log && echo $n >> fast/log && sync fast/log;
  do echo $n >> /run/flushed; sleep 1; done; exit 1
volumeClaimTemplates:
  - {name: fast, size: 32MiB, profile: fast}
  - {name: share, size: 32MiB}
`
	// theirs describes someone else's logical volumes: a thick one, and a thin one in a pool of its own.
	theirs = `lvchange -ay data/thick data/thin; sha256sum /dev/data/thick /dev/data/thin; lvchange -an data/thick data/thin data/pool
		lvs -a --segments -o lv_name,lv_uuid,lv_size,lv_tags,seg_le_ranges --select 'lv_name !~ stowage_' data | sed 's,/dev/sd.,,; s/  */ /g'`
)

var (
	firstDisk  = vm.Disk{Serial: "first", Size: 256 << 20}
	secondDisk = vm.Disk{Serial: "second", Size: 256 << 20}
)

// startStandalone needs no Mesos. The script runs before Stowage first starts.
func startStandalone(t *testing.T, script string, disks ...vm.Disk) host {
	h := startWith(t)
	h.Run(withoutNFSRule)
	for _, d := range disks {
		h.Plug(d)
	}
	h.InstallProgram("./cmd/stowage")
	h.WriteFile("/etc/systemd/system/standalone.service", standaloneUnit)
	h.WriteFile("/root/group.yaml", lvmGroup)
	h.Run(script + "\nsystemctl enable --now standalone")
	h.Await("stowage pool ls | grep default")
	h.Run("stowage apply -f /root/group.yaml; sync")
	h.Await("stowage pool ls | grep fast")
	return h
}

// diskUnder returns the one disk of the drive group that a mounted volume needs.
func (h host) diskUnder(volume string) vm.Disk {
	h.t.Helper()
	name := h.Run(fmt.Sprintf("lsblk --inverse --list --output NAME $(findmnt --first-only --noheadings --output SOURCE %s) | grep ^sd | sort -u",
		h.path(volume)))
	for _, d := range []vm.Disk{firstDisk, secondDisk} {
		if h.KernelName(d) == name {
			return d
		}
	}
	h.t.Fatalf("%s is on %q", volume, name)
	return vm.Disk{}
}

func TestLVMSetComesThroughRebootPowerCutsAndALostDisk(t *testing.T) {
	shared := vm.Disk{Serial: "shared", Size: 512 << 20, SectorSize: 4096}
	h := startStandalone(t, fmt.Sprintf(`vgcreate data %s; lvcreate -n thick -L 4m data; lvcreate -n thin -V 4m -L 8m -T data/pool
		for lv in thick thin; do dd if=/dev/urandom of=/dev/data/$lv bs=1M count=4 conv=fsync; done; (%s) >/root/theirs
		mkdir -p %[3]s/config/providers; echo %[4]s >%[3]s/config/providers/local.json`,
		shared.Path(), theirs, standaloneDir, vm.Quote(providerOnLVM)), firstDisk, secondDisk, shared)
	h.apply(counterOnLVM)
	h.Run("stowage volume create other --size 32MiB --profile fast; " + onVolume("other", "echo kept > data/f; sync data/f data"))
	logs := []string{h.path("fast-counter-0") + "/log", h.path("share-counter-0") + "/log"}
	const lastFlushed = "tail -n 1 /run/flushed"

	t.Log("the loss and return of disks")
	lost := h.diskUnder("fast-counter-0")
	if h.diskUnder("other") == lost {
		t.Fatal("both volumes are on one disk")
	}
	h.Await("test -s /run/flushed")
	h.Unplug(lost)
	doctor := h.Await("(stowage doctor || true) | grep 'fast-counter-0.*lacks the disk.*" + lost.Serial + "'; stowage doctor || true")
	if t.Log(doctor); strings.Contains(doctor, "volume other") || strings.Contains(doctor, "share-counter-0") {
		t.Error("doctor blames a volume that does not need the disk")
	}
	h.Expect(onVolume("other", "echo more >> data/f; sync data/f; cat data/f"), "kept\nmore")
	h.Unplug(shared)
	flushed := h.Run(lastFlushed + "; rm /run/flushed")
	h.Plug(shared)
	h.Plug(lost)
	h.expectCounted(flushed, logs)

	t.Log("a reboot")
	flushed = h.Run(lastFlushed)
	h.Reboot()
	h.expectCounted(flushed, logs)

	tenants := []*tenant{{name: "a", flags: "--profile fast"}, {name: "b"}}
	for cut := range *cuts {
		cutPower := h.load(tenants)
		time.Sleep(5*time.Second + rand.N(20*time.Second))
		flushed = h.Run(lastFlushed)
		cutPower()
		h.PowerOn()
		h.expectCounted(flushed, logs)

		volumes := h.expectVolumes(tenants, "fast-counter-0 in-use", "share-counter-0 in-use", "other available")
		h.Await(fmt.Sprintf("test $(lvs --noheadings -o lv_name | grep -c 'stowage_vol\\|stowage_scratch') = %d", len(volumes)))
		t.Logf("cut %d kept the count of %s, and the volumes %v", cut+1, flushed, volumes)
	}
	h.Expect(onVolume("other", "cat data/f"), "kept\nmore")
	h.Run("diff /root/theirs <(" + theirs + ")")
}

func TestLVMDisksAreAdoptedAndReleased(t *testing.T) {
	h := startStandalone(t, "", firstDisk, secondDisk)
	h.Run("stowage volume create moved --size 32MiB; " + onVolume("moved", "echo kept > data/f"))
	h.Run("stowage volume move moved --to node1 --profile fast")
	h.Run("stowage volume create doomed --size 32MiB --profile fast; " + onVolume("doomed", "true"))
	h.Run("stowage snapshot create moved before")
	h.Expect(onVolume("moved", "cat data/f"), "kept")
	kept, lost := h.diskUnder("moved"), h.diskUnder("doomed")

	t.Log("another host, as far as Stowage can tell")
	h.Run("systemctl stop standalone; rm -r --one-file-system " + standaloneDir + "; systemctl start standalone")
	h.Await("stowage pool ls | grep default")
	h.Run("stowage device adopt node1 " + kept.Path() + "; stowage device adopt node1 " + lost.Path())
	h.Await("stowage volume ls | grep 'moved.*available'; stowage volume ls | grep 'doomed.*available'")
	h.Expect(onVolume("moved", "cat data/f"), "kept")
	h.Run(onVolume("doomed", "true") + "; stowage snapshot ls moved | grep before; ! stowage device release " + kept.Path())

	t.Log("a disk that never comes back")
	h.Unplug(lost)
	id := h.Await(`(stowage device ls --wide || true) | grep Missing | grep -o '[^ ]*` + lost.Serial + `[^ ]*' | head -n 1`)
	h.Run("! stowage device release " + id)
	h.Run("stowage device release --force " + id + "; stowage volume rm --purge doomed")
	h.Await("stowage volume create new --size 32MiB --profile fast")
	h.Expect(onVolume("moved", "cat data/f"), "kept")

	h.Run("stowage volume rm --purge moved new; stowage device release " + kept.Path())
	h.Expect("vgs; cmp -n 1M /dev/zero "+kept.Path(), "")
}

var lvmRounds = flag.Int("lvm-rounds", 0, "how many rounds the benchmarks of LVM make; with 0 they do not run")

func TestLVMSpeed(t *testing.T) {
	if *lvmRounds == 0 {
		t.Skip("skipped, because it needs a VM and takes long: give -lvm-rounds")
	}
	m := startForLVM(t)
	group, bare := vm.Disk{Serial: "group", Size: 2 << 30}, vm.Disk{Serial: "bare", Size: 2 << 30}
	m.Plug(group)
	m.Plug(bare)
	t.Log(m.GoTest("./internal/storage/plugin", "-lvm", "-blank-disks="+group.Path()+","+bare.Path(),
		"-test.run=^$", "-test.bench=^BenchmarkLVM", fmt.Sprintf("-test.benchtime=%dx", *lvmRounds)))
}
