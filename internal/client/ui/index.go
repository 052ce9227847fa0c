package ui

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/framework"
)

// index is a picture with its parts linked to each other.
type index struct {
	*status.Picture
	Hosts []*host
	// Volumes leaves out the Trash.
	Volumes, Trash []*volume
	Sets           []*set
	// Jobs has the running ones first, and then the latest.
	Jobs []*job
	// Problems has the errors first. Unchecked are the checks that could not be made.
	Problems, Unchecked []*problem
	Count               problemCount
	Space               status.Space

	hostNamed map[string]*host
	volumeAt  map[place]*volume
	// volumesNamed has only those outside the trash.
	volumesNamed map[string][]*volume
}

// place is where a volume is.
type place struct{ host, id string }

func newIndex(p *status.Picture, owner framework.Owner) *index {
	x := &index{Picture: p, hostNamed: map[string]*host{}, volumeAt: map[place]*volume{}, volumesNamed: map[string][]*volume{}}
	for _, report := range p.Hosts {
		h := &host{Report: report, Name: report.Host.Name}
		x.Hosts, x.hostNamed[h.Name] = append(x.Hosts, h), h
	}
	x.addVolumes(owner)
	x.addHosts()
	x.addSets()
	x.addProblems()
	return x
}

type volume struct {
	cluster.Volume
	Link      string
	Snapshots []node.Snapshot
	Backups   []backup
	Jobs      []*job
	Problems  []*problem
	Set       *set
	// These tell an empty list from one that the host has not given.
	SnapshotsKnown, BackupsKnown bool

	roleFlag []string
}

// backup is how one policy stands with a volume.
type backup struct {
	backupapi.Volume
	Policy string
}

func (v *volume) Title() string { return cmp.Or(v.Name, v.ID) }

// Fullness goes by whichever is nearer to running out, bytes or inodes. It is -1 if neither is known.
func (v *volume) Fullness() int { return max(v.UsePercent(), v.InodePercent()) }

// LastBackup is the latest under any policy, or nil if none covers the volume.
func (v *volume) LastBackup() *backup {
	if len(v.Backups) == 0 {
		return nil
	}
	return new(slices.MaxFunc(v.Backups, func(a, b backup) int { return a.Last.Compare(b.Last) }))
}

// Command is a stowage command on the volume, such as "snapshot create".
func (v *volume) Command(verb string) string {
	return status.CommandLine(slices.Concat([]string{"stowage"}, strings.Fields(verb), []string{v.Title()}, v.roleFlag)...)
}

func (x *index) addVolumes(owner framework.Owner) {
	hasPolicies := map[string]bool{}
	for _, site := range x.Backups.Sites {
		hasPolicies[site.Host.Name] = true
	}
	for _, from := range x.Picture.Volumes {
		v := &volume{Volume: from, Link: "/volume?" + url.Values{"host": {from.Host}, "id": {from.ID}}.Encode()}
		if v.State != status.OutOfReach {
			v.SnapshotsKnown, v.BackupsKnown = x.hostNamed[v.Host].SnapshotsKnown, hasPolicies[v.Host]
		}
		if role := strings.TrimSuffix(v.Role, "/volumes"); role != "" && role != owner.Role {
			v.roleFlag = []string{"--role", role}
		}
		if x.volumeAt[place{v.Host, v.ID}] = v; v.Deleted.IsZero() {
			x.Volumes, x.volumesNamed[v.Name] = append(x.Volumes, v), append(x.volumesNamed[v.Name], v)
		} else {
			x.Trash = append(x.Trash, v)
		}
	}
	// A link by name outlasts a move or a revert. A browser would take a name of dots for a directory.
	for name, namesakes := range x.volumesNamed {
		if len(namesakes) == 1 && strings.Trim(name, ".") != "" {
			namesakes[0].Link = "/volumes/" + url.PathEscape(name)
		}
	}
	for _, site := range x.Backups.Sites {
		for _, policy := range site.Policies {
			for _, covered := range policy.Volumes {
				if v := x.volumeAt[place{site.Host.Name, covered.ID}]; v != nil {
					v.Backups = append(v.Backups, backup{covered, policy.Spec.Name})
				}
			}
		}
	}
}

type host struct {
	status.Report
	Name     string
	Space    status.Space
	Storage  []storage
	Volumes  []*volume
	Members  []member
	Jobs     []*job
	Problems []*problem
}

type storage struct {
	*status.Storage
	Pools []pool
}

type pool struct {
	status.PoolUse
	Fullest []*volume
	// Others counts the rest of its volumes, which Link leads to.
	Others int
	Link   string
}

func hostLink(name string) string { return "/hosts/" + url.PathEscape(name) }

// State is the host in a word or two.
func (h *host) State() string {
	switch {
	case h.Lost || !h.Host.Connected:
		return schedulerapi.Unreachable
	case h.Awaited:
		return "being asked"
	case h.Host.Drained:
		return "drained"
	}
	state := status.Ready
	for _, p := range h.Providers() {
		if p.State == status.Unknown {
			return "silent"
		} else if !p.Ready && p.Name != "" || len(h.Host.Providers) == 0 {
			state = status.NotReady
		}
	}
	return state
}

type job struct {
	node.Job
	Host     string
	Subjects []link
}

type link struct{ Text, URL string }

func (j *job) Running() bool { return j.Ended.IsZero() }

// Percent is -1 for a job that does not know how much it has to do.
func (j *job) Percent() int {
	if j.TotalBytes <= 0 {
		return -1
	}
	return int(min(100, 100*float64(j.DoneBytes)/float64(j.TotalBytes)))
}

func (x *index) addHosts() {
	const fullestShown = 4
	all := map[string][]cluster.Volume{}
	for _, v := range x.Picture.Volumes {
		all[v.Host] = append(all[v.Host], v)
	}
	for _, v := range x.Volumes {
		x.hostNamed[v.Host].Volumes = append(x.hostNamed[v.Host].Volumes, v)
	}
	for _, h := range x.Hosts {
		var kinds []*status.Storage
		h.Space, kinds = h.Capacity(all[h.Name])
		x.Space = x.Space.Plus(h.Space)
		for _, kind := range kinds {
			s := storage{Storage: kind}
			for _, use := range kind.Pools {
				var volumes []*volume
				for _, v := range use.Volumes {
					volumes = append(volumes, x.volumeAt[place{h.Name, v.ID}])
				}
				shown := fullest(volumes, fullestShown)
				s.Pools = append(s.Pools, pool{use, shown, len(volumes) - len(shown),
					hostLink(h.Name) + "?" + url.Values{"q": {use.Profile}}.Encode() + "#volumes"})
			}
			h.Storage = append(h.Storage, s)
		}
		for _, s := range h.Snapshots {
			if v := x.volumeAt[place{h.Name, s.VolumeID}]; v != nil {
				v.Snapshots = append(v.Snapshots, s)
			}
		}
		x.addJobs(h)
	}
	slices.SortStableFunc(x.Jobs, compareJobs)
}

func fullest(volumes []*volume, count int) []*volume {
	sorted := slices.Clone(volumes)
	slices.SortStableFunc(sorted, func(a, b *volume) int { return cmp.Compare(b.Fullness(), a.Fullness()) })
	return sorted[:min(count, len(sorted))]
}

func (x *index) addJobs(h *host) {
	for _, from := range h.Contents.Jobs {
		h.Jobs = append(h.Jobs, &job{Job: from, Host: h.Name})
	}
	slices.SortStableFunc(h.Jobs, compareJobs)
	for _, j := range h.Jobs {
		for _, id := range j.VolumeIDs {
			if v := x.volumeAt[place{h.Name, id}]; v != nil {
				v.Jobs, j.Subjects = append(v.Jobs, j), append(j.Subjects, link{v.Title(), v.Link})
			}
		}
		if len(j.Subjects) == 0 {
			j.Subjects = []link{{Text: strings.Join(j.Volumes, ", ")}}
		}
	}
	x.Jobs = append(x.Jobs, h.Jobs...)
}

func compareJobs(a, b *job) int {
	if a.Running() != b.Running() {
		return a.Ended.Compare(b.Ended)
	}
	return b.Started.Compare(a.Started)
}

// set is a stateful set, an NFS server or a disk pool.
type set struct {
	status.Service
	Link     string
	Members  []member
	Volumes  []*volume
	Problems []*problem
	// Scheduled and PoolHosts are empty while the scheduler does not answer.
	Scheduled schedulerapi.Service
	PoolHosts []schedulerapi.PoolHost
	Exports   []status.Export
}

type member struct {
	schedulerapi.Member
	Set         *set
	VolumeLinks []link
}

// State prefers the trouble, since a member in a crash loop changes its status all the time.
func (m member) State() string {
	if m.Trouble == schedulerapi.CrashLoop {
		return crashLoop
	}
	return m.Status
}

func (x *index) addSets() {
	for _, service := range x.Services {
		s := &set{Service: service, Link: "/sets/" + url.PathEscape(service.Name)}
		x.Sets = append(x.Sets, s)
		if i := slices.IndexFunc(x.Schedule.Pools, func(p schedulerapi.DiskPool) bool { return p.Spec.Name == s.Name }); i >= 0 {
			s.PoolHosts = x.Schedule.Pools[i].Hosts
		}
		if i := slices.IndexFunc(x.Schedule.Services, func(o schedulerapi.Service) bool { return o.Name == s.Name }); i >= 0 {
			s.Scheduled, s.Exports = x.Schedule.Services[i], status.Exports(x.Schedule.Services[i:i+1])
		}
		members := s.Scheduled.Members
		if members == nil {
			for _, d := range s.Daemons {
				members = append(members, schedulerapi.Member{Name: d.Name, Host: d.Host, Status: d.Status, Started: d.Started, Ports: d.Ports})
			}
		}
		for _, m := range members {
			x.addMember(member{Member: m, Set: s})
		}
	}
}

func (x *index) addMember(m member) {
	for _, name := range m.Volumes {
		target := link{Text: name}
		for _, v := range x.volumesNamed[name] {
			if v.roleFlag == nil && v.State != cluster.StateSuperseded {
				v.Set, target.URL, m.Set.Volumes = m.Set, v.Link, append(m.Set.Volumes, v)
			}
		}
		m.VolumeLinks = append(m.VolumeLinks, target)
	}
	m.Set.Members = append(m.Set.Members, m)
	if h := x.hostNamed[m.Host]; h != nil {
		h.Members = append(h.Members, m)
	}
}

// problem is a finding, with all the hosts that have it in the same words.
type problem struct {
	status.Finding
	Hosts   []string
	Subject link
}

type problemCount struct{ Errors, Warnings int }

func (c problemCount) All() int { return c.Errors + c.Warnings }

// Key stays while the figures in the message change.
func (p *problem) Key() string { return fmt.Sprint(p.Check, p.Hosts, p.VolumeID, p.Service, p.Remedy) }

func (x *index) addProblems() {
	findings := slices.DeleteFunc(slices.Clone(x.Findings), func(f status.Finding) bool { return f.Level == status.OK })
	slices.SortStableFunc(findings, func(a, b status.Finding) int { return cmp.Compare(a.Level, b.Level) })
	same := map[status.Finding]*problem{}
	for _, f := range findings {
		key := f
		key.Host = ""
		if same[key] == nil {
			same[key] = x.addProblem(f)
		}
		if f.Host != "" {
			same[key].Hosts = append(same[key].Hosts, f.Host)
		}
		if h := x.hostNamed[f.Host]; h != nil && f.Level != status.Skipped {
			h.Problems = append(h.Problems, same[key])
		}
	}
}

func (x *index) addProblem(f status.Finding) *problem {
	p := &problem{Finding: f}
	switch f.Level {
	case status.Skipped:
		x.Unchecked = append(x.Unchecked, p)
		return p
	case status.Error:
		x.Count.Errors++
	default:
		x.Count.Warnings++
	}
	x.Problems = append(x.Problems, p)
	if v := x.volumeAt[place{f.Host, f.VolumeID}]; v != nil && f.VolumeID != "" {
		v.Problems, p.Subject = append(v.Problems, p), link{v.Title(), v.Link}
		// The ID is one click away.
		p.Message = strings.Replace(p.Message, v.Name+" ("+v.ID+")", v.Name, 1)
	}
	if s := x.setNamed(f.Service); s != nil {
		s.Problems, p.Subject = append(s.Problems, p), link{s.Name, s.Link}
	}
	return p
}

func (x *index) setNamed(name string) *set {
	if i := slices.IndexFunc(x.Sets, func(s *set) bool { return s.Name == name }); i >= 0 {
		return x.Sets[i]
	}
	return nil
}
