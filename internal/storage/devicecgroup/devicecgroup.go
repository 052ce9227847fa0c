// Package devicecgroup gives the built-in plugin its devices on an agent that isolates them.
//
// With cgroups/all or cgroups/devices, Mesos allows a container no loop device and no disk. A container cannot ask for
// more, and the agent's --allowed_devices would give the disks to every task. So the plugin moves itself out of the
// device cgroup of its own container. Limits that anything else has set, such as systemd or Docker, are left alone.
package devicecgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	controller = "devices"
	// containerSuffix ends the ID of a plugin's container, after which Mesos names its cgroups.
	containerSuffix = "_SERVICE"
	// refuge is where plugins go under cgroups v2. It is outside Mesos' own tree, in which the agent
	// destroys each cgroup that it does not know.
	refuge = "stowage-plugins"
)

// process is what Leave needs to know of its own.
type process struct {
	pid     int
	cgroups []procfs.Cgroup
	mounts  []*mountinfo.Info
	// denied means that a device could not be opened. Under cgroups v2 nothing else shows a limit.
	denied bool
	// followParent makes the process end when its parent does.
	followParent func() error
}

// Leave takes this process out of the device limits of its plugin container, if it is in one.
// It returns the directory of the cgroup that the process went to, or "".
func Leave() (string, error) {
	self, err := procfs.Self()
	if err != nil {
		return "", err
	}
	p := process{pid: os.Getpid(), followParent: func() error {
		return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
	}}
	if p.cgroups, err = self.Cgroups(); errors.Is(err, os.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if p.mounts, err = mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2")); err != nil {
		return "", err
	}
	control, err := os.Open("/dev/loop-control")
	if p.denied = errors.Is(err, unix.EPERM); err == nil {
		_ = control.Close()
	}
	return p.leave()
}

func (p process) leave() (dir string, err error) {
	v1 := slices.IndexFunc(p.cgroups, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, controller) })
	v2 := slices.IndexFunc(p.cgroups, func(c procfs.Cgroup) bool { return c.HierarchyID == 0 })
	switch {
	case v1 >= 0 && isPluginContainer(p.cgroups[v1].Path):
		// The other controllers have hierarchies of their own, so the agent still limits and ends the process.
		dir, err = p.locate(path.Dir(p.cgroups[v1].Path), func(m *mountinfo.Info) bool {
			return slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		})
	case v1 < 0 && v2 >= 0 && p.denied && isPluginContainer(strings.TrimSuffix(p.cgroups[v2].Path, "/leaf")):
		dir, err = p.makeRefuge()
	default:
		return "", nil
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(p.pid)), 0o644)
	}
	if err != nil {
		return "", fmt.Errorf("the agent allows this container no loop device or disk, and the plugin cannot leave "+
			"its device cgroup: %w; run the plugin as root, or as a service of its own, named under endpoints", err)
	}
	return dir, nil
}

func isPluginContainer(cgroup string) bool { return strings.HasSuffix(cgroup, containerSuffix) }

// makeRefuge prepares to leave the container's only cgroup. The agent ends a container by killing what is in that
// cgroup, which still includes the plugin's parent.
func (p process) makeRefuge() (string, error) {
	top, err := p.locate("/", func(m *mountinfo.Info) bool { return m.FSType == "cgroup2" })
	if err != nil {
		return "", err
	}
	dir := filepath.Join(top, refuge)
	return dir, errors.Join(os.MkdirAll(dir, 0o755), p.followParent())
}

// locate returns the directory of a cgroup, in the first mount of its hierarchy that shows it.
func (p process) locate(cgroup string, inHierarchy func(*mountinfo.Info) bool) (string, error) {
	for _, m := range p.mounts {
		if below, err := filepath.Rel(m.Root, cgroup); err == nil && filepath.IsLocal(below) && inHierarchy(m) {
			return filepath.Join(m.Mountpoint, below), nil
		}
	}
	return "", fmt.Errorf("the cgroup %s is not mounted", cgroup)
}
