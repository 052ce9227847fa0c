package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	idleSurveyInterval = time.Minute
	// No volume is begun on the strength of an older survey than this.
	surveyLasts = 10 * time.Second
)

// Survey is the cluster as the master's operator API shows it. Offers alone cannot tell
// that a volume does not exist: it may be in use, or on offer to someone else.
type Survey struct {
	Hosts []*cluster.Host
	// Labels holds each host's labels, by agent ID.
	Labels map[string][]string
	// Tasks are the framework's own that have not ended.
	Tasks []*mesos.Task
	// Pending are the framework's own operations that have not ended, read after Hosts.
	Pending []*mesos.Offer_Operation
}

// surveyor numbers surveys as they begin, so that one is never believed about what changed while it was under way.
type surveyor struct {
	begun                      uint64
	begunAt                    time.Time
	wanted, underWay, surveyed bool
	pace                       retry

	view
	// ended holds the tasks that have ended and that a survey may still list, each with the number of the last survey to begin before.
	ended map[string]uint64
}

// view is the last survey, indexed.
type view struct {
	Survey
	takenAt   time.Time
	hosts     map[string]*cluster.Host
	providers map[string]*cluster.Host
	copies    map[string][]cluster.Disk
	profiles  []string
	// recovering is an agent that has not come back since the master restarted, and whose volumes are therefore unknown.
	recovering *cluster.Host
}

// WantSurvey asks for a new survey, and returns the number that it will have.
func (c *Core) WantSurvey() uint64 {
	c.wanted = true
	return c.begun + 1
}

// SurveyAge is how long ago the last survey began.
func (c *Core) SurveyAge() time.Duration { return c.Now().Sub(c.takenAt) }

// UsesLabels reports whether a survey needs the hosts' labels.
func (c *Core) UsesLabels() bool {
	for _, s := range c.services {
		if s.shape.Placement.Label != "" {
			return true
		}
	}
	return false
}

func (c *Core) restartSurveys() {
	c.wanted, c.underWay, c.surveyed, c.pace = true, false, false, retry{}
}

func (c *Core) scheduleSurvey() {
	if c.underWay || !c.pace.due(c.Now()) {
		return
	}
	c.wanted = c.wanted || !c.surveyed || !c.suppressed || c.SurveyAge() >= idleSurveyInterval
}

func (c *Core) beginSurvey() bool {
	if !c.wanted || c.underWay {
		return false
	}
	c.begun++
	c.begunAt, c.wanted, c.underWay = c.Now(), false, true
	c.pace.postpone(c.begunAt, surveyDelays)
	return true
}

func (c *Core) noteEnd(task string) { c.ended[task] = c.begun }

// Surveyed takes the answer to this session's last request for a survey, or nil if that failed. It returns the survey's number.
func (c *Core) Surveyed(survey *Survey) uint64 {
	if c.underWay = false; survey == nil {
		return c.begun
	}
	c.view, c.surveyed, c.revive = c.indexSurvey(survey), true, true
	maps.DeleteFunc(c.ended, func(_ string, before uint64) bool { return before < c.begun })
	for _, name := range slices.Sorted(maps.Keys(c.claims)) {
		if claim := c.claims[name]; claim.Operation == "" && claim.touched < c.begun {
			c.checkClaim(claim)
		}
	}
	c.checkTasks()
	c.adoptTasks()
	c.noteDormantVolumes()
	for _, s := range slices.Clone(c.active.values) {
		for _, m := range slices.Clone(s.unsettled.values) {
			c.adoptVolumes(m)
			c.refile(m)
		}
	}
	return c.begun
}

func (c *Core) indexSurvey(survey *Survey) view {
	v := view{
		Survey: *survey, takenAt: c.begunAt,
		hosts: map[string]*cluster.Host{}, providers: map[string]*cluster.Host{}, copies: map[string][]cluster.Disk{},
	}
	for _, host := range survey.Hosts {
		v.hosts[host.ID.GetValue()] = host
		if !host.Connected && len(host.Total) == 0 {
			v.recovering = host
		}
	}
	for _, disk := range cluster.Disks(survey.Hosts) {
		// A provider without resources counts as absent: that is how one looks while it starts or stops.
		v.providers[disk.GetProviderId().GetValue()] = disk.Host
		if profile := disk.Source().GetProfile(); profile != "" && !slices.Contains(v.profiles, profile) {
			v.profiles = append(v.profiles, profile)
		}
		if name := framework.NameOf(disk.Resource); c.Owner.Owns(disk.Resource) {
			v.copies[name] = append(v.copies[name], disk)
		}
	}
	slices.Sort(v.profiles)
	for _, disks := range v.copies {
		slices.SortStableFunc(disks, func(a, b cluster.Disk) int {
			return cmp.Compare(framework.StageOf(b.Resource), framework.StageOf(a.Resource))
		})
	}
	return v
}

// copyOf is the disk that the last survey showed for a claim, or nil.
func (c *Core) copyOf(claim *claim) *mesos.Resource {
	for _, disk := range c.copies[claim.name] {
		if disk.GetProviderId().GetValue() == claim.Provider {
			return disk.Resource
		}
	}
	return nil
}

func (c *Core) forgetCopy(claim *claim) {
	if c.copyOf(claim) != nil {
		c.copies[claim.name] = slices.DeleteFunc(c.copies[claim.name], func(d cluster.Disk) bool { return d.GetProviderId().GetValue() == claim.Provider })
	}
}

// available reports whether the last survey showed the claim's provider, on an agent that is connected.
func (c *Core) available(claim *claim) bool {
	host := c.providers[claim.Provider]
	return host != nil && host.Connected
}

// checkClaim lets a claim go only on the word of its own provider.
func (c *Core) checkClaim(claim *claim) {
	if claim.away {
		claim.trustedAt = c.Now().Add(speculationLasts)
	}
	if claim.away = !c.available(claim); claim.away {
		c.followVolume(claim)
		return
	}
	// The master forgets an operation while its provider is down, and then learns of it again.
	if i := slices.IndexFunc(c.Pending, func(op *mesos.Offer_Operation) bool { return claim.Unsure && c.Owner.Concerns(op, claim.name) }); i >= 0 {
		c.await(claim, c.Pending[i])
		c.claimChanged(claim)
		return
	}
	if c.copyOf(claim) != nil || claim.Step == mesos.Offer_Operation_UNRESERVE && claim.doubted(c.begunAt) {
		return
	}
	m := c.memberNamed(claim.Member)
	if m != nil && m.Task != nil && m.needs(claim.name) && claim.Made {
		return
	}
	if m != nil && claim.problem != "" && !claim.Doomed {
		m.setback = "volume " + claim.name + ": " + claim.problem
		m.restart.postpone(c.Now(), restartDelays)
	}
	if claim.Made {
		c.report("the volume %s has been removed from %s", claim.name, claim.Host)
	}
	c.dropClaim(claim)
}

// followVolume moves a claim to a volume of its name that was imported again after the host got a new agent or provider ID.
func (c *Core) followVolume(claim *claim) {
	if c.providers[claim.Provider] != nil || !claim.resting() {
		return
	}
	for _, disk := range c.copies[claim.name] {
		agent := disk.Host.ID.GetValue()
		if disk.IsPersistent() && disk.Host.Connected && disk.Host.Name == claim.Host && (agent == claim.Agent || c.hosts[claim.Agent] == nil) {
			claim.Agent, claim.Provider = agent, disk.GetProviderId().GetValue()
			c.report("found the volume %s again on %s", claim.name, claim.Host)
			c.claimChanged(claim)
			return
		}
	}
}

// checkTasks asks about each task that seems to run and that the survey does not show running.
func (c *Core) checkTasks() {
	running := make(map[string]bool, len(c.Tasks))
	for _, task := range c.Tasks {
		running[task.GetTaskId().GetValue()] = task.GetState() == mesos.TaskState_TASK_RUNNING
	}
	for _, id := range slices.Sorted(maps.Keys(c.byTask)) {
		if t := c.byTask[id].Task; t.running() != running[id] && t.state != mesos.TaskState_TASK_STAGING {
			c.pollTask(t)
		}
	}
}
