package cp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/enter"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// ownMount is where a copy's own task has the volume. It tells such a task from one that can be joined.
const ownMount = "stowage-cp"

// place is a path in a volume.
type place struct {
	volume string
	// path starts at the volume's top, and keeps a slash at its end.
	path string
}

// way leads to a volume.
type way struct {
	// mount is where the volume is in the sandbox.
	mount string
	// task has the volume. If it is nil, a task is launched as user.
	task *stdio.Task
	user string
}

func (c Copier) locate(ctx context.Context, operand remote) (place, error) {
	hosts, err := c.Volumes.Cluster.Hosts(ctx)
	if err != nil {
		return place{}, err
	}
	if operand, err = c.resolveMember(ctx, hosts, operand); err != nil {
		return place{}, err
	}
	at := place{volume: operand.name, path: "./" + strings.TrimLeft(operand.path, "/")}
	if !filepath.IsLocal(at.path) {
		return at, fmt.Errorf("%s leads out of the volume %s", operand.path, at.volume)
	}
	return at, nil
}

// wayTo returns volumes.ErrInUse while the volume is with a task that is about to run or to end.
func (c Copier) wayTo(ctx context.Context, volume string) (way, error) {
	reach, at := c.Volumes.Cluster, way{mount: ownMount}
	hosts, err := reach.Hosts(ctx)
	if err != nil {
		return at, err
	}
	disk, err := volumes.Find(reach.Owner, hosts, volume, c.Where)
	if err != nil {
		return at, err
	}
	tasks, err := reach.Tasks(ctx)
	if err != nil {
		return at, err
	}
	users := cluster.Users(tasks)[cluster.KeyOf(disk.Resource)]
	if len(users) == 0 {
		at.user, err = c.userFor(ctx, volume)
		return at, err
	}
	for _, r := range users[0].GetResources() {
		if cluster.KeyOf(r) == cluster.KeyOf(disk.Resource) {
			at.mount = r.GetDisk().GetVolume().GetContainerPath()
		}
	}
	passing := []mesos.TaskState{mesos.TaskState_TASK_STAGING, mesos.TaskState_TASK_STARTING, mesos.TaskState_TASK_KILLING}
	switch {
	case at.mount == ownMount || slices.Contains(passing, users[0].GetState()):
		return at, fmt.Errorf("the volume %s %w by %s", volume, volumes.ErrInUse, users[0].GetName())
	case c.User != "":
		return at, fmt.Errorf("the volume %s is in use by %s, whose user makes the copy: leave out --user", volume, users[0].GetName())
	}
	task, err := enter.Task(ctx, reach, users[0])
	if at.task = &task; err != nil {
		return at, fmt.Errorf("the volume %s is in use, but %w", volume, err)
	}
	return at, nil
}

// resolveMember turns MEMBER:PATH into VOLUME:PATH, and leaves that as it is.
func (c Copier) resolveMember(ctx context.Context, hosts []*cluster.Host, operand remote) (remote, error) {
	isVolume := len(volumes.Named(c.Volumes.Cluster.Owner, hosts, operand.name)) > 0
	mounts, err := c.mountsOf(ctx, operand.name, isVolume)
	inner, inside := mounts.resolve(operand.path)
	switch {
	case isVolume && inside && inner.name != operand.name:
		return operand, fmt.Errorf("%s is both a volume and a member: write %[1]s:/%s for the one, or %s:%s for the other",
			operand.name, operand.path, inner.name, inner.path)
	case inside && !isVolume:
		return inner, nil
	case isVolume || err == nil && mounts == nil:
		return operand, nil
	case err != nil:
		return operand, fmt.Errorf("there is no volume %s, and as a member: %w", operand.name, err)
	case len(mounts) == 0:
		return operand, fmt.Errorf("%s has no volume", operand.name)
	}
	var paths []string
	for _, m := range mounts {
		paths = append(paths, m.path)
	}
	return operand, fmt.Errorf("%q is in no volume of %s: begin the path with %s", operand.path, operand.name, strings.Join(paths, " or "))
}

// mounts are a member's volumes, each with the path at which its command sees it.
type mounts []remote

func (all mounts) resolve(given string) (found remote, ok bool) {
	given = strings.TrimPrefix(given, "./")
	longest := -1
	for _, m := range all {
		if rest, within := strings.CutPrefix(given, m.path); within && (rest == "" || rest[0] == '/') && len(m.path) > longest {
			found, longest = remote{m.name, rest}, len(m.path)
		}
	}
	return found, longest >= 0
}

// mountsOf returns nil if there is no such member. With onlyRunning it leaves the scheduler alone.
func (c Copier) mountsOf(ctx context.Context, name string, onlyRunning bool) (mounts, error) {
	task, err := enter.Member(ctx, c.Volumes.Cluster, name)
	switch {
	case err == nil:
		return mountsOfTask(task), nil
	case !errors.Is(err, enter.ErrNoTask) || onlyRunning:
		return nil, err
	}
	services, _, err := c.services(ctx)
	for _, service := range services {
		i := slices.IndexFunc(service.Members, func(m schedulerapi.Member) bool {
			return m.Name == name || service.Name == name && len(service.Members) == 1
		})
		if i < 0 || service.Spec == nil {
			continue
		}
		_, ordinal, _ := spec.SplitMember(service.Members[i].Name)
		found := mounts{}
		for i, volume := range service.Spec.Volumes(ordinal) {
			if set := service.Spec.StatefulSet; set != nil {
				volume.Path = set.Templates[i].Path
			}
			found = append(found, remote{volume.Name, volume.Path})
		}
		return found, nil
	}
	return nil, err
}

func mountsOfTask(task *mesos.Task) mounts {
	found := mounts{}
	for _, r := range task.GetResources() {
		if !r.IsPersistent() {
			continue
		}
		at := r.GetDisk().GetVolume().GetContainerPath()
		for _, bound := range task.GetContainer().GetVolumes() {
			if bound.GetSource().GetSandboxPath().GetPath() == at {
				at = bound.GetContainerPath()
			}
		}
		found = append(found, remote{framework.NameOf(r), path.Clean(at)})
	}
	return found
}

// services also returns the user of those that name none.
func (c Copier) services(ctx context.Context) (_ []schedulerapi.Service, user string, _ error) {
	scheduler, err := c.Volumes.Cluster.Scheduler(ctx)
	if errors.Is(err, schedulerapi.ErrNoScheduler) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	services, err := scheduler.Services(ctx)
	return services, scheduler.Framework.GetFrameworkInfo().GetUser(), err
}

// userFor picks a member's user for that member's volume, so that it can use what is copied.
func (c Copier) userFor(ctx context.Context, volume string) (string, error) {
	if c.User != "" || !spec.MayBeMembersVolume(volume) {
		return c.User, nil
	}
	services, usual, err := c.services(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot learn which user owns the files of %s, so name one with --user: %w", volume, err)
	}
	for _, service := range services {
		if service.Spec != nil && service.Spec.StatefulSet != nil {
			if _, owned := service.Spec.Owner(volume); owned {
				return cmp.Or(service.Spec.StatefulSet.User, usual), nil
			}
		}
	}
	return "", nil
}
