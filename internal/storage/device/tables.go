package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

// tables are the kernel's lists of what is in use.
type tables struct {
	// mounts is by device number and, since btrfs reports a number of its own, by node.
	mounts map[string]*mountinfo.Info
	// bound, swaps and loops are by node.
	bound, loops map[string]string
	swaps        map[string]bool
}

func (s system) readTables() (tables, error) {
	t := tables{map[string]*mountinfo.Info{}, map[string]string{}, map[string]string{}, map[string]bool{}}
	f, err := os.Open(s.root + "/proc/self/mountinfo")
	if err != nil {
		return t, err
	}
	defer f.Close()
	mounts, err := mountinfo.GetMountsFromReader(f, nil)
	if err != nil {
		return t, fmt.Errorf("read the mount table: %w", err)
	}
	for _, m := range mounts {
		if m.FSType == "devtmpfs" {
			t.bound["/dev"+m.Root] = m.Mountpoint
		}
		for _, key := range []string{fmt.Sprintf("%d:%d", m.Major, m.Minor), m.Source} {
			if t.mounts[key] == nil {
				t.mounts[key] = m
			}
		}
	}
	swaps, err := os.ReadFile(s.root + "/proc/swaps")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return t, err
	}
	for line := range strings.Lines(string(swaps)) {
		node, _, _ := strings.Cut(line, " ")
		t.swaps[node] = true
	}
	// A loop device does not count among the holders of the device behind it.
	for _, name := range names(s.root + "/sys/block") {
		if strings.HasPrefix(name, "loop") {
			t.loops[blockdev.BackingFile(s.root+"/sys/block/"+name)] = name
		}
	}
	return t, nil
}

// ourMountPoint matches where Stowage mounts a raw device's volume or a pool.
var ourMountPoint = regexp.MustCompile(`/mounts/|/[0-9a-f-]{36}(/pool)?$`)

// describe adds to a device how it is used.
func (t tables) describe(d *found) {
	mount := t.mounts[d.number]
	if bySource := t.mounts[d.Path]; mount == nil && bySource != nil && bySource.Major == 0 {
		mount = bySource
	}
	if mount != nil {
		d.Mountpoint, d.Filesystem = mount.Mountpoint, mount.FSType
		d.uses = append(d.uses, "Mounted on "+mount.Mountpoint)
	}
	if at := t.bound[d.Path]; at != "" {
		d.uses = append(d.uses, "Bound to "+at)
	}
	if t.swaps[d.Path] {
		d.Filesystem = "swap"
		d.uses = append(d.uses, "In use as swap")
	}
	if loop := t.loops[d.Path]; loop != "" {
		d.holders = append(d.holders, loop)
	}
	if len(d.holders) > 0 {
		d.uses = append(d.uses, "Held by "+strings.Join(d.holders, " and "))
	}
	d.mayBeLeftOver = ourMountPoint.MatchString(d.Mountpoint) || ourMountPoint.MatchString(t.bound[d.Path]) ||
		t.loops[d.Path] != "" || d.isHeldByOurVolumes()
}

// udevRecord is what udev's database has of one device. It adds to sysfs, and never makes a device available.
type udevRecord struct {
	links                   []string
	vendor, model, serial   string
	wwn, wwnWithExtension   string
	fsType, fsUUID, fsLabel string
}

func readUdev(path string) udevRecord {
	data, _ := os.ReadFile(path)
	return parseUdev(string(data))
}

func parseUdev(text string) (r udevRecord) {
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if link, ok := strings.CutPrefix(line, "S:"); ok {
			r.links = append(r.links, "/dev/"+link)
		}
		switch key, value, _ := strings.Cut(line, "="); key {
		case "E:ID_VENDOR":
			r.vendor = value
		case "E:ID_MODEL_ENC":
			decoded, _ := strconv.Unquote(`"` + value + `"`)
			r.model = strings.TrimSpace(decoded)
		case "E:ID_SERIAL_SHORT":
			r.serial = value
		case "E:ID_WWN":
			r.wwn = value
		case "E:ID_WWN_WITH_EXTENSION":
			r.wwnWithExtension = value
		case "E:ID_FS_TYPE":
			r.fsType = value
		case "E:ID_FS_UUID":
			r.fsUUID = value
		case "E:ID_FS_LABEL":
			r.fsLabel = value
		}
	}
	return r
}
