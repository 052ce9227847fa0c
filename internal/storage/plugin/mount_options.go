package plugin

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// mountOptions are a profile's mount flags as the kernel takes them.
type mountOptions struct {
	flags uintptr
	// data is the filesystem's own options.
	data string
}

func (o mountOptions) readOnly() bool { return o.flags&unix.MS_RDONLY != 0 }

const ownerFlags = unix.MS_NOSUID | unix.MS_NODEV

// genericOptions are those that mount(8) reads itself, with the meaning that it gives them.
var genericOptions = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS}, "dirsync": {set: unix.MS_DIRSYNC},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"relatime": {set: unix.MS_RELATIME}, "norelatime": {clear: unix.MS_RELATIME},
	"strictatime": {set: unix.MS_STRICTATIME}, "nostrictatime": {clear: unix.MS_STRICTATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"nosymfollow": {set: unix.MS_NOSYMFOLLOW}, "symfollow": {clear: unix.MS_NOSYMFOLLOW},
	"iversion": {set: unix.MS_I_VERSION}, "noiversion": {clear: unix.MS_I_VERSION},
	"silent": {set: unix.MS_SILENT}, "loud": {clear: unix.MS_SILENT},
	"user": {set: ownerFlags | unix.MS_NOEXEC}, "users": {set: ownerFlags | unix.MS_NOEXEC},
	"owner": {set: ownerFlags}, "group": {set: ownerFlags},
}

var (
	// An option ends at a comma, unless that is quoted, as in an SELinux context.
	mountOption = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)
	// fstabOption matches those that mount(8) keeps from the kernel, and that change nothing about one mount.
	fstabOption = regexp.MustCompile(`^(defaults|(no)?auto|nofail|_netdev|no(users?|owner|group|mand)|comment=.*|[xX]-.*)$`)
	// otherOperation matches those with which mount(8) does something else than mount a device on a directory.
	otherOperation = regexp.MustCompile(`^(remount|move|r?(bind|shared|slave|private|unbindable)|` +
		`loop|offset|sizelimit|encryption|u?helper|verity\..*|[xX]-mount\..*)(=|$)`)
)

// parseMountOptions leaves the options that it does not know to the filesystem, as mount(8) does.
func parseMountOptions(mountFlags []string) (o mountOptions, _ error) {
	var data []string
	for _, option := range mountOption.FindAllString(strings.Join(mountFlags, ","), -1) {
		switch generic, isGeneric := genericOptions[option]; {
		case isGeneric:
			o.flags = o.flags&^generic.clear | generic.set
		case otherOperation.MatchString(option):
			return o, fmt.Errorf("the mount flag %.80q is not supported: a volume is its whole device, mounted once",
				option)
		case strings.HasPrefix(option, "-") || !strings.Contains(option, `"`) && strings.ContainsAny(option, " \t\n"):
			return o, fmt.Errorf(
				"the mount flag %.80q is not an option like noatime: give what follows mount -o, with no space", option)
		case !fstabOption.MatchString(option):
			data = append(data, option)
		}
	}
	o.data = strings.Join(data, ",")
	return o, nil
}
