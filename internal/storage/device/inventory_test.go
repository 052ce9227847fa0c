package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// plant builds a modelled machine from testdata. "[dir]" starts a directory, "name = text" is a file in it, whose
// text may be quoted, and "name -> target" a link.
func plant(t *testing.T, name string) (root string) {
	root = t.TempDir()
	data, err := os.ReadFile("testdata/" + name + ".tree")
	must(t, err)
	dir := ""
	for line := range strings.Lines("[proc/self]\nmountinfo =\n" + string(data)) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name[0] == '[' {
			dir = strings.Trim(name, "[]")
		}
		if strings.ContainsAny(name[:1], "#[") {
			continue
		}
		path := filepath.Join(root, dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(rest, "-> "); isLink {
			must(t, os.Symlink(target, path))
			continue
		}
		text := strings.TrimSpace(rest[1:])
		if strings.HasPrefix(text, `"`) {
			text, err = strconv.Unquote(text)
			must(t, err)
		}
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	return root
}

// blankProbe finds every device blank, so that any rejection comes from what the kernel says.
func blankProbe(_ context.Context, d found, how depth) result {
	r := result{depth: how, content: blockdev.Content{ZeroEnds: how == thorough}}
	r.ident, r.fault = enclosureLights(d.sysDir)
	return r
}

func modelScanner(root string) *scanner {
	return &scanner{system: system{root: root}, probe: blankProbe, patience: time.Minute, late: func() {}}
}

func verdicts(t *testing.T, s *scanner, claims ...claim.Claim) map[string]deviceapi.Device {
	devices, err := s.scan(t.Context(), claims, func(string) bool { return true })
	must(t, err)
	byName := map[string]deviceapi.Device{}
	for _, d := range devices {
		byName[d.Name] = relate(devices, claims).judge(d)
	}
	return byName
}

func TestModelledMachines(t *testing.T) {
	const lun = "naa.600a098000000000000000000000000"
	for tree, want := range map[string]map[string]string{
		"sata": {
			"sda":  "disk sata naa.5001b448b0000001: sda1: Mounted on /, sda2: In use as swap, Has partitions",
			"sda1": "part sata naa.5001b448b0000001-part1: Is a partition, Mounted on /, Has a FileSystem",
			"sda2": "part sata naa.5001b448b0000001-part2: Is a partition, In use as swap, Has a signature: swap",
			"sdb":  "disk sata naa.5000c500a0000002: ",
			"sr0":  "rom sata : Unsupported type: rom, removable",
		},
		"nvme": {
			"nvme0n1": "disk nvme eui.0025380000000001: ",
			"nvme0n2": "disk nvme eui.0025380000000002: Zoned",
			"vdb":     "disk virtio : No stable identity",
		},
		"multipath": {
			"dm-0": "mpath fc mpath-3600a0980000000000000000000000001: ",
			"sdc":  "disk fc " + lun + "1: Held by dm-0",
			"sdd":  "disk fc " + lun + "1: Held by dm-0",
			"sde":  "disk fc " + lun + "2: Shares its identity with another device",
			"sdf":  "disk fc " + lun + "2: Shares its identity with another device",
			"sdg":  "disk fc " + lun + "3: Held by dm-1",
			"dm-1": "lvm  LVM-aBcD0001: Unsupported type: lvm",
		},
		"usb": {
			"sdh": "disk usb : removable, No stable identity",
			"sdi": "disk usb Caddy_Portable_2TB_NA000004: ",
		},
		"enclosure": {
			"sdk": "disk sas naa.5000cca250000001: ",
			"sdl": "disk sas naa.5000cca250000002: Not known to be blank (offline)",
		},
	} {
		got := map[string]string{}
		for name, d := range verdicts(t, modelScanner(plant(t, tree))) {
			got[name] = fmt.Sprintf("%s %s %s: %s", d.Type, d.Transport, d.ID, strings.Join(d.RejectedReasons, ", "))
			if d.Available != (len(d.RejectedReasons) == 0) {
				t.Errorf("%s: %+v", name, d)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tree, diff)
		}
	}
}

func TestEveryFactOfADisk(t *testing.T) {
	root := plant(t, "sata")
	devices := verdicts(t, modelScanner(root))
	want := deviceapi.Device{
		Name:               "sdb",
		Path:               "/dev/sdb",
		ID:                 "naa.5000c500a0000002",
		Type:               "disk",
		Size:               4000787030016,
		Rotational:         true,
		RPM:                7200,
		DevLinks:           "/dev/disk/by-id/wwn-0x5000c500a0000002 /dev/disk/by-path/pci-0000:00:17.0-ata-2",
		Vendor:             "ATA",
		Model:              "Heavy HD4000-2AB107",
		Serial:             "ZC100002",
		WWN:                "0x5000c500a0000002",
		WWNVendorExtension: "0x5000c500a0000002",
		Transport:          "sata",
		Health:             "running",
		Empty:              true,
		Available:          true,
		Partitions:         []deviceapi.Partition{},
		RejectedReasons:    []string{},
		Refreshed:          devices["sdb"].Refreshed,
	}
	if diff := cmp.Diff(want, devices["sdb"]); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	partitions := []deviceapi.Partition{
		{Name: "sda1", Size: 460800000000, Label: "root", Filesystem: "btrfs"},
		{Name: "sda2", Size: 16 << 30, Filesystem: "swap"},
	}
	if diff := cmp.Diff(partitions, devices["sda"].Partitions); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	must(t, os.RemoveAll(root+"/run"))
	if d := verdicts(t, modelScanner(root))["sdb"]; d.ID != want.ID || d.WWN != want.WWN {
		t.Errorf("without udev: %+v", d)
	}
}

func TestOnlyIdleUnclaimedDevicesInScopeAreRead(t *testing.T) {
	s := modelScanner(plant(t, "multipath"))
	s.scope = regexp.MustCompile("^(sdc|sde|sdg|dm-1)$")
	depths := make(chan string, 10)
	s.probe = func(ctx context.Context, d found, how depth) result {
		depths <- fmt.Sprint(d.Name, ":", how)
		return blankProbe(ctx, d, how)
	}
	devices := verdicts(t, s, claim.Claim{DeviceID: "naa.600a0980000000000000000000000003", Group: "bulk"})
	close(depths)
	got := map[string]bool{}
	for d := range depths {
		got[d] = true
	}
	want := map[string]bool{
		fmt.Sprint("sdc:", unopened):  true,
		fmt.Sprint("sde:", thorough):  true,
		fmt.Sprint("sdg:", labelOnly): true,
		fmt.Sprint("dm-1:", unopened): true,
	}
	if diff := cmp.Diff(want, got); diff != "" || devices["dm-1"].RejectedReasons[0] != "Part of the claimed device sdg" {
		t.Errorf("%s\n%v", diff, devices["dm-1"].RejectedReasons)
	}
	if byDefault := (system{}); byDefault.inScope("loop0") || !byDefault.inScope("sda") {
		t.Error("with no scope, loop devices alone must be out of it")
	}
}

func TestHungOrFailingProbeMeansUnknown(t *testing.T) {
	root := plant(t, "multipath")
	synctest.Test(t, func(t *testing.T) {
		s := modelScanner(root)
		var stuck, late atomic.Int32
		answer := make(chan struct{})
		s.late = func() { late.Add(1) }
		s.probe = func(ctx context.Context, d found, how depth) result {
			r := blankProbe(ctx, d, how)
			switch d.Name {
			case "dm-0":
				stuck.Add(1)
				<-answer
			case "sde":
				r.err = errors.New("input/output error")
			}
			return r
		}
		for range 3 {
			devices := verdicts(t, s)
			wantReason(t, devices["dm-0"], "Does not answer")
			wantReason(t, devices["sde"], "Cannot be read: input/output error")
		}
		if stuck.Load() != 1 {
			t.Errorf("%d probes are stuck on one device", stuck.Load())
		}
		time.Sleep(time.Second)
		close(answer)
		synctest.Wait()
		if late.Load() != 1 || !verdicts(t, s)["dm-0"].Available {
			t.Error("the late answer went unnoticed")
		}
	})
}

func TestLights(t *testing.T) {
	tools := t.TempDir()
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	tool := func(name, script string) {
		must(t, os.WriteFile(tools+"/"+name, []byte("#!/bin/sh\necho \"$*\" >>$0.calls\n"+script+"\n"), 0o755))
	}
	// From the start, so that a real one is never run.
	tool("ledctl", "exit 1")
	tool("lsmcli", "exit 1")
	s := modelScanner(plant(t, "enclosure"))
	devices, err := s.list()
	must(t, err)
	disk := devices[0]
	try := func(light string, on bool, want string) {
		t.Helper()
		message, err := switchLight(t.Context(), disk, deviceapi.Light{Light: light, On: on})
		if got := fmt.Sprint(message, err); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	try(deviceapi.Ident, true, "ident light of /dev/sdk is on")
	if got := verdicts(t, s); got["sdk"].Ident != on || got["sdk"].Fault != off || got["sdl"].Ident != off ||
		got["sdl"].Fault != on {
		t.Errorf("lights: %+v", got)
	}
	try(deviceapi.Ident, false, "ident light of /dev/sdk is off")

	// This enclosure takes a write and ignores it.
	slot := enclosureSlot(disk.sysDir)
	must(t, os.WriteFile(slot+"/fault", []byte("12"), 0o644))
	try(deviceapi.Fault, false, "is still on")

	must(t, os.Remove(slot))
	try(deviceapi.Ident, true, "has no light")
	tool("ledctl", "")
	try(deviceapi.Ident, true, "no state could be read back")
	tool("lsmcli",
		`printf 'Path | /dev/sdk\nLED Status | IDENT_OFF,FAULT_ON\nPath | /dev/sdl\nLED Status | IDENT_ON,FAULT_OFF\n'`)
	try(deviceapi.Fault, true, "fault light of /dev/sdk is on")
	try(deviceapi.Ident, true, "is still off")
	tool("ledctl", "echo 'slot: 1 led state: LOCATE device: /dev/sdk'")
	try(deviceapi.Ident, true, "ident light of /dev/sdk is on")
	for name, want := range map[string]string{"ledctl": "--listed-only locate=/dev/sdk\n", "lsmcli": "local-disk-fault-led-on --path /dev/sdk\n"} {
		if calls, _ := os.ReadFile(tools + "/" + name + ".calls"); !strings.Contains(string(calls), want) {
			t.Errorf("%s was called with:\n%s", name, calls)
		}
	}
}

func TestEventsNameTheirDisk(t *testing.T) {
	for message, want := range map[string]string{
		"add@/x\x00DEVPATH=/devices/virtual/block/loop3\x00SUBSYSTEM=block\x00DEVTYPE=disk":        "loop3",
		"libudev\x00\xfe\xed\x00SUBSYSTEM=block\x00DEVPATH=/d/block/sda/sda1\x00DEVTYPE=partition": "sda",
		"add@/x\x00DEVPATH=/devices/virtual/net/veth0\x00SUBSYSTEM=net":                            "",
	} {
		if got := parseEvent([]byte(message)); got != want {
			t.Errorf("%q: got %q, want %q", message, got, want)
		}
	}
}

func FuzzSystemOutput(f *testing.F) {
	f.Add("S:disk/by-id/x\nE:ID_MODEL_ENC=a\\x20b\n")
	f.Add("DEVPATH=/a/b\x00SUBSYSTEM=block\x00DEVTYPE=partition")
	f.Add("led state: LOCATE /dev/sda IDENT_ON")
	f.Fuzz(func(t *testing.T, noise string) {
		// Whatever comes first, the answer that follows it is read.
		if r := parseUdev(noise + "\nS:disk/by-id/last\nE:ID_WWN=0x5\n"); r.wwn != "0x5" ||
			!slices.Contains(r.links, "/dev/disk/by-id/last") {
			t.Errorf("udev's record is %+v", r)
		}
		if name := parseEvent([]byte(noise + "\x00SUBSYSTEM=block\x00DEVPATH=/block/sdb/sdb1\x00DEVTYPE=partition")); name != "sdb" {
			t.Errorf("the event is for %q", name)
		}
		if state := parseLsmcli(noise+"\nPath | /dev/sdb\nLED Status | IDENT_ON", "/dev/sdb",
			deviceapi.Ident); state != on &&
			!strings.Contains(noise, "/dev/sdb") {
			t.Errorf("lsmcli's light is %q", state)
		}
		if state := parseLedctl("led state: LOCATE\n"+noise, "locate"); state != on {
			t.Errorf("ledctl's light is %q", state)
		}
	})
}
