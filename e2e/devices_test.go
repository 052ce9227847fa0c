package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const shelfDiskBytes = 64 << 20

// shelf is a cluster whose hosts see only the test's own loop devices.
type shelf struct {
	*testcluster.Cluster
	t     *testing.T
	dir   string
	slots map[string]*looptest.Slot
}

func startShelf(t *testing.T, slotNames ...string) shelf {
	return startShelves(t, testcluster.Options{}, slotNames...)
}

func startShelves(t *testing.T, options testcluster.Options, slotNames ...string) shelf {
	looptest.Need(t)
	s := shelf{t: t, dir: looptest.Dir(t), slots: map[string]*looptest.Slot{}}
	var all []*looptest.Slot
	for _, name := range slotNames {
		s.slots[name] = looptest.NewSlot(t)
		all = append(all, s.slots[name])
	}
	options.ServeArgs = []string{"--device-scope", looptest.Scope(all...)}
	s.Cluster = testcluster.Start(t, options)
	return s
}

func (s shelf) file(name string) string { return s.dir + "/" + name }

func (s shelf) blank(name string) string { return looptest.File(s.t, s.file(name), shelfDiskBytes) }

// devices returns the listing by slot.
func (s shelf) devices(flags ...string) map[string]deviceapi.Device {
	var listed []deviceapi.Device
	s.JSON(&listed, append([]string{"device", "ls"}, flags...)...)
	bySlot := map[string]deviceapi.Device{}
	for name, slot := range s.slots {
		if i := slices.IndexFunc(listed, func(d deviceapi.Device) bool { return d.Name == slot.Name }); i >= 0 {
			bySlot[name] = listed[i]
		}
	}
	return bySlot
}

func (s shelf) apply(spec string, flags ...string) string {
	return s.Stowage(append([]string{"apply", "-f", s.WriteFile("group.yaml", spec)}, flags...)...)
}

func (s shelf) awaitImportable(id string) {
	s.Eventually(id+" to be offered whole", func() bool {
		var volumes []cluster.Volume
		s.JSON(&volumes, "volume", "ls")
		return slices.ContainsFunc(volumes, func(v cluster.Volume) bool {
			return v.ID == id && v.Name == "" && v.Profile == "" && v.Size == shelfDiskBytes
		})
	})
}

func (s shelf) fileHolds(name, text string) bool {
	data, err := os.ReadFile(s.file(name))
	if err != nil {
		s.t.Fatal(err)
	}
	return bytes.Contains(data, []byte(text))
}

func (s shelf) wantIn(text string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestDriveGroupTakesOnlyBlankDevices(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "sfdisk", "fdisk")
	reasons := map[string]string{
		"ext4":        "Has a FileSystem",
		"mounted":     "Mounted on",
		"swap":        "Has a signature: swap",
		"partitioned": "Has GPT headers",
		"random":      "Has data in its first or last MiB",
		"readonly":    "read-only",
		"unreadable":  "Cannot be read",
	}
	s := startShelf(t, "blank1", "blank2", "later", "ext4", "mounted", "swap", "partitioned", "random", "readonly",
		"unreadable")
	looptest.Run(t, "mkfs.ext4", "-q", s.blank("ext4"))
	looptest.Run(t, "mkfs.ext4", "-q", s.blank("mounted"))
	looptest.Run(t, "mkswap", s.blank("swap"))
	looptest.Run(t, "sh", "-c", `printf 'label: gpt\n,20M\n,\n' | sfdisk -q "$0"`, s.blank("partitioned"))
	looptest.Patch(t, s.blank("random"), 0, []byte(strings.Repeat(rand.Text(), 1000)))
	for _, name := range []string{"ext4", "mounted", "swap", "partitioned", "random"} {
		s.slots[name].Attach(s.file(name), "--partscan")
	}
	looptest.Run(t, "partx", "--update", s.slots["partitioned"].Path)
	looptest.Run(t, "mount", "--mkdir", "-o", "ro", s.slots["mounted"].Path, s.dir+"/mnt")
	s.slots["readonly"].Attach(s.blank("readonly"), "--read-only")
	// Every read fails once the filesystem under the device's file has been shut down.
	looptest.Filesystem(t, s.dir+"/failing", 16<<20)
	s.slots["unreadable"].Attach(s.blank("failing/disk"))
	looptest.CutPower(t, s.dir+"/failing")
	s.slots["blank1"].Attach(s.blank("blank1"))
	s.slots["blank2"].Attach(s.blank("blank2"))
	sums := func(names ...string) (all [][sha256.Size]byte) {
		for _, name := range names {
			all = append(all, looptest.Sum(t, s.file(name)))
		}
		return all
	}
	others := []string{"ext4", "mounted", "swap", "partitioned", "random", "readonly", "failing.img"}
	before, blankBefore := sums(others...), sums("blank1")

	const all = "kind: DriveGroup\nname: bulk\ndevices: {all: true}\n"
	s.wantIn(s.apply(all, "--dry-run"), "would be created", "would claim "+s.slots["blank1"].Path,
		"would claim "+s.slots["blank2"].Path)
	if d := s.devices("--refresh")["blank1"]; !d.Available || !d.Empty || !slices.Equal(sums("blank1"), blankBefore) {
		t.Fatalf("after a dry run: %+v", d)
	}
	s.wantIn(s.apply(all), "DriveGroup bulk created")
	s.slots["later"].Attach(s.blank("later"))
	s.Eventually("a kernel event to lead to a claim", func() bool { return s.devices()["later"].ClaimedBy == "bulk" })

	devices := s.devices()
	for name := range s.slots {
		d := devices[name]
		if want, foreign := reasons[name]; d.Available || d.Host == "" || (d.ClaimedBy == "") != foreign {
			t.Errorf("%s: %+v", name, d)
		} else if foreign {
			s.wantIn(strings.Join(d.RejectedReasons, ", "), want)
		}
	}
	if got := len(devices["partitioned"].Partitions); got != 2 {
		t.Errorf("%d partitions listed, want 2", got)
	}
	s.wantIn(s.Stowage("device", "ls", "--wide"), "DEVICE ID", "TRANSPORT", "REJECT REASONS", "bulk (raw)")
	host := s.Nodes[0].Hostname
	wantRefusal(t, s.Try("device", "zap", host, s.slots["ext4"].Path), "--yes")
	wantRefusal(t, s.Try("device", "zap", host, s.slots["mounted"].Path, "--yes"), "Mounted on")
	wantRefusal(t, s.Try("device", "light", "on", devices["blank1"].ID), "has no light")
	if !slices.Equal(sums(others...), before) {
		t.Error("a device that was not claimed has changed")
	}
	s.Stowage("device", "zap", host, s.slots["partitioned"].Name, "--yes")
	s.Eventually("the zapped device to be claimed", func() bool { return s.devices()["partitioned"].ClaimedBy == "bulk" })
}

func TestVolumesOnDevicesSurviveRenumbering(t *testing.T) {
	t.Parallel()
	s := startShelf(t, "a", "b", "c")
	host := s.Nodes[0].Hostname
	s.slots["a"].Attach(s.blank("raw"))
	s.slots["b"].Attach(s.blank("pool"))
	s.wantIn(s.apply(`
kind: DriveGroup
name: whole
devices: {paths: [`+s.slots["a"].Path+`]}
---
kind: DriveGroup
name: bulk
placement: {label: storage}
devices: {size: "50M:", limit: 1}
use: pool
`), "no host meets the placement")
	s.Stowage("host", "label", "add", host, "storage")
	s.wantIn(s.Stowage("host", "ls"), "storage")
	rawID := s.devices()["a"].ID
	s.awaitImportable(rawID)
	s.Eventually("the group's pool", func() bool {
		var pools []cluster.Pool
		s.JSON(&pools, "pool", "ls")
		return slices.ContainsFunc(pools, func(p cluster.Pool) bool { return p.Profile == "bulk" && p.Free > 32<<20 })
	})
	s.Stowage("volume", "import", "raw", rawID)
	wantRefusal(t, s.Try("device", "release", host, rawID), "holds the volume")
	s.Stowage("volume", "create", "pool", "--size", "32MiB", "--profile", "bulk")
	secrets := map[string]string{"raw": rand.Text(), "pool": rand.Text()}
	for name, secret := range secrets {
		s.Stowage("run", "--volume", name+":data", "--", "sh", "-c", "echo "+secret+" >data/f && sync data/f")
		if !s.fileHolds(name, secret) {
			t.Errorf("what a task wrote to %s is not on the claimed device", name)
		}
	}
	wantRefusal(t, s.Try("device", "release", s.slots["b"].Path), "holds the volume")
	wantRefusal(t, s.Try("device", "zap", host, s.slots["b"].Path, "--yes"), "claimed")

	// As over a reboot: nothing stays mounted, the disks trade names, and a blank one takes the name in the spec.
	if s.Real {
		s.Nodes[0].StopProvider()
	} else {
		s.StopStandalone(syscall.SIGKILL)
	}
	s.Eventually("the mounts to go", func() bool { return looptest.UnmountUnder(s.Dir) == 0 })
	s.slots["a"].Detach()
	s.slots["b"].Detach()
	s.slots["a"].Attach(s.blank("stranger"))
	s.slots["b"].Attach(s.file("raw"))
	s.slots["c"].Attach(s.file("pool"))
	if s.Real {
		s.Nodes[0].StartProvider()
	} else {
		s.StartStandalone()
	}
	for name, secret := range secrets {
		s.wantIn(s.Stowage("run", "--volume", name+":data", "--", "cat", "data/f"), secret)
	}
	if d := s.devices("--refresh"); !d["a"].Available || d["b"].ClaimedBy != "whole" || d["b"].ID != rawID ||
		d["c"].ClaimedBy != "bulk" {
		t.Errorf("after renumbering: %+v", d)
	}
	var groups []status.Service
	if s.JSON(&groups, "ls", "--kind", "DriveGroup"); len(groups) != 2 || groups[0].Running != 1 || groups[1].Running != 1 {
		t.Errorf("groups: %+v", groups)
	}

	s.Stowage("rm", "bulk")
	s.wantIn(s.Stowage("run", "--volume", "pool:data", "--", "cat", "data/f"), secrets["pool"])
	s.Stowage("volume", "rm", "--purge", "raw", "--yes")
	s.awaitImportable(rawID)
	if s.fileHolds("raw", secrets["raw"]) {
		t.Error("volume rm left the tenant's bytes on the device")
	}
	s.Stowage("volume", "import", "again", rawID)
	if left := s.Stowage("run", "--volume", "again:data", "--", "ls", "-A", "data/"); left != "" {
		t.Errorf("the next tenant found %q", left)
	}
	s.Stowage("volume", "rm", "--purge", "pool", "--yes")
	s.Stowage("device", "release", host, s.slots["c"].Path)
	if d := s.devices()["c"]; !d.Available {
		t.Errorf("after its release: %+v", d)
	}
}

func TestTwoHostsThatSeeOneDiskAndOneThatIsSilent(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	s := startShelves(t, testcluster.Options{Agents: 2}, "shared")
	s.slots["shared"].Attach(s.blank("disk"))
	// The host that loses the race may say so, which fails the command.
	s.Try("apply", "-f", s.WriteFile("group.yaml", "kind: DriveGroup\nname: bulk\ndevices: {all: true}\n"))
	s.Eventually("one claim, which the other host respects", func() bool {
		var listed []deviceapi.Device
		s.JSON(&listed, "device", "ls", "--refresh")
		var reasons []string
		for _, d := range listed {
			reasons = append(reasons, d.RejectedReasons...)
		}
		slices.Sort(reasons)
		return slices.Equal(reasons, []string{"Claimed by bulk", "Has a Stowage label"})
	})
	wantRefusal(t, s.Try("device", "release", s.slots["shared"].Name), "name the host")
	s.Nodes[1].StopProvider()
	result := s.Try("device", "ls")
	s.wantIn(result.Stderr, s.Nodes[1].Hostname, "did not answer")
	s.wantIn(result.Stdout, s.Nodes[0].Hostname, s.slots["shared"].Path)
}

func TestVolumeOnADeadDiskCanBeGivenUp(t *testing.T) {
	t.Parallel()
	s := startShelf(t, "disk")
	s.slots["disk"].Attach(s.blank("disk"))
	s.apply("kind: DriveGroup\nname: bulk\ndevices: {all: true}\n")
	id := s.devices()["disk"].ID
	s.awaitImportable(id)
	s.Stowage("volume", "import", "v", id)
	s.Stowage("run", "--volume", "v:data", "--", "sh", "-c", "echo precious >data/f")
	s.Eventually("the mounts to go", func() bool { return looptest.UnmountUnder(s.Dir) == 0 })
	s.slots["disk"].Detach()
	s.Eventually("the disk to be missed", func() bool { return strings.Contains(s.Stowage("device", "ls"), "Missing") })
	wantRefusal(t, s.Try("device", "release", id), "--force")
	s.Stowage("device", "release", id, "--force")
	s.Stowage("volume", "rm", "--purge", "v", "--yes")
	s.Eventually("the volume to go", func() bool { return !strings.Contains(s.Stowage("volume", "ls"), id) })
	if !s.fileHolds("disk", "precious") {
		t.Error("the disk that was given up has lost its data")
	}
}
