package status

import (
	"cmp"
	"context"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/spec"
)

// scene is one picture, from which a description is cut.
type scene struct {
	*Picture
	cluster *cluster.Cluster
	// agents includes those without Stowage, where members that have no volume may run.
	agents []*cluster.Host
	// kept are the role's volumes.
	kept []cluster.Volume
}

// HostState is what a Description says of a host. Sizes are in bytes.
type HostState struct {
	// State is connected, drained, or OutOfReach.
	State     string     `json:"state"`
	AgentID   string     `json:"agentId,omitempty"`
	Address   string     `json:"address,omitempty"`
	Size      int64      `json:"size"`
	Free      int64      `json:"free"`
	Providers []Provider `json:"providers,omitempty"`
}

// takeScene is a watcher's round that waits for every answer.
func takeScene(ctx context.Context, c *cluster.Cluster) (scene, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return scene{}, err
	}
	work, err := c.Work(ctx)
	if err != nil {
		return scene{}, err
	}
	w := NewWatcher(c)
	w.readings = &readings{hosts: map[string]*hostReadings{}}
	<-w.askAll(ctx, hosts)
	s := scene{Picture: w.compose(hosts, work), cluster: c, agents: hosts}
	ours := map[cluster.VolumeKey]bool{}
	for _, disk := range volumes.Kept(c.Owner, hosts, volumes.Where{}) {
		ours[cluster.KeyOf(disk.Resource)] = true
	}
	s.kept = those(s.Volumes, func(v cluster.Volume) bool { return ours[cluster.VolumeKey{ProviderID: v.ProviderID, VolumeID: v.ID}] })
	return s, ctx.Err()
}

func those[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}

// scheduled is the scheduler's listing or, while that is down, as much of it as the master's tasks give.
func (s scene) scheduled() []schedulerapi.Service {
	if s.Schedule.Err == nil {
		return s.Schedule.Services
	}
	var services []schedulerapi.Service
	for _, from := range s.Services {
		service := schedulerapi.Service{Name: from.Name}
		for _, d := range from.Daemons {
			service.Members = append(service.Members, schedulerapi.Member{
				Name: d.Name, Host: d.Host, Status: d.Status, TaskID: d.TaskID, Started: d.Started, Ports: d.Ports, Version: d.Version,
			})
		}
		services = append(services, service)
	}
	return services
}

// addMembers also adds what is wrong with them.
func (s scene) addMembers(d *Description, wanted func(service string, m schedulerapi.Member) bool) {
	for _, service := range s.scheduled() {
		service.Members = those(service.Members, func(m schedulerapi.Member) bool { return wanted(service.Name, m) })
		if d.Members = append(d.Members, service.Members...); len(service.Members) > 0 {
			d.Findings = append(d.Findings, judgeServices([]schedulerapi.Service{service})...)
		}
	}
}

// addVolumes also adds their snapshots and jobs, and what is wrong with them.
func (s scene) addVolumes(d *Description, chosen []cluster.Volume) {
	d.Volumes = chosen
	has := func(provider, id string) bool {
		return slices.ContainsFunc(chosen, func(v cluster.Volume) bool { return v.ProviderID == provider && v.ID == id })
	}
	for _, r := range s.Hosts {
		for _, snapshot := range r.Snapshots {
			if has(snapshot.ProviderID, snapshot.VolumeID) {
				d.Snapshots = append(d.Snapshots, snapshot)
			}
		}
		for _, job := range r.Jobs {
			if slices.ContainsFunc(job.VolumeIDs, func(id string) bool { return has(job.ProviderID, id) }) {
				d.Jobs = append(d.Jobs, job)
			}
		}
	}
	// A finding about a whole host concerns every volume there.
	d.Findings = append(d.Findings, those(s.Findings, func(f Finding) bool {
		return f.Check != servicesCheck && slices.ContainsFunc(chosen, func(v cluster.Volume) bool {
			return f.Host == v.Host && (f.VolumeID == "" && f.Level == Error || f.VolumeID == v.ID)
		})
	})...)
}

func (s scene) ofMembers(d Description, service string, wanted func(string, schedulerapi.Member) bool) (Description, bool) {
	i := slices.IndexFunc(s.Services, func(other Service) bool { return other.Name == service && other.Kind != spec.KindDiskPool })
	if i < 0 {
		return d, false
	}
	d.Kind, d.Service = cmp.Or(d.Kind, s.Services[i].Kind), &s.Services[i]
	s.addMembers(&d, wanted)
	names := map[string]bool{}
	for _, m := range d.Members {
		for _, name := range m.Volumes {
			names[name] = true
		}
	}
	s.addVolumes(&d, those(s.kept, func(v cluster.Volume) bool { return names[v.Name] && v.Deleted.IsZero() }))
	return d, true
}

func (s scene) service(name string) (Description, bool) {
	return s.ofMembers(Description{Name: name}, name, func(service string, _ schedulerapi.Member) bool { return service == name })
}

func (s scene) member(name string) (Description, bool) {
	service, _, _ := spec.SplitMember(name)
	d, _ := s.ofMembers(Description{Kind: KindMember, Name: name}, service, func(_ string, m schedulerapi.Member) bool { return m.Name == name })
	return d, len(d.Members) > 0
}

// volume also finds a member's volume that is out of sight, by that member, and one in the trash if none has the name now.
func (s scene) volume(name string) (Description, bool) {
	named := those(s.kept, func(v cluster.Volume) bool { return name != "" && (v.Name == name || v.ID == name) })
	if live := those(named, func(v cluster.Volume) bool { return v.Deleted.IsZero() }); len(live) > 0 {
		named, name = live, cmp.Or(live[0].Name, name)
	}
	d := Description{Kind: KindVolume, Name: name}
	s.addMembers(&d, func(_ string, m schedulerapi.Member) bool { return slices.Contains(m.Volumes, name) })
	s.addVolumes(&d, named)
	return d, len(d.Volumes)+len(d.Members) > 0
}

// host also finds one that the master has lost, by the members that wait for it.
func (s scene) host(name string) (Description, bool) {
	d := Description{Kind: KindHost, Name: name, Host: &HostState{State: OutOfReach}}
	host, err := cluster.FindHost(s.agents, name)
	if err == nil {
		d.Name, d.Host.AgentID, d.Host.Address = host.Name, host.ID.GetValue(), host.IP()
		if host.Drained {
			d.Host.State = "drained"
		} else if host.Connected {
			d.Host.State = "connected"
		}
	}
	for _, r := range those(s.Hosts, func(r Report) bool { return r.Host.Name == d.Name }) {
		d.Volumes = those(s.Volumes, func(v cluster.Volume) bool { return v.AgentID == d.Host.AgentID })
		space, _ := r.Capacity(d.Volumes)
		d.Host.Size, d.Host.Free, d.Host.Providers, d.Jobs = space.Total(), space.Free, r.Providers(), slices.Clone(r.Jobs)
	}
	s.addMembers(&d, func(_ string, m schedulerapi.Member) bool { return m.Host == d.Name })
	d.Findings = append(d.Findings, those(s.Findings, func(f Finding) bool { return f.Host == d.Name && f.Check != servicesCheck })...)
	return d, name != "" && (err == nil || len(d.Members) > 0)
}

func (s scene) names() (names []string) {
	for _, service := range s.scheduled() {
		names = append(names, service.Name)
		for _, m := range service.Members {
			names = append(names, m.Name)
		}
	}
	for _, v := range s.kept {
		names = append(names, v.Name)
	}
	for _, host := range s.agents {
		names = append(names, host.Name)
	}
	return names
}
