package spec

import (
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// HashLabel is the label that holds a task's Hash.
const HashLabel = "stowage.hash"

// Launch is what is decided about a task at its start.
type Launch struct {
	Ordinal     int
	TaskID      string
	AgentID     string
	Hash        string
	Resources   []*mesos.Resource
	PortNumbers []uint16
	// Address is the host's, as the scheduler reaches it.
	Address string
	Peers   []Peer

	// The rest is for NFS servers.
	Role       string
	Binary     string
	Key        []byte
	Generation uint64
}

// Task describes a member's task to Mesos.
func (s Service) Task(launch Launch) *mesos.TaskInfo {
	shape := s.Shape()
	name := MemberName(shape.Name, launch.Ordinal)
	task := &mesos.TaskInfo{
		Name:      &name,
		TaskId:    &mesos.TaskID{Value: &launch.TaskID},
		AgentId:   &mesos.AgentID{Value: &launch.AgentID},
		Resources: launch.Resources,
		Container: &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum(), Hostname: &name},
	}
	labels := map[string]string{}
	if s.NFS != nil {
		maps.Copy(labels, s.NFS.Labels)
		s.NFS.complete(task, launch)
	} else {
		s.StatefulSet.complete(task, launch, s.Version())
	}
	labels[framework.ServiceLabel], labels[HashLabel] = s.String(), launch.Hash
	task.Labels = mesos.LabelsOf(labels)
	for i, port := range shape.Ports {
		if task.Discovery.Ports == nil {
			task.Discovery.Ports = &mesos.Ports{}
		}
		announced := &mesos.Port{Number: new(uint32(launch.PortNumbers[i])), Protocol: new("tcp")}
		if port.Name != "" {
			announced.Name = &port.Name
		}
		task.Discovery.Ports.Ports = append(task.Discovery.Ports.Ports, announced)
	}
	return task
}

func (s *StatefulSet) complete(task *mesos.TaskInfo, launch Launch, version string) {
	variables := identityVariables(s.Name, s.ServiceName, launch.Ordinal, s.Ports, launch.PortNumbers)
	maps.Copy(variables, s.peerVariables(launch))
	maps.Copy(variables, s.Env)
	task.Command = &mesos.CommandInfo{Shell: new(s.Command != ""), Environment: environment(variables)}
	if s.Command != "" {
		task.Command.Value = new(s.mountChecks() + s.writePeers() + s.prelude() + s.inSandbox(s.Command))
	}
	if s.User != "" {
		task.Command.User = &s.User
	}
	if s.Image != "" {
		image := &mesos.Image{Type: mesos.Image_DOCKER.Enum(), Docker: &mesos.Image_Docker{Name: &s.Image}}
		task.Container.Mesos = &mesos.ContainerInfo_MesosInfo{Image: image}
		task.Container.Volumes = s.imageMounts()
	}
	s.addChecks(task, launch.PortNumbers)
	task.Discovery = discovery(discoveryName(s.Name, s.ServiceName, launch.Ordinal), version)
	task.KillPolicy = killPolicy(s.StopGrace.or(30 * time.Second))
}

// StartOf is when the master first heard from a task, or the zero time.
func StartOf(task *mesos.Task) time.Time {
	if statuses := task.GetStatuses(); len(statuses) > 0 && statuses[0].GetTimestamp() > 0 {
		return time.UnixMilli(int64(statuses[0].GetTimestamp() * 1000))
	}
	return time.Time{}
}

// PortsOf returns the port numbers with which a task was launched.
func PortsOf(task *mesos.Task) []uint16 {
	var numbers []uint16
	for _, port := range task.GetDiscovery().GetPorts().GetPorts() {
		numbers = append(numbers, uint16(port.GetNumber()))
	}
	return numbers
}

func discovery(name, version string) *mesos.DiscoveryInfo {
	return &mesos.DiscoveryInfo{Visibility: mesos.DiscoveryInfo_CLUSTER.Enum(), Name: &name, Version: &version}
}

func killPolicy(grace time.Duration) *mesos.KillPolicy {
	return &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(grace.Nanoseconds())}}
}

func environment(variables map[string]string) *mesos.Environment {
	env := &mesos.Environment{}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env.Variables = append(env.Variables, &mesos.Environment_Variable{Name: &name, Value: new(variables[name])})
	}
	return env
}
