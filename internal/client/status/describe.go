package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/logs"
	"github.com/stowage/stowage/internal/spec"
)

// The kinds of thing that can be described, besides sets and NFS servers.
const (
	KindMember = "Member"
	KindVolume = "Volume"
	KindHost   = "Host"
)

// DescribedKinds lists every kind that Describe takes.
var DescribedKinds = []string{spec.KindStatefulSet, spec.KindNFS, KindMember, KindVolume, KindHost}

const (
	eventsShown = 20
	// checksShown bounds the sandboxes that are read for a large set, whose members mostly fail alike.
	checksShown = 3
)

// Description is all that a picture has of one set, member, volume or host.
type Description struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Service is set for a set, an NFS server or a member, and Host for a host.
	Service   *Service              `json:"service,omitempty"`
	Host      *HostState            `json:"host,omitempty"`
	Members   []schedulerapi.Member `json:"members,omitempty"`
	Volumes   []cluster.Volume      `json:"volumes,omitempty"`
	Snapshots []node.Snapshot       `json:"snapshots,omitempty"`
	Jobs      []node.Job            `json:"jobs,omitempty"`
	Checks    []FailedCheck         `json:"checks,omitempty"`
	// Findings leaves out those that are OK.
	Findings []Finding            `json:"findings,omitempty"`
	Events   []schedulerapi.Event `json:"events,omitempty"`
}

// FailedCheck is a check that a member fails, or that ended its last task.
type FailedCheck struct {
	Member string         `json:"member"`
	Kind   spec.CheckKind `json:"kind"`
	// Past means that it ended the last task, and that no check fails now.
	Past   bool   `json:"past,omitempty"`
	Output string `json:"output"`
}

// Describe returns the one thing with a name, and with a kind unless that is "".
func Describe(ctx context.Context, c *cluster.Cluster, name, kind string, warn cluster.Warn) (Description, error) {
	s, err := takeScene(ctx, c)
	if err != nil {
		return Description{}, err
	}
	if err := s.Schedule.Err; err != nil && !errors.Is(err, schedulerapi.ErrNoScheduler) {
		warn("restarts, events, and members without a task are not shown, because %v", err)
	}
	var found []Description
	var kinds []string
	for _, describe := range []func(string) (Description, bool){s.service, s.member, s.volume, s.host} {
		if d, ok := describe(name); ok && (kind == "" || kind == d.Kind) {
			found, kinds = append(found, d), append(kinds, d.Kind)
		}
	}
	switch len(found) {
	case 0:
		what := "set, member, volume or host"
		if kind != "" {
			what = kind
		}
		return Description{}, fmt.Errorf("no %s in reach is called %.80q%s", what, name,
			document.Suggest(name, slices.DeleteFunc(s.names(), func(other string) bool { return other == name })))
	case 1:
	default:
		return Description{}, fmt.Errorf("%s is both a %s: choose with --kind", name, strings.Join(kinds, " and a "))
	}
	d := found[0]
	d.Findings = slices.DeleteFunc(d.Findings, func(f Finding) bool { return f.Level == OK })
	if s.Schedule.Err == nil {
		d.Checks = s.failedChecks(ctx, d.Members)
		events, err := s.Schedule.Client.Events(ctx, d.eventFilter())
		if err != nil {
			warn("the scheduler's events are not shown: %v", err)
		}
		d.Events = events
	}
	d.addJobEvents()
	return d, ctx.Err()
}

func (d *Description) eventFilter() schedulerapi.EventFilter {
	switch d.Kind {
	case KindMember:
		return schedulerapi.EventFilter{Member: d.Name}
	case KindVolume:
		return schedulerapi.EventFilter{Volume: d.Name}
	case KindHost:
		return schedulerapi.EventFilter{Host: d.Name}
	default:
		return schedulerapi.EventFilter{Service: d.Name}
	}
}

// addJobEvents turns the jobs that have ended into events, and keeps the newest events.
func (d *Description) addJobEvents() {
	for _, job := range d.Jobs {
		if !job.Ended.IsZero() {
			message := fmt.Sprintf("the %s job on %s is %s: %s", job.Kind, strings.Join(job.Volumes, ", "), job.State, job.Message)
			if job.State == node.JobFailed {
				message = fmt.Sprintf("the %s job on %s failed: %s", job.Kind, strings.Join(job.Volumes, ", "), job.Message)
			}
			d.Events = append(d.Events, schedulerapi.Event{Time: job.Ended, Message: strings.TrimSuffix(message, ": ")})
		}
	}
	d.Jobs = slices.DeleteFunc(d.Jobs, func(job node.Job) bool { return !job.Ended.IsZero() })
	slices.SortStableFunc(d.Events, func(a, b schedulerapi.Event) int { return a.Time.Compare(b.Time) })
	d.Events = d.Events[max(0, len(d.Events)-eventsShown):]
}

func (s scene) failedChecks(ctx context.Context, members []schedulerapi.Member) (checks []FailedCheck) {
	for _, m := range members {
		check, task, host, detail := FailedCheck{Member: m.Name}, m.TaskID, m.Host, ""
		switch {
		case len(checks) == checksShown:
			return checks
		case m.FailingCheck != nil:
			check.Kind, detail = m.FailingCheck.Kind, m.FailingCheck.Detail
		case m.LastExit != nil && m.LastExit.Unhealthy && (!m.Settled || len(members) == 1):
			check.Kind, check.Past, task, host = spec.Health, true, m.LastExit.TaskID, m.LastExit.Host
		default:
			continue
		}
		switch output, err := s.checkOutput(ctx, host, task, check.Kind); {
		case err != nil:
			check.Output = strings.TrimSpace(fmt.Sprintf("%s\nits output cannot be read: %v", detail, err))
		case output == "":
			check.Output = detail
		default:
			check.Output = output
		}
		checks = append(checks, check)
	}
	return checks
}

func (s scene) checkOutput(ctx context.Context, hostName, task string, kind spec.CheckKind) (string, error) {
	host, err := cluster.FindHost(s.agents, hostName)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	return logs.CheckOutput(ctx, s.cluster, host, s.Schedule.Client.Framework.GetFrameworkInfo().GetId(), task, kind)
}
