package status

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Scheduler describes the scheduler itself. The error is why its API did not answer, if it did not.
func Scheduler(f *cluster.Framework, err error) Service {
	info := f.GetFrameworkInfo()
	service := Service{
		Name:      "stowage.scheduler",
		Kind:      KindScheduler,
		Size:      1,
		Placement: info.GetHostname(),
		Created:   timeOf(f.GetRegisteredTime()),
	}
	daemon := Daemon{
		Name:    service.Name,
		Host:    info.GetHostname(),
		Status:  schedulerapi.Running,
		Version: info.GetLabels().Get(schedulerapi.VersionLabel),
	}
	if errors.Is(err, schedulerapi.ErrSchedulerDown) {
		daemon.Status, daemon.Reason = Down, err.Error()
	} else {
		daemon.Started = timeOf(cmp.Or(f.GetReregisteredTime(), f.GetRegisteredTime()))
	}
	service.add(daemon)
	return service
}

func timeOf(info *mesos.TimeInfo) time.Time {
	if info.GetNanoseconds() == 0 {
		return time.Time{}
	}
	return time.Unix(0, info.GetNanoseconds())
}

// Scheduled describes the scheduler's services.
func Scheduled(scheduled []schedulerapi.Service) []Service {
	var services []Service
	for _, from := range scheduled {
		service := Service{Name: from.Name, Kind: spec.KindStatefulSet, Created: from.Created, Removing: from.Removing}
		if from.Spec != nil {
			shape := from.Spec.Shape()
			service.Kind, service.Placement = shape.Kind, shape.PlacementText()
			if !from.Removing {
				service.Size, service.Spec = shape.Replicas, from.Spec.Document()
			}
		}
		for _, m := range from.Members {
			service.add(Daemon{
				Name: m.Name, Host: m.Host, Status: m.Status, Reason: m.Reason, Started: m.Started, Ports: m.Ports,
				Version: m.Version, TaskID: m.TaskID, Volumes: m.Volumes,
			})
		}
		services = append(services, service)
	}
	return services
}

// FromTasks is what the master alone can tell of the scheduler's services: only the members that have a task.
func FromTasks(f *cluster.Framework, tasks []*mesos.Task, hosts []*cluster.Host) []Service {
	byName := map[string]Service{}
	slices.SortFunc(tasks, func(a, b *mesos.Task) int { return cmp.Compare(a.GetName(), b.GetName()) })
	for _, task := range tasks {
		name, _, ok := spec.SplitMember(task.GetName())
		if !ok || task.GetFrameworkId().GetValue() != f.GetFrameworkInfo().GetId().GetValue() {
			continue
		}
		service := byName[name]
		service.Name, service.Kind = name, spec.KindStatefulSet
		daemon := Daemon{
			Name:    task.GetName(),
			Status:  schedulerapi.Unreachable,
			TaskID:  task.GetTaskId().GetValue(),
			Version: task.GetDiscovery().GetVersion(),
			Started: spec.StartOf(task),
			Ports:   spec.PortsOf(task),
		}
		if strings.HasPrefix(task.GetLabels().Get(framework.ServiceLabel), spec.KindNFS) {
			service.Kind, daemon.Ports = spec.KindNFS, daemon.Ports[:min(1, len(daemon.Ports))]
		}
		if i := slices.IndexFunc(hosts, func(h *cluster.Host) bool {
			return h.ID.GetValue() == task.GetAgentId().GetValue()
		}); i >= 0 {
			if daemon.Host = hosts[i].Name; hosts[i].Connected {
				daemon.Status = statusOf(task)
			}
		}
		service.Size++
		service.add(daemon)
		byName[name] = service
	}
	return slices.Collect(maps.Values(byName))
}

func statusOf(task *mesos.Task) string {
	var last *mesos.TaskStatus
	if statuses := task.GetStatuses(); len(statuses) > 0 {
		last = statuses[len(statuses)-1]
	}
	switch {
	case task.GetState() == mesos.TaskState_TASK_UNREACHABLE:
		return schedulerapi.Unreachable
	case task.GetState() != mesos.TaskState_TASK_RUNNING:
		return schedulerapi.Starting
	case last != nil && last.Healthy != nil && !last.GetHealthy():
		return schedulerapi.Unhealthy
	default:
		return schedulerapi.Running
	}
}
