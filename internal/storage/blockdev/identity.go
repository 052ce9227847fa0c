package blockdev

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrMissing means that a device is not where it was last seen.
var ErrMissing = errors.New("the device is missing")

// Hardware is what a device says of itself.
type Hardware struct{ Vendor, Model, Serial, WWID string }

// ReadHardware reads a whole device's sysfs directory.
func ReadHardware(sysDir string) Hardware {
	first := func(names ...string) string {
		for _, name := range names {
			if value := Attribute(sysDir, name); value != "" {
				return value
			}
		}
		return ""
	}
	h := Hardware{
		Vendor: first("device/vendor"),
		Model:  first("device/model", "device/name"),
		Serial: first("device/serial", "serial"),
		WWID:   first("wwid", "device/wwid"),
	}
	if h.Serial == "" {
		// SCSI's unit serial number page has a header of four bytes.
		if page, _ := os.ReadFile(sysDir + "/device/vpd_pg80"); len(page) > 4 {
			h.Serial = strings.Trim(string(page[4:]), " \x00")
		}
	}
	return h
}

var unsafeInID = regexp.MustCompile(`[^A-Za-z0-9.-]+`)

// Identity returns a name for a whole device that renumbering does not change, or nothing if it has none.
// It comes from sysfs alone, so that it is the same with and without udev.
func Identity(sysDir string) string {
	clean := func(s string) string {
		return strings.Trim(unsafeInID.ReplaceAllString(strings.ReplaceAll(s, `\0`, ""), "_"), "_")
	}
	if file := BackingFile(sysDir); file != "" {
		sum := sha256.Sum256([]byte(file + "\x00" + Attribute(sysDir, "loop/offset")))
		return fmt.Sprintf("loop-%s-%x", clean(filepath.Base(file)), sum[:6])
	}
	if id := cmp.Or(Attribute(sysDir, "dm/uuid"), Attribute(sysDir, "md/uuid")); id != "" {
		return clean(id)
	}
	switch h := ReadHardware(sysDir); {
	case h.WWID != "":
		return clean(h.WWID)
	case clean(h.Serial) != "":
		return clean(h.Vendor + " " + h.Model + " " + h.Serial)
	}
	return ""
}

// Access says how to open a device.
type Access int

const (
	// Shared only keeps the device's name and number from passing to another device.
	Shared Access = unix.O_RDONLY
	// Writable is for the label alone, and works while something other than a mount holds the device.
	Writable Access = unix.O_RDWR
	// Exclusive is for writing. It fails with EBUSY if the device or a partition is mounted, swapped on or held.
	Exclusive Access = unix.O_RDWR | unix.O_EXCL
)

// Open opens the device with a kernel name, provided that it has the identity and size.
func Open(name, identity string, bytes int64, access Access) (*os.File, error) {
	missing := fmt.Errorf("%s: %w", identity, ErrMissing)
	// Check the identity before opening, so that another device is not even opened. The check after opening is the one
	// that cannot race.
	if name == "" || Identity("/sys/class/block/"+name) != identity {
		return nil, missing
	}
	f, err := os.OpenFile(Node(name), int(access), 0)
	if err != nil {
		return nil, err
	}
	number, numberErr := Number(f)
	size, sizeErr := Size(f)
	switch err = errors.Join(numberErr, sizeErr); {
	case err != nil:
	case Identity(SysDir(number)) != identity:
		err = missing
	case size != bytes:
		err = fmt.Errorf("%s has %d bytes, not the %d that it had", identity, size, bytes)
	default:
		return f, nil
	}
	f.Close()
	return nil, err
}

// Node returns the path of the device with a kernel name.
func Node(name string) string { return "/dev/" + strings.ReplaceAll(name, "!", "/") }
