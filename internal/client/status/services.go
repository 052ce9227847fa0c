package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
)

const servicesCheck = "services"

// Schedule is what the scheduler of a role says.
type Schedule struct {
	// Client's Framework is nil if the master knows no scheduler.
	Client   schedulerapi.Client
	Services []schedulerapi.Service
	Pools    []schedulerapi.DiskPool
	// Err is why the scheduler did not answer.
	Err error
}

func readSchedule(ctx context.Context, c *cluster.Cluster) (s Schedule) {
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	if s.Client, s.Err = c.Scheduler(ctx); s.Err == nil {
		s.Services, s.Err = s.Client.Services(ctx)
	}
	if s.Err == nil {
		s.Pools, s.Err = s.Client.DiskPools(ctx)
	}
	return s
}

// ExamineServices checks the sets, NFS servers and disk pools of the role. With onlyThese, it leaves out hosts that
// were not surveyed.
func ExamineServices(ctx context.Context, c *cluster.Cluster, surveys []Survey, onlyThese bool) []Finding {
	s := readSchedule(ctx, c)
	if errors.Is(s.Err, schedulerapi.ErrSchedulerDown) && !onlyThese {
		tasks, err := c.Tasks(ctx)
		return []Finding{judgeAbsentScheduler(s.Client.Framework, tasks, err)}
	}
	return slices.DeleteFunc(s.judge(), func(f Finding) bool {
		return onlyThese && s.Err == nil && !slices.ContainsFunc(surveys, func(s Survey) bool { return s.Host.Name == f.Host })
	})
}

func (s Schedule) judge() []Finding {
	switch {
	case errors.Is(s.Err, schedulerapi.ErrNoScheduler):
		return nil
	case s.Err != nil:
		return []Finding{{
			Check: servicesCheck, Level: Skipped, Message: "sets and NFS servers were not checked: " + s.Err.Error(),
			Remedy: "run this where the scheduler's API can be reached",
		}}
	}
	return append(judgeServices(s.Services), judgeDiskPools(s.Pools)...)
}

// judgeAbsentScheduler reports a scheduler that is down. That is an error only if it has tasks, which nothing would
// start again.
func judgeAbsentScheduler(f *cluster.Framework, tasks []*mesos.Task, tasksErr error) Finding {
	finding := Finding{
		Host:    f.GetFrameworkInfo().GetHostname(),
		Check:   servicesCheck,
		Level:   Error,
		Message: schedulerapi.ErrSchedulerDown.Error(),
		Remedy:  "start stowage scheduler; until then no member is started again",
		Command: "sudo systemctl start stowage-scheduler",
	}
	if tasksErr == nil && len(FromTasks(f, tasks, nil)) == 0 {
		finding.Level = Warning
	}
	return finding
}

func judgeServices(services []schedulerapi.Service) (findings []Finding) {
	for _, service := range services {
		before := len(findings)
		if service.Restored {
			findings = append(findings, Finding{
				Check: servicesCheck, Level: Warning, Remedy: "apply its current spec", Service: service.Name,
				Message: "the spec of " + service.Name + " comes from a backup or an old store, so it is not enforced",
			})
		}
		for _, m := range service.Members {
			if level, message, remedy := judgeMember(service.Name, m); level != OK {
				message = strings.TrimSuffix(fmt.Sprintf("%s %s: %s", m.Name, message, m.Reason), ": ")
				add(&findings, Finding{
					Host: m.Host, Check: servicesCheck, Level: level, Message: message, Remedy: remedy, Service: service.Name,
				}).run(commandFor(service.Name, m)...)
			}
		}
		if len(findings) == before {
			findings = append(findings, Finding{
				Check: servicesCheck, Level: OK, Message: fmt.Sprintf("%s: %d running", service.Name, len(service.Members)),
			})
		}
	}
	return findings
}

func judgeMember(service string, m schedulerapi.Member) (level Level, message, remedy string) {
	switch {
	case m.Status == schedulerapi.Stopped && m.Trouble == schedulerapi.StuckUpdate:
		return Error, "is stopped", "stowage start " + m.Name
	case m.Status == schedulerapi.Stopped:
		return Warning, "is stopped", "stowage start " + m.Name
	case m.Trouble == schedulerapi.CrashLoop:
		return Error, "is in a crash loop", "read stowage logs " + m.Name + ", and mend the cause or apply another spec"
	case m.Trouble == schedulerapi.StuckUpdate:
		return Error, "holds up the update of " + service, "read stowage logs " + m.Name + ", and apply a mended spec or the earlier one"
	case m.Trouble == schedulerapi.CannotGrow:
		return Warning, "has a volume that cannot grow", "mend the cause that stowage ps --service " + service + " gives; it is tried again each minute"
	case m.Status != schedulerapi.Running:
		return Warning, "is " + m.Status, "if it stays so, see stowage ps --service " + service
	default:
		return OK, "", ""
	}
}

// commandFor is the first command in the remedy of judgeMember.
func commandFor(service string, m schedulerapi.Member) []string {
	switch {
	case m.Status == schedulerapi.Stopped:
		return []string{"stowage", "start", m.Name}
	case m.Trouble == schedulerapi.CrashLoop || m.Trouble == schedulerapi.StuckUpdate:
		return []string{"stowage", "logs", m.Name}
	default:
		return []string{"stowage", "ps", "--service", service}
	}
}

// TroubleRows are the rows of stowage status for the errors among the findings.
func TroubleRows(findings []Finding) (rows []Provider) {
	for _, f := range findings {
		if f.Level == Error {
			rows = append(rows, Provider{Host: f.Host, State: NotReady, Reason: f.Message, Warnings: []string{}})
		}
	}
	return rows
}
