package status

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/cluster"
)

// OutOfReach is the state of a volume that the master has stopped listing because its host or provider is away.
const OutOfReach = "out of reach"

// Picture is the whole cluster at one moment, with the findings that doctor would make. It never changes.
type Picture struct {
	Taken time.Time
	// Hosts leaves out the agents that show no sign of Stowage.
	Hosts    []Report
	Volumes  []cluster.Volume
	Schedule Schedule
	// Events are the scheduler's latest, oldest first.
	Events []schedulerapi.Event
	// Services are the sets, NFS servers and disk pools. While the scheduler does not answer, they come from its tasks.
	Services []Service
	Backups  backups.Survey
	Findings []Finding
	// Awaited names those who have yet to give their first answer, and so have no findings.
	Awaited []string
}

// Report is all that is known of one host.
type Report struct {
	Survey
	// Lost means that the master has given up on the agent. Host then has no resources.
	Lost bool
	// Awaited means that the host has yet to answer for the first time.
	Awaited bool
	Contents
	Equipment

	inspected inspection
}

// Contents is what changes on a host from one second to the next.
type Contents struct {
	Jobs      []node.Job
	Snapshots []node.Snapshot
	// SnapshotsKnown is false if Snapshots may be empty only for lack of an answer.
	SnapshotsKnown bool
	// ContentsErr is why some of that is not known, though the host has answered.
	ContentsErr error

	details []node.Volume
	site    backups.Site
	siteErr error
}

// Equipment is what seldom changes on a host.
type Equipment struct {
	Profiles []node.Profile
	Devices  []deviceapi.Device
}

// describe fills in the volumes, services and backups.
func (p *Picture) describe(work cluster.Work) {
	var hosts []*cluster.Host
	var sites []cluster.Answer[backups.Site]
	details := map[cluster.VolumeKey]node.Volume{}
	for _, r := range p.Hosts {
		hosts = append(hosts, r.Host)
		for _, v := range r.details {
			details[cluster.VolumeKey{ProviderID: v.ProviderID, VolumeID: v.ID}] = v
		}
		if err := cmp.Or(r.NodeErr, r.siteErr); !r.Awaited && (err != nil || r.site.API != nil) {
			sites = append(sites, cluster.Answer[backups.Site]{Host: r.Host, Value: r.site, Err: err})
		}
	}
	p.Volumes, p.Backups = work.Volumes(cluster.Disks(hosts), details), backups.SurveyOf(sites)
	if s := p.Schedule; s.Err == nil {
		p.Services = Sorted(Scheduled(s.Services), DiskPools(s.Pools))
	} else if s.Client.Framework != nil {
		p.Services = Sorted(FromTasks(s.Client.Framework, slices.Clone(work.Tasks), hosts))
	}
}

func (p *Picture) judge(c *cluster.Cluster, work cluster.Work) {
	if len(p.Hosts) == 0 && len(p.Awaited) == 0 {
		p.Findings = append(p.Findings, noProviders)
	}
	for _, r := range p.Hosts {
		if !r.Awaited && !r.Lost {
			p.Findings = append(p.Findings, judgeHost(r.Survey, r.inspected)...)
		}
		if r.ContentsErr != nil {
			add(&p.Findings, Finding{
				Host: r.Host.Name, Check: volumesCheck, Level: Warning, Remedy: readTheLog,
				Message: "its volumes' use, jobs or snapshots are not known: " + r.ContentsErr.Error(),
			}).run(showTheLog...)
		}
	}
	p.Findings = append(p.Findings, judgeVolumes(c.Owner, p.Volumes, p.Taken)...)
	if errors.Is(p.Schedule.Err, schedulerapi.ErrSchedulerDown) {
		p.Findings = append(p.Findings, judgeAbsentScheduler(p.Schedule.Client.Framework, work.Tasks, nil))
	} else {
		p.Findings = append(p.Findings, p.Schedule.judge()...)
	}
	p.Findings = append(p.Findings, judgeBackups(p.Backups)...)
}
