package mountdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// footprint is how a process's use of one volume can be recognised.
type footprint struct {
	id string
	// root is the volume's top directory, or its device file. It is zero while the volume is not mounted.
	root fileID
	// wholeDevice means that every file on root's device is in the volume.
	wholeDevice bool
	// path is the mounted target without links, and linkSuffix how a link to it ends, whichever work directory it goes
	// through.
	path, linkSuffix string
}

type fileID struct{ device, inode uint64 }

// Users finds the processes that have a file or directory of a volume open. It also finds those in
// whose Mesos sandbox the volume is: such a task may have nothing open now, and write again in a second.
func (d Dir) Users(ids []string) (map[string][]string, error) {
	footprints, err := d.footprints(ids)
	if err != nil {
		return nil, err
	}
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	users := map[string][]string{}
	for _, process := range processes {
		if process.PID == os.Getpid() {
			continue
		}
		reach, err := reachOf(process)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrPermission) {
			// Skip a process that has ended or that this user cannot examine. The latter is no task of an agent that
			// runs as this user.
			continue
		} else if err != nil {
			return nil, fmt.Errorf("looking at process %d: %w", process.PID, err)
		}
		for _, volume := range footprints {
			if reach.touches(volume) {
				command, _ := process.Comm()
				users[volume.id] = append(users[volume.id], fmt.Sprintf("process %d (%s)", process.PID, command))
			}
		}
	}
	return users, nil
}

func (d Dir) footprints(ids []string) ([]footprint, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	wholeDevices := map[string]bool{}
	for _, mount := range mounts {
		wholeDevices[mount.Mountpoint] = mount.Root == "/"
	}
	footprints := make([]footprint, len(ids))
	for i, id := range ids {
		_, target := d.Paths(id)
		f := footprint{id: id, linkSuffix: strings.TrimPrefix(target, filepath.Dir(filepath.Dir(string(d))))}
		f.root.device, f.root.inode, err = d.Inspect(id)
		if errors.Is(err, ErrFailed) {
			// Match by path alone, since a failed filesystem answers no stat.
			f.path, err = filepath.EvalSymlinks(filepath.Dir(target))
			f.path = filepath.Join(f.path, targetName)
		} else if err == nil && f.root.inode != 0 {
			f.path, err = filepath.EvalSymlinks(target)
		}
		if err != nil {
			return nil, err
		}
		f.wholeDevice = wholeDevices[f.path]
		footprints[i] = f
	}
	return footprints, nil
}

// reach is what a process has open, and what is at the top of its sandbox.
type reach struct {
	open, sandbox []sighting
}

type sighting struct {
	fileID
	// link is where the entry points, if it is a link.
	link string
}

func (r reach) touches(volume footprint) bool {
	mounted := volume.root.inode != 0
	return slices.ContainsFunc(r.open, func(file sighting) bool {
		return volume.path != "" && strings.HasPrefix(file.link+"/", volume.path+"/") ||
			mounted && file.device == volume.root.device && (volume.wholeDevice || file.fileID == volume.root)
	}) || slices.ContainsFunc(r.sandbox, func(entry sighting) bool {
		return mounted && entry.fileID == volume.root || strings.HasSuffix(entry.link, volume.linkSuffix)
	})
}

func reachOf(process procfs.Proc) (r reach, err error) {
	dir := fmt.Sprintf("/proc/%d", process.PID)
	if r.open, err = sightAll(filepath.Join(dir, "fd")); err != nil {
		return r, err
	}
	mapped, err := sightAll(filepath.Join(dir, "map_files"))
	if err != nil {
		return r, err
	}
	r.open = slices.Concat(r.open, mapped, []sighting{sight(filepath.Join(dir, "cwd")), sight(filepath.Join(dir, "root"))})
	environment, err := process.Environ()
	for _, variable := range environment {
		if sandbox, found := strings.CutPrefix(variable, "MESOS_SANDBOX="); found {
			// A sandbox that is gone leads to no volume.
			r.sandbox, _ = sightAll(filepath.Join(dir, "root", sandbox))
		}
	}
	return r, err
}

func sightAll(dir string) ([]sighting, error) {
	entries, err := os.ReadDir(dir)
	sightings := make([]sighting, len(entries))
	for i, entry := range entries {
		sightings[i] = sight(filepath.Join(dir, entry.Name()))
	}
	return sightings, err
}

// sight leaves out what it cannot learn, as of a file that has just been closed.
func sight(path string) (s sighting) {
	s.link, _ = os.Readlink(path)
	// DONT_SYNC keeps a dead network filesystem from blocking the search.
	var found unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_INO, &found) == nil {
		s.fileID = fileID{unix.Mkdev(found.Dev_major, found.Dev_minor), max(found.Ino, 1)}
	}
	return s
}
