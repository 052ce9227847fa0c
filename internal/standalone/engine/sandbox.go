package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/stowage/stowage/mesos"
)

const (
	sandboxLifetime = 7 * 24 * time.Hour
	// longestRead is Mesos' limit of 16 pages.
	longestRead = 64 << 10
)

func (e *Engine) agentDir() string { return filepath.Join(e.WorkDir, "slaves", e.agentID.GetValue()) }

func (e *Engine) sandboxDir(t *task) string {
	return filepath.Join(e.agentDir(), "frameworks", t.key().framework, "executors", t.key().id, "runs", t.containerID)
}

func (e *Engine) makeSandbox(t *task) (sandbox, error) {
	box, err := e.newSandbox(e.sandboxDir(t), t.frameworkInfo.GetUser(), t.info.GetCommand())
	if err != nil {
		return box, err
	}
	box.env = append(box.env, "MESOS_FRAMEWORK_ID="+t.key().framework, "MESOS_EXECUTOR_ID="+t.key().id,
		"MESOS_SLAVE_ID="+e.agentID.GetValue())
	latest := filepath.Join(filepath.Dir(box.dir), "latest")
	_ = os.Remove(latest) // If it stays, the link below fails.
	return box, os.Symlink(t.containerID, latest)
}

func (e *Engine) linkVolumes(box *sandbox, t *task) error {
	for _, r := range t.info.GetResources() {
		if r.IsPersistent() {
			if err := e.linkVolume(box, r); err != nil {
				return fmt.Errorf("volume %q: %w", r.Disk.Persistence.GetId(), err)
			}
		}
	}
	return nil
}

// volumePath is where an agent expects a persistent volume to be published.
func (e *Engine) volumePath(r *mesos.Resource) (string, error) {
	root := r.Source().GetMount().GetRoot()
	switch {
	case r.Source().GetType() != mesos.Resource_DiskInfo_Source_MOUNT || root == "":
		return "", errors.New("a persistent volume must be a MOUNT disk with a root")
	case r.LastReservation() == nil:
		return "", errors.New("a persistent volume must be reserved")
	case !filepath.IsAbs(root):
		root = filepath.Join(e.WorkDir, root)
	}
	if err := validateID(r.GetDisk().GetPersistence().GetId()); err != nil || r.Source().Id == nil {
		return root, err
	}
	name, err := mesos.VolumeDirName(r.VolumeID())
	return filepath.Join(root, name, "target"), err
}

func (e *Engine) linkVolume(box *sandbox, r *mesos.Resource) error {
	name := filepath.Clean(r.GetDisk().GetVolume().GetContainerPath())
	if !filepath.IsLocal(name) || name == "." {
		// Refuse such a path. Mesos would skip the link, and the task would write outside its volume.
		return fmt.Errorf("the path %q is not inside the sandbox, and stowage standalone mounts nothing", name)
	}
	target, err := e.volumePath(r)
	if err != nil {
		return err
	}
	if _, err := os.Stat(target); err != nil {
		return err
	}
	if r.GetDisk().GetVolume().GetMode() == mesos.Volume_RO {
		if os.Geteuid() != 0 {
			return errors.New("it is to be read-only, which stowage standalone can enforce only as root")
		}
		box.readOnly = append(box.readOnly, target)
		// A plugin that stages volumes has the same files mounted beside the target.
		staging := filepath.Join(filepath.Dir(target), "staging")
		if _, err := os.Stat(staging); err == nil && r.Source().Id != nil {
			box.readOnly = append(box.readOnly, staging)
		}
	}
	// Make the links through an os.Root, so that one volume's link cannot be made inside another volume.
	root, err := os.OpenRoot(box.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.Symlink(target, name)); err != nil {
		return err
	}
	if err := box.handOver(target); !errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// unlinkVolumes keeps an old sandbox from leading to a volume's next user.
func (e *Engine) unlinkVolumes(t *task) {
	root, err := os.OpenRoot(e.sandboxDir(t))
	if err != nil {
		return
	}
	defer root.Close()
	for _, r := range t.info.GetResources() {
		name := filepath.Clean(r.GetDisk().GetVolume().GetContainerPath())
		if _, err := root.Readlink(name); err == nil {
			_ = root.Remove(name) // A link that stays does no harm.
		}
	}
}

// collectSandboxes removes old sandboxes now, and again every hour.
func (e *Engine) collectSandboxes() {
	inUse := map[string]bool{}
	for _, t := range e.tasks {
		inUse[filepath.Dir(e.sandboxDir(t))] = true
	}
	for _, t := range e.completedTasks {
		if n := len(t.Statuses); n > 0 &&
			time.Since(time.Unix(int64(t.Statuses[n-1].GetTimestamp()), 0)) < sandboxLifetime {
			inUse[filepath.Join(e.agentDir(), "frameworks", t.FrameworkId.GetValue(), "executors", t.TaskId.GetValue(), "runs")] = true
		}
	}
	e.working.Go(func() {
		executors, _ := fs.Glob(os.DirFS(e.agentDir()), "frameworks/*/executors/*/runs")
		for _, name := range executors {
			runs := filepath.Join(e.agentDir(), name)
			if info, err := os.Lstat(runs); err != nil || inUse[runs] || time.Since(info.ModTime()) < sandboxLifetime {
				continue
			}
			if err := removeSandbox(filepath.Dir(runs)); err != nil {
				e.Log.WithError(err).Warn("cannot remove an old sandbox")
			}
			executorsDir := filepath.Dir(filepath.Dir(runs))
			_, _ = os.Remove(executorsDir), os.Remove(filepath.Dir(executorsDir)) // Each goes only if empty.
		}
	})
	e.after(time.Hour, e.collectSandboxes)
}

// removeSandbox follows no link, and leaves alone a sandbox in which something is mounted.
func removeSandbox(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	if len(mounts) > 0 {
		return fmt.Errorf("%s is a mount point", mounts[0].Mountpoint)
	}
	return os.RemoveAll(dir)
}

// readFile serves a task's files by their real or their virtual path, and a container's by the real one.
func (e *Engine) readFile(path string, offset uint64, length *uint64) (size uint64, data []byte, err error) {
	notFound := failure(http.StatusNotFound, "%s is no file in a sandbox", path)
	base, depth := e.agentDir(), len([]string{"frameworks", "ID", "executors", "ID", "runs", "ID"})
	name := strings.TrimPrefix(filepath.Clean("/"+path), base)
	if inside, ok := strings.CutPrefix(name, e.containersDir()+"/"); ok {
		base, depth, name = e.containersDir(), 1, inside
	}
	parts := strings.SplitN(strings.TrimPrefix(name, "/"), "/", depth+1)
	if len(parts) <= depth {
		return 0, nil, notFound
	}
	root, err := os.OpenRoot(filepath.Join(base, filepath.Join(parts[:depth]...)))
	if err != nil {
		return 0, nil, notFound
	}
	defer root.Close()
	file, err := root.OpenFile(parts[depth], os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return 0, nil, notFound
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0, nil, badRequest("%s is not a regular file", path)
	}
	size = uint64(info.Size())
	wanted := min(size-min(offset, size), longestRead)
	if length != nil {
		wanted = min(wanted, *length)
	}
	data = make([]byte, wanted)
	n, err := file.ReadAt(data, int64(min(offset, size)))
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, nil, err
	}
	return size, data[:n], nil
}
