package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	idleSurveyInterval = time.Minute
	// No volume is begun on the strength of an older survey than this.
	surveyLasts = 10 * time.Second
)

// Questions are the parts of a Survey that cost more, and are read only when they are needed.
type Questions struct {
	Labels, Absences, History bool
	// Closed is for members without volumes. The others find no pool on a host that has been evacuated.
	Closed bool
	// Agents are those to ask for their tasks. With History, all are asked.
	Agents []string
}

// Survey is the cluster as the master's operator API shows it. Offers alone cannot tell
// that a volume does not exist: it may be in use, or on offer to someone else.
type Survey struct {
	Hosts []*cluster.Host
	// Tasks are the framework's own that have not ended. Foreign are those that a scheduler of the role began under another framework ID.
	Tasks, Foreign []*mesos.Task
	// Pending are the framework's own operations that have not ended, read after Hosts.
	Pending []*mesos.Offer_Operation

	// The rest answers Questions. The maps are by agent ID.
	Labels   map[string][]string
	Closed   map[string]bool
	Absences []cluster.Absence
	// Ended are the tasks of the role's schedulers that have ended, as far as the master remembers.
	Ended   []*mesos.Task
	OnAgent map[string]AgentTasks
	// Teardown is true if the master remembers that it removed a scheduler's framework of the role. It comes with OnAgent.
	Teardown bool
}

// surveyor numbers surveys as they begin, so that one is never believed about what changed while it was under way.
type surveyor struct {
	begun                      uint64
	begunAt                    time.Time
	asking                     Questions
	wanted, underWay, surveyed bool
	pace                       retry

	view
	// ended holds the tasks that have ended and that a survey may still list, each with the number of the last survey to begin before.
	ended map[string]uint64
}

// view is the last survey, indexed.
type view struct {
	Survey
	asked Questions
	// shown is the survey's number.
	shown              uint64
	takenAt, arrivedAt time.Time
	hosts              map[string]*cluster.Host
	providers          map[string]*cluster.Host
	// copies holds the role's volumes by name, and aside those that have given their name up, by that name.
	copies, aside map[string][]cluster.Disk
	// nameless holds the volumes that have no name, by ID.
	nameless map[string]cluster.Disk
	profiles []string
}

// WantSurvey asks for a new survey, and returns the number that it will have.
func (c *Core) WantSurvey() uint64 {
	c.wanted = true
	return c.begun + 1
}

// hurry asks for a survey now, and for the next ones soon after.
func (c *Core) hurry() { c.wanted, c.pace = true, retry{} }

// SurveyAge is how long ago the last survey began.
func (c *Core) SurveyAge() time.Duration { return c.Now().Sub(c.takenAt) }

func (c *Core) questions() Questions {
	q := Questions{
		History:  c.recall.Pending || c.recall.TornDown,
		Absences: c.recall.Pending || len(c.recall.Unseen) > 0 || c.seeksVolumes(),
	}
	for _, s := range c.services {
		q.Labels = q.Labels || s.shape.Placement.Label != ""
		q.Closed = q.Closed || !s.hasVolumes()
	}
	q.Agents = slices.Clone(c.recall.Unasked)
	for _, task := range c.lingering {
		q.Agents = append(q.Agents, task.Agent)
	}
	q.Agents = slices.Compact(slices.Sorted(slices.Values(q.Agents)))
	return q
}

// seeksVolumes reports whether a member is waiting for a volume that the master does not show.
func (c *Core) seeksVolumes() bool {
	for _, s := range c.active.values {
		for _, m := range s.unsettled.values {
			lacks := m.wanted() && m.Task == nil &&
				slices.ContainsFunc(m.volumeNames(), func(name string) bool { return c.claims[name] == nil })
			if lacks || slices.ContainsFunc(c.claimsOf[m.name], func(claim *claim) bool { return !c.available(claim) }) {
				return true
			}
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
	c.wanted = c.wanted || !c.surveyed || !c.suppressed || c.holding || c.awaitsHosts() ||
		c.SurveyAge() >= idleSurveyInterval
}

// awaitsHosts reports whether a member depends on something that only a survey shows: a volume's return, or its deletion.
func (c *Core) awaitsHosts() bool {
	return slices.ContainsFunc(c.active.values, func(s *service) bool {
		return slices.ContainsFunc(s.unsettled.values, func(m *member) bool {
			return m.Task != nil && m.Task.outOfReach() || !c.tidy(m)
		})
	})
}

func (c *Core) beginSurvey() *Questions {
	if !c.wanted || c.underWay {
		return nil
	}
	c.begun++
	c.begunAt, c.asking, c.wanted, c.underWay = c.Now(), c.questions(), false, true
	c.pace.postpone(c.begunAt, surveyDelays)
	return new(c.asking)
}

func (c *Core) noteEnd(task string) { c.ended[task] = c.begun }

// Surveyed takes the answer to this session's last request for a survey, or nil if that failed. It returns the survey's number.
func (c *Core) Surveyed(survey *Survey) uint64 {
	if c.underWay = false; survey == nil {
		return c.begun
	}
	c.view, c.surveyed, c.revive = c.indexSurvey(survey), true, true
	maps.DeleteFunc(c.ended, func(_ string, before uint64) bool { return before < c.begun })
	c.catchUp()
	c.checkTasks()
	c.adoptTasks()
	for _, name := range slices.Sorted(maps.Keys(c.claims)) {
		c.restartHalfMade(c.claims[name])
		if claim := c.claims[name]; claim != nil && claim.Operation == "" && claim.touched < c.begun {
			c.checkClaim(claim)
		}
	}
	c.noteDormantVolumes()
	for _, s := range slices.Clone(c.active.values) {
		for _, m := range slices.Clone(s.unsettled.values) {
			c.adoptVolumes(m)
			c.refile(m)
		}
	}
	c.checkLingering()
	c.placeHolds()
	return c.begun
}

func (c *Core) indexSurvey(survey *Survey) view {
	v := view{
		Survey: *survey, asked: c.asking, shown: c.begun, takenAt: c.begunAt, arrivedAt: c.Now(),
		hosts: map[string]*cluster.Host{}, providers: map[string]*cluster.Host{},
		copies: map[string][]cluster.Disk{}, aside: map[string][]cluster.Disk{}, nameless: map[string]cluster.Disk{},
	}
	for _, host := range survey.Hosts {
		v.hosts[host.ID.GetValue()] = host
	}
	for _, disk := range cluster.Disks(survey.Hosts) {
		// A provider without resources counts as absent: that is how one looks while it starts or stops.
		v.providers[disk.GetProviderId().GetValue()] = disk.Host
		if profile := disk.Source().GetProfile(); profile != "" && !slices.Contains(v.profiles, profile) {
			v.profiles = append(v.profiles, profile)
		}
		switch name, former := framework.NameOf(disk.Resource), naming.Of(disk.Resource); {
		case former == "" && disk.VolumeID() != "":
			v.nameless[disk.VolumeID()] = disk
		case former == "" || !c.Owner.Keeps(disk.Resource):
		case name == "":
			v.aside[former] = append(v.aside[former], disk)
		default:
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
